"""Fill a store from photos, extracting only those that no earlier store or attempt has."""

import itertools
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import xxhash

from updn.configuration.origin import EXTRACTOR_FOLDER, Origin, extractor_files
from updn.data.features.extraction import stream_regions
from updn.data.features.store import FeatureStore, Regions
from updn.data.features.store_writer import Filler, StoreWriter
from updn.data.photos import PhotoFile, Photos
from updn.devices import resolve_device
from updn.errors import UpdnError
from updn.modeling.extractors import RegionExtractor
from updn.processes import gathered, on_main, processes

_PER_PROCESS = 32  # Photos between two exchanges.


class Extractor(NamedTuple):
    """A vision model that is loaded only if a photo needs it. `folder` holds a bundled one."""

    origin: Origin
    folder: str | Path | None
    device: str | torch.device

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(json.dumps(self.origin, sort_keys=True).encode())

    def load(self) -> RegionExtractor:
        device = resolve_device(self.device) if isinstance(self.device, str) else self.device
        return RegionExtractor(self.origin, self.folder, device)


class Wanted(NamedTuple):
    """One image of the store to be."""

    key: str
    photo: PhotoFile | UpdnError
    content: str  # The photo's hash, or nothing if it can't be read.


def wanted_images(photos: Photos, found: Mapping[str, PhotoFile | UpdnError]) -> list[Wanted]:
    hashes = on_main(lambda: photos.hashes(photo for photo in found.values() if isinstance(photo, PhotoFile)))
    return [
        Wanted(key, photo, hashes[photo.key] if isinstance(photo, PhotoFile) else "") for key, photo in found.items()
    ]


def extract_store(
    images: Sequence[Wanted],
    extractor: Extractor,
    writing: AbstractContextManager[StoreWriter],
    earlier: Iterable[Path],
    skip_bad: bool,
) -> None:
    """Every process extracts a share of the photos, and the first one writes them all.

    Args:
        earlier: Stores to copy from, where they have the same photo's features from the same extractor.
    """
    salt, state = extractor.digest, processes()
    stamps = [f"{salt}{image.key}:{image.content}" for image in images]
    known: dict[str, tuple[FeatureStore, int]] = {}
    filler: Filler

    def begin() -> tuple[int, list[int]]:
        nonlocal filler
        writer = stack.enter_context(writing)
        stack.callback(known.clear)  # Windows can't replace a store that is still mapped.
        kept = sum(1 for _ in itertools.takewhile(lambda stamp: writer.keep(stamp, skip_bad), stamps))
        known.update(_stored({image.content for image in images[kept:]} - {""}, earlier, extractor.origin))
        filler = stack.enter_context(closing(Filler(writer, skip_bad, len(images))))
        return kept, [n for n in range(kept, len(images)) if images[n].content not in known]

    def write(chunk: range, results: dict[int, Regions | UpdnError]) -> None:
        for n in chunk:
            key, photo, content = images[n]
            result = results[n] if n in results else FeatureStore.at(*known[content])
            filler.put(stamps[n], photo.where if isinstance(photo, PhotoFile) else key, key, result, content)

    def finish() -> None:
        if extractor.origin.get("bundled"):
            (bundle := filler.writer.folder / EXTRACTOR_FOLDER).mkdir(exist_ok=True)
            for name in extractor_files(extractor.origin):
                shutil.copyfile(Path(str(extractor.folder), name), bundle / name)
        filler.writer.finish(extractor.origin)
        stack.close()

    with ExitStack() as stack:
        kept, new = on_main(begin)
        mine = new[state.process_index :: state.num_processes]
        photos = (images[n].photo for n in mine)
        labelled = ((one.where, one.read) if isinstance(one, PhotoFile) else ("", one) for one in photos)
        stream = stack.enter_context(closing(stream_regions(extractor.load(), labelled))) if mine else iter(())
        step, share = _PER_PROCESS * state.num_processes, set(mine)
        for start in range(kept, len(images), step):
            chunk = range(start, min(start + step, len(images)))
            shares = gathered({n: next(stream) for n in chunk if n in share})
            on_main(partial(write, chunk, {n: result for one in shares for n, result in one.items()}))
        on_main(finish)


def _stored(contents: set[str], stores: Iterable[Path], origin: Origin) -> dict[str, tuple[FeatureStore, int]]:
    """The store and row that hold the features of each of these photos, where any does."""
    found: dict[str, tuple[FeatureStore, int]] = {}
    for path in stores:
        if len(found) == len(contents):
            break
        with suppress(UpdnError):  # A damaged store is of no help.
            if (store := FeatureStore(path)).origin == origin:
                found = {one: (store, row) for row, one in enumerate(store.photos) if one in contents} | found
    return found
