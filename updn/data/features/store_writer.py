"""Write a feature store so that an interruption loses nothing and leaves nothing that looks whole."""

import io
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypedDict

import numpy as np
import xxhash
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from updn.configuration.origin import EXTRACTOR_FOLDER, Origin
from updn.data.features.store import MANIFEST, STORE_VERSION, NothingReadable, Regions, partial_folder
from updn.errors import UpdnError
from updn.outputs import replace_files, write_json

logger = logging.getLogger(__name__)

MAX_REGIONS = 4096
MAX_WIDTH = 16384

_HEADER = 128  # Bytes of a .npy header. NumPy pads it so that the first dimension can grow in place.
SKIPPED = "skipped.json"
_JOURNAL, _LOCK = "journal.jsonl", "lock"


class _Entry(TypedDict, total=False):
    """A line of the journal: an image that was stored, one that was skipped, or with only a stamp, a repeat."""

    stamp: str
    id: str
    where: str
    regions: int
    width: int
    boxes: bool
    digest: str
    photo: str
    skipped_id: str
    error: str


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
        boxes = np.ascontiguousarray(boxes.clip(0, 1), dtype="<f4")
    return Regions(np.ascontiguousarray(features, dtype="<f2"), boxes)


class StoreWriter:
    """Appends to the files in `STORE.partial`, with one journal line for each item of the sources.

    A line holds the item's stamp, a hash of its name and content. A later attempt keeps the items for as
    long as its stamps match the journal's and the stored bytes are intact.
    """

    def __init__(self, folder: Path, stack: ExitStack):
        self.folder = folder
        paths = [folder / name for name in ("features.npy", "boxes.npy", _JOURNAL)]
        self.features, self.boxes, self.journal = (
            stack.enter_context(path.open("r+b" if path.exists() else "w+b")) for path in paths
        )
        self.features.seek(_HEADER)
        self.boxes.seek(_HEADER)
        self.images: dict[str, _Entry] = {}
        self.skipped: list[_Entry] = []
        self.width = 0

    def keep(self, stamp: str, keep_skipped: bool) -> bool:
        """Take over an earlier attempt's next item, if it is this one. Stop calling once it is not."""
        streams = (self.features, self.boxes, self.journal)
        positions = [stream.tell() for stream in streams]
        line = self.journal.readline()
        with suppress(ValueError):  # The last line may be cut short.
            entry = json.loads(line)
            intact = line.endswith(b"\n") and entry["stamp"] == stamp and (keep_skipped or "error" not in entry)
            if intact and "id" in entry:
                data = self.features.read(entry["regions"] * entry["width"] * 2)
                intact = _digest(data, self.boxes.read(entry["regions"] * 16)) == entry["digest"]
            if intact:
                self._note(entry)
                return True
        for stream, position in zip(streams, positions, strict=True):
            stream.seek(position)
            stream.truncate()
        return False

    def add(self, stamp: str, where: str, key: str, regions: Regions, photo: str = "") -> None:
        """Append one image's `checked` regions, with the hash of any `photo`. An exact repeat is stored once."""
        count, width = regions.features.shape
        whole_image = np.tile(np.array([0, 0, 1, 1], dtype="<f4"), (count, 1))
        features = regions.features.tobytes()
        boxes = (whole_image if regions.boxes is None else regions.boxes).tobytes()
        digest = _digest(features, boxes)
        if first := self.images.get(key):
            if first["digest"] != digest:
                raise UpdnError(
                    f"{where}: image {key!r} already came from {first['where']}, with different features. "
                    "Rename or remove one of them."
                )
            return self._log({"stamp": stamp})
        self.features.write(features)
        self.boxes.write(boxes)
        boxed = regions.boxes is not None
        return self._log(
            _Entry(
                stamp=stamp, id=key, where=where, regions=count, width=width, boxes=boxed, digest=digest, photo=photo
            )
        )

    def skip(self, stamp: str, key: str, error: str) -> None:
        self._log({"stamp": stamp, "skipped_id": key, "error": error})

    def _log(self, entry: _Entry) -> None:
        self.journal.write(json.dumps(entry).encode() + b"\n")
        self.journal.flush()
        self._note(entry)

    def _note(self, entry: _Entry) -> None:
        if "error" in entry:
            self.skipped.append(entry)
        elif "id" in entry:
            self.images[entry["id"]] = entry
            self.width = entry["width"]

    def finish(self, origin: Origin) -> None:
        errors = [entry["error"] for entry in self.skipped]
        if not self.images:
            raise NothingReadable(" ".join(["No image could be read.", *errors[:1]]))
        entries = self.images.values()
        counts = [entry["regions"] for entry in entries]
        for stream, dtype, width in (self.features, "<f2", self.width), (self.boxes, "<f4", 4):
            header = io.BytesIO()
            fields = {"descr": dtype, "fortran_order": False, "shape": (sum(counts), width)}
            np.lib.format.write_array_header_1_0(header, fields)
            assert header.tell() == _HEADER
            stream.truncate()
            stream.seek(0)
            stream.write(header.getvalue())
            stream.flush()
            os.fsync(stream.fileno())
        missing = {
            key: one["error"] for one in self.skipped if (key := one.get("skipped_id")) and key not in self.images
        }
        photos = [entry.get("photo", "") for entry in entries]
        images = {"ids": list(self.images), "regions": counts, "photos": photos * any(photos), "missing": missing}
        write_json(self.folder / "images.json", images, indent=None)
        write_json(self.folder / SKIPPED, errors)
        manifest = {
            "format_version": STORE_VERSION,
            "origin": origin,
            "images": len(counts),
            "has_boxes": all(entry["boxes"] for entry in entries),
            "digest": _digest(*sorted(f"{entry['id']}:{entry['digest']}".encode() for entry in entries)),
        }
        write_json(self.folder / MANIFEST, manifest)


