"""GGE-DQ (Han et al. 2021), in its joint step: the model fits what the prior and a question-only branch leave over."""

from torch import Tensor, nn

from updn.modeling.base import VqaModel
from updn.modeling.scorers import branch
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, TrainingSet, bce


def left_over(labels: Tensor, explained: Tensor) -> Tensor:
    """The authors' pseudo-label, which is not quite the negative gradient."""
    return 2 * labels * (-2 * labels * explained).sigmoid()


class Gge(Objective):
    width: int = 1024
    kind_weight: float = 1.0
    starting_bias = "flat"
    estimates_accuracy = False
    priors: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        answers = len(data.answers)
        self.register_buffer("priors", data.priors, persistent=False)
        self.branch = branch(data.question_size, self.width, answers).append(nn.Linear(answers, answers))

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output, prior = model(**batch.inputs), self.priors[batch.types]
        guess = self.branch(output.question_embeds.detach()).float()
        loss = bce(guess, left_over(batch.labels, prior))
        loss = loss + bce(output.logits, left_over(batch.labels, guess.sigmoid() + prior))
        return loss + self.kind_weight * batch.kind_loss(output.logits)
