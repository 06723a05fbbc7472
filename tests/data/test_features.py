"""The store, and every way to fill it."""

import io
import json
import pickle
import shutil
import zipfile
from base64 import b64encode
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import photo, python, two_ranks
from hypothesis import given
from hypothesis import strategies as st

from updn import FeatureStore, UpdnError, build_features, load_questions
from updn.data.features import feature_files
from updn.data.features.store import writing_store
from updn.outputs import replace_files

WIDTH, HEIGHT = 200, 100


def image(n, regions=3, width=5):
    rng = np.random.default_rng(n)
    return rng.normal(size=(regions, width)).astype("f4"), np.sort(rng.random((regions, 2, 2), "f4"), 1).reshape(-1, 4)


IMAGES = {n: image(n) for n in (1, 2, 3)}


def tsv(images, lxmert=False):
    lines = []
    for n, (features, boxes) in images.items():
        arrays = [
            len(features),
            *(b64encode(a.astype("f4")).decode() for a in (boxes * ([WIDTH, HEIGHT] * 2), features)),
        ]
        start = [f"COCO_val2014_{n:012}", HEIGHT, WIDTH, *"abcd"] if lxmert else [n, WIDTH, HEIGHT]
        lines.append("\t".join(map(str, start + arrays)) + "\r\n")
    return "".join(lines)


def write_layout(layout, folder):
    folder.mkdir()
    if layout in ("bottom-up", "lxmert"):
        (folder / "features.tsv").write_text(tsv(IMAGES, layout == "lxmert"))
    elif layout == "hdf5":
        with h5py.File(folder / "train36.hdf5", "w") as arrays:
            arrays["image_features"] = [IMAGES[n][0] for n in (3, 1, 2)]
            arrays["spatial_features"] = [np.hstack([IMAGES[n][1], np.ones((3, 2), "f4")]) for n in (3, 1, 2)]
        (folder / "train36_imgid2idx.pkl").write_bytes(pickle.dumps({1: 1, 2: 2, 3: 0}, protocol=0))
    elif layout == "header":
        rows = ["\t".join([str(n), *line.split("\t")[::-1]]) for n, line in enumerate(tsv(IMAGES).splitlines())]
        (folder / "a.tsv").write_text("\n".join(["\ufeff\tfeatures\tboxes\tnum_boxes\timg_h\timg_w\tImage ID", *rows]))
    elif layout == "shards":
        for n, name in enumerate(["train.tsv.0", "train.tsv.10", "val.tsv"], 1):
            (folder / name).write_text(tsv({n: IMAGES[n]}))
    elif layout == "adaptive-hdf5":
        with h5py.File(folder / "train.hdf5", "w") as arrays:
            arrays["image_features"], arrays["spatial_features"] = map(np.vstack, zip(*IMAGES.values(), strict=True))
            arrays["pos_boxes"] = [[6, 9], [0, 3], [3, 6]]
        (folder / "train_imgid2idx.pkl").write_bytes(pickle.dumps({1: 1, 2: 2, 3: 0}))
    for n, (features, boxes) in IMAGES.items():
        path = folder / f"COCO_val2014_{n:012}.jpg.{layout[:3]}"
        if layout == "npz":
            np.savez(path, x=features.T, bbox=boxes * ([WIDTH, HEIGHT] * 2), image_w=WIDTH, image_h=HEIGHT)
        elif layout == "pth":
            torch.save({"pooled_feat": torch.tensor(features), "norm_rois": torch.tensor(boxes)}, path)
        elif layout == "pth-without-boxes":
            torch.save({"image_feature": features}, path)
    return folder