class Filler:
    """Gives a writer its images, shows the progress, and stops at a bad one unless `skip_bad`."""

    def __init__(self, writer: StoreWriter, skip_bad: bool, total: int | None = None):
        self.writer, self._skip_bad = writer, skip_bad
        if done := len(writer.images) + len(writer.skipped):
            logger.info("Going on after %s images from an earlier attempt.", f"{done:,}")
        self._progress = tqdm(desc="features", total=total, initial=done, unit=" images", disable=None)

    def put(self, stamp: str, where: str, key: str, result: Regions | UpdnError, photo: str = "") -> None:
        if not key:
            result = UpdnError(f"{where}: no image id.")
        elif isinstance(result, Regions) and self.writer.width not in (0, width := result.features.shape[1]):
            result = UpdnError(f"{where}: {width}-d features, where those before were {self.writer.width}-d.")
        if isinstance(result, Regions):
            self.writer.add(stamp, where, key, result, photo)
        elif self._skip_bad:
            self.writer.skip(stamp, key, str(result))
        else:
            raise UpdnError(f"{result} Fix it, or pass --skip-bad; the work so far is kept.")
        self._progress.update()

    def close(self) -> None:
        self._progress.close()


def _digest(*parts: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(parts))


def require_free(output: Path, overwrite: bool) -> None:
    """Refuse to write a store over anything but nothing or, if asked, an earlier store."""
    folder = partial_folder(output)
    if (output / MANIFEST).is_file():
        if not overwrite:
            raise UpdnError(f"{output} is already a feature store. Pass --overwrite to replace it.")
    elif output.exists() and (not output.is_dir() or any(output.iterdir())) and not (folder / MANIFEST).exists():
        raise UpdnError(f"{output} exists and is not a feature store. Choose a new or empty folder.")
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name} if folder.exists() else set()
    if names and not names & {_JOURNAL, _LOCK}:
        raise UpdnError(f"{folder} is in the way: the store is built there. Move it, or choose another name.")


@contextmanager
def writing_store(output: Path, folder: Path | None = None) -> Iterator[StoreWriter]:
    """A writer in `folder` whose files, once it has finished, move to `output`. Other files there stay."""
    folder = folder or partial_folder(output)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout:
        raise UpdnError(f"Another process is writing {output}.") from None
    with lock:
        shutil.rmtree(folder / EXTRACTOR_FOLDER, ignore_errors=True)
        with ExitStack() as stack:  # Windows moves no open file.
            yield StoreWriter(folder, stack)
        replace_files(folder, output, MANIFEST, leave=(_JOURNAL, _LOCK))
    shutil.rmtree(folder)
