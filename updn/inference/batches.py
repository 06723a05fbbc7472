"""Gather batches straight from the token arrays and the feature store."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from updn.data.features.store import FeatureStore
from updn.data.questions.vocabulary import SoftTargets
from updn.errors import UpdnError
from updn.metrics.accuracy import categories

T = TypeVar("T")
CPU = torch.device("cpu")


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy that a GPU does not wait for."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def image_rows(table: pa.Table, store: FeatureStore) -> np.ndarray:
    """The store's row for each question's image."""
    keys, codes = categories(table["image_id"])
    rows = store.rows(keys)[codes]
    if len(missing := np.flatnonzero(rows < 0)):
        first = table.slice(int(missing[0]), 1).to_pylist()[0]
        raise UpdnError(
            f"{first['where']}: image {first['image_id']!r} has no features in {store.path}, whose ids look like "
            f"{store.ids[0]!r}. {len(missing):,} of {len(table):,} questions lack their image."
        )
    return rows


class RegionSource:
    """A store's regions as tensors. On a GPU with room to spare, the features are kept there."""

    def __init__(self, store: FeatureStore, device: torch.device = CPU, boxes: bool = True):
        self.store, self.device, self.boxes = store, device, boxes
        self.resident: Tensor | None = None
        if device.type == "cuda" and store.features.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
            self.keep_on_device()

    def keep_on_device(self) -> None:
        features, block = self.store.features, 65_536
        self.resident = torch.empty(features.shape, dtype=torch.float16, device=self.device)
        for start in range(0, len(features), block):
            self.resident[start : start + block] = torch.tensor(features[start : start + block])

    def gather(self, rows: np.ndarray, share: bool = True) -> dict[str, Tensor]:
        """The visual inputs for questions about the images at `rows`. `share` gathers a repeated image once."""
        arrays: dict[str, np.ndarray] = {}
        images, index = np.unique(rows, return_inverse=True)
        if share and len(images) < 0.9 * len(rows):
            rows, arrays["image_index"] = images, index
        counts = self.store.counts[rows, None]
        real = np.arange(counts.max()) < counts
        places = self.store.starts[rows, None] + np.arange(counts.max()) * real  # Padding repeats the first region.
        if not real.all():
            arrays["visual_attention_mask"] = real.astype(np.int64)
        if self.boxes:
            arrays["visual_pos"] = self.store.boxes.take(places, 0)
        if self.resident is None:
            arrays["visual_feats"] = self.store.features.take(places, 0)
        inputs = {name: to_device(array, self.device) for name, array in arrays.items()}
        if self.resident is not None:
            inputs["visual_feats"] = self.resident[to_device(places, self.device)]
        return inputs


class Examples:
    """A split's questions, each distinct one tokenised once, with their images' places in the store."""

    def __init__(self, table: pa.Table, processor: Any, regions: RegionSource):
        self.table, self.regions, self.device = table, regions, regions.device
        self.image = image_rows(table, regions.store)
        texts, text_of_row = categories(table["question"])
        ids, lengths, cut = (tensor.numpy() for tensor in processor.tokenize(texts))
        self.cut = int(cut[text_of_row].sum())
        # Sorted, so that neighbouring wordings share their first words.
        self._ids, first, wording = np.unique(ids, axis=0, return_index=True, return_inverse=True)
        self._lengths = lengths[first]
        self.wording = wording.reshape(-1)[text_of_row]  # For each question, its distinct wording.
        self.wordings = len(self._ids)

    def __len__(self) -> int:
        return len(self.image)

    def text(self, wordings: np.ndarray) -> dict[str, Tensor]:
        lengths = self._lengths[wordings, None]
        arrays = {
            "input_ids": self._ids[wordings, : lengths.max()],
            "attention_mask": np.arange(lengths.max()) < lengths,
        }
        return {name: to_device(array.astype(np.int64), self.device) for name, array in arrays.items()}


def dense_labels(targets: SoftTargets, questions: np.ndarray, device: torch.device = CPU) -> Tensor:
    rows, columns, values = (to_device(array, device) for array in targets.entries(questions))
    return torch.zeros(len(questions), targets.shape[1], device=device).index_put_((rows, columns), values)


def prefetched(make: Callable[[Any], T], jobs: Iterable[Any], workers: int) -> Iterator[T]:
    """`map`, run ahead by threads. They share the store's mapping, so more of them take no more memory."""
    if not workers:
        yield from map(make, jobs)
        return
    with ThreadPoolExecutor(workers) as pool:
        ahead: deque[Future[T]] = deque()
        for job in jobs:
            ahead.append(pool.submit(make, job))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
