"""RUBi (Cadene et al. 2019): a question-only branch masks the logits, and learns from its own loss."""

from torch import Tensor, nn

from updn.modeling.base import VqaModel
from updn.modeling.scorers import branch
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, TrainingSet, cross_entropy


class Rubi(Objective):
    width: int = 1024
    branch_weight: float = 1.0
    kind_weight: float = 1.0
    starting_bias = "zero"  # Masking pulls a logit towards zero, which would raise a negative one.
    estimates_accuracy = False

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        self.branch = branch(data.question_size, self.width, len(data.answers))
        self.classifier = nn.Linear(len(data.answers), len(data.answers))

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        guess = self.branch(output.question_embeds.detach())  # The branch must not teach the encoder its bias.
        loss = cross_entropy(output.logits * guess.float().sigmoid(), batch.shares)
        loss = loss + self.branch_weight * cross_entropy(self.classifier(guess), batch.shares)
        return loss + self.kind_weight * batch.kind_loss(output.logits)
