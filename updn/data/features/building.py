"""Fill a feature store from photos, or from other projects' feature files."""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import xxhash
from tqdm.auto import tqdm

from updn.configuration.origin import BOTTOM_UP, DEFAULT_EXTRACTOR, EXTRACTOR_FOLDER, Origin, describe_origin
from updn.data.features.feature_files import FEATURE_SUFFIXES, Item, feature_items
from updn.data.features.store import MANIFEST, FeatureStore, Regions
from updn.data.features.store_writer import StoreWriter, checked, require_free, writing_store
from updn.data.files import SourceFile, list_files
from updn.data.images import PHOTO_SUFFIXES, image_keys
from updn.data.photos import distinct_paths
from updn.data.questions.columns import check_columns
from updn.errors import UpdnError, brief
from updn.outputs import cache_folder

logger = logging.getLogger(__name__)

Sources = str | Path | Sequence[str | Path]
Decoded = Iterator[tuple[Item, Regions | UpdnError]]


def build_features(
    sources: Sources,
    output: str | Path,
    extractor: str | None = None,
    *,
    name: str | None = None,
    columns: Mapping[str, str] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> FeatureStore:
    """Make the store `output`, going on from an interrupted attempt if there is one.

    Args:
        sources: Photos, folders, zips or data sets with embedded images; or else feature files.
        extractor: The vision model for photos, by Hub name or folder. DINOv2-small by default.
        name: What to call imported features. By default "bottom-up" if they are 2048-d, else "imported".
        columns: For a data set with embedded images, `{"image_id": column}` if that has an unusual name.
        skip_bad: Leave out what can't be read, and list it in the store's `skipped.json`.
        overwrite: Replace an earlier store, once the new one is whole.
    """
    output = Path(output).expanduser().resolve()
    require_free(output, overwrite)
    photos, imports = _find(sources, columns)
    if imports:
        if extractor:
            raise UpdnError("--extractor applies to photos, but the sources are feature files.")
        items = (item for file, siblings in imports for item in feature_items(file, siblings))
        with writing_store(output) as writer:
            remaining = itertools.dropwhile(_keeper(writer, "", skip_bad), items)
            _fill(writer, _imported(remaining), "", skip_bad, None)
            default_name = BOTTOM_UP if writer.width == 2048 else "imported"
            writer.finish({"name": name or default_name, "width": writer.width})
    elif name:
        raise UpdnError("--name applies to imported features. Those of photos take the extractor's name.")
    else:
        from updn.modeling.vision.extractor import extractor_origin

        extractor = extractor or DEFAULT_EXTRACTOR
        _extract(photos, output, extractor_origin(extractor), extractor, skip_bad)
    store = FeatureStore(output)
    logger.info("%s holds %s of %s images.", output, describe_origin(store.origin), f"{len(store):,}")
    return store


def cached_features(
    sources: Sources, origin: Origin, folder: str | Path | None = None, columns: Mapping[str, str] | None = None
) -> FeatureStore:
    """A store of these photos in the cache, extracted on first use. `folder` holds a bundled extractor."""
    photos, imports = _find(sources, columns)
    if imports:
        raise UpdnError(f"{imports[0][0].label} holds features, not photos. Import it with `updn features`.")
    digest = xxhash.xxh3_128(json.dumps(origin, sort_keys=True).encode())
    for item in photos:
        digest.update(item.stamp.encode())
    output = cache_folder().resolve() / "features" / digest.hexdigest()
    if not (output / MANIFEST).is_file():
        _extract(photos, output, origin, folder, skip_bad=False)
    return FeatureStore(output)


class _Photos:
    """The photos of several sources. Each pass over them reads them afresh."""

    def __init__(self, columns: Mapping[str, str] | None) -> None:
        self.columns = check_columns(columns or {})
        self.files: list[SourceFile] = []
        self.tables: list[SourceFile] = []

    def __iter__(self) -> Iterator[Item]:
        for file, key in zip(self.files, image_keys(distinct_paths(self.files)), strict=True):
            try:
                content = file.read()
            except UpdnError:  # It is reported, or skipped, as any other unreadable photo is.
                content = b""
            yield Item(file.label, key, content)
        for table in self.tables:
            from updn.data.questions.parquet import embedded_photos

            yield from embedded_photos(table, self.columns)


def _find(
    sources: Sources, columns: Mapping[str, str] | None
) -> tuple[_Photos, list[tuple[SourceFile, list[SourceFile]]]]:
    """The photos, or else the feature files, each with the files around it."""
    photos, imports = _Photos(columns), []
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        path = Path(source).expanduser()
        if path.exists():
            files = list_files(path)
        else:
            from updn.data.questions.remote import hub_files

            files = [file for file, _ in hub_files(str(source))]
        found = [file for file in files if file.suffix in PHOTO_SUFFIXES]
        tables = [] if found else [file for file in files if file.suffix == ".parquet"]
        features = [f for f in files if f.suffix in FEATURE_SUFFIXES and not (found and f.is_short_tsv())]
        if not (found or tables or features):
            raise UpdnError(f"{source}: no photos or feature files ({', '.join(FEATURE_SUFFIXES)}) here.")
        if path.is_file():
            files += [file for index in path.parent.glob("*.pkl") for file in list_files(index)]
        used = {file.label for file in found + tables + features}
        if others := [file.label for file in files if file.label not in used and file.suffix != ".pkl"]:
            logger.info("Passing over %d files that hold no photo or features, such as %s.", len(others), others[0])
        photos.files += found
        photos.tables += tables
        imports += [(file, files) for file in features]
    if imports and (mixed := photos.files + photos.tables):
        raise UpdnError(
            f"The sources mix photos ({mixed[0].label}) with feature files ({imports[0][0].label}). "
            "A store has one origin: name one or the other."
        )
    return photos, imports


def _imported(items: Iterable[Item]) -> Decoded:
    for item in items:
        assert item.decode
        result: Regions | UpdnError
        try:
            result = checked(item.decode(), item.where)
        except UpdnError as error:
            result = error
        except KeyError as error:
            result = UpdnError(f"{item.where}: a field is missing ({brief(error)}).")
        except Exception as error:  # NumPy, zipfile and torch each raise their own kinds.
            result = UpdnError(f"{item.where}: corrupt or truncated features ({brief(error)}).")
        yield item, result


def _fill(writer: StoreWriter, decoded: Decoded, salt: str, skip_bad: bool, total: int | None) -> None:
    first = list(itertools.islice(decoded, 1))
    if done := len(writer.images) + len(writer.skipped):
        logger.info("Going on after %s images from an earlier attempt.", f"{done:,}")
    progress = tqdm(itertools.chain(first, decoded), "features", total, initial=done, unit=" images", disable=None)
    for item, result in progress:
        if not item.key:
            result = UpdnError(f"{item.where}: no image id.")
        elif isinstance(result, Regions) and writer.width not in (0, width := result.features.shape[1]):
            result = UpdnError(f"{item.where}: {width}-d features, where those before were {writer.width}-d.")
        if isinstance(result, Regions):
            writer.add(salt + item.stamp, item.where, item.key, result)
        elif skip_bad:
            logger.warning("Skipped %s", result)
            writer.skip(salt + item.stamp, str(result))
        else:
            raise UpdnError(f"{result} Fix it, or pass --skip-bad to `updn features`; the work so far is kept.")
    if writer.skipped:
        logger.warning("Skipped %d in all. The store's skipped.json lists them.", len(writer.skipped))


def _extract(photos: _Photos, output: Path, origin: Origin, folder: str | Path | None, skip_bad: bool) -> None:
    """Every process extracts a share of the photos, and the first one writes them all."""
    from accelerate.utils import broadcast_object_list

    from updn.data.features.extraction import extracted
    from updn.modeling.vision.extractor import EXTRACTOR_FILES, RegionExtractor
    from updn.processes import processes

    state = processes()
    extractor = RegionExtractor(origin, folder, state.device)
    salt = xxhash.xxh3_64_hexdigest(json.dumps(origin, sort_keys=True).encode())
    with ExitStack() as stack:
        writer = stack.enter_context(writing_store(output)) if state.is_main_process else None
        kept = sum(1 for _ in itertools.takewhile(_keeper(writer, salt, skip_bad), photos))
        kept = broadcast_object_list([kept])[0]
        decoded = extracted(itertools.islice(photos, kept, None), extractor, state)
        if writer is None:
            for _ in decoded:
                pass
        else:
            _fill(writer, decoded, salt, skip_bad, None if photos.tables else len(photos.files))
            if origin.get("bundled"):
                (writer.folder / EXTRACTOR_FOLDER).mkdir(exist_ok=True)
                for name in EXTRACTOR_FILES:
                    shutil.copyfile(Path(str(folder), name), writer.folder / EXTRACTOR_FOLDER / name)
            writer.finish(origin)
    state.wait_for_everyone()


def _keeper(writer: StoreWriter | None, salt: str, skip_bad: bool) -> Callable[[Item], bool]:
    """Tells whether an earlier attempt stored an item. `salt` tells one extractor's work from another's."""
    return lambda item: writer is not None and writer.keep(salt + item.stamp, skip_bad)
