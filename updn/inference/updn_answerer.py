"""The Answerer for the models that updn trains."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from updn.data.batches import Examples, RegionSource
from updn.data.features.extraction import stream_regions
from updn.data.features.store import FeatureStore, Regions
from updn.devices import resolve_precision
from updn.errors import UpdnError
from updn.factory.fine_tuning import with_new_answers
from updn.factory.loading import load_model
from updn.inference.answerer import Answerer, Answers, Attention, Request, label_places, rows_by_image, usable
from updn.inference.image_sources import Images
from updn.inference.ranking import embed, inference, rank
from updn.metrics.normalization import fold_answer
from updn.modeling.base import VqaModel
from updn.modeling.grounded_processor import GroundedProcessor
from updn.modeling.pipeline import best_first
from updn.runs.folder import RunFolder

_BATCH = 128


class OwnAnswerer(Answerer):
    def __init__(self, name: str | Path, device: torch.device, precision: str | None, trust_remote_code: bool):
        model, processor = load_model(name, trust_remote_code=trust_remote_code)
        self.model, self.processor = model.to(device), processor.to(device)
        self._run = RunFolder(name)
        self.precision = resolve_precision(precision or self._run.scoring_precision, device)
        self.name = Path(name).expanduser().resolve().name if Path(name).expanduser().exists() else str(name)
        self.coco_pretrained, self.parameters = model.config.coco_pretrained, model.num_parameters()
        self._regions: RegionSource | None = None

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
        return _labels(self.model)

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:  # noqa: B008
        model, ids = self.model, rows_by_image(questions)
        if request.among and isinstance(self.processor, GroundedProcessor):  # It can score answers that are new to it.
            known = set(map(fold_answer, _labels(model)))
            if new := [answer for answer in dict.fromkeys(request.among) if fold_answer(answer) not in known]:
                model = with_new_answers(model, self.processor, new)
        labels = _labels(model)
        among = label_places(labels, request.among)
        answers = Answers.blank(len(questions), min(request.top_k, len(among)), model.config.calibration is not None)
        store = images.store(self.processor, ids)
        if store is None or request.attention:
            found = usable(self._each(images, store, ids), ids, images, answers, request)
            pairs = ((row, regions) for regions, rows in found for row in rows)
            while batch := dict(itertools.islice(pairs, _BATCH)):
                # For one photo's questions, casting the weights takes longer than it saves.
                with inference(model, self.precision if len(ids) > 1 else "fp32"):
                    self._forward(model, questions, batch, among, request, answers)
        else:
            for image in itertools.compress(ids, store.rows(ids) < 0) if images.skip_bad else ():
                answers.faults.update(dict.fromkeys(ids[image], store.why_missing(image)))
            self._rank(model, questions, store, among, request, answers)
        if request.among:  # In the user's own spelling.
            spelled = dict(zip((labels[place] for place in among), request.among, strict=True))
            answers.ranked[:] = np.frompyfunc(lambda label: spelled.get(label, ""), 1, 1)(answers.ranked)
        return answers

    def _rank(
        self,
        model: VqaModel,
        questions: pa.Table,
        store: FeatureStore,
        among: list[int],
        request: Request,
        answers: Answers,
    ) -> None:
        """The fast way, for a table whose images are in a store."""
        if not len(rows := np.delete(np.arange(len(questions)), list(answers.faults))):
            return
        if self._regions is None or self._regions.store is not store:
            self._regions = RegionSource(store, model.device, model.uses_boxes)
        examples = Examples(questions.take(rows) if answers.faults else questions, self.processor, self._regions)
        found = rank(model, examples, self.precision, request.top_k, among, request.progress)
        answers.ranked[rows], answers.scores[rows] = found.ranked, found.scores  # type: ignore[index]
        answers.cut[rows], answers.unknown[rows] = examples.cut, examples.unknown

    def _forward(
        self,
        model: VqaModel,
        questions: pa.Table,
        batch: dict[int, Regions],
        among: list[int],
        request: Request,
        answers: Answers,
    ) -> None:
        """The plain way, for some rows and their regions. It alone gives the attention."""
        rows, (features, boxes) = list(batch), zip(*batch.values(), strict=True)
        texts = questions["question"].take(rows).to_pylist()
        inputs = self.processor(text=texts, visual_feats=features, visual_pos=boxes).to(model.device)
        output = model(**inputs, output_attentions=request.attention)
        best = best_first(output.logits[:, among], answers.ranked.shape[1])
        confidence = model.confidence(output.logits, torch.tensor(among, device=model.device)[best])
        answers.ranked[rows] = np.array(_labels(model), dtype=object)[among][best.cpu().numpy()]
        answers.scores[rows] = confidence.float().cpu().numpy()  # type: ignore[index]
        tokens = self.processor.tokenize(texts)
        answers.cut[rows], answers.unknown[rows] = tokens.cut, tokens.unknown
        if request.attention and output.attentions is not None:
            for row, places, weights in zip(rows, boxes, output.attentions.float().cpu().numpy(), strict=True):
                answers.attention[row] = Attention(places, weights[: len(places)])

    def _each(self, images: Images, store: FeatureStore | None, ids: Collection[str]) -> Iterator[Regions | UpdnError]:
        if store is None:
            return stream_regions(self.processor.extractor, images.photos(ids))
        return (store[image] if image in store else UpdnError(store.why_missing(image)) for image in ids)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return embed(self.model, self.processor, texts, self.precision)


def _labels(model: VqaModel) -> list[str]:
    return list(model.config.id2label.values())
