"""The feature store: memory-mapped NumPy files, described in docs/features.md, and their writer."""

import json
import logging
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from tqdm.auto import tqdm

from updn.configuration.origin import EXTRACTOR_FOLDER, Origin, describe_origin, is_extracted
from updn.data.image_names import ImageIndex
from updn.errors import UpdnError, brief
from updn.outputs import only_writer, read_json, replace_files, write_json

logger = logging.getLogger(__name__)

STORE_VERSION = 2
MANIFEST = "store.json"
SKIPPED = "skipped.json"
MAX_REGIONS = 4096
MAX_WIDTH = 16384

_HEADER = 128  # Bytes of a .npy header. NumPy pads it so that the first dimension can grow in place.
_WHOLE_IMAGE = np.array([0, 0, 1, 1], "<f4").tobytes()  # The box of a region that has none.
_JOURNAL = "journal.jsonl"
_LOCK = "lock"


class Regions(NamedTuple):
    """One image's features (regions, width) and boxes (regions, 4), from 0 to 1."""

    features: np.ndarray
    boxes: np.ndarray | None


class NothingReadable(UpdnError):
    """Every image was skipped, so there is no store."""


def partial_folder(store: Path) -> Path:
    """Where a store is built. It takes its own name only when it is whole."""
    return store.with_name(store.name + ".partial")


class FeatureStore:
    """The regions of many images. `store[image_id]` gives one image's."""

    def __init__(self, path: str | Path):
        self.path = Path(path).expanduser()
        if not (self.path / MANIFEST).is_file():
            if partial_folder(self.path.resolve()).exists():
                raise UpdnError(f"{path} is unfinished. Run the same `updn features` command again to resume.")
            raise UpdnError(f"{path} is not a feature store. Make one with `updn features`.")
        manifest = read_json(self.path / MANIFEST, STORE_VERSION)
        self.origin: Origin = manifest["origin"]
        self.has_boxes: bool = manifest["has_boxes"]
        self.digest: str = manifest["digest"]
        images = read_json(self.path / "images.json")
        self.ids: list[str] = images["ids"]
        self.counts = np.array(images["regions"], dtype=np.int64)
        self.starts = np.cumsum(self.counts) - self.counts
        self.photos: list[str] = images.get("photos", [])  # The hash of each image's photo, where it was extracted.
        self.missing: dict[str, str] = images.get("missing", {})  # Why each image that was left out is.
        self.features = self._map("features.npy", self.origin["width"])
        self.boxes = self._map("boxes.npy", 4)

    def _map(self, name: str, width: int) -> np.ndarray:
        try:
            array = np.load(self.path / name, mmap_mode="r")
            if array.shape != (self.counts.sum(), width):
                raise ValueError(f"its shape {array.shape} is not the one in images.json")
        except (OSError, ValueError, EOFError) as error:
            raise UpdnError(f"{self.path / name} is damaged ({brief(error)}). Build the store again.") from error
        return np.asarray(array)

    def __reduce__(self) -> tuple[object, ...]:
        # A worker process maps the files again; it gets no copy.
        return type(self), (self.path,), {"missing": self.missing}

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _index(self) -> ImageIndex:
        """It has the images that were left out too, so that no other image takes their place."""
        return ImageIndex([*self.ids, *self.missing], self.path, self._same)

    def __contains__(self, image_id: str | int) -> bool:
        return 0 <= self._index.find(image_id) < len(self)

    def __getitem__(self, image_id: str | int) -> Regions:
        if image_id not in self:
            raise UpdnError(self.why_missing(image_id))
        return self.at(self._index.find(image_id))

    def why_missing(self, image_id: str | int) -> str:
        row = self._index.find(image_id)
        if row >= len(self):
            return self.missing[self._index.keys[row]]
        return f"{self.path} has no features for image {image_id!r}."

    def at(self, row: int) -> Regions:
        span = slice(self.starts[row], self.starts[row] + self.counts[row])
        return Regions(self.features[span].copy(), self.boxes[span].copy())

    def _same(self, row: int, other: int) -> bool:
        return max(row, other) < len(self) and np.array_equal(self.at(row).features, self.at(other).features)

    def rows(self, keys: Collection[str]) -> np.ndarray:
        """Each image's position in the store, or -1. A name that fits two images is refused, as are two for one."""
        self.expect(keys)
        return np.array([self._index.find(key) if key in self else -1 for key in keys], np.int64)

    def expect(self, names: Iterable[str], skip_bad: bool = False) -> None:
        """Check all the names that will be asked for together. With `skip_bad`, those refused count as missing."""
        for name, found in self._index.resolve(names).items():
            if isinstance(found, UpdnError):
                if not skip_bad:
                    raise found
                self.missing[name] = str(found)
        if skip_bad:
            del self._index


