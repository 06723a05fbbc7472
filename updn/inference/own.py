"""The Answerer for the models that updn trains."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from updn.checkpoints.loading import load_model
from updn.data.features.store import FeatureStore
from updn.devices import resolve_precision
from updn.errors import UpdnError
from updn.inference.answerer import Answerer, Answers, Attention, Request, label_places, rows_by_image, usable
from updn.inference.batches import Examples, RegionSource
from updn.inference.images import Images
from updn.inference.ranking import embed_wordings, rank
from updn.runs.folder import RunFolder


class OwnAnswerer(Answerer):
    def __init__(self, name: str | Path, device: torch.device, precision: str | None, trust_remote_code: bool):
        model, self.processor = load_model(name)
        self.model, self.name = model.to(device), Path(name).name
        self.precision = resolve_precision(precision or RunFolder(name).scoring_precision, device)
        self.coco_pretrained, self.parameters = model.config.coco_pretrained, model.num_parameters()
        self.labels = list(model.config.id2label.values())
        self._regions: RegionSource | None = None

    def reachable(self) -> list[str]:
        return self.labels

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:  # noqa: B008
        among, ids = label_places(self.labels, request.among), rows_by_image(questions).keys()
        store = images.store(self.processor, ids)
        answers = Answers.blank(len(questions), min(request.top_k, len(among)))
        assert answers.scores is not None
        if store is not None and not request.attention:
            if self._regions is None or self._regions.store is not store:
                self._regions = RegionSource(store, self.model.device, self.model.uses_boxes)
            examples = Examples(questions, self.processor, self._regions)
            found = rank(self.model, examples, self.precision, request.top_k, among, request.progress)
            answers.ranked[:], answers.scores[:] = found.ranked, found.scores
            return answers
        for (features, boxes), rows in usable(self._each(images, store, ids), questions, images, answers, request):
            texts = questions["question"].take(rows).to_pylist()
            inputs = self.processor(text=texts, visual_feats=features, visual_pos=boxes)
            with torch.no_grad():
                output = self.model(**inputs.to(self.model.device), output_attentions=True)
            best = output.logits[:, among].sigmoid().cpu().topk(answers.ranked.shape[1])
            answers.ranked[rows] = np.array(self.labels, dtype=object)[among][best.indices.numpy()]
            answers.scores[rows] = best.values.numpy()
            for row, weights in zip(rows, output.attentions.cpu().numpy(), strict=True):
                answers.attention[row] = Attention(np.asarray(boxes), weights)
        return answers

    def _each(self, images: Images, store: FeatureStore | None, ids: Any) -> Iterator[tuple[str, Any]]:
        if store is not None:
            yield from ((image, store[image]) for image in ids)
            return
        extractor = self.processor.extractor
        for image, photo in images.photos(ids):
            try:
                yield image, photo if isinstance(photo, UpdnError) else extractor([extractor.pixels(photo, image)])[0]
            except UpdnError as error:
                yield image, error

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        assert self._regions
        table = pa.table({"question": texts, "image_id": [self._regions.store.ids[0]] * len(texts)})
        examples = Examples(table, self.processor, self._regions)
        embeddings = embed_wordings(self.model, examples, np.arange(examples.wordings), self.precision)
        return embeddings.float().cpu().numpy()[examples.wording]
