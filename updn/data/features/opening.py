"""Get a feature store: make one from photos or feature files, or find the one for a model and its data."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from updn.configuration.origin import BOTTOM_UP, DEFAULT_EXTRACTOR, describe_origin, is_extracted
from updn.data.features.feature_files import FEATURE_SUFFIXES, feature_items, feature_suffix
from updn.data.features.store import MANIFEST, SKIPPED, FeatureStore, partial_folder, require_origin, writing_store
from updn.data.files import SourceFile, list_files
from updn.data.image_names import PHOTO_SUFFIXES
from updn.data.photos import PhotoFile, Photos, Sources, each_source, photo_files, require_photos, source_files
from updn.data.tables.finding import OFFICIAL_FILES
from updn.errors import UpdnError
from updn.options import FeaturesOptions, takes
from updn.outputs import check_folder, read_json

if TYPE_CHECKING:  # Importing features and checking a store need no torch.
    import torch

    from updn.modeling.processor import UpdnProcessor

logger = logging.getLogger(__name__)


@takes(FeaturesOptions)
def build_features(options: FeaturesOptions) -> FeatureStore:
    """Make a store, resuming an interrupted attempt if there is one. What is left out is in `skipped.json`."""
    output = Path(options.output).expanduser().resolve()
    check_folder(output, "feature store", MANIFEST, options.overwrite, (partial_folder(output) / MANIFEST).exists())
    listed = {source: source_files(source) for source in each_source(options.sources)}
    if not listed:
        raise UpdnError("Name at least one source of photos or features.")
    imports = _feature_files(listed)
    if imports:
        if options.extractor:
            raise UpdnError("--extractor applies to photos, but the sources are feature files.")
        with writing_store(output, options.skip_bad) as writer:
            for item in feature_items(imports, _index_files(listed)):
                if not writer.keep(item.stamp):
                    writer.add(item.stamp, item.where, item.key, item.regions())
            default_name = BOTTOM_UP if writer.width == 2048 else "imported"
            writer.finish({"name": options.name or default_name, "width": writer.width})
    elif options.name:
        raise UpdnError("--name applies to imported features. Those of photos take the extractor's name.")
    else:
        from updn.data.features.extraction import Extractor, extract_store
        from updn.devices import resolve_device
        from updn.modeling.extractors import extractor_origin

        photos = Photos(options.sources, options.columns, list(listed.values()))
        origin = extractor_origin(options.extractor or DEFAULT_EXTRACTOR)
        vision = Extractor(origin, options.extractor, resolve_device(options.device))
        extract_store(photos, photos.files, vision, writing_store(output, options.skip_bad), [output])
    store = FeatureStore(output)
    skipped = read_json(output / SKIPPED)
    if skipped:
        logger.warning(f"Skipped {len(skipped):,}, which {output / SKIPPED} lists. The first: {skipped[0]}")
    logger.info(f"{output} holds {describe_origin(store.origin)} of {len(store):,} images.")
    return store


def _feature_files(listed: Mapping[str | Path, list[SourceFile]]) -> list[SourceFile]:
    """The sources' feature files, or none if they hold photos."""
    all_photos = []
    all_features = []
    for source, files in listed.items():
        photos = photo_files(files)
        beside_photos = any(file.suffix in PHOTO_SUFFIXES for file in photos)
        features = [file for file in files if feature_suffix(file) and not (beside_photos and file.is_short_tsv())]
        used = {file.label for file in photos + features}
        if not used:
            raise UpdnError(f"{source}: no photos or feature files ({', '.join(FEATURE_SUFFIXES)}) here.")
        others = [file.label for file in files if file.label not in used and file.suffix != ".pkl"]
        if others:
            logger.info(f"Ignoring {len(others):,} files that hold no photo or features, such as {others[0]}.")
        all_photos += photos
        all_features += features
    if all_photos and all_features:
        raise UpdnError(
            f"The sources mix photos ({all_photos[0].label}) with feature files ({all_features[0].label}). "
            "A store has one origin: name one or the other."
        )
    return all_features


def _index_files(listed: Mapping[str | Path, list[SourceFile]]) -> list[SourceFile]:
    """Where an HDF5 file's index may be: in the sources, or beside one that is a file."""
    found = list(itertools.chain(*listed.values()))
    for source in listed:
        path = Path(source).expanduser()
        if path.is_file():
            for index in path.parent.glob("*.pkl"):
                found += list_files(index)
    return found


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
    names = [] if only is None else sorted(set(map(str, only)))
    if features:
        if extractor:
            raise UpdnError("--extractor applies to --images. The store in --features is extracted already.")
        store = FeatureStore(features)
        require_origin(origin, store.origin)
        store.expect(names, skip_bad)
        return store
    if origin and not is_extracted(origin):
        raise UpdnError(f"The model was trained on {describe_origin(origin)}. Pass such a store as --features.")

    from updn.data.features.extraction import Extractor, cached_store
    from updn.modeling.extractors import extractor_origin

    photos = Photos(photo_sources(images, data), columns)
    found = photos.find(names)
    if not skip_bad:
        require_photos(found)
    wanted = list(map(_under_name, names, found)) if names else photos.files
    if processor and origin:
        if extractor:
            require_origin(origin, extractor_origin(extractor))
        vision = Extractor(origin, processor.extractor_folder(), device)
    else:
        vision = Extractor(extractor_origin(extractor or DEFAULT_EXTRACTOR), extractor, device)
    store = cached_store(photos, wanted, vision, skip_bad)
    if not skip_bad and store.missing:
        raise UpdnError(f"{next(iter(store.missing.values()))} Fix that, or pass --skip-bad.")
    return store


def _under_name(name: str, found: PhotoFile | UpdnError) -> PhotoFile:
    """The photo under the name that the questions give it. One that was not found counts as unreadable."""
    if isinstance(found, PhotoFile):
        return replace(found, key=name)

    def read() -> bytes:
        raise found

    return PhotoFile(name, name, read, stamp=str(found))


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
        edited = [photo.where for photo, content in before.items() if now[photo.key] != content]
        if edited:
            raise UpdnError(f"{len(edited):,} of the run's photos have changed since, such as {edited[0]}.")