def require_origin(expected: Origin | None, found: Origin) -> None:
    """Refuse features other than those that a model was trained on."""
    if expected and expected != found:
        message = f"The model was trained on {describe_origin(expected)}, but the store holds {describe_origin(found)}."
        if is_extracted(expected) and expected["name"] != found["name"]:
            message += (
                f" Make the right one with `updn features PHOTOS --extractor {expected['name']}`, or pass --images."
            )
        raise UpdnError(message)


def checked(regions: Regions, where: str) -> Regions:
    """`regions` as the store keeps them, or an error that says why it can't."""
    features, boxes = regions
    if features.dtype.kind not in "fiu" or features.ndim != 2 or not features.size:
        raise UpdnError(f"{where}: features must be numbers of shape (regions, width), not {features.shape}.")
    if len(features) > MAX_REGIONS or features.shape[1] > MAX_WIDTH:
        raise UpdnError(f"{where}: {features.shape} is over the limit of {MAX_REGIONS} × {MAX_WIDTH}.")
    peak = max(features.max(), -features.min())
    if not np.isfinite(peak):
        raise UpdnError(f"{where}: the features hold NaN or infinity.")
    if peak > np.finfo(np.float16).max:
        raise UpdnError(f"{where}: the value {peak:g} is too large for 16 bits.")
    if boxes is not None:
        if boxes.shape != (len(features), 4):
            raise UpdnError(f"{where}: {len(features)} regions, but boxes of shape {boxes.shape}.")
        if not (np.abs(boxes) < 2).all():
            raise UpdnError(f"{where}: the boxes hold NaN or lie far outside the image.")
        boxes = boxes.clip(0, 1).astype("<f4")
    return Regions(features.astype("<f2"), boxes)


