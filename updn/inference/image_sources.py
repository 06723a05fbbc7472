"""Where an Answerer finds the images that questions name."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from updn.errors import UpdnError

if TYPE_CHECKING:
    from updn.data.features.store import FeatureStore
    from updn.data.photos import Photos
    from updn.modeling.photos import Photo
    from updn.modeling.processor import UpdnProcessor

# How messages name a photo; and the photo, a function that reads it, or why it can't be had.
Labelled: TypeAlias = "tuple[str, Photo | Callable[[], bytes] | UpdnError]"


class Images(Protocol):
    skip_bad: bool  # Whether to go on without an image that is missing or unreadable.

    def store(self, processor: "UpdnProcessor", ids: Collection[str]) -> "FeatureStore | None":
        """A store with the features that `processor`'s model knows, or None if the photos are to be read."""

    def photos(self, ids: Collection[str]) -> Iterator[Labelled]:
        """These photos, in order."""


@dataclass
class GivenPhotos:
    """Photos in hand, by id. An id names its photo in messages."""

    given: Mapping[str, "Photo | Callable[[], bytes] | UpdnError"]
    skip_bad: bool = False

    def store(self, processor: "UpdnProcessor", ids: Collection[str]) -> None:
        return None

    def photos(self, ids: Collection[str]) -> Iterator[Labelled]:
        return ((image, self.given[image]) for image in ids)


@dataclass
class DataImages:
    """The images of a data set: the store `features`, the photos in `images`, or else those that come with `data`."""

    features: str | Path | None = None
    images: str | Path | None = None
    data: Sequence[str | Path] = ()
    columns: Mapping[str, str] | None = None
    skip_bad: bool = False
    _last: "tuple[UpdnProcessor, set[str], FeatureStore] | None" = field(default=None, init=False, repr=False)

    def store(self, processor: "UpdnProcessor", ids: Collection[str]) -> "FeatureStore | None":
        from updn.data.features.opening import open_features
        from updn.data.features.store import NothingReadable

        if not (self._last and self._last[0] is processor and self._last[1].issuperset(ids)):
            where = self.features, self.images, self.data, processor, self.columns
            try:
                store = open_features(*where, only=ids, device=processor.device, skip_bad=self.skip_bad)
            except NothingReadable:
                return None  # Reading the photos tells why, for each.
            self._last = processor, set(ids), store
        return self._last[2]

    def photos(self, ids: Collection[str]) -> Iterator[Labelled]:
        from updn.data.photos import require_photos

        found = dict(zip(ids, self._photos.find(ids), strict=True))
        # A slow model should not work for an hour before it meets a missing photo.
        if not self.skip_bad:
            require_photos(found.values())
        return ((image, one) if isinstance(one, UpdnError) else (one.where, one.read) for image, one in found.items())

    @cached_property
    def _photos(self) -> "Photos":
        from updn.data.features.opening import photo_sources
        from updn.data.photos import Photos

        if self.features and not self.images:
            raise UpdnError("This model reads photos, not stored features. Pass --images DIR.")
        return Photos(photo_sources(self.images, self.data), self.columns)