def assert_holds(store, images, boxes=True):
    assert sorted(store.ids) == sorted(map(str, images)) and store.has_boxes == boxes
    for n, (features, expected) in images.items():
        assert np.array_equal(store[n].features, features.astype("f2"))
        assert not boxes or np.allclose(store[n].boxes, expected, atol=1e-6)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "layout", "bottom-up lxmert header shards hdf5 adaptive-hdf5 npz pth pth-without-boxes".split()
)
def test_every_layout_gives_the_same_store(layout, zipped, tmp_path):
    source = write_layout(layout, tmp_path / "source")
    source = shutil.make_archive(source, "zip", source) if zipped else source
    store = build_features(source, tmp_path / "store")
    assert_holds(store, IMAGES, boxes="without" not in layout)
    assert store.origin == {"name": "imported", "width": 5} and not (tmp_path / "store.partial").exists()


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(1, 9))
def test_several_sources_with_any_numbers_of_regions(tmp_path_factory, counts, width):
    folder, images = tmp_path_factory.mktemp("store"), {n: image(n, count, width) for n, count in enumerate(counts)}
    (folder / "a.tsv").write_text(tsv({0: images[0]}))
    (folder / "b.tsv").write_text(tsv(images))  # It repeats the first image.
    assert_holds(build_features([folder / "a.tsv", folder / "b.tsv"], folder / "store"), images)
    assert np.load(folder / "store" / "features.npy", allow_pickle=False).shape == (sum(counts), width)


def test_files_of_one_name_in_two_folders_are_two_images(tmp_path):
    for n, split in enumerate(["train", "test"], 1):
        (tmp_path / "all" / split).mkdir(parents=True)
        np.savez(tmp_path / "all" / split / "0.npz", x=IMAGES[n][0].T, bbox=IMAGES[n][1], image_w=1, image_h=1)
    store = build_features(tmp_path / "all", tmp_path / "store")
    assert np.array_equal(store["test/0.png"].features, IMAGES[2][0].astype("f2")) and "train/0.png" in store
    with pytest.raises(UpdnError, match="could be 'test/0' or 'train/0'"):
        store[0]


def test_real_bottom_up_features(real_data, tmp_path):
    store = build_features(real_data / "bottom-up" / "train2014_obj36.tsv", tmp_path / "store")
    assert store.origin == {"name": "bottom-up", "width": 2048} and store.features.shape == (360, 2048)
    # With height and width swapped, boxes would stop well short of an edge.
    assert all(store[key].boxes[:, 2:].max(0).min() > 0.95 for key in store.ids)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (tsv({2: image(2)})[:-30] + "\n", "corrupt or truncated"),
        ("2\t1\t1\n", "3 columns"),
        (tsv({2: image(2)}).replace("\t200\t", "\tinf\t"), "image size of inf"),
        (tsv({2: (np.full((3, 5), np.nan), image(2)[1])}), "NaN"),
        (tsv({2: (np.full((3, 5), 1e5), image(2)[1])}), "too large for 16 bits"),
        (tsv({2: image(2, width=6)}), "6-d features"),
    ],
)
def test_a_bad_row_stops_the_import_or_is_listed(row, message, tmp_path):
    source = tmp_path / "a.tsv"
    source.write_text(tsv({1: image(1)}) + row + tsv({3: image(3)}))
    with pytest.raises(UpdnError, match=rf"a\.tsv, row 2: .*{message}"):
        build_features(source, tmp_path / "store")
    with pytest.raises(UpdnError, match="unfinished"):
        FeatureStore(tmp_path / "store")
    assert_holds(build_features(source, tmp_path / "store", skip_bad=True), {1: image(1), 3: image(3)})
    (listed,) = json.loads((tmp_path / "store" / "skipped.json").read_text())
    assert "a.tsv, row 2" in listed


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "", "empty"),
        ("a.zip", "<html>Not found</html>", "not a whole zip"),
        ("a.tsv.gz", "\x1f", "can't be read"),
        ("1.npz", "PK", "corrupt"),
        ("1.pth", "", "corrupt"),
        ("a.hdf5", "", "imgid2idx"),
        ("a.tsv", tsv({1: image(1)}) + tsv({1: image(2)}), r"row 2: image '1' already came from .*row 1"),
    ],
)
def test_bad_files_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UpdnError, match=f"{name}.*{message}"):
        build_features(tmp_path / name, tmp_path / "store")


