"""Answer a whole split, encoding each distinct question and projecting each image only once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from tqdm.auto import tqdm

from updn.data.questions.predictions import Predictions
from updn.devices import autocast, reuse_freed_memory
from updn.inference.batches import Examples, prefetched, to_device
from updn.processes import processes

_CHUNK = 16_384  # Questions whose encodings are held at once. Processes take turns by chunk.
_BATCH = 1024


@contextmanager
def inference(model: Any, precision: str) -> Iterator[None]:
    reuse_freed_memory()
    training = model.training
    model.eval()
    try:
        with torch.no_grad(), autocast(model.device, precision):
            yield
    finally:
        model.train(training)


def _batches(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def embed_wordings(model: Any, examples: Examples, wordings: np.ndarray, precision: str) -> Tensor:
    """The encoder's own embedding of some of the distinct wordings."""
    with inference(model, precision):
        return torch.cat([model.embed_question(**examples.text(batch)) for batch in _batches(wordings, _BATCH)])


def predict(model: Any, examples: Examples, precision: str, progress: str | None = None) -> list[str]:
    return rank(model, examples, precision, progress=progress).answers


def rank(
    model: Any,
    examples: Examples,
    precision: str,
    top_k: int = 5,
    among: Sequence[int] | None = None,
    progress: str | None = None,
) -> Predictions:
    """The model's best answers to each question, `among` some if given. Every process gets them all."""
    state = processes()
    chunks = _batches(np.argsort(examples.image, kind="stable"), _CHUNK)
    mine = chunks[state.process_index :: state.num_processes]
    hidden = None if progress and state.is_main_process else True
    found = []
    allowed = np.arange(model.config.num_labels) if among is None else np.array(among)
    top_k = min(top_k, len(allowed))
    with tqdm(desc=progress, total=sum(map(len, mine)), unit=" questions", leave=False, disable=hidden) as bar:
        for chunk in mine:
            best = []
            for logits in _chunk_logits(model, examples, chunk, precision):
                best.append(logits[:, allowed].topk(top_k))
                bar.update(len(logits))
            found.append((chunk, *(torch.cat(part).cpu() for part in zip(*best, strict=True))))
    indices, scores = np.zeros((len(examples), top_k), np.int64), np.zeros((len(examples), top_k))
    for chunk, values, chosen in gather_object(found):
        indices[chunk], scores[chunk] = allowed[chosen.numpy()], values.sigmoid().numpy()
    return Predictions(np.array(list(model.config.id2label.values()), dtype=object)[indices], scores)


def _chunk_logits(model: Any, examples: Examples, chunk: np.ndarray, precision: str) -> Iterator[Tensor]:
    wordings, wording = np.unique(examples.wording[chunk], return_inverse=True)
    embeddings = embed_wordings(model, examples, wordings, precision) if model.separable else None

    def inputs(places: np.ndarray) -> dict[str, Tensor]:
        visual = examples.regions.gather(examples.image[chunk[places]])
        if embeddings is None:
            return visual | examples.text(wordings[wording[places]])
        return visual | {"question_embeds": embeddings[to_device(wording[places], examples.device)]}

    batches = _batches(np.arange(len(chunk)), _BATCH if model.separable else _BATCH // 8)
    with inference(model, precision):
        for batch in prefetched(inputs, batches, 0 if examples.device.type == "cpu" else 2):
            yield model(**batch).logits
