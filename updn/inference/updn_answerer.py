"""The Answerer for the models that updn trains."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from updn.data.batches import Examples, RegionSource, Wordings, to_device
from updn.data.features.extraction import stream_regions
from updn.data.features.store import Regions
from updn.data.predictions import Predictions
from updn.data.training_splits import public_name
from updn.devices import resolve_precision
from updn.factory.fine_tuning import with_new_answers
from updn.factory.loading import load_model
from updn.inference.answerer import Answerer, Request, label_places, rows_by_image, usable
from updn.inference.image_sources import Images
from updn.inference.ranking import embed, rank
from updn.metrics.normalization import fold_answer
from updn.modeling.processor import UpdnProcessor
from updn.runs.folder import RunFolder

_PHOTOS_AT_ONCE = 128


class PhotoExamples(Examples):
    """Questions about photos that were just extracted, and are in no store. It is its own source of regions."""

    def __init__(
        self, questions: pa.ChunkedArray, photos: Sequence[tuple[Regions, list[int]]], processor: UpdnProcessor
    ):
        Wordings.__init__(self, questions, processor, processor.device)
        self.regions: Any = self
        self.image = np.repeat(np.arange(len(photos)), [len(rows) for _, rows in photos])
        self._features, self._boxes = (np.stack(part) for part in zip(*(found for found, _ in photos), strict=True))

    def workers(self, asked: int | None = None) -> int:
        return 0

    def gather(self, rows: np.ndarray) -> dict[str, Tensor]:
        images, index = np.unique(rows, return_inverse=True)
        inputs = {"visual_feats": self._features[images], "visual_pos": self._boxes[images], "image_index": index}
        return {name: to_device(values, self.device) for name, values in inputs.items()}


class UpdnAnswerer(Answerer):
    def __init__(self, name: str | Path, device: torch.device, precision: str | None, trust_remote_code: bool):
        model, processor = load_model(name, trust_remote_code=trust_remote_code)
        self.model = model.to(device)
        self.processor = processor.to(device)
        self.name = public_name(name)
        self.parameters = model.num_parameters()
        self.coco_pretrained = model.config.coco_pretrained
        self._run = RunFolder(name)
        self.precision = resolve_precision(precision or self._run.scoring_precision, device)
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
        return list(self.model.config.id2label.values())

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return embed(self.model, self.processor, texts, self.precision)

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Predictions:  # noqa: B008
        model = self.model
        if request.among:
            known = set(map(fold_answer, self.reachable()))
            if new := [answer for answer in request.among if fold_answer(answer) not in known]:
                model = with_new_answers(model, self.processor, new)
        labels = list(model.config.id2label.values())
        among = label_places(labels, request.among)
        predictions = Predictions.blank(len(questions), min(request.top_k, len(among)), bool(model.config.calibration))
        for rows, examples, precision, progress in self._examples(questions, images, request, predictions.faults):
            found = rank(model, examples, precision, request.top_k, among, progress, request.attention)
            predictions.fill(rows, found)
        if request.among:  # In the user's own spelling.
            spelled = {labels[place]: answer for place, answer in zip(among, request.among, strict=True)}
            predictions.ranked[:] = np.frompyfunc(lambda label: spelled.get(label, ""), 1, 1)(predictions.ranked)
        return predictions

    def _examples(
        self, questions: pa.Table, images: Images, request: Request, faults: dict[int, str]
    ) -> Iterator[tuple[Any, Examples, str, str | None]]:
        """Rows that have an image, with their examples, their precision and the label of their progress bar."""
        ids = rows_by_image(questions)
        store = images.store(self.processor, ids)
        if store is None:
            extracted = stream_regions(self.processor.extractor, images.photos(ids))
            found = usable(extracted, ids, images, faults, request.progress)
            while photos := list(itertools.islice(found, _PHOTOS_AT_ONCE)):
                rows = [row for _, its_rows in photos for row in its_rows]
                examples = PhotoExamples(questions["question"].take(rows), photos, self.processor)
                # For one photo's questions, casting the weights takes longer than it saves.
                yield rows, examples, self.precision if len(ids) > 1 else "fp32", None
            return
        if images.skip_bad:
            for image in itertools.compress(ids, store.rows(ids) < 0):
                faults.update(dict.fromkeys(ids[image], store.why_missing(image)))
        boxes = self.model.uses_boxes or request.attention
        if self._regions is None or self._regions.store is not store or self._regions.boxes != boxes:
            self._regions = RegionSource(store, self.model.device, boxes)
        kept = np.delete(np.arange(len(questions)), list(faults))
        if len(kept):
            table = questions.take(kept) if faults else questions
            yield kept, Examples(table, self.processor, self._regions), self.precision, request.progress
