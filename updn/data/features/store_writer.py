"""Write a feature store so that an interruption loses nothing and leaves nothing that looks whole."""

import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock, Timeout

from updn.configuration.origin import Origin
from updn.data.features.store import MANIFEST, STORE_VERSION, Regions, partial_folder
from updn.errors import UpdnError
from updn.outputs import write_json

MAX_REGIONS = 4096
MAX_WIDTH = 16384

_HEADER = 128  # Bytes of a .npy header. NumPy pads it so that the first dimension can grow in place.
_JOURNAL = "journal.jsonl"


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
        self.features, self.boxes, self.journal = (
            stack.enter_context(os.fdopen(os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666), "r+b"))
            for name in ("features.npy", "boxes.npy", _JOURNAL)
        )
        self.features.seek(_HEADER)
        self.boxes.seek(_HEADER)
        self.images: dict[str, dict[str, Any]] = {}
        self.skipped: list[str] = []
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

    def add(self, stamp: str, where: str, key: str, regions: Regions) -> None:
        """Append one image's `checked` regions. An exact repeat is stored once."""
        count, width = regions.features.shape
        whole_image = np.tile(np.array([0, 0, 1, 1], dtype="<f4"), (count, 1))
        features = regions.features.tobytes()
        boxes = (whole_image if regions.boxes is None else regions.boxes).tobytes()
        digest = _digest(features, boxes)
        if first := self.images.get(key):
            if first["digest"] != digest:
                raise UpdnError(
                    f"{where}: image {key!r} already came from {first['where']}, with different features. "
                    "Images are matched by file stem, so rename or remove one of them."
                )
            return self._log({"stamp": stamp})
        self.features.write(features)
        self.boxes.write(boxes)
        entry = {"id": key, "where": where, "regions": count, "width": width, "digest": digest}
        return self._log({"stamp": stamp, "boxes": regions.boxes is not None} | entry)

    def skip(self, stamp: str, error: str) -> None:
        self._log({"stamp": stamp, "error": error})

    def _log(self, entry: dict[str, Any]) -> None:
        self.journal.write(json.dumps(entry).encode() + b"\n")
        self.journal.flush()
        self._note(entry)

    def _note(self, entry: dict[str, Any]) -> None:
        if "error" in entry:
            self.skipped.append(entry["error"])
        elif "id" in entry:
            self.images[entry["id"]] = entry
            self.width = entry["width"]

    def finish(self, origin: Origin) -> None:
        if not self.images:
            raise UpdnError(" ".join(["No image could be read.", *self.skipped[:1]]))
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
        write_json(self.folder / "images.json", {"ids": list(self.images), "regions": counts}, indent=None)
        write_json(self.folder / "skipped.json", self.skipped)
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


def require_free(output: Path, overwrite: bool) -> None:
    """Refuse to write a store over anything but nothing or, if asked, an earlier store."""
    if (output / MANIFEST).is_file():
        if not overwrite:
            raise UpdnError(f"{output} is already a feature store. Pass --overwrite to replace it.")
    elif output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UpdnError(f"{output} exists and is not a feature store. Choose a new or empty folder.")
    folder = partial_folder(output)
    if folder.exists() and not (folder / "lock").exists() and any(folder.iterdir()):
        raise UpdnError(f"{folder} is in the way: the store is built there. Move it, or choose another name.")


@contextmanager
def writing_store(output: Path) -> Iterator[StoreWriter]:
    """A writer whose files, once it has finished, move to `output`."""
    folder = partial_folder(output)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            raise UpdnError(f"Another process is writing {output}.") from None
        (folder / MANIFEST).unlink(missing_ok=True)
        yield StoreWriter(folder, stack)
        # File by file, so that anything of the user's inside an overwritten store stays.
        output.mkdir(exist_ok=True)
        (output / MANIFEST).unlink(missing_ok=True)
        for path in sorted(folder.rglob("*"), key=lambda path: path.name == MANIFEST):
            if path.is_file() and path.name not in (_JOURNAL, "lock"):
                target = output / path.relative_to(folder)
                target.parent.mkdir(exist_ok=True)
                shutil.move(path, target)
    shutil.rmtree(folder)
