"""Answer with a model that updn trained, encoding each distinct question and projecting each image only once."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from tqdm.auto import tqdm

from updn.data.batches import Examples, RegionSource, Wordings, to_device
from updn.data.features.extraction import stream_regions
from updn.data.features.store import FeatureStore, NothingReadable, Regions
from updn.data.inputs import DataInputs, Images
from updn.data.predictions import Attention, Predictions
from updn.devices import gathered, memory_advice, prefetched, processes, resolve_precision
from updn.factory.creation import load_model
from updn.factory.fine_tuning import with_new_answers
from updn.inference.answerer import Answerer, Request, label_places, usable
from updn.inference.shortcuts import computing, device_optimizations
from updn.metrics.accuracy import rows_by_label
from updn.metrics.normalization import fold_answer
from updn.modeling.base import VqaModel
from updn.modeling.pipeline import best_first
from updn.modeling.processor import UpdnProcessor
from updn.runs.folder import RunFolder
from updn.sources import Source, public_name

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
    return np.split(items, range(size, len(items), size))


def embed_wordings(model: VqaModel, texts: Wordings, wordings: np.ndarray) -> Tensor:
    """The encoder's own embedding of some of the distinct wordings. Call it within `inference`."""
    return torch.cat([model.embed_question(**texts.text(batch)) for batch in _batches(wordings, _BATCH)])


def rank(
    model: VqaModel,
    examples: Examples,
    precision: str,
    top_k: int = 5,
    among: dict[int, str] | None = None,
    progress: str | None = None,
    attention: bool = False,
    as_logits: bool = False,
) -> Predictions:
    """The model's best answers to each question.

    The result is the same for any number of processes, and all of them get it.

    Args:
        among: The only answers allowed, by their places in the model's list, as they are to be spelled.
        attention: Also tell where the model looked. The regions must come with their boxes.
        as_logits: Give logits in place of confidence.
    """
    state = processes()
    labels = np.array(model.config.answer_list, dtype=object)
    allowed = None
    if among:
        allowed = torch.tensor(list(among), device=model.device)
        labels[list(among)] = list(among.values())
    predictions = Predictions.blank(len(examples), min(top_k, len(among or labels)), bool(model.config.calibration))
    chunks = _batches(np.argsort(examples.image, kind="stable"), _CHUNK)[state.process_index :: state.num_processes]
    hidden = None if progress and state.is_main_process else True
    parts = []
    bar = tqdm(desc=progress, total=sum(map(len, chunks)), unit=" questions", leave=False, disable=hidden)
    with bar, inference(model, precision):
        for chunk in chunks:
            best = []
            scores = []
            looks: list[Attention] = []
            for inputs in _inputs(model, examples, chunk):
                output = model(**inputs, output_attentions=attention)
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
                (
                    chunk,
                    Predictions(ranked, confidence, unread=examples.unread[chunk], attention=dict(enumerate(looks))),
                )
            )
    for chunk, part in itertools.chain.from_iterable(gathered(parts)):
        predictions.fill(chunk, part)
    return predictions


