"""Read other projects' region features, one image at a time."""

import io
import pickle
import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
import xxhash

from updn.data.features.store import Regions, checked
from updn.data.files import SourceFile
from updn.data.image_names import image_key, image_keys
from updn.data.photos import distinct_paths
from updn.errors import UpdnError, brief

FEATURE_SUFFIXES = (".tsv", ".hdf5", ".h5", ".npz", ".pth", ".pt")
MAX_ROW_BYTES = 100_000_000

_TSV_COLUMNS = {
    6: ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"],
    10: ["image_id", "image_h", "image_w", *["labels"] * 4, "num_boxes", "boxes", "features"],
}
_SHARD = re.compile(r".*\.tsv[._-]?(part)?[._-]?\d+(-of-\d+)?", re.IGNORECASE)


class Item(NamedTuple):
    """One image of a source. It is decoded only if an earlier attempt has not stored it already."""

    where: str
    key: str
    content: bytes
    decode: Callable[[], Regions]

    @property
    def stamp(self) -> str:
        return f"{self.key}:{xxhash.xxh3_64_hexdigest(self.content)}"

    def regions(self) -> Regions | UpdnError:
        try:
            return checked(self.decode(), self.where)
        except UpdnError as error:
            return error
        except KeyError as error:
            return UpdnError(f"{self.where}: a field is missing ({brief(error)}).")
        except Exception as error:  # NumPy, zipfile and torch each raise their own kinds.
            return UpdnError(f"{self.where}: corrupt or truncated features ({brief(error)}).")


def feature_suffix(file: SourceFile) -> str | None:
    """The kind of feature file that this is, if it is one. A TSV file may be a numbered shard, as in `a.tsv.0`."""
    if _SHARD.fullmatch(file.path.name):
        return ".tsv"
    return file.suffix if file.suffix in FEATURE_SUFFIXES else None


def feature_items(files: Sequence[SourceFile], siblings: Sequence[SourceFile]) -> Iterator[Item]:
    """The images in some feature files. `siblings` are searched for an HDF5 file's index."""
    decoders = {".npz": _decode_npz, ".pth": _decode_pth, ".pt": _decode_pth}
    singles = distinct_paths([file for file in files if file.suffix in decoders])
    keys = iter(image_keys(path.rpartition(".")[0] for path in singles))
    for file in files:
        if file.suffix in decoders:
            content = file.read()
            yield Item(file.label, next(keys), content, partial(decoders[file.suffix], content))
        elif feature_suffix(file) == ".tsv":
            yield from _tsv_items(file)
        else:
            yield from _hdf5_items(file, siblings)


def _tsv_items(file: SourceFile) -> Iterator[Item]:
    is_empty = True
    header: list[str] = []
    with file.open() as stream:
        buffered = io.BufferedReader(stream, 1 << 20)
        for number, line in enumerate(iter(partial(buffered.readline, MAX_ROW_BYTES), b""), 1):
            if len(line) == MAX_ROW_BYTES:
                raise UpdnError(f"{file.label}, row {number}: over the limit of {MAX_ROW_BYTES:,} bytes a row.")
            if number == 1:
                header = _header(line)
                if header:
                    continue
            if not line.isspace():
                is_empty = False
                yield Item(
                    f"{file.label}, row {number}", _row_key(line, header), line, partial(_decode_tsv, line, header)
                )
    if is_empty:
        raise UpdnError(f"{file.label}: the file is empty, or has only a header.")


def _header(line: bytes) -> list[str]:
    """The columns' names, if this line has them. Most files have none."""
    cells = line[:1000].decode("utf-8-sig", "replace").lower().split("\t")
    names = [cell.strip().strip('"').replace(" ", "_").replace("img_", "image_") for cell in cells]
    return names if "image_id" in names else []


def _row_key(line: bytes, header: list[str]) -> str:
    """The row's image, or "" if the row is too short to have one."""
    place = header.index("image_id") if header else 0
    cells = line.split(b"\t", place + 1)
    if place >= len(cells):
        return ""
    return image_key(cells[place][:1000].decode("utf-8-sig", "replace").strip().strip('"'))


