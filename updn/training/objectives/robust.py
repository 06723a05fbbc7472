"""Make the answer depend on the image, with two terms that use the training data alone."""

from torch import Tensor

from updn.modeling.base import VqaModel
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, TrainingSet, bce


class Robust(Objective):
    """Cross-entropy with the prior supplied, and no lead for yes or no when the model is shown another image."""

    smoothing: float = 0.05
    balance: float = 0.5
    kind_weight: float = 1.0
    priors: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        self.register_buffer("priors", data.priors, persistent=False)

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        own, other = batch.answer_pairs(model, (None, None), (None, batch.other_rows()))
        prior = self.priors[batch.types]
        usual = (1 + prior / self.smoothing).log() - (1 - prior + self.smoothing).log()
        lead = (batch.labels * batch.yes_or_no.abs()).sum(1) * (other.logits * batch.yes_or_no).sum(1).square()
        loss = bce(own.logits + usual, batch.labels) + self.balance * lead
        return loss + self.kind_weight * batch.kind_loss(own.logits)
