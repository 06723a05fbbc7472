"""Answer a whole split, encoding each distinct question and projecting each image only once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from updn.data.batches import Examples, Wordings, to_device
from updn.data.tables.prediction_files import Predictions
from updn.devices import memory_advice
from updn.inference.shortcuts import computing, suited
from updn.modeling.base import VqaModel
from updn.modeling.pipeline import best_first
from updn.modeling.processor import UpdnProcessor
from updn.processes import gathered, prefetched, processes

_CHUNK = 16_384  # Questions whose encodings are held at once. Processes take turns by chunk.
_BATCH = 1024


class Best(NamedTuple):
    """Each question's best answers, (questions, k)."""

    ids: np.ndarray
    logits: np.ndarray
    confidence: np.ndarray


@contextmanager
def inference(model: VqaModel, precision: str) -> Iterator[None]:
    training = model.training
    model.eval()
    try:
        with (
            memory_advice("Pass --device cpu, or free the GPU of other work."),
            torch.no_grad(),
            suited(model, model.device),
            computing(model.device, precision),
        ):
            yield
    finally:
        model.train(training)


def _batches(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def embed_wordings(model: VqaModel, texts: Wordings, wordings: np.ndarray, precision: str) -> Tensor:
    """The encoder's own embedding of some of the distinct wordings."""
    with inference(model, precision):
        return torch.cat([model.embed_question(**texts.text(batch)) for batch in _batches(wordings, _BATCH)])


def embed(model: VqaModel, processor: UpdnProcessor, texts: Sequence[str], precision: str) -> np.ndarray:
    """The encoder's own embedding of each text."""
    distinct = Wordings(texts, processor, model.device)
    return embed_wordings(model, distinct, np.arange(distinct.count), precision).float().cpu().numpy()[distinct.wording]


def rank(
    model: VqaModel,
    examples: Examples,
    precision: str,
    top_k: int = 5,
    among: Sequence[int] | None = None,
    progress: str | None = None,
) -> Predictions:
    """The model's best answers to each question, `among` some if given."""
    best = best_answers(model, examples, precision, top_k, among, progress)
    texts = np.array([model.config.id2label[index] for index in range(model.config.num_labels)], dtype=object)
    return Predictions(texts[best.ids], best.confidence, model.config.calibration is not None)


def best_answers(
    model: VqaModel,
    examples: Examples,
    precision: str,
    top_k: int,
    among: Sequence[int] | None = None,
    progress: str | None = None,
) -> Best:
    """The result is the same for any number of processes, and all of them get it."""
    state = processes()
    allowed = None if among is None else torch.tensor(among, device=model.device)
    top_k = min(top_k, model.config.num_labels if among is None else len(among))
    chunks = _batches(np.argsort(examples.image, kind="stable"), _CHUNK)
    mine = chunks[state.process_index :: state.num_processes]
    hidden = None if progress and state.is_main_process else True
    found = []
    with tqdm(desc=progress, total=sum(map(len, mine)), unit=" questions", leave=False, disable=hidden) as bar:
        for chunk in mine:
            parts = []
            for logits in _chunk_logits(model, examples, chunk, precision):
                ids = best_first(logits, top_k) if allowed is None else allowed[best_first(logits[:, allowed], top_k)]
                parts.append((ids, logits.gather(1, ids), model.confidence(logits, ids)))
                bar.update(len(logits))
            found.append((chunk, [torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)]))
    best = Best(*(np.zeros((len(examples), top_k), kind) for kind in (np.int64, float, float)))
    for chunk, values in (one for share in gathered(found) for one in share):
        for column, part in zip(best, values, strict=True):
            column[chunk] = part
    return best


def _chunk_logits(model: VqaModel, examples: Examples, chunk: np.ndarray, precision: str) -> Iterator[Tensor]:
    wordings, wording = np.unique(examples.wording[chunk], return_inverse=True)
    embeddings = embed_wordings(model, examples, wordings, precision) if model.separable else None

    def inputs(places: np.ndarray) -> dict[str, Tensor]:
        batch = examples.regions.gather(examples.image[chunk[places]]) | examples.text(wordings[wording[places]])
        if embeddings is not None:
            batch["question_embeds"] = embeddings[to_device(wording[places], examples.device)]
        return batch

    batches = _batches(np.arange(len(chunk)), _BATCH if model.separable else _BATCH // 8)
    with inference(model, precision):
        for batch in prefetched(inputs, batches, examples.workers()):
            yield model(**batch).logits
