"""Extracting only the photos that are needed, and only once."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import photo

from updn import FeatureStore, UpdnError, build_features
from updn.data.batches import CPU
from updn.data.features.extraction import stream_regions
from updn.data.files import SourceFile
from updn.data.inputs import DataInputs
from updn.data.photos import PhotoFile, Photos
from updn.modeling.extractors import RegionExtractor


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UPDN_CACHE", str(tmp_path / "cache"))
    (tmp_path / "photos").mkdir()
    for n in range(5):
        photo(n).save(tmp_path / "photos" / f"{n}.bmp")
    return tmp_path / "photos"


@pytest.fixture
def decoded(monkeypatch):
    """Gives the names of the photos that were decoded since it was last called."""
    names, pixels = [], RegionExtractor.pixels
    monkeypatch.setattr(RegionExtractor, "pixels", lambda *given: names.append(given[2]) or pixels(*given))
    return lambda: sorted(names.pop().rpartition("photos/")[2] for _ in list(names))


@pytest.fixture
def opened(folder, checkpoints):
    def store(only=None, skip_bad=False):
        names = [photo.key for photo in Photos(folder).files] if only is None else list(map(str, only))
        return DataInputs(images=folder, skip_bad=skip_bad).store(names, None, CPU, str(checkpoints / "vision"))

    return store


def edit(path, n):
    """Put another photo in a file, which keeps its size and its date."""
    before = path.stat()
    photo(n).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("way", ["cache", "overwrite"])
def test_only_a_new_or_changed_photo_is_extracted(way, folder, opened, decoded, world, checkpoints, tmp_path):
    def update(expected):
        vision, plain = str(checkpoints / "vision"), FeatureStore(world.extracted)
        store = opened() if way == "cache" else build_features(folder, tmp_path / "store", vision, overwrite=True)
        assert len(store) == len(expected)
        assert all(np.array_equal(store[name].features, plain[n].features) for name, n in expected.items())
        return decoded()

    images = {n: n for n in range(5)}
    assert len(update(images)) == 5 and update(images) == []
    photo(9).save(folder / "00a.bmp")
    assert update(images := images | {"00a": 9}) == ["00a.bmp"]
    edit(folder / "2.bmp", 7)
    assert update(images := images | {2: 7}) == ["2.bmp"]
    (folder / "1.bmp").unlink()
    (folder / "3.bmp").rename(folder / "b.bmp")
    assert update({0: 0, 2: 7, 4: 4, "00a": 9, "b": 3}) == []


def test_untouched_photos_are_not_even_read_again(opened, monkeypatch):
    first = opened(only=[1, 2])
    monkeypatch.setattr(SourceFile, "read", None)
    monkeypatch.setattr(RegionExtractor, "__init__", None)
    assert opened(only=["2", "1", "1"]).path == first.path and len(opened(only=[2])) == 1


def test_a_failure_to_read_a_photo_is_not_remembered(folder, monkeypatch):
    def fail(file):
        raise UpdnError("The disk is away.")

    def hashes():
        photos = Photos(folder)
        return set(photos.hashes(photos.files).values())

    with monkeypatch.context() as patch:
        patch.setattr(SourceFile, "read", fail)
        assert hashes() == {""}
    assert len(hashes() - {""}) == 5


def test_a_damaged_cache_is_made_again(opened):
    first = opened()
    (first.path / "boxes.npy").unlink()
    assert opened().digest == first.digest


def test_runs_at_the_same_time_extract_once(opened, decoded):
    opened(only=[0])
    with ThreadPoolExecutor(3) as pool:
        assert len({store.path for store in pool.map(lambda _: opened(), range(3))}) == 1
    assert len(decoded()) == 5


def test_only_the_photos_of_the_questions_count(folder, opened, decoded):
    (folder / "bad.jpg").write_text("not a photo")
    assert len(opened(only=["0", "photos/3"])) == 2 and decoded() == ["0.bmp", "3.bmp"]
    with pytest.raises(UpdnError, match=r"no photo for image '8'\. 1 of 2 images .*--skip-bad"):
        opened(only=[1, 8])
    assert decoded() == []
    with pytest.raises(UpdnError, match=r"bad\.jpg.*--skip-bad"):
        opened(only=[1, "bad"])
    photo(8).save(folder / "bad.jpg")
    assert len(opened(only=[1, "bad"])) == 2 and decoded() == ["1.bmp", "bad.jpg", "bad.jpg"]


@pytest.mark.parametrize("way", ["images", "features"])
def test_skipped_images_have_reasons_and_no_stand_in(way, folder, opened, checkpoints, tmp_path):
    for name in "a", "b":
        (folder / name).mkdir()
        photo(ord(name)).save(folder / name / "x.png")
    photo(1).save(folder / "y.png")
    (folder / "a" / "y.png").write_text("not a photo")
    reasons = {"x": "could be", "a/y": "not a photo", "8": "has no", "c/0": "two images", "d/0": "two images"}
    only = ["a/x", "y", *reasons]
    if way == "features":
        build_features(folder, tmp_path / "store", str(checkpoints / "vision"), skip_bad=True)
        opened = lambda only, **how: DataInputs(features=tmp_path / "store", **how).store(only, None, CPU)  # noqa: E731
    store = opened(only=only, skip_bad=True)
    assert (store.rows(only) >= 0).tolist() == [True, True] + [False] * 5
    assert all(reason in store.why_missing(name) for name, reason in reasons.items())
    with pytest.raises(UpdnError, match="two images"):
        opened(only=["c/0", "d/0"])
    if way == "images":
        opened(only=["y", "a/y"], skip_bad=True)
        with pytest.raises(UpdnError, match="not a photo"):
            opened(only=["y", "a/y"])


def test_a_latin_1_file_name(folder, checkpoints, tmp_path):
    photo(9).save(folder / os.fsdecode(b"caf\xe9.png"))
    (folder / os.fsdecode(b"\xe9t\xe9.png")).touch()
    store = build_features(folder, tmp_path / "store", str(checkpoints / "vision"), skip_bad=True)
    assert "café.png" in store and "not a photo" in store.why_missing("été")


class GpuStandIn:
    device, batch_size = SimpleNamespace(type="cuda"), 4

    def __init__(self):
        self.batches, self.next_is_decoded = [], threading.Event()

    def pixels(self, number, label):
        if number == 7:
            self.next_is_decoded.set()
        return torch.full((1, 1), float(number))

    def __call__(self, pixels):
        assert self.next_is_decoded.wait(30)
        self.batches.append(len(pixels))
        return [(one, torch.zeros(1, 4)) for one in pixels]


def test_a_gpu_gets_bounded_batches_that_are_decoded_ahead():
    gpu, numbers, error = GpuStandIn(), itertools.count(), UpdnError("bad")

    def read(number):
        if number == 2:
            raise error
        return number

    stream = stream_regions(gpu, (PhotoFile(str(n), str(n), partial(read, n)) for n in numbers))
    found = [one if one is error else one.features.item() for one in itertools.islice(stream, 10)]
    stream.close()
    assert found == [0, 1, error, *range(3, 10)] and set(gpu.batches) == {3, 4} and next(numbers) < 60


def test_running_out_of_gpu_memory_names_what_helps(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(GpuStandIn, "__call__", fail)
    with pytest.raises(UpdnError, match="--device cpu"):
        list(stream_regions(GpuStandIn(), [PhotoFile("0", "0", int)]))
