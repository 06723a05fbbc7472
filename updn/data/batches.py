"""Gather batches straight from the token arrays and the feature store."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from updn.data.features.store import FeatureStore
from updn.errors import UpdnError
from updn.metrics.accuracy import categories
from updn.modeling.processor import UpdnProcessor

CPU = torch.device("cpu")
_UPLOAD_BYTES = 1 << 28  # At a time, so that the host holds no second copy of the store.


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy that a GPU does not wait for."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def image_rows(table: pa.Table, store: FeatureStore) -> np.ndarray:
    """The store's row for each question's image."""
    keys, codes = categories(table["image_id"])
    rows = store.rows(keys)[codes]
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        first = table.slice(missing[0], 1).to_pylist()[0]
        raise UpdnError(
            f"{first['where']}: image {first['image_id']!r} has no features in {store.path}, whose ids look like "
            f"{store.ids[0]!r}. {len(missing):,} of {len(table):,} questions lack their image. "
            "Pass --skip-bad to leave them out."
        )
    return rows


class StoreTensors(NamedTuple):
    features: Tensor
    boxes: Tensor
    starts: Tensor
    counts: Tensor

    def take(self, rows: Tensor, counts: np.ndarray, boxes: bool) -> dict[str, Tensor]:
        """The visual inputs of some images, each padded to the largest of `counts` by repeating its first region."""
        steps = torch.arange(counts.max(), device=rows.device)
        real = steps < self.counts[rows, None]
        places = self.starts[rows, None] + steps * real
        inputs = {"visual_feats": self.features.index_select(0, places.flatten()).unflatten(0, places.shape)}
        if np.ptp(counts):
            inputs["visual_attention_mask"] = real.long()
        if boxes:
            inputs["visual_pos"] = self.boxes[places]
        return inputs


_uploaded: dict[tuple[str, torch.device], StoreTensors] = {}  # The last store, kept for a study's next run.


def _upload(tensors: StoreTensors, digest: str, device: torch.device) -> StoreTensors | None:
    """The store on the device, unless it would take more than half of the free memory."""
    if (digest, device) not in _uploaded:
        _uploaded.clear()
        if tensors.features.nbytes > _free_memory(device) / 2:
            return None
        features = torch.empty_like(tensors.features, device=device)
        block = _UPLOAD_BYTES // tensors.features[0].nbytes
        for target, source in zip(features.split(block), tensors.features.split(block), strict=True):
            target.copy_(source)
        _uploaded[digest, device] = StoreTensors(features, *(part.to(device) for part in tensors[1:]))
    return _uploaded[digest, device]


def _free_memory(device: torch.device) -> float:
    """An Apple GPU shares the host's memory, where a copy of the store would only take room."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    return 0 if device.type == "mps" else np.inf


class RegionSource:
    """A store's regions as tensors: `resident` on the device if they fit there, and otherwise streamed to it."""

    def __init__(self, store: FeatureStore, device: torch.device = CPU, boxes: bool = True):
        device = torch.empty(0, device=device).device  # With its index, so that one GPU has one name.
        self.store = store
        self.device = device
        self.boxes = boxes
        with warnings.catch_warnings(action="ignore"):  # The mapping is read-only, and is only read.
            self._mapped = StoreTensors(
                *map(torch.from_numpy, (store.features, store.boxes, store.starts, store.counts))
            )
        self.resident = self._mapped if device.type == "cpu" else _upload(self._mapped, store.digest, device)

    def fixed(self, rows: Tensor) -> dict[str, Tensor]:
        """An image for each question, always in the same shape. The store must be resident."""
        assert self.resident
        return self.resident.take(rows, self.store.counts, self.boxes)

    def gather(self, rows: np.ndarray, share: bool = True) -> dict[str, Tensor]:
        """The visual inputs for questions about the images at `rows`. `share` gathers a repeated image once."""
        inputs = {}
        images, index = np.unique(rows, return_inverse=True)
        if share and len(images) < len(rows):
            rows = images
            inputs["image_index"] = to_device(index, self.device)
        counts = self.store.counts[rows]
        if self.resident is None:
            taken = self._mapped.take(torch.from_numpy(rows), counts, self.boxes)
            return inputs | {name: to_device(tensor, self.device) for name, tensor in taken.items()}
        inputs |= self.resident.take(to_device(rows, self.device), counts, self.boxes)
        if self.device.type == "cpu":  # It reaches bf16 three times as fast by way of fp32.
            inputs["visual_feats"] = inputs["visual_feats"].float()
        return inputs


class Wordings:
    """Texts, each distinct one tokenised once and kept on the device."""

    def __init__(self, texts: Sequence[str] | pa.ChunkedArray, processor: UpdnProcessor, device: torch.device):
        distinct, codes = categories(texts)
        order = sorted(range(len(distinct)), key=distinct.__getitem__)  # So that neighbours share their first words.
        tokens = processor.tokenize([distinct[place] for place in order])
        self.device = device
        self.count = len(order)
        self.wording = np.argsort(order)[codes]  # For each text, its row of `tokens`.
        self.unread = np.stack([tokens.cut, tokens.unknown], 1)[self.wording]  # As `Predictions` has it.
        masks = [mask for name, mask in tokens.inputs.items() if name.endswith("_mask")]
        self._lengths = np.max([mask.sum(1).numpy() for mask in masks], 0)
        inputs, tables = ({name: part.to(device) for name, part in parts.items()} for parts in tokens[:2])
        self.tokens = tokens._replace(inputs=inputs, tables=tables)

    def text(self, wordings: np.ndarray) -> dict[str, Tensor]:
        """The inputs of some wordings, padded only to the longest of them."""
        longest = self._lengths[wordings].max()
        inputs = {name: values[:, :longest] for name, values in self.tokens.inputs.items()}
        return self.tokens._replace(inputs=inputs).take(to_device(wordings, self.device))


class Examples(Wordings):
    """A split's questions, with their images' places in the store."""

    def __init__(self, table: pa.Table, processor: UpdnProcessor, regions: RegionSource):
        self.table = table
        self.regions = regions
        self.image = image_rows(table, regions.store)
        super().__init__(table["question"], processor, regions.device)

    def __len__(self) -> int:
        return len(self.image)

    def workers(self, asked: int | None = None) -> int:
        """Threads that gather batches ahead. By default there are some only if the store is streamed."""
        if asked is not None:
            return asked
        return 2 if self.regions.resident is None else 0
