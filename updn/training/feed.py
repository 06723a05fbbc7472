"""Make training batches: from row numbers on the device for updn's own loop, and from rows for any other."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from updn.data.batches import Examples, to_device
from updn.data.features.store import FeatureStore, require_origin
from updn.data.vocabulary import SoftTargets
from updn.devices import processes
from updn.errors import UpdnError
from updn.inference.updn_answerer import embed_wordings, inference
from updn.metrics.accuracy import References, categories, told_answer_types
from updn.metrics.results import ANSWER_TYPES
from updn.modeling.base import VqaModel
from updn.modeling.processor import UpdnProcessor
from updn.training.objectives.base import Batch, TrainingSet


class Part(NamedTuple):
    """This process's part of a batch."""

    rows: Tensor  # Questions, with -1 to fill up a short batch.
    inputs: dict[str, Tensor]  # Those of the model's inputs that the host has gathered already.
    whole: int  # Questions in the whole batch.


class Feed:
    """The training questions, as batches and as the `training_set` that an objective is set up with.

    Args:
        fixed: Whether every batch has one shape. Otherwise it has no more padding than it needs, and each image once.
    """

    def __init__(self, model: VqaModel, examples: Examples, targets: SoftTargets, precision: str, fixed: bool):
        self.examples = examples
        self.device = examples.device
        self.fixed = fixed
        types = categories(examples.table["question_type"])[1]
        self.answers = model.config.answer_list
        kinds = told_answer_types([[answer] for answer in self.answers]).to_pylist()
        self._kinds = torch.tensor([ANSWER_TYPES.index(kind) for kind in kinds], device=self.device)
        columns = examples.wording, examples.image, types
        self._columns = to_device(np.stack(columns, 1), self.device)
        self._target_ids, self._target_scores = (to_device(part, self.device) for part in _padded(targets))

        self._embeddings = None  # A frozen encoder reads each distinct question once for the whole run.
        first = np.zeros(1, np.int64)
        with inference(model, precision):
            if model.frozen_encoder:
                self._embeddings = embed_wordings(model, examples, np.arange(examples.count))
            sample = model(**examples.text(first), **examples.regions.gather(examples.image[first]))

        priors = targets.mean_by(types)
        counts = np.zeros_like(priors)
        totals = np.bincount(targets.question, targets.score).clip(min=1e-6)
        np.add.at(counts, (types[targets.question], targets.answer), targets.score / totals[targets.question])
        sizes = sample.question_embeds.shape[1], sample.pooler_output.shape[1], model.config.visual_feat_dim
        self.training_set = TrainingSet(
            self.answers, torch.from_numpy(priors), torch.from_numpy(counts), *sizes, examples, targets
        )

    def part(self, questions: np.ndarray, batch_size: int) -> Part:
        """The host's work for one step, which threads may do ahead."""
        state = processes()
        examples = self.examples
        mine = np.array_split(questions, state.num_processes)[state.process_index]
        size = math.ceil(batch_size / state.num_processes) if self.fixed else max(len(mine), 1)
        rows = np.concatenate([mine, np.full(size - len(mine), -1)])
        inputs = {}
        if not self.fixed:
            inputs = examples.text(examples.wording[rows]) | examples.regions.gather(examples.image[rows])
        elif examples.regions.resident is None:
            inputs = examples.regions.gather(examples.image[rows], share=False)
        return Part(to_device(rows, self.device), inputs, len(questions))

    def batch(self, rows: Tensor, gathered: dict[str, Tensor], progress: Tensor, phase: Hashable) -> Batch:
        wordings, images, types = self._columns[rows].unbind(1)
        inputs = dict(gathered)
        if "attention_mask" not in inputs:
            inputs |= self.examples.tokens.take(wordings)
        if "visual_feats" not in inputs:
            inputs |= self.examples.regions.fixed(images)
        if self._embeddings is not None:
            inputs["question_embeds"] = self._embeddings[wordings]
        labels = torch.zeros(len(rows), len(self.answers), device=self.device)
        labels.scatter_reduce_(1, self._target_ids[rows], self._target_scores[rows], "amax")
        return Batch(inputs, labels, types, images, rows >= 0, self._kinds, progress, phase)


def _padded(targets: SoftTargets) -> tuple[np.ndarray, np.ndarray]:
    """Each question's answers and their scores, filled up with a score of 0 for the first answer."""
    place = np.arange(len(targets.question)) - np.searchsorted(targets.question, targets.question)
    shape = targets.shape[0], place.max(initial=0) + 1
    ids, scores = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    ids[targets.question, place], scores[targets.question, place] = targets.answer, targets.score
    return ids, scores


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
