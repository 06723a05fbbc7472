"""The interface of every objective, built in or a user's own."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from torch import Tensor, nn

from updn.data.batches import Examples
from updn.modeling.base import VqaModel
from updn.training.batch import Batch


@dataclass(frozen=True)
class TrainingSet:
    """What an objective may know before training."""

    answers: list[str]
    priors: Tensor  # (question types, answers): each answer's mean score for each type.
    counts: Tensor  # (question types, answers): how many of a type's questions have each answer, shared by score.
    question_size: int  # The width of the model's `question_embeds`,
    joint_size: int  # of its `pooler_output`
    region_size: int  # and of a region's features.
    examples: Examples  # The training questions themselves.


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
