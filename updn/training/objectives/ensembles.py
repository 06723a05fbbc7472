"""Clark et al. 2019: train the product of the model and the question type's prior.

Every answer is its own yes-or-no decision, and in logits the product of two such distributions is a sum.
"""

import torch
from torch import Tensor, nn

from updn.modeling.base import VqaModel
from updn.training.objectives.base import Batch, Objective, TrainingSet, bce


class BiasProduct(Objective):
    first_smoothing: float = -1.0  # Its sigmoid is added to both outcomes' priors. It is then learnt.
    entropy_weight: float = 0.0
    kind_weight: float = 1.0
    starting_bias = "flat"  # The prior would count twice.
    estimates_accuracy = False
    priors: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        self.register_buffer("priors", data.priors, persistent=False)
        self.smoothing = nn.Parameter(torch.tensor(self.first_smoothing))

    def bias(self, batch: Batch, joint: Tensor) -> Tensor:
        prior = self.priors[batch.types]
        smoothing = self.smoothing.sigmoid()
        return (prior + smoothing).log() - (1 - prior + smoothing).log()

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        bias = self.bias(batch, output.pooler_output)
        loss = bce(output.logits + bias, batch.labels) + self.kind_weight * batch.kind_loss(output.logits)
        if self.entropy_weight:
            loss = loss + self.entropy_weight * (nn.functional.softplus(bias) - bias * bias.sigmoid()).mean(1)
        return loss


class LearnedMixin(BiasProduct):
    """The model decides for each question how far to trust the prior."""

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        super().setup(model, data)
        self.trust = nn.Linear(data.joint_size, 1)

    def bias(self, batch: Batch, joint: Tensor) -> Tensor:
        return nn.functional.softplus(self.trust(joint).float()) * super().bias(batch, joint)


class LearnedMixinEntropy(LearnedMixin):
    """A penalty on the weighted prior's entropy stops the model from ignoring the prior."""

    entropy_weight = 0.36