@pytest.mark.parametrize("layout", ["hdf5", "pth"])
def test_pickles_cannot_run_code(layout, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    source = write_layout(layout, tmp_path / "source")
    if layout == "pth":
        torch.save({"pooled_feat": Payload()}, source / "9.pth")
    else:
        (source / "train36_imgid2idx.pkl").write_bytes(pickle.dumps({1: Payload()}))
    with pytest.raises(UpdnError, match="could run code"):
        build_features(source, tmp_path / "store")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("damaged", "again"), [(None, 1), ("features.npy", 2), ("journal.jsonl", 2)])
def test_an_interrupted_import_resumes(damaged, again, tmp_path, monkeypatch):
    source, decode, calls = write_layout("bottom-up", tmp_path / "source"), feature_files._decode_tsv, []

    def interrupted_once(line, header):
        calls.append(line)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return decode(line, header)

    monkeypatch.setattr(feature_files, "_decode_tsv", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        build_features(source, tmp_path / "store")
    if damaged:
        path = tmp_path / "store.partial" / damaged
        path.write_bytes(path.read_bytes()[:-5])
    assert_holds(build_features(source, tmp_path / "store"), IMAGES)
    assert len(calls) == 3 + again


def test_nothing_is_overwritten_unasked_or_before_the_new_store_is_whole(tmp_path):
    source = write_layout("npz", tmp_path / "source")
    build_features(source, tmp_path / "store")
    with pytest.raises(UpdnError, match="--overwrite"):
        build_features(source, tmp_path / "store")
    with pytest.raises(UpdnError, match="is not a feature store"):
        build_features(source, source, overwrite=True)
    (source / "9.npz").touch()
    with pytest.raises(UpdnError, match=r"9\.npz"):
        build_features(source, tmp_path / "store", overwrite=True)
    assert_holds(FeatureStore(tmp_path / "store"), IMAGES)


@pytest.mark.parametrize("name", ["store.partial", "store.partial/notes.txt", "store.partial/.hidden"])
def test_a_strangers_file_where_the_store_is_built_is_left_alone(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UpdnError, match="is in the way"):
        build_features(write_layout("npz", tmp_path / "source"), tmp_path / "store")
    assert (tmp_path / name).read_text() == "mine"


def test_a_second_writer_is_refused(tmp_path):
    source = write_layout("npz", tmp_path / "source")
    with pytest.raises(UpdnError, match="Another process is writing"), writing_store(tmp_path / "store"):
        build_features(source, tmp_path / "store")


def test_sources_must_hold_either_photos_or_features(world, tmp_path):
    source = write_layout("npz", tmp_path / "source")
    with pytest.raises(UpdnError, match="mix photos"):
        build_features([world.photos, source], tmp_path / "store")
    with pytest.raises(UpdnError, match="no photos or feature files"):
        build_features([source, world.data], tmp_path / "store")


def test_an_hdf5_files_index_may_lie_beside_the_named_file(tmp_path):
    source = write_layout("hdf5", tmp_path / "source")
    assert_holds(build_features(source / "train36.hdf5", tmp_path / "store"), IMAGES)


def test_importing_features_needs_no_torch(tmp_path):
    code = "import sys, updn; print(len(updn.build_features(*sys.argv[1:])), 'torch' in sys.modules)"
    done = python("-c", code, write_layout("bottom-up", tmp_path / "source"), tmp_path / "store")
    assert done.stdout.split() == ["3", "False"]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs Linux's list of open files")
def test_no_open_file_is_moved_or_replaced(world, checkpoints, tmp_path, monkeypatch):
    def as_on_windows(staged, output, *arguments, **options):
        opened = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
        opened += Path("/proc/self/maps").read_text().split()
        checks.append([name for name in opened if str(tmp_path) in name and not name.endswith("lock")])
        replace_files(staged, output, *arguments, **options)

    checks = []
    monkeypatch.setattr("updn.data.features.store.replace_files", as_on_windows)
    for _ in range(2):
        build_features(world.photos, tmp_path / "store", str(checkpoints / "vision"), overwrite=True)
    assert checks == [[], []]


def test_a_store_that_was_stopped_while_it_moved_is_finished_later(tmp_path, monkeypatch):
    def stop_at_the_boxes(source, target):
        if target.name != "boxes.npy" and (target.parent / "boxes.npy").exists():
            raise KeyboardInterrupt
        source.rename(target)

    source = write_layout("npz", tmp_path / "source")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", stop_at_the_boxes)
        build_features(source, tmp_path / "store")
    with pytest.raises(UpdnError, match="unfinished"):
        FeatureStore(tmp_path / "store")
    assert_holds(build_features(source, tmp_path / "store"), IMAGES)


def test_a_damaged_or_newer_store_is_refused(world, tmp_path):
    store = shutil.copytree(world.store, tmp_path / "store")
    (store / "features.npy").write_bytes((store / "features.npy").read_bytes()[:-2])
    with pytest.raises(UpdnError, match="damaged"):
        FeatureStore(store)
    (store / "store.json").write_text('{"format_version": 99}')
    with pytest.raises(UpdnError, match="newer updn"):
        FeatureStore(store)


def test_an_unreadable_photo_is_named_and_extraction_resumes(world, checkpoints, tmp_path, caplog):
    photos = shutil.copytree(world.photos, tmp_path / "photos")
    (photos / "5x.heic").write_text("x")
    with pytest.raises(UpdnError, match=r"5x\.heic"):
        build_features(photos, tmp_path / "store", str(checkpoints / "vision"))
    (photos / "5x.heic").unlink()
    with caplog.at_level("INFO", "updn"):
        store = build_features(photos, tmp_path / "store", str(checkpoints / "vision"))
    assert "Resuming after 56 images" in caplog.text and store.digest == FeatureStore(world.extracted).digest


def test_two_processes_extract_the_same_store(world, checkpoints, tmp_path):
    two_ranks("updn", "features", world.photos, "--output", tmp_path / "store", "--extractor", checkpoints / "vision")
    assert FeatureStore(tmp_path / "store").digest == FeatureStore(world.extracted).digest


@pytest.mark.parametrize("form", ["parquet", "parquet-with-ids", "imagefolder", "zip"])
def test_photos_that_come_with_their_questions(form, world, checkpoints, tmp_path):
    rows, source = [], tmp_path / "data"
    (source / "train").mkdir(parents=True)
    for n in 4, 4, 9:
        photo(n).save(content := io.BytesIO(), "PNG")
        rows.append({"question": "What?", "answer": "a"} | ({"image_id": n} if "ids" in form else {}))
        if "parquet" in form:
            rows[-1]["image"] = {"bytes": content.getvalue(), "path": "same.png"}
        else:
            rows[-1]["file_name"] = f"p{n}.png"
            photo(n).save(source / "train" / f"p{n}.png")
    if "parquet" in form:
        pq.write_table(pa.Table.from_pylist(rows), source / "train" / "0000.parquet")
    else:
        (source / "train" / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if form == "zip":
        source = shutil.make_archive(source, "zip", source)
        assert zipfile.is_zipfile(source)
    store, plain = (
        build_features(source, tmp_path / "store", str(checkpoints / "vision")),
        FeatureStore(world.extracted),
    )
    assert len(store) == 2
    for row, n in zip(load_questions(source)["train"], (4, 4, 9), strict=True):
        assert np.array_equal(store[row["image_id"]].features, plain[n].features)
