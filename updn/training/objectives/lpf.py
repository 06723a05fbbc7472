"""LPF (Liang, Hu and Zhu 2021): an answer counts less, the better a question-only branch guesses it."""

from torch import Tensor, nn

from updn.modeling.base import VqaModel
from updn.modeling.scorers import branch
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, TrainingSet, cross_entropy


class Lpf(Objective):
    gamma: float = 5.0
    floor: float = 1e-7  # Of both softmaxes in the first term.
    width: int = 1024
    kind_weight: float = 1.0
    starting_bias = "zero"
    estimates_accuracy = False

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        answers = len(data.answers)
        self.branch = branch(data.question_size, self.width, answers).append(nn.Linear(answers, answers))

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        guess = self.branch(output.question_embeds.detach()).float()
        guessed, predicted = (logits.softmax(1).clamp(min=self.floor) for logits in (guess, output.logits))
        weights = (1 - guessed).clamp(min=self.floor) ** self.gamma  # At 0, a small power has no finite slope.
        loss = -(batch.shares * weights * predicted.log()).sum(1) + cross_entropy(guess, batch.shares)
        return loss + self.kind_weight * batch.kind_loss(output.logits)
