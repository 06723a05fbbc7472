"""Extract photos' regions at the extractor's own rate, and fill a store with those that no earlier one has."""

import itertools
import json
import os
import shutil
from collections import ChainMap
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from filelock import FileLock

from updn.cache import cache_folder
from updn.configuration.origin import EXTRACTOR_FOLDER, Origin, extractor_files
from updn.data.features.store import FeatureStore, Regions, StoreWriter, checked, writing_store
from updn.data.photos import PhotoFile, Photos
from updn.devices import gathered, memory_advice, on_main, prefetched, processes
from updn.errors import UpdnError, attempt
from updn.modeling.extractors import RegionExtractor
from updn.outputs import json_hash

_PER_PROCESS = 32  # Photos between two exchanges.


def stream_regions(
    extractor: RegionExtractor, photos: Iterable[PhotoFile]
) -> Generator[Regions | UpdnError, None, None]:
    """Each photo's regions or its error, in order. Threads decode a bounded number of photos ahead of the model."""

    def decode(photo: PhotoFile) -> tuple[str, torch.Tensor | UpdnError]:
        return photo.where, attempt(lambda: extractor.pixels(photo.read(), photo.where))

    def extract(batch: list[tuple[str, torch.Tensor | UpdnError]]) -> Iterable[Regions | UpdnError]:
        with memory_advice("Free some of the GPU, or pass --device cpu. The photos that are done are kept."):
            found = iter(extractor([pixels for _, pixels in batch if not isinstance(pixels, UpdnError)]))
        return [
            pixels if isinstance(pixels, UpdnError) else attempt(checked, Regions(*map(np.asarray, next(found))), where)
            for where, pixels in batch
        ]

    photos = iter(photos)
    first = list(itertools.islice(photos, 2))
    if len(first) < 2:  # A lone photo gets all the cores.
        yield from extract(list(map(decode, first)))
        return
    photos = itertools.chain(first, photos)
    threads = torch.get_num_threads()
    size = extractor.batch_size
    # A photo for each core is faster than all cores on each photo. A GPU gets one batch while the last is copied back.
    runners = {"cpu": threads, "cuda": 2}.get(extractor.device.type, 1)
    decoders = threads if extractor.device.type == "cpu" else min(os.cpu_count() or 1, 16)
    ahead = partial(prefetched, initializer=partial(torch.set_num_threads, 1))
    try:
        with closing(ahead(decode, photos, decoders, max(2 * size, decoders))) as decoded:
            batches = iter(lambda: list(itertools.islice(decoded, size)), [])
            with closing(ahead(extract, batches, runners, 2 * runners)) as extracted:
                yield from itertools.chain.from_iterable(extracted)
    finally:
        torch.set_num_threads(threads)


class Extractor(NamedTuple):
    """A vision model that is loaded only if a photo needs it. `folder` holds a bundled one."""

    origin: Origin
    folder: str | Path | None
    device: torch.device

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(json.dumps(self.origin, sort_keys=True).encode())


def extract_store(
    source: Photos,
    photos: Sequence[PhotoFile],
    extractor: Extractor,
    writing: AbstractContextManager[StoreWriter],
    earlier: Iterable[Path],
) -> None:
    """Every process extracts a share of the photos, and the first one writes them all.

    Args:
        photos: Those of `source` to store, each under its key.
        earlier: Stores to copy from, where they have the same photo's features from the same extractor.
    """
    state = processes()
    hashes = on_main(partial(source.hashes, photos))
    contents = list(hashes.values())
    stamps = [f"{extractor.digest}{key}:{content}" for key, content in hashes.items()]
    known: dict[str, tuple[FeatureStore, int]] = {}
    writer: StoreWriter

    def begin() -> tuple[int, list[int]]:
        nonlocal writer
        writer = stack.enter_context(writing)
        writer.progress.total = len(photos)
        stack.callback(known.clear)  # Windows can't replace a store that is still mapped.
        kept = sum(map(writer.keep, stamps))
        known.update(_stored(set(contents[kept:]) - {""}, earlier, extractor.origin))
        return kept, [n for n in range(kept, len(photos)) if contents[n] not in known]

    def write(chunk: range, shares: list[dict[int, Regions | UpdnError]]) -> None:
        extracted = ChainMap(*shares)
        for n in chunk:
            regions = extracted[n] if n in extracted else FeatureStore.at(*known[contents[n]])
            writer.add(stamps[n], photos[n].where, photos[n].key, regions, contents[n])

    def finish() -> None:
        if extractor.origin.get("bundled"):
            bundle = writer.folder / EXTRACTOR_FOLDER
            bundle.mkdir(exist_ok=True)
            for name in extractor_files(extractor.origin):
                shutil.copyfile(Path(str(extractor.folder), name), bundle / name)
        writer.finish(extractor.origin)
        stack.close()

    with ExitStack() as stack:
        kept, new = on_main(begin)
        mine = set(new[state.process_index :: state.num_processes])
        if mine:
            stream = stream_regions(RegionExtractor(*extractor), [photos[n] for n in sorted(mine)])
            stack.callback(stream.close)
        step = _PER_PROCESS * state.num_processes
        for start in range(kept, len(photos), step):
            chunk = range(start, min(start + step, len(photos)))
            shares = gathered({n: next(stream) for n in chunk if n in mine})
            on_main(partial(write, chunk, shares))
        on_main(finish)


def _stored(contents: set[str], stores: Iterable[Path], origin: Origin) -> dict[str, tuple[FeatureStore, int]]:
    """The store and row that hold the features of each of these photos, where any does."""
    found: dict[str, tuple[FeatureStore, int]] = {}
    for path in stores:
        if len(found) == len(contents):
            break
        with suppress(UpdnError):  # A damaged store is of no help.
            store = FeatureStore(path)
            for row, content in enumerate(store.photos):
                if content in contents and store.origin == origin:
                    found.setdefault(content, (store, row))
    return found


def cached_store(source: Photos, photos: Sequence[PhotoFile], extractor: Extractor, skip_bad: bool) -> FeatureStore:
    """A store is named by its content and never changes, so that the runs that read it can be probed later."""
    hashes = on_main(partial(source.hashes, photos))
    folder = cache_folder().resolve() / "features" / extractor.digest
    output = folder / json_hash([(photo.key, hashes[photo.key] or photo.state()) for photo in photos])
    staging = folder / f"{source.digest}.partial"

    def is_new() -> bool:
        return isinstance(attempt(FeatureStore, output), UpdnError)

    with ExitStack() as stack:
        lock = FileLock(staging.with_suffix(".lock"))  # Another run may be making this very store.
        if on_main(lambda: is_new() and stack.enter_context(lock) and is_new()):
            stores = [path for path in folder.iterdir() if not path.suffix]
            stores.sort(key=os.path.getmtime, reverse=True)
            extract_store(source, photos, extractor, writing_store(output, skip_bad, staging), stores)
    return FeatureStore(output)
