"""Where a command's questions are, and its images: in a feature store, in a folder, with the data, or in hand."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin, is_extracted
from updn.data.features.store import FeatureStore, require_origin
from updn.data.photos import PhotoFile, Photos
from updn.data.split import Splits
from updn.data.tables.finding import is_public
from updn.data.tables.loading import load_splits
from updn.errors import UpdnError
from updn.sources import Columns, Source, local_path

if TYPE_CHECKING:  # Opening a store needs no torch.
    from updn.modeling.processor import UpdnProcessor


class DataInputs(NamedTuple):
    """A command's data, and how it is read. A run keeps these paths in its private folder.

    The images are those of the store `features`, the photos in `images`, or else the photos that come with the data.
    """

    data: str = ""
    eval_data: Sequence[str] = ()
    features: Source | None = None
    images: Source | None = None
    column: Columns | None = None
    skip_bad: bool = False  # Whether to go on without a row that is bad, or an image that is missing or unreadable.

    def located(self) -> dict[str, Any]:
        """With local paths in full, so that they are found from any folder."""

        def full(source: Source | None) -> Source | None:
            path = local_path(source)
            return str(path.resolve()) if path else source

        paths = {name: full(getattr(self, name)) for name in ("data", "features", "images")}
        return self._asdict() | paths | {"eval_data": list(map(full, self.eval_data))}

    def splits(self, source: Source) -> Splits:
        return load_splits(source, self.column, skip_bad=self.skip_bad)

    def photo_sources(self) -> list[Source]:
        return [self.images] if self.images else list(map(_photos_of, [self.data, *self.eval_data]))

    def photos(self, ids: Collection[str]) -> list[PhotoFile]:
        """A missing one is refused here, before a slow model has worked for an hour."""
        if self.features and not self.images:
            raise UpdnError("This model reads photos, not stored features. Pass --images DIR.")
        return Photos(self.photo_sources(), self.column).find(ids, self.skip_bad)

    def store(
        self, ids: Collection[str], processor: "UpdnProcessor | None", device: Any, extractor: str | None = None
    ) -> FeatureStore:
        """The features of the images `ids`. Photos are extracted into the cache, a share by each process.

        Args:
            processor: A saved model's. The features must be those that the model knows.
            extractor: The vision model for a new model's photos, by Hub name or folder.
        """
        origin = processor.feature_origin if processor else None
        names = sorted(set(ids))
        if self.features:
            if extractor:
                raise UpdnError("--extractor applies to --images. The store in --features is extracted already.")
            store = FeatureStore(self.features)
            require_origin(origin, store.origin)
            store.expect(names, self.skip_bad)
            return store
        if origin and not is_extracted(origin):
            raise UpdnError(f"The model was trained on {describe_origin(origin)}. Pass such a store as --features.")

        from updn.data.features.extraction import Extractor, cached_store
        from updn.modeling.extractors import extractor_origin

        photos = Photos(self.photo_sources(), self.column)
        wanted = photos.find(names, self.skip_bad)
        if processor and origin:
            if extractor:
                require_origin(origin, extractor_origin(extractor))
            vision = Extractor(origin, processor.extractor_folder(), device)
        else:
            vision = Extractor(extractor_origin(extractor or DEFAULT_EXTRACTOR), extractor, device)
        store = cached_store(photos, wanted, vision, self.skip_bad)
        if store.missing and not self.skip_bad:
            raise UpdnError(f"{next(iter(store.missing.values()))} Fix that, or pass --skip-bad.")
        return store


def _photos_of(data: Source) -> Source:
    """Inside the data set or, for a single file, in `images` beside it."""
    path = Path(data).expanduser()
    if path.is_file() and path.suffix.lower() not in (".parquet", ".zip"):
        path = path.parent if path.stem == "metadata" else path.parent / "images"
        if path.is_dir():
            return path
    elif not is_public(data):
        return data
    raise UpdnError(f"{data} comes with no photos. Pass --features STORE or --images DIR.")


class GivenPhotos(NamedTuple):
    """Functions that give photos, by id. An id names its photo in messages."""

    given: Mapping[str, Callable[[], Any]]
    skip_bad: bool = False

    def photos(self, ids: Collection[str]) -> list[PhotoFile]:
        return [PhotoFile(image, image, self.given[image]) for image in ids]


Images = DataInputs | GivenPhotos
