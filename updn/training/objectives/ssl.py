"""SSL (Zhu et al. 2020): late in training, the right answer is penalised when the model is shown another image."""

from torch import Tensor

from updn.modeling.base import VqaModel
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, bce


class Ssl(Objective):
    weight: float = 3.0
    start: float = 0.3  # The share of training after which the penalty applies.
    kind_weight: float = 1.0  # It too applies only from then on.

    def phase(self, progress: float) -> bool:
        return progress >= self.start

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        if not batch.phase:
            return super().forward(model, batch)
        own, other_image = batch.answer_pairs(model, (None, None), (None, batch.other_rows()))
        loss = bce(own.logits, batch.labels) + self.weight * batch.share_of_best(other_image.logits)
        return loss + self.kind_weight * batch.kind_loss(own.logits)
