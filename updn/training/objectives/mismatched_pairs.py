"""The objectives that penalise the right answer when a question is paired with another image."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, softplus

from updn.modeling.base import VqaModel
from updn.modeling.inputs import VqaOutput
from updn.modeling.layers import FullyConnected, NormedLinear
from updn.training.objectives.base import Batch, Objective, TrainingSet, bce


class Ssl(Objective):
    """SSL (Zhu et al. 2020): late in training, the right answer is penalised when the model is shown another image."""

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


class DVqa(Ssl):
    """D-VQA (Wen et al. 2021): take each modality's bias out of the fused vector, and penalise mismatched pairs."""

    question_share: float = 0.7  # Of `weight`, for another row's question.
    start = 0.48

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        size = data.joint_size
        self.biases = nn.ModuleList(
            nn.Sequential(FullyConnected(inputs, size), FullyConnected(size, size))
            for inputs in (data.question_size, data.region_size)
        )
        self.gates = nn.ModuleList(NormedLinear(size, 1) for _ in range(2))
        self.choice, self.debiased = NormedLinear(size, 1), FullyConnected(size, size)
        self.classifiers = nn.ModuleList(nn.Linear(size, len(data.answers)) for _ in range(3))

    def branch_losses(self, output: VqaOutput, batch: Batch) -> tuple[Tensor, Tensor]:
        """The three branches' cross-entropy, and the term that draws the fused vector to its debiased form."""
        joint = output.pooler_output
        regions = batch.parts.per_question(batch.parts.regions)
        alone = output.question_embeds.detach(), (output.attentions.detach()[:, None] @ regions)[:, 0]
        biases = [layers(one) for layers, one in zip(self.biases, alone, strict=True)]
        gated = torch.stack([gate(bias).sigmoid() * bias for gate, bias in zip(self.gates, biases, strict=True)])
        bias = (self.choice(gated).softmax(0) * gated).sum(0)
        debiased = self.debiased(joint.detach() - bias)
        guesses = [layer(one) for layer, one in zip(self.classifiers, [*biases, debiased], strict=True)]
        nearer = cosine_similarity(joint.float(), bias.float()) - cosine_similarity(joint.float(), debiased.float())
        return torch.stack([bce(guess, batch.labels) for guess in guesses]).sum(0), softplus(nearer)

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        mismatched = [(None, batch.other_rows()), (batch.other_rows(), None)] if batch.phase else []
        own, *others = batch.answer_pairs(model, (None, None), *mismatched)
        loss = bce(own.logits, batch.labels) + sum(self.branch_losses(own, batch))
        if batch.phase:
            other_image, other_question = (batch.share_of_best(one.logits) for one in others)
            loss = loss + self.weight * (other_image + self.question_share * other_question)
            loss = loss + self.kind_weight * batch.kind_loss(own.logits)
        return loss
