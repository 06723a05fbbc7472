"""Make a feature store from photos, or from other projects' feature files."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from updn.configuration.origin import BOTTOM_UP, DEFAULT_EXTRACTOR, describe_origin
from updn.data.features.feature_files import FEATURE_SUFFIXES, Item, feature_items, feature_suffix
from updn.data.features.store import FeatureStore, Regions
from updn.data.features.store_writer import SKIPPED, Filler, checked, require_free, writing_store
from updn.data.files import SourceFile, list_files
from updn.data.image_names import PHOTO_SUFFIXES
from updn.data.photos import Photos, Sources, each_source, photo_files, source_files
from updn.errors import UpdnError, brief
from updn.outputs import read_json

logger = logging.getLogger(__name__)


def build_features(
    sources: Sources,
    output: str | Path,
    extractor: str | None = None,
    *,
    name: str | None = None,
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    overwrite: bool = False,
) -> FeatureStore:
    """Make the store `output`, going on from an interrupted attempt if there is one.

    Args:
        sources: Photos, folders, zips or data sets with embedded images; or else feature files.
        extractor: The vision model for photos, by Hub name or folder. SigLIP 2 by default.
        name: What to call imported features. By default "bottom-up" if they are 2048-d, else "imported".
        columns: For a data set with embedded images, `{"image_id": column}` if that has an unusual name.
        device: Where the extractor runs: "auto", "cpu", "cuda" or "mps".
        skip_bad: Leave out what can't be read, and list it in the store's `skipped.json`.
        overwrite: Replace an earlier store, once the new one is whole. Photos that it has are not extracted again.
    """
    output = Path(output).expanduser().resolve()
    require_free(output, overwrite)
    if not (named := each_source(sources)):
        raise UpdnError("Name at least one source of photos or features.")
    listed = [source_files(source) for source in named]
    photos, imports = _photos_and_features(named, listed)
    if photos and imports:
        raise UpdnError(
            f"The sources mix photos ({photos[0].label}) with feature files ({imports[0].label}). "
            "A store has one origin: name one or the other."
        )
    if imports:
        if extractor:
            raise UpdnError("--extractor applies to photos, but the sources are feature files.")
        beside = (index for one in map(_local, named) if one.is_file() for index in one.parent.glob("*.pkl"))
        _import(imports, [*itertools.chain(*listed, *map(list_files, beside))], output, name, skip_bad)
    elif name:
        raise UpdnError("--name applies to imported features. Those of photos take the extractor's name.")
    else:
        _extract(Photos(named, columns, listed), output, extractor or DEFAULT_EXTRACTOR, device, skip_bad)
    store = FeatureStore(output)
    if skipped := read_json(output / SKIPPED):
        logger.warning("Skipped %s, which %s lists. The first: %s", f"{len(skipped):,}", output / SKIPPED, skipped[0])
    logger.info("%s holds %s of %s images.", output, describe_origin(store.origin), f"{len(store):,}")
    return store


def _local(source: str | Path) -> Path:
    return Path(source).expanduser()


def _photos_and_features(
    sources: Sequence[str | Path], listed: Sequence[Sequence[SourceFile]]
) -> tuple[list[SourceFile], list[SourceFile]]:
    photos: list[SourceFile] = []
    imports: list[SourceFile] = []
    for source, files in zip(sources, listed, strict=True):
        found, beside_photos = photo_files(files), any(file.suffix in PHOTO_SUFFIXES for file in files)
        features = [file for file in files if feature_suffix(file) and not (beside_photos and file.is_short_tsv())]
        if not (found or features):
            raise UpdnError(f"{source}: no photos or feature files ({', '.join(FEATURE_SUFFIXES)}) here.")
        used = {file.label for file in found + features}
        if others := [file.label for file in files if file.label not in used and file.suffix != ".pkl"]:
            logger.info("Passing over %d files that hold no photo or features, such as %s.", len(others), others[0])
        photos += found
        imports += features
    return photos, imports


def _extract(photos: Photos, output: Path, source: str, device: str, skip_bad: bool) -> None:
    from updn.data.features.from_photos import Extractor, extract_store, wanted_images
    from updn.devices import resolve_device
    from updn.factory.extractors import extractor_origin

    extractor = Extractor(device=resolve_device(device), origin=extractor_origin(source), folder=source)
    images = wanted_images(photos, {photo.key: photo for photo in photos.files})
    extract_store(images, extractor, writing_store(output), [output], skip_bad)


def _import(files: list[SourceFile], around: list[SourceFile], output: Path, name: str | None, skip_bad: bool) -> None:
    with writing_store(output) as writer:
        items = itertools.dropwhile(lambda item: writer.keep(item.stamp, skip_bad), feature_items(files, around))
        first = list(itertools.islice(items, 1))  # Only now is it known how many are kept.
        with closing(Filler(writer, skip_bad)) as filler:
            for item in itertools.chain(first, items):
                filler.put(item.stamp, item.where, item.key, _decoded(item))
        writer.finish({"name": name or (BOTTOM_UP if writer.width == 2048 else "imported"), "width": writer.width})


def _decoded(item: Item) -> Regions | UpdnError:
    try:
        return checked(item.decode(), item.where)
    except UpdnError as error:
        return error
    except KeyError as error:
        return UpdnError(f"{item.where}: a field is missing ({brief(error)}).")
    except Exception as error:  # NumPy, zipfile and torch each raise their own kinds.
        return UpdnError(f"{item.where}: corrupt or truncated features ({brief(error)}).")
