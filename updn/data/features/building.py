"""`updn features`: make a feature store from photos, or from other projects' feature files."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path

from updn.configuration.origin import BOTTOM_UP, DEFAULT_EXTRACTOR, describe_origin
from updn.data.features.feature_files import FEATURE_SUFFIXES, feature_items, feature_suffix
from updn.data.features.store import MANIFEST, SKIPPED, FeatureStore, partial_folder, writing_store
from updn.data.files import SourceFile, list_files
from updn.data.image_names import PHOTO_SUFFIXES
from updn.data.photos import Photos, photo_files, source_files
from updn.errors import UpdnError
from updn.options import FeaturesOptions, takes
from updn.outputs import check_folder, read_json
from updn.sources import Source, each, is_file

logger = logging.getLogger(__name__)


@takes(FeaturesOptions)
def build_features(options: FeaturesOptions) -> FeatureStore:
    """Make a store, resuming an interrupted attempt if there is one. What is left out is in `skipped.json`."""
    output = Path(options.output).expanduser().resolve()
    check_folder(output, "feature store", MANIFEST, options.overwrite, (partial_folder(output) / MANIFEST).exists())
    listed = {source: source_files(source) for source in each(options.sources)}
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

        photos = Photos(options.sources, options.columns)
        origin = extractor_origin(options.extractor or DEFAULT_EXTRACTOR)
        vision = Extractor(origin, options.extractor, resolve_device(options.device))
        extract_store(photos, photos.files, vision, writing_store(output, options.skip_bad), [output])
    store = FeatureStore(output)
    skipped = read_json(output / SKIPPED)
    if skipped:
        logger.warning(f"Skipped {len(skipped):,}, which {output / SKIPPED} lists. The first: {skipped[0]}")
    logger.info(f"{output} holds {describe_origin(store.origin)} of {len(store):,} images.")
    return store


def _feature_files(listed: Mapping[Source, list[SourceFile]]) -> list[SourceFile]:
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


def _index_files(listed: Mapping[Source, list[SourceFile]]) -> list[SourceFile]:
    """Where an HDF5 file's index may be: in the sources, or beside one that is a file."""
    found = list(itertools.chain(*listed.values()))
    for source in filter(is_file, listed):
        for index in Path(source).expanduser().parent.glob("*.pkl"):
            found += list_files(index)
    return found
