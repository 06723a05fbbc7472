import pytest
from studying import ODD_NAME, PLAN

import updn


@pytest.fixture(scope="session")
def study(world, tmp_path_factory):
    """A finished study. Tests that change it copy it."""
    folder = tmp_path_factory.mktemp("study")
    updn.run_study(PLAN, folder, {ODD_NAME: world.data}, features=world.extracted)
    return folder
