"""Photos in, regions out, at the extractor's own rate."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial

import torch

from updn.data.features.store import Regions
from updn.data.features.store_writer import checked
from updn.devices import memory_advice
from updn.errors import UpdnError
from updn.modeling.extractors import RegionExtractor
from updn.modeling.photos import Photo
from updn.processes import prefetched

Labelled = tuple[str, Photo | Callable[[], bytes] | UpdnError]
_Pixels = tuple[str, torch.Tensor | UpdnError]


def stream_regions(
    extractor: RegionExtractor, photos: Iterable[Labelled]
) -> Generator[Regions | UpdnError, None, None]:
    """Each photo's regions or its error, in order. Threads decode a bounded number of photos ahead of the model.

    Args:
        photos: How messages name each photo, with the photo, a function that reads it, or an error to pass on.
    """

    def decode(labelled: Labelled) -> _Pixels:
        label, photo = labelled
        try:
            if isinstance(photo, UpdnError):
                return label, photo
            return label, extractor.pixels(photo() if callable(photo) else photo, label)
        except UpdnError as error:
            return label, error

    def extract(batch: list[_Pixels]) -> list[Regions | UpdnError]:
        with memory_advice("Free some of the GPU, or pass --device cpu. The photos that are done are kept."):
            found = iter(extractor([pixels for _, pixels in batch if not isinstance(pixels, UpdnError)]))
        return [pixels if isinstance(pixels, UpdnError) else _storable(next(found), label) for label, pixels in batch]

    photos = iter(photos)
    if len(first := list(itertools.islice(photos, 2))) < 2:  # A lone photo gets all the cores.
        yield from extract(list(map(decode, first)))
        return
    photos = itertools.chain(first, photos)
    threads, size = torch.get_num_threads(), extractor.batch_size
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


def _storable(found: tuple[torch.Tensor, torch.Tensor], label: str) -> Regions | UpdnError:
    try:
        return checked(Regions(*(part.numpy() for part in found)), label)
    except UpdnError as error:
        return error
