"""Spread the extraction of many photos over a machine's threads and processes."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from updn.data.features.feature_files import Item
from updn.data.features.store import Regions
from updn.data.features.store_writer import checked
from updn.errors import UpdnError
from updn.modeling.vision.extractor import RegionExtractor

_PER_PROCESS = 32


def extracted(
    items: Iterable[Item], extractor: RegionExtractor, state: PartialState
) -> Iterator[tuple[Item, Regions | UpdnError]]:
    """Each photo with its regions or its error, in order, on every process."""
    on_cpu = extractor.device.type == "cpu"

    def prepare(item: Item) -> Any:
        try:
            pixels = extractor.pixels(item.content, item.where)
        except UpdnError as error:
            return error
        return extractor([pixels])[0] if on_cpu else pixels

    def finish(item: Item, result: Any) -> Regions | UpdnError:
        if isinstance(result, UpdnError):
            return result
        try:
            return checked(Regions(*(part.numpy() for part in result)), item.where)
        except UpdnError as error:
            return error

    # A photo for each core is faster than all cores on each photo, and decoding overlaps with it.
    threads = torch.get_num_threads()
    items, step = iter(items), state.num_processes
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            while chunk := list(itertools.islice(items, _PER_PROCESS * step)):
                mine = chunk[state.process_index :: step]
                results = list(pool.map(prepare, mine))
                if not on_cpu:
                    batch = iter(extractor([one for one in results if not isinstance(one, UpdnError)]))
                    results = [one if isinstance(one, UpdnError) else next(batch) for one in results]
                shares = gather_object([list(map(finish, mine, results))])
                for position, item in enumerate(chunk):
                    yield item, shares[position % step][position // step]
    finally:
        torch.set_num_threads(threads)
