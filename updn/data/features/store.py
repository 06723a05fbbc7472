"""Read a feature store: memory-mapped NumPy files, described in docs/features.md."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from updn.configuration.origin import Origin, describe_origin, is_extracted
from updn.data.image_names import ImageIndex
from updn.errors import UpdnError, brief
from updn.outputs import read_json

STORE_VERSION = 2
MANIFEST = "store.json"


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
                raise UpdnError(f"{path} is unfinished. Run the same `updn features` command again to go on.")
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
        if (row := self._index.find(image_id)) >= len(self):
            return self.missing[self._index.keys[row]]
        return f"{self.path} has no features for image {image_id!r}."

    def at(self, row: int) -> Regions:
        span = slice(self.starts[row], self.starts[row] + self.counts[row])
        return Regions(self.features[span].copy(), self.boxes[span].copy())

    def _same(self, row: int, other: int) -> bool:
        return max(row, other) < len(self) and np.array_equal(self.at(row).features, self.at(other).features)

    def rows(self, keys: Iterable[str | int]) -> np.ndarray:
        """Each image's position in the store, or -1. A name that fits two images is refused, as are two for one."""
        rows = np.array(self._index.positions(keys), dtype=np.int64)
        return np.where(rows < len(self), rows, -1)

    def expect(self, names: Sequence[str], skip_bad: bool) -> None:
        """Check all the names that will be asked for together. With `skip_bad`, those refused count as missing."""
        if not skip_bad:
            self._index.positions(names)
            return
        found = zip(names, self._index.resolve(names), strict=True)
        self.missing |= {name: str(error) for name, error in found if isinstance(error, UpdnError)}
        del self._index


def require_origin(expected: Origin | None, found: Origin) -> None:
    """Refuse features other than those that a model was trained on."""
    if expected and expected != found:
        remedy = f" Make the right one with `updn features PHOTOS --extractor {expected['name']}`, or pass --images."
        raise UpdnError(
            f"The model was trained on {describe_origin(expected)}, but the store holds {describe_origin(found)}."
            + remedy * (is_extracted(expected) and expected["name"] != found["name"])
        )
