import tarfile

import pytest
from checking import read


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    """The files of the release whose `archive` the test module names."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


@pytest.fixture
def expected(unpacked, monkeypatch):
    """The figures that the release gave. The test runs among the release's files."""
    monkeypatch.chdir(unpacked)
    return read("expected.json")
