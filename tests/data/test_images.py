"""Which image a name means."""

import os
import shutil
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from updn.data.image_names import ImageIndex, image_key, image_keys, stem_key
from updn.data.photos import Photos
from updn.errors import UpdnError

NFD = unicodedata.normalize("NFD", "café")


def test_ids_and_bare_file_names_are_their_stems():
    assert {image_key(name) for name in (42, "42", "0042.PNG", "val\\COCO_val2014_000000000042.jpg")} == {"42"}
    names = ["left_001.jpg", " Right_001 ", "1.2.3", "0", f"{NFD}.jpg", "./a.png"]
    assert list(map(image_key, names)) == image_keys(names) == ["left_001", "Right_001", "1.2.3", "0", NFD, "a"]


def test_different_files_have_different_keys():
    assert image_keys(["train/0.png", "test\\0.png", "./train//0.png"]) == ["train/0", "test/0", "train/0"]
    names = ["a.jpg", "a.png", "1.jpg", "001.jpg", "b.jpg", "b.jpg.png"]
    assert image_keys(names) == names
    assert image_keys(["café.jpg", f"{NFD}.jpg", 7, "7.jpg", "COCO_val2014_07.jpg"]) == ["café"] * 2 + ["7"] * 3
    assert [stem_key(key) for key in ("train/0", "x/a.png", "a")] == ["0", "a", "a"]


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        ("train/0.png test/0.png", "test/0.png", "test/0.png"),
        ("train/0.png test/0.png", "C:\\data\\Test\\0.PNG", "test/0.png"),
        ("train/0.png test/1.png", 1, "test/1.png"),
        ("train/0.png test/1.png", "test/0.png", None),
        ("train/0.png test/1.png", "images/1.png", "test/1.png"),
        ("scan0/0.png scan1/1.png", "scan2/1.png", None),
        ("0.png test/1.png", "test/0.png", None),
        ("0.png train/0.png", "0.png", "0.png"),
        ("0.png data/train/0.png", "train/0.png", "data/train/0.png"),
        ("0.png train/0.png", "/data/train/0.png", "train/0.png"),
        ("a.jpg", "https://example.org/images/a.png", "a.jpg"),
        ("a.jpg a.png", "images/a.png", "a.png"),
        ("a.jpg a.png", "A.PNG", "a.png"),
        ("a.jpg a.png", "a.gif", None),
        ("a.jpg.png", "a.jpg.png", "a.jpg.png"),
        ("1.jpg 001.jpg", "001.jpg", "001.jpg"),
        ("a.jpg A.jpg", "A.jpg", "A.jpg"),
        (f"{NFD}.jpg", "CAFÉ.jpg", f"{NFD}.jpg"),
        ("caf\udce9.jpg", NFD, "caf\udce9.jpg"),
        ("val2017/000000000042.jpg", "COCO_val2014_000000000042.jpg", "val2017/000000000042.jpg"),
        ("a/COCO_val2014_42.jpg", "b/COCO_val2014_42.jpg", "a/COCO_val2014_42.jpg"),
        ("a/COCO_val2014_42.jpg b/COCO_val2014_42.jpg", "b/COCO_val2014_42.jpg", "b/COCO_val2014_42.jpg"),
        ("left_001.jpg", "right_001.jpg", None),
    ],
)
def test_a_name_finds_its_image(files, name, expected):
    position = ImageIndex(image_keys(files.split()), "photos").find(name)
    assert [*files.split(), None][position] == expected


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        ("train/0.png test/0.png", "0.png", "could be 'train/0' or 'test/0' in photos"),
        ("a.jpg a.png", "a", "could be 'a.jpg' or 'a.png'"),
        ("ab.jpg AB.jpg", "Ab.jpg", "could be"),
        ("0.png", "train/0.png test/0.png", "'train/0' and 'test/0' are two images"),
        ("COCO_val2014_42.jpg", "clean/COCO_val2014_42.jpg noisy/COCO_val2014_42.jpg", "are two images"),
        ("a.jpg", "a.jpg a.png", "are two images"),
    ],
)
def test_no_photo_is_guessed_or_stands_for_two(files, names, message):
    error, *_ = ImageIndex(image_keys(files.split()), "photos").resolve(image_keys(names.split())).values()
    assert isinstance(error, UpdnError) and message in str(error)


def test_spellings_of_one_name_share_its_image():
    expected = {"café": 1, NFD: 1, "images/Café.jpg": 1, "y": -1}
    assert ImageIndex(["x", "café"], "photos").resolve(expected) == expected


@pytest.mark.parametrize("form", ["folder", "zip", "two folders", "two zips"])
def test_photos_are_found_by_path(form, tmp_path):
    for split in "train", "test":
        (tmp_path / "all" / split).mkdir(parents=True)
        (tmp_path / "all" / split / "0.png").write_text(split)
        (tmp_path / "all" / split / "copy.png").write_text("copy")
    (tmp_path / "all" / "test" / os.fsdecode("né.png".encode("latin-1" if "folder" in form else "utf-8"))).write_text(
        "x"
    )
    sources = [tmp_path / "all" / split for split in ("train", "test")] if "two" in form else [tmp_path / "all"]
    if "zip" in form:
        sources = [shutil.make_archive(source, "zip", source) for source in sources]
    *found, unclear, missing = Photos(sources).find(["test/0.png", "train/0.png", "copy.png", "né.png", "0.png", 5])
    assert [photo.read() for photo in found] == [b"test", b"train", b"copy", b"x"]
    assert unclear.missing and "could be" in unclear.stamp and "no photo for image 5" in missing.stamp


@pytest.mark.parametrize("zipped", [False, True])
def test_one_splits_folder_does_not_stand_in_for_another(zipped, tmp_path):
    (source := tmp_path / "train" / "cats").mkdir(parents=True)
    (source / "0.png").write_text("train")
    photos = Photos(shutil.make_archive(source.parent, "zip", source.parent) if zipped else source.parent)
    for name in "0.png", "cats/0.png", "data/train/cats/0.png", "images/cats/0.png":
        assert photos.find([name])[0].read() == b"train"
    assert "has no photo" in photos.find(["test/cats/0.png"])[0].stamp


def test_embedded_photos_are_found_and_never_stale(tmp_path):
    def write(*rows):
        rows = [{"image_id": n, "question": "?", "image": {"bytes": content, "path": "a.png"}} for n, content in rows]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
        return tmp_path / "a.parquet"

    for content in b"old", b"old", b"new":
        photos = Photos(write((1, content), (2, b"two"), (1, content)))
        assert [photo.read() for photo in photos.find([2, 1])] == [b"two", content] and len(photos.files) == 2
    with pytest.raises(UpdnError, match=r"row 2: image '1' already came from .*row 1"):
        Photos(write((1, b"one"), (1, b"two")))
