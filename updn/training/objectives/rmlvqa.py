"""RMLVQA (Basu, Addepalli and Babu 2023): a cosine classifier whose margins are wider for a type's rare answers."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from updn.modeling.base import VqaModel
from updn.modeling.scorers import Angular
from updn.training.objectives.base import Batch, Objective, TrainingSet, cross_entropy


class Rmlvqa(Objective):
    scale: float = 16.0
    temperature: float = 0.2
    noise: float = 0.1
    learned_share: float = 0.1  # Of a margin, what the model's own logits decide in the second half of training.
    start: float = 0.5
    least_count: float = 50 / 4_400_000  # As a share of all training answers. Rarer ones of a type count as unseen.
    most_entropy: float = 4.5  # In bits. A type whose answers vary more has no frequencies.
    kind_weight: float = 1.0
    starting_bias = "zero"
    estimates_accuracy = False
    frequencies: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        model.add_scorer(Angular, joint_size=data.joint_size, temperature=self.temperature)
        shares = normalize(data.counts * (data.counts >= self.least_count * data.counts.sum()), p=1)
        entropy = torch.special.entr(shares).sum(1, keepdim=True) / math.log(2)
        self.register_buffer("frequencies", shares * (entropy < self.most_entropy), persistent=False)

    def unclipped(self, model: VqaModel) -> list[Tensor]:
        return [model.scorer.weight]

    def with_margins(self, cosines: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        frequency = self.frequencies[batch.types]
        unseen = (frequency == 0) & frequency.any(1, keepdim=True)
        learned = ((logits / self.temperature) * frequency.any(1, keepdim=True)).masked_fill(unseen, -1e9).softmax(1)
        noisy = frequency + self.noise * torch.randn_like(frequency)
        share = self.learned_share * (batch.progress >= self.start) * (batch.labels > 0)
        margin = 1 - noisy.lerp(learned, share)
        turned = (cosines.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin).cos()
        return self.scale * turned.where(cosines > -margin.cos(), cosines - margin * margin.sin())

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        cosines = model.scorer.cosines(output.pooler_output)
        loss = cross_entropy(self.with_margins(cosines, output.logits, batch), batch.labels)
        loss = loss + cross_entropy(output.logits, batch.labels) + contrast(output.pooler_output, batch)
        return loss + self.kind_weight * batch.kind_loss(output.logits)


def contrast(joint: Tensor, batch: Batch) -> Tensor:
    """Draws together the fused vectors of questions with the same best answer. It is one number for the batch."""
    unit = normalize(joint.float())
    best = batch.labels.argmax(1)
    cosines = (unit @ unit.T).float()
    real = batch.real[:, None] & batch.real
    same = real & (best[:, None] == best)
    different = real & (best[:, None] != best)
    pull = (cosines * same).sum() / same.sum().clamp(min=1)
    return ((cosines.exp() * different).sum().clamp(min=1e-6).log() - pull) * different.any()
