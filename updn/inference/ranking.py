"""Answer a whole split, encoding each distinct question and projecting each image only once."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from updn.data.batches import Examples, Wordings, to_device
from updn.data.predictions import Attention, Predictions
from updn.devices import memory_advice
from updn.inference.shortcuts import computing, device_optimizations
from updn.modeling.base import VqaModel
from updn.modeling.inputs import VqaOutput
from updn.modeling.pipeline import best_first
from updn.modeling.processor import UpdnProcessor
from updn.processes import gathered, prefetched, processes

_CHUNK = 16_384  # Questions whose encodings are held at once. Processes take turns by chunk.
_BATCH = 1024


@contextmanager
def inference(model: VqaModel, precision: str) -> Iterator[None]:
    training = model.training
    model.eval()
    try:
        with (
            memory_advice("Pass --device cpu, or free the GPU of other work."),
            torch.no_grad(),
            device_optimizations(model, model.device),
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
    attention: bool = False,
    as_logits: bool = False,
) -> Predictions:
    """The model's best answers to each question, `among` some if given.

    The result is the same for any number of processes, and all of them get it.

    Args:
        attention: Also tell where the model looked. The regions must come with their boxes.
        as_logits: Give logits in place of confidence.
    """
    state = processes()
    labels = np.array([model.config.id2label[index] for index in range(model.config.num_labels)], dtype=object)
    allowed = None if among is None else torch.tensor(among, device=model.device)
    predictions = Predictions.blank(
        len(examples), min(top_k, len(labels if among is None else among)), model.config.calibration is not None
    )
    unread = np.stack([examples.cut, examples.unknown], 1)
    chunks = _batches(np.argsort(examples.image, kind="stable"), _CHUNK)[state.process_index :: state.num_processes]
    hidden = None if progress and state.is_main_process else True
    parts = []
    with tqdm(desc=progress, total=sum(map(len, chunks)), unit=" questions", leave=False, disable=hidden) as bar:
        for chunk in chunks:
            best = []
            scores = []
            looks: list[Attention] = []
            for inputs, output in _outputs(model, examples, chunk, precision, attention):
                logits = output.logits
                ids = best_first(logits, top_k) if allowed is None else allowed[best_first(logits[:, allowed], top_k)]
                best.append(ids)
                scores.append(logits.gather(1, ids) if as_logits else model.confidence(logits, ids))
                if attention and output.attentions is not None:
                    boxes = inputs["visual_pos"][inputs.get("image_index", ...)]
                    looks += map(Attention, boxes.cpu().numpy(), output.attentions.float().cpu().numpy())
                bar.update(len(logits))
            ranked = labels[torch.cat(best).cpu().numpy()]
            confidence = torch.cat(scores).cpu().numpy()
            parts.append(
                (chunk, Predictions(ranked, confidence, unread=unread[chunk], attention=dict(enumerate(looks))))
            )
    for chunk, part in itertools.chain.from_iterable(gathered(parts)):
        predictions.fill(chunk, part)
    return predictions


def _outputs(
    model: VqaModel, examples: Examples, chunk: np.ndarray, precision: str, attention: bool
) -> Iterator[tuple[dict[str, Tensor], VqaOutput]]:
    """The model's inputs and output for each batch of some questions."""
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
            yield batch, model(**batch, output_attentions=attention)
