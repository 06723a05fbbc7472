"""Find the features for a model and its data: a store, or photos extracted into the cache."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash
from filelock import FileLock

from updn.cache import cache_folder
from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin, is_extracted
from updn.data.features.store import FeatureStore, require_origin
from updn.data.features.store_writer import writing_store
from updn.data.photos import PhotoFile, Photos, Sources, require_photos
from updn.data.tables.remote import OFFICIAL_FILES
from updn.errors import UpdnError

if TYPE_CHECKING:
    import torch

    from updn.data.features.from_photos import Extractor
    from updn.modeling.processor import UpdnProcessor


def open_features(
    features: str | Path | None,
    images: str | Path | None,
    data: Sequence[str | Path],
    processor: "UpdnProcessor | None" = None,
    columns: Mapping[str, str] | None = None,
    *,
    only: Iterable[str | int] | None = None,
    extractor: str | None = None,
    device: "str | torch.device" = "auto",
    skip_bad: bool = False,
) -> FeatureStore:
    """The store, or else the cached features of `images` or of the photos that come with the data.

    Every process calls it, and each extracts a share.

    Args:
        processor: A saved model's. The features must be those that the model knows.
        only: The images of all the questions that will be asked. No other photo is read.
        extractor: The vision model for a new model's photos, by Hub name or folder.
        skip_bad: Leave out photos that are missing, ambiguous or unreadable. `store.why_missing` has the reasons.
    """
    origin = processor.feature_origin if processor else None
    names = None if only is None else sorted(set(map(str, only)))
    if features:
        if extractor:
            raise UpdnError("--extractor applies to --images. The store in --features is extracted already.")
        store = FeatureStore(features)
        require_origin(origin, store.origin)
        store.expect(names or [], skip_bad)
        return store
    if origin and not is_extracted(origin):
        raise UpdnError(f"The model was trained on {describe_origin(origin)}. Pass such a store as --features.")

    from updn.data.features.from_photos import Extractor
    from updn.factory.extractors import extractor_origin

    photos = Photos(photo_sources(images, data), columns)
    found = dict(zip(names, photos.find(names), strict=True)) if names else {one.key: one for one in photos.files}
    if not skip_bad:
        require_photos(found.values())
    if processor and origin:
        if extractor:
            require_origin(origin, extractor_origin(extractor))
        vision = Extractor(origin, processor.extractor_folder(), device)
    else:
        vision = Extractor(extractor_origin(extractor or DEFAULT_EXTRACTOR), extractor, device)
    store = _cached(photos, found, vision, skip_bad)
    if not skip_bad and store.missing:
        raise UpdnError(f"{next(iter(store.missing.values()))} Fix that, or pass --skip-bad.")
    return store


def _cached(
    photos: Photos, found: Mapping[str, PhotoFile | UpdnError], extractor: "Extractor", skip_bad: bool
) -> FeatureStore:
    """A store is named by its content and never changes, so that the runs that read it can be probed later."""
    from updn.data.features.from_photos import extract_store, wanted_images
    from updn.processes import on_main

    images = wanted_images(photos, found)
    listing = json.dumps([(image.key, image.content or str(image.photo)) for image in images])
    folder = cache_folder().resolve() / "features" / extractor.digest
    output, staging = folder / xxhash.xxh3_128_hexdigest(listing.encode()), folder / f"{photos.digest}.partial"

    def is_whole() -> bool:
        with suppress(UpdnError):
            return bool(FeatureStore(output))
        return False

    def is_new() -> bool:
        if is_whole():
            return False
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(staging.with_suffix(".lock")))  # Another run may be making this very store.
        return not is_whole()

    with ExitStack() as stack:
        if on_main(is_new):
            stores = [path for path in folder.iterdir() if not path.suffix]
            stores.sort(key=lambda path: -path.stat().st_mtime)
            extract_store(images, extractor, writing_store(output, staging), stores, skip_bad)
    return FeatureStore(output)


def photo_sources(images: str | Path | None, data: Sequence[str | Path]) -> list[str | Path]:
    """`images`, or else where each data set keeps its own photos."""
    return [images] if images else [_photo_source(source) for source in data]


def _photo_source(data: str | Path) -> str | Path:
    """Inside the data set or, for a single file, in `images` beside it."""
    path = Path(data).expanduser()
    if path.is_file() and path.suffix.lower() not in (".parquet", ".zip"):
        path = path.parent if path.stem == "metadata" else path.parent / "images"
        if path.is_dir():
            return path
    elif path.exists() or str(data) not in OFFICIAL_FILES:
        return data
    raise UpdnError(f"{data} comes with no photos. Pass --features STORE or --images DIR.")


def require_unchanged(
    store_path: str | Path,
    digest: str,
    images: Sources | None = None,
    columns: Mapping[str, str] | None = None,
) -> None:
    """Refuse a store that is no longer the one with `digest`, or some of whose photos in `images` have been edited.

    Photos that are gone are no change, and nor is any photo of a store that did not record its photos.
    """
    store = FeatureStore(store_path)
    if store.digest != digest:
        raise UpdnError(f"{store_path} has been rebuilt with other features since the run.")
    if images and store.photos:
        photos = Photos(images, columns)
        pairs = zip(photos.find(store.ids), store.photos, strict=True)
        before = {photo: content for photo, content in pairs if isinstance(photo, PhotoFile)}
        now = photos.hashes(before)
        if edited := [photo.where for photo, content in before.items() if now[photo.key] != content]:
            raise UpdnError(f"{len(edited):,} of the run's photos have changed since, such as {edited[0]}.")