def _inputs(model: VqaModel, examples: Examples, chunk: np.ndarray) -> Iterator[dict[str, Tensor]]:
    """The model's inputs for each batch of some questions."""
    wordings, wording = np.unique(examples.wording[chunk], return_inverse=True)
    embeddings = embed_wordings(model, examples, wordings) if model.separable else None

    def inputs(places: np.ndarray) -> dict[str, Tensor]:
        batch = examples.regions.gather(examples.image[chunk[places]]) | examples.text(wordings[wording[places]])
        if embeddings is not None:
            batch["question_embeds"] = embeddings[to_device(wording[places], examples.device)]
        return batch

    batches = _batches(np.arange(len(chunk)), _BATCH if model.separable else _BATCH // 8)
    return prefetched(inputs, batches, examples.workers())


_PHOTOS_AT_ONCE = 128


class PhotoExamples(Examples):
    """Questions about photos that were just extracted, and are in no store. It is its own source of regions."""

    resident = True  # So no threads gather batches ahead.

    def __init__(
        self, questions: pa.ChunkedArray, photos: Sequence[tuple[Regions, np.ndarray]], processor: UpdnProcessor
    ):
        Wordings.__init__(self, questions, processor, processor.device)
        self.regions: Any = self
        self.image = np.repeat(np.arange(len(photos)), [len(rows) for _, rows in photos])
        self._features, self._boxes = (np.stack(part) for part in zip(*(found for found, _ in photos), strict=True))

    def gather(self, rows: np.ndarray) -> dict[str, Tensor]:
        images, index = np.unique(rows, return_inverse=True)
        inputs = {"visual_feats": self._features[images], "visual_pos": self._boxes[images], "image_index": index}
        return {name: to_device(values, self.device) for name, values in inputs.items()}


class UpdnAnswerer(Answerer):
    def __init__(self, name: Source, device: torch.device, precision: str | None, trust_remote_code: bool):
        model, processor = load_model(name, trust_remote_code=trust_remote_code)
        self.model = model.to(device)
        self.processor = processor.to(device)
        self.name = public_name(name)
        self.parameters = model.num_parameters()
        self.coco_pretrained = model.config.coco_pretrained
        self._run = RunFolder(name)
        self.precision = resolve_precision(precision or self._run.scoring_precision, device)
        self._opened: tuple[DataInputs, set[str], FeatureStore] | None = None

    @property
    def description(self) -> str:
        if not self._run.finished:
            return super().description
        record = self._run.record()
        return (
            f"Answers come from a model ({record['variant']}) that was trained on {record['data']['name']}, "
            f"and knows {record['answers']:,} answers."
        )

    def reachable(self) -> list[str]:
        return self.model.config.answer_list

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        distinct = Wordings(texts, self.processor, self.model.device)
        with inference(self.model, self.precision):
            embeddings = embed_wordings(self.model, distinct, np.arange(distinct.count))
        return embeddings.float().cpu().numpy()[distinct.wording]

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Predictions:  # noqa: B008
        model = self.model
        if request.among:
            known = set(map(fold_answer, self.reachable()))
            new = [answer for answer in request.among if fold_answer(answer) not in known]
            model = with_new_answers(model, self.processor, new)
        among = label_places(model.config.answer_list, request.among)
        ranking = partial(rank, model, top_k=request.top_k, among=among, attention=request.attention)
        predictions = Predictions.blank(len(questions), min(request.top_k, len(among)), bool(model.config.calibration))
        ids = rows_by_label(questions["image_id"])
        store = self._store(images, ids) if isinstance(images, DataInputs) else None

        if store is None:
            extracted = stream_regions(self.processor.extractor, images.photos(ids))
            found = usable(extracted, ids, images, predictions.faults, request.progress)
            while photos := list(itertools.islice(found, _PHOTOS_AT_ONCE)):
                rows = np.concatenate([its_rows for _, its_rows in photos])
                examples: Examples = PhotoExamples(questions["question"].take(rows), photos, self.processor)
                # For one photo's questions, casting the weights takes longer than it saves.
                predictions.fill(rows, ranking(examples, self.precision if len(ids) > 1 else "fp32"))
            return predictions

        if images.skip_bad:
            for image in itertools.compress(ids, store.rows(ids) < 0):
                predictions.faults.update(dict.fromkeys(ids[image], store.why_missing(image)))
        rows = np.delete(np.arange(len(questions)), list(predictions.faults))
        if len(rows):
            regions = RegionSource(store, model.device, model.uses_boxes or request.attention)
            examples = Examples(questions.take(rows), self.processor, regions)
            predictions.fill(rows, ranking(examples, self.precision, progress=request.progress))
        return predictions

    def _store(self, inputs: DataInputs, ids: Collection[str]) -> FeatureStore | None:
        """Probes ask about the same images again. If none can be read, reading the photos tells why, for each."""
        if not (self._opened and self._opened[0] == inputs and self._opened[1].issuperset(ids)):
            try:
                self._opened = inputs, set(ids), inputs.store(ids, self.processor, self.model.device)
            except NothingReadable:
                return None
        return self._opened[2]
