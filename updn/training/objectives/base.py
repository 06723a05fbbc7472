"""The interface of every objective, built in or a user's own, and how one is made from its name."""

import inspect
from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from updn.data.batches import Examples
from updn.data.vocabulary import SoftTargets
from updn.errors import UpdnError, require_known, unknown
from updn.factory.plugins import Spec, accepts, blaming_plugins, class_error, is_plugin, load_plugin, plugin_name
from updn.modeling.base import VqaModel
from updn.modeling.inputs import Inputs, VqaOutput
from updn.training.objectives import OBJECTIVES

Rows = Tensor | None  # Rows of the batch; None for all, in order.


@dataclass(frozen=True)
class Batch:
    """A training batch. Nothing here reads a value or has a shape that depends on one."""

    inputs: dict[str, Tensor]  # The arguments of the model.
    labels: Tensor  # (batch, answers): soft scores.
    types: Tensor  # (batch,): each question's type, as a row of the training set's priors.
    images: Tensor  # (batch,): equal for questions about one image.
    real: Tensor  # (batch,): false for the rows that fill up a short last batch, whose loss is left out.
    kinds: Tensor  # (answers,): 0 for yes and no, 1 for a number and 2 for the others.
    progress: Tensor  # The share of training that is done, from 0 to 1.
    phase: Hashable = None  # What the objective's `phase` returned.

    @property
    def shares(self) -> Tensor:
        """The labels, scaled to sum to 1. A question with no known answer keeps its zeros."""
        return self.labels / self.labels.sum(1, keepdim=True).clamp(min=1e-6)

    @property
    def parts(self) -> Inputs:
        """The visual inputs, in the form that a scoring head gets."""
        names = "visual_pos", "visual_attention_mask", "image_index"
        return Inputs({}, None, self.inputs["visual_feats"].float(), *map(self.inputs.get, names))

    def share_of_best(self, logits: Tensor) -> Tensor:
        """The softmax of `logits` at each question's best answer; 0 if it has none."""
        score, best = self.labels.max(1, keepdim=True)
        return (logits.softmax(1).gather(1, best) * (score > 0))[:, 0]

    def other_rows(self) -> Tensor:
        """For each question, a random row about another image. Where the batch has none, it is the question's own."""
        others = (self.images[:, None] != self.images) & self.real
        draws = (1 + torch.rand(others.shape, device=others.device)) * others
        return (draws + torch.eye(len(others), device=others.device) / 2).argmax(1)

    def answer_pairs(self, model: VqaModel, *pairs: tuple[Rows, Rows]) -> list[VqaOutput]:
        """The model's output for each pairing of (questions, images), with no question or image encoded twice."""
        if pairs == ((None, None),):
            return [model(**self.inputs, output_attentions=True)]
        own = torch.arange(len(self.labels), device=self.labels.device)
        questions, images = (
            torch.cat([own if rows is None else rows for rows in side]) for side in zip(*pairs, strict=True)
        )
        visual = {name: value for name, value in self.inputs.items() if name.startswith("visual_")}
        text = {name: value for name, value in self.inputs.items() if name not in (*visual, "image_index")}
        if model.separable and "question_embeds" not in text:
            text["question_embeds"] = model.embed_question(**text)
        text = {name: value[questions] for name, value in text.items()}
        output = model(
            **text, **visual, image_index=self.inputs.get("image_index", own)[images], output_attentions=True
        )
        parts = {name: value.split(len(own)) for name, value in output.items()}
        return [VqaOutput(**{name: values[place] for name, values in parts.items()}) for place in range(len(pairs))]

    def kind_loss(self, scores: Tensor) -> Tensor:
        """How far the best score of the right kind of answer is from leading every other kind's by 1.

        A loss that supplies the prior also supplies the kind of answer, which the model then need not learn. This
        teaches it, says nothing about which answer of the kind is right, and is zero once it is learnt.
        """
        score, best = self.labels.max(1)
        right = self.kinds == self.kinds[best][:, None]
        lead = scores.masked_fill(~right, -1e4).amax(1) - scores.masked_fill(right, -1e4).amax(1)
        return (1 - lead).relu() * (score > 0)


@dataclass(frozen=True)
class TrainingSet:
    """What an objective may know before training."""

    answers: list[str]
    priors: Tensor  # (question types, answers): each answer's mean score for each type.
    counts: Tensor  # (question types, answers): how many of a type's questions have each answer, shared by score.
    question_size: int  # The width of the model's `question_embeds`,
    joint_size: int  # of its `pooler_output`
    region_size: int  # and of a region's features.
    examples: Examples  # The training questions themselves,
    targets: SoftTargets  # and their scores for each answer.


class Objective(nn.Module):
    """Binary cross-entropy on soft scores, and the base of the others.

    Each class attribute that is a number, text, true or false is a constant, which `--objective-set` can change.
    """

    starting_bias: str = "prior"  # Of the classifier: each answer's log-odds, their mean ("flat"), or "zero".
    estimates_accuracy: bool = True  # Whether the sigmoid of a trained logit estimates the answer's accuracy.

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        """Make any layers and buffers. They train with the model, but only `model.add_scorer` saves one with it."""

    def phase(self, progress: float) -> Hashable:
        """What `batch.phase` is at this share of training. `forward` may branch on it, and on no tensor's value."""
        return None

    def unclipped(self, model: VqaModel) -> Iterable[Tensor]:
        """Parameters whose gradient is never clipped."""
        return ()

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        """The loss of each question, (batch,)."""
        return bce(model(**batch.inputs).logits, batch.labels)


def bce(logits: Tensor, targets: Tensor) -> Tensor:
    """Each question's binary cross-entropy, summed over answers."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none").sum(1)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Each question's softmax cross-entropy."""
    return -(targets * logits.float().log_softmax(1)).sum(1)


Constant = bool | int | float | str


def objective_class(spec: Spec) -> type[Objective]:
    if is_plugin(spec):
        cls = load_plugin(spec).cls if isinstance(spec, str) else spec
        if not issubclass(cls, Objective):
            raise class_error(cls, "must be a subclass of updn.Objective.")
        if not accepts(cls, "forward", "model", "batch") or not accepts(cls, "__init__"):
            raise class_error(
                cls, "needs `forward(self, model, batch)`, and makes its layers in `setup`, not `__init__`."
            )
        return cls
    if spec not in OBJECTIVES:
        raise unknown("objective", spec, [*OBJECTIVES, "FILE.py:CLASS"])
    return resolve_name(f"updn.training.objectives.{OBJECTIVES[str(spec)]}")


def objective_fields(spec: Spec) -> dict[str, Constant]:
    """An objective's constants, with their defaults."""
    members = inspect.getmembers(objective_class(spec), lambda value: isinstance(value, Constant))
    return {name: value for name, value in members if not name.startswith("_") and not hasattr(nn.Module, name)}


def make_objective(spec: Spec, constants: Mapping[str, object]) -> Objective:
    cls = objective_class(spec)
    defaults = objective_fields(cls)
    hints = ChainMap(*map(inspect.get_annotations, cls.__mro__))
    objective = cls.__new__(cls)
    for name, value in constants.items():
        require_known(f"constant of {plugin_name(spec)}", defaults, name)
        kind: Any = type(defaults[name])
        if kind is int and hints.get(name) not in (int, "int"):  # As in `power: float = 2`.
            kind = int | float
        try:
            vars(objective)[name] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise UpdnError(f"{name} of {plugin_name(spec)} can't be {value!r}: {error}.") from None
    with blaming_plugins():
        objective.__init__()  # type: ignore[misc]  # After the constants, which a constructor may read.
    return objective
