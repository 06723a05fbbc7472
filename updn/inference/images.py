"""Where an Answerer finds the images that questions name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from updn.errors import UpdnError
from updn.modeling.vision.photos import Photo

if TYPE_CHECKING:
    from updn.data.features.store import FeatureStore
    from updn.modeling.processor import UpdnProcessor


class Images(Protocol):
    skip_bad: bool  # Whether to go on without an image that is missing or unreadable.

    def store(self, processor: "UpdnProcessor", ids: Collection[str]) -> "FeatureStore | None":
        """A store with the features that `processor`'s model knows, or None if the photos are to be read."""

    def photos(self, ids: Collection[str]) -> Iterator[tuple[str, Photo | UpdnError]]:
        """Each of these photos once, in any order, or why it can't be had."""


@dataclass
class GivenPhotos:
    """Photos in hand, by id. An id names its photo in messages."""

    given: Mapping[str, Photo | UpdnError]
    skip_bad: bool = False

    def store(self, processor: "UpdnProcessor", ids: Collection[str]) -> None:
        return None

    def photos(self, ids: Collection[str]) -> Iterator[tuple[str, Photo | UpdnError]]:
        return ((image, self.given[image]) for image in ids)


@dataclass
class DataImages:
    """The images of a data set: the store `features`, the photos in `images`, or else those that come with `data`."""

    features: str | Path | None = None
    images: str | Path | None = None
    data: Sequence[str | Path] = ()
    columns: Mapping[str, str] | None = None
    skip_bad: bool = False
    _opened: dict[int, "FeatureStore"] = field(default_factory=dict, init=False, repr=False)

    def store(self, processor: "UpdnProcessor", ids: Collection[str]) -> "FeatureStore":
        from updn.data.features.opening import open_features

        if id(processor) not in self._opened:
            self._opened[id(processor)] = open_features(self.features, self.images, self.data, processor, self.columns)
        return self._opened[id(processor)]

    def photos(self, ids: Collection[str]) -> Iterator[tuple[str, Photo | UpdnError]]:
        from updn.data.features.opening import _photo_source
        from updn.data.photos import Photos

        if self.features and not self.images:
            raise UpdnError("This model reads photos, not stored features. Pass --images DIR.")
        for image, found in zip(
            ids, Photos(self.images or list(map(_photo_source, self.data)), self.columns).find(ids), strict=True
        ):
            try:
                yield image, found if isinstance(found, UpdnError) else found.read()
            except UpdnError as error:
                yield image, error
