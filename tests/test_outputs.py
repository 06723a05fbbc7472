"""The one way to write."""

import os
import shutil

import pytest

from updn.errors import UpdnError
from updn.outputs import check_output, content_hash, read_json, replace_files, replacing, write_json


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.csv").write_text("old")
    return tmp_path / "data" / "a.csv"


def test_an_existing_file_needs_overwrite_unless_it_is_ours(file):
    assert check_output(new := file.parent / "new" / "b.csv", inputs=[file.parent]) == new and not new.parent.exists()
    for signs in [], [b"another start"], [content_hash(b"another file")]:
        with pytest.raises(UpdnError, match="another --plot, or pass --overwrite"):
            check_output(file, signs=signs, option="--plot")
    assert check_output(file, overwrite=True, inputs=[None, "me/model", "x" * 5000, "\0", b"photo"]) == file
    for sign in file.read_bytes()[:3], content_hash(file.read_bytes()):
        assert check_output(file, signs=[sign], inputs=[file.parent]) == file


@pytest.mark.parametrize("way", ["same", "ours", "folder", "link", "link in folder", "hard link", "dots"])
def test_an_input_is_never_replaced(way, file, tmp_path):
    (tmp_path / "link").symlink_to(file)
    (tmp_path / "other").write_text("x")
    (file.parent / "link").symlink_to(tmp_path / "other")
    os.link(file, tmp_path / "hard")
    output, source = {
        "folder": (file, tmp_path),
        "link": (tmp_path / "link", file.parent),
        "link in folder": (file.parent / "link", file.parent),
        "hard link": (tmp_path / "hard", file),
        "dots": (file.parent / ".." / "data" / "a.csv", file),
    }.get(way, (file, file))
    with pytest.raises(UpdnError, match="which is an input"):
        check_output(output, overwrite=True, inputs=[source], signs=[file.read_bytes()] if way == "ours" else [])


def test_what_can_not_be_written_is_refused_before_the_work(file):
    os.mkfifo(pipe := file.with_name("pipe"))
    for path, message in (file.parent, "is a folder"), (pipe, "a pipe"), (file / "x" / "b.csv", "is not a folder"):
        with pytest.raises(UpdnError, match=message):
            check_output(path, overwrite=True)


def test_a_file_is_replaced_whole_or_not_at_all(file):
    file.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), replacing(file) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert file.read_text() == "old" and list(file.parent.iterdir()) == [file]
    with replacing(file) as stream:
        stream.write(b"new")
    assert file.read_text() == "new" and file.stat().st_mode & 0o777 == 0o600


def test_any_name_and_any_text_are_written(tmp_path):
    write_json(path := tmp_path / "new" / ("n" * 255), value := ["é", "caf\udce9"])
    assert read_json(path) == value


@pytest.mark.parametrize("moves", range(4))
def test_a_folder_never_holds_a_mix_of_two_outputs(moves, tmp_path, monkeypatch):
    def move(source, target):
        if len(moved) == moves:
            raise InterruptedError
        moved.append(source.rename(target))

    for folder, names in ("old", "a b gone mine marker"), ("new", "a b marker"):
        (tmp_path / folder).mkdir()
        for name in names.split():
            (tmp_path / folder / name).write_text(folder)
    moved, folder = [], tmp_path / "old"
    monkeypatch.setattr(shutil, "move", move)
    try:
        replace_files(tmp_path / "new", folder, "marker", [folder / "gone"])
    except InterruptedError:
        assert moves < 3
    found = {path.name: path.read_text() for path in folder.iterdir()}
    assert found.pop("mine") == "old" and list(found.values()) == ["new"] * moves
    assert ("marker" in found) == (moves == 3)