def _decode_tsv(line: bytes, header: list[str]) -> Regions:
    cells = [cell.strip(b' "') for cell in line.rstrip().split(b"\t")]
    if line.lstrip().startswith(b"<"):
        raise ValueError("this is a web page; download the file again")
    if not header and len(cells) not in _TSV_COLUMNS:
        raise ValueError(f"{len(cells)} columns, where bottom-up files have 6 and LXMERT's 10")
    row = dict(zip(header or _TSV_COLUMNS[len(cells)], cells, strict=False))

    def array(name: str) -> np.ndarray:
        return np.frombuffer(b64decode(row[name], validate=True), "<f4").reshape(int(float(row["num_boxes"])), -1)

    return Regions(array("features"), _scaled(array("boxes"), row["image_w"], row["image_h"]))


def _scaled(boxes: np.ndarray, width: SupportsFloat | bytes, height: SupportsFloat | bytes) -> np.ndarray:
    size = np.array([float(width), float(height)] * 2, dtype=np.float32)
    if not ((size > 0) & np.isfinite(size)).all():
        raise ValueError(f"an image size of {size[0]:g}×{size[1]:g}")
    return boxes / size


def _decode_npz(content: bytes) -> Regions:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        boxes = _scaled(arrays["bbox"], arrays["image_w"].item(), arrays["image_h"].item())
        return Regions(arrays["x"].T, boxes)


def _decode_pth(content: bytes) -> Regions:
    import torch

    rebuild = np.empty(0).__reduce__()[0]
    arrays: list[Any] = [np.ndarray, np.dtype, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    arrays += [type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8")]
    try:
        with torch.serialization.safe_globals(arrays):
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it is damaged, or holds objects that could run code, which are never loaded") from None

    def array(value: Any) -> np.ndarray:
        return torch.as_tensor(value).detach().float().numpy()

    features = array(saved["pooled_feat" if "pooled_feat" in saved else "image_feature"])
    return Regions(features, array(saved["norm_rois"]) if "norm_rois" in saved else None)


class _PlainUnpickler(pickle.Unpickler):
    """Builds numbers, strings and containers, and nothing that has to be imported."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def _hdf5_index(file: SourceFile, siblings: Sequence[SourceFile]) -> list[tuple[int, str]]:
    """(row, image key) pairs, in the order of the rows."""
    stem = file.path.with_suffix("")
    indexes = [one for one in siblings if str(one.path) in (f"{stem}_imgid2idx.pkl", f"{stem}_imgid2img.pkl")]
    index = max(indexes, key=lambda one: one.label.startswith(file.label.rpartition(".")[0]), default=None)
    if index is None:
        raise UpdnError(f"{file.label}: its index, {file.path.stem}_imgid2idx.pkl, must lie beside it.")
    content = index.read()
    try:
        rows = _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
        return sorted((int(row), image_key(name)) for name, row in rows.items())
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UpdnError(f"{index.label}: not a table of image ids to rows ({brief(error)}).") from error


def _hdf5_items(file: SourceFile, siblings: Sequence[SourceFile]) -> Iterator[Item]:
    import h5py

    index = _hdf5_index(file, siblings)
    with file.open() as stream, h5py.File(stream) as arrays:
        adaptive = "pos_boxes" in arrays  # All images' regions are in one list, and this has each image's span of it.
        for name in "image_features", "spatial_features":
            if name not in arrays or arrays[name].ndim != (2 if adaptive else 3):
                raise UpdnError(
                    f"{file.label}: it has no {name!r} array of (images, regions, numbers), or `pos_boxes`."
                )
        # Boxes are read first: inside a zip, every step back starts decompression over.
        boxes = arrays["spatial_features"][...][..., :4]
        features = arrays["image_features"]
        places = _spans(arrays["pos_boxes"][...], len(features), file) if adaptive else range(len(features))
        if {row for row, _ in index} != set(range(len(places))) or len(boxes) != len(features):
            raise UpdnError(f"{file.label}: its index does not name each of its {len(places)} rows.")
        for row, key in index:
            values = features[places[row]]
            yield Item(
                f"{file.label}, row {row + 1}", key, values.tobytes(), partial(Regions, values, boxes[places[row]])
            )


def _spans(bounds: np.ndarray, regions: int, file: SourceFile) -> Sequence[slice | int]:
    if bounds.shape[1:] != (2,) or not ((bounds >= 0) & (bounds <= regions)).all():
        raise UpdnError(f"{file.label}: `pos_boxes` must give each image's start and end among its {regions} regions.")
    return [slice(start, end) for start, end in bounds.astype(int).tolist()]
