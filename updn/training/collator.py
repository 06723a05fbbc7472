"""The collator for training outside updn's own loop."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from updn.data.features.store import FeatureStore, require_origin
from updn.data.vocabulary import SoftTargets
from updn.errors import UpdnError
from updn.metrics.references import References
from updn.modeling.processor import UpdnProcessor


class VqaCollator:
    """Turns rows of `load_questions` into a model's inputs, for `transformers.Trainer` or a `DataLoader`.

    Args:
        answers: The model's answers in order, such as `config.id2label.values()`.
    """

    def __init__(self, processor: UpdnProcessor, store: FeatureStore, answers: Iterable[str]):
        require_origin(processor.feature_origin, store.origin)
        self.processor, self.store, self.answers = processor, store, list(answers)

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        if "question" not in rows[0] or "image_id" not in rows[0]:
            raise UpdnError("Rows need `question` and `image_id`. Give Trainer remove_unused_columns=False.")
        features, boxes = zip(*(self.store[row["image_id"]] for row in rows), strict=True)
        inputs = dict(self.processor(text=[row["question"] for row in rows], visual_feats=features, visual_pos=boxes))
        if "answers" in rows[0]:
            scores = pa.array([row.get("scores") for row in rows], pa.list_(pa.float64()))
            targets = SoftTargets(References([row["answers"] for row in rows], scores), self.answers)
            inputs["labels"] = torch.from_numpy(targets.dense())
        return inputs