class StoreWriter:
    """Appends to the files in `STORE.partial`, with one journal line for each item of the sources.

    A line holds the item's stamp, a hash of its name and content. It has an `id` if the image was stored, an `error`
    if it was skipped, and neither if it was a repeat. A later attempt keeps the items for as long as its stamps match
    the journal's and the stored bytes are intact.
    """

    def __init__(self, folder: Path, stack: ExitStack, skip_bad: bool):
        self.folder = folder
        self.skip_bad = skip_bad
        self.streams = []
        for name in "features.npy", "boxes.npy", _JOURNAL:
            (folder / name).touch()
            self.streams.append(stack.enter_context((folder / name).open("r+b")))
        self.features, self.boxes, self.journal = self.streams
        self.features.seek(_HEADER)
        self.boxes.seek(_HEADER)
        self.progress = stack.enter_context(tqdm(desc="features", unit=" images", disable=None))
        self.images: dict[str, dict[str, Any]] = {}
        self.errors: list[str] = []
        self.missing: dict[str, str] = {}
        self.width = 0
        self.resuming = True

    def keep(self, stamp: str) -> bool:
        """Take over an earlier attempt's next item, if it is this one. If it is not, `add` the item."""
        if not self.resuming:
            return False
        positions = [stream.tell() for stream in self.streams]
        line = self.journal.readline()
        with suppress(ValueError):  # The last line may be cut short.
            entry = json.loads(line)
            intact = line.endswith(b"\n") and entry["stamp"] == stamp and (self.skip_bad or "error" not in entry)
            if intact and "id" in entry:
                features = self.features.read(entry["regions"] * entry["width"] * 2)
                intact = _digest(features, self.boxes.read(entry["regions"] * 16)) == entry["digest"]
            if intact:
                self._count(entry)
                return True
        self.resuming = False
        for stream, position in zip(self.streams, positions, strict=True):
            stream.seek(position)
            stream.truncate()
        if self.images:
            logger.info(f"Resuming after {len(self.images) + len(self.errors):,} images from an earlier attempt.")
        return False

    def add(self, stamp: str, where: str, key: str, regions: Regions | UpdnError, photo: str = "") -> None:
        """Append one image's `checked` regions, with the hash of any `photo`. An error stops the work or is listed."""
        if not key:
            regions = UpdnError(f"{where}: no image id.")
        elif isinstance(regions, Regions) and self.width not in (0, regions.features.shape[1]):
            regions = UpdnError(
                f"{where}: {regions.features.shape[1]}-d features, where those before were {self.width}-d."
            )
        entry: dict[str, Any] = {"stamp": stamp, "where": where, "photo": photo}
        if isinstance(regions, Regions):
            entry |= self._append(where, key, regions)
        elif self.skip_bad:
            entry |= {"skipped_id": key, "error": str(regions)}
        else:
            raise UpdnError(f"{regions} Fix it, or pass --skip-bad; the work so far is kept.")
        self.journal.write(json.dumps(entry).encode() + b"\n")
        self.journal.flush()
        self._count(entry)

    def _append(self, where: str, key: str, regions: Regions) -> dict[str, Any]:
        """Write the regions, unless they are an exact repeat, and return what the journal says of them."""
        count, width = regions.features.shape
        features = regions.features.tobytes()
        boxes = _WHOLE_IMAGE * count if regions.boxes is None else regions.boxes.tobytes()
        digest = _digest(features, boxes)
        first = self.images.get(key)
        if not first:
            self.features.write(features)
            self.boxes.write(boxes)
            return {"id": key, "regions": count, "width": width, "boxes": regions.boxes is not None, "digest": digest}
        if first["digest"] != digest:
            raise UpdnError(
                f"{where}: image {key!r} already came from {first['where']}, with different features. "
                "Rename or remove one of them."
            )
        return {}

    def _count(self, entry: dict[str, Any]) -> None:
        self.progress.update()
        if "error" in entry:
            self.errors.append(entry["error"])
            self.missing[entry.get("skipped_id", "")] = entry["error"]
        elif "id" in entry:
            self.images[entry["id"]] = entry
            self.width = entry["width"]

    def finish(self, origin: Origin) -> None:
        if not self.images:
            raise NothingReadable(" ".join(["No image could be read.", *self.errors[:1]]))
        entries = self.images.values()
        counts = [entry["regions"] for entry in entries]
        for stream, dtype, width in (self.features, "<f2", self.width), (self.boxes, "<f4", 4):
            stream.truncate()
            stream.seek(0)
            header = {"descr": dtype, "fortran_order": False, "shape": (sum(counts), width)}
            np.lib.format.write_array_header_1_0(stream, header)
            assert stream.tell() == _HEADER
        missing = {key: error for key, error in self.missing.items() if key and key not in self.images}
        photos = [entry.get("photo", "") for entry in entries]
        images = {
            "ids": list(self.images),
            "regions": counts,
            "photos": photos if any(photos) else [],
            "missing": missing,
        }
        write_json(self.folder / "images.json", images, indent=None)
        write_json(self.folder / SKIPPED, self.errors)
        manifest = {
            "format_version": STORE_VERSION,
            "origin": origin,
            "images": len(counts),
            "has_boxes": all(entry["boxes"] for entry in entries),
            "digest": _digest(*sorted(f"{entry['id']}:{entry['digest']}".encode() for entry in entries)),
        }
        write_json(self.folder / MANIFEST, manifest)


def _digest(*parts: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(parts))


@contextmanager
def writing_store(output: Path, skip_bad: bool = False, folder: Path | None = None) -> Iterator[StoreWriter]:
    """A writer in `folder` whose files, once it has finished, move to `output`. Other files there stay."""
    folder = folder or partial_folder(output)
    begun = (folder / _JOURNAL).exists() or (folder / _LOCK).exists()
    if not begun and (folder.is_file() or any(folder.glob("*"))):
        raise UpdnError(f"{folder} is in the way: the store is built there. Move it, or choose another name.")
    with only_writer(folder / _LOCK, f"Another process is writing {output}."):
        shutil.rmtree(folder / EXTRACTOR_FOLDER, ignore_errors=True)
        with ExitStack() as stack:  # Windows moves no open file.
            yield StoreWriter(folder, stack, skip_bad)
        replace_files(folder, output, MANIFEST, leave=(_JOURNAL, _LOCK))
    shutil.rmtree(folder)
