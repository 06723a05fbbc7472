import pytest
import stand_ins


@pytest.fixture(scope="session")
def others(tmp_path_factory):
    """The folders of tiny stand-ins for others' models."""
    root = tmp_path_factory.mktemp("others")
    return {name: stand_ins.save(name, root) for name in ("vilt", "blip", "smolvlm")}
