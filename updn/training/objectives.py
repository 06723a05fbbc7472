"""Training losses. Whatever parameters they have stay here, and never reach the saved model.

VQA answers are scored one by one, so each method treats every answer as its own yes-or-no decision. In
logits, the product of two such distributions is a sum.
"""

from typing import Any

import torch
from torch import Tensor, nn

from updn.modeling.base import soft_target_loss

ENTROPY_WEIGHT = 0.36


class Objective(nn.Module):
    """Plain binary cross-entropy.

    Args:
        priors: (question types, answers): each answer's mean training score for each type.
        question_size, joint_size: The widths of the model's `question_embeds` and `pooler_output`.
    """

    priors: Tensor

    def __init__(self, priors: Tensor, question_size: int, joint_size: int):
        super().__init__()
        self.register_buffer("priors", priors, persistent=False)

    def forward(self, output: Any, labels: Tensor, types: Tensor) -> Tensor:
        return soft_target_loss(output.logits, labels)


class Rubi(Objective):
    """RUBi (Cadene et al. 2019): a question-only branch masks the logits, and learns from its own loss."""

    def __init__(self, priors: Tensor, question_size: int, joint_size: int):
        super().__init__(priors, question_size, joint_size)
        answers = priors.shape[1]
        self.branch = nn.Sequential(
            nn.Linear(question_size, joint_size), nn.ReLU(), nn.Linear(joint_size, joint_size), nn.ReLU(),
            nn.Linear(joint_size, answers),
        )  # fmt: skip
        self.classifier = nn.Linear(answers, answers)

    def forward(self, output: Any, labels: Tensor, types: Tensor) -> Tensor:
        guess = self.branch(output.question_embeds.detach())  # The branch must not teach the encoder its bias.
        masked = output.logits * guess.float().sigmoid()
        return soft_target_loss(masked, labels) + soft_target_loss(self.classifier(guess).float(), labels)


class BiasProduct(Objective):
    """Bias Product (Clark et al. 2019): train the product of the model and the question type's prior."""

    def __init__(self, priors: Tensor, question_size: int, joint_size: int):
        super().__init__(priors, question_size, joint_size)
        self.smoothing = nn.Parameter(torch.tensor(-1.0))  # Its sigmoid is added to both outcomes' priors.

    def bias_logits(self, output: Any, types: Tensor) -> Tensor:
        prior, smoothing = self.priors[types], self.smoothing.sigmoid()
        return (prior + smoothing).log() - (1 - prior + smoothing).log()

    def forward(self, output: Any, labels: Tensor, types: Tensor) -> Tensor:
        bias = self.bias_logits(output, types)
        return soft_target_loss(output.logits + bias, labels) + self.penalty(bias)

    def penalty(self, bias: Tensor) -> Tensor | float:
        return 0.0


class LearnedMixin(BiasProduct):
    """Learned-Mixin: the model decides for each question how far to trust the prior."""

    def __init__(self, priors: Tensor, question_size: int, joint_size: int):
        super().__init__(priors, question_size, joint_size)
        self.trust = nn.Linear(joint_size, 1)

    def bias_logits(self, output: Any, types: Tensor) -> Tensor:
        return nn.functional.softplus(self.trust(output.pooler_output).float()) * super().bias_logits(output, types)


class LearnedMixinEntropy(LearnedMixin):
    """Learned-Mixin+H: a penalty on the weighted prior's entropy stops the model from ignoring the prior."""

    def penalty(self, bias: Tensor) -> Tensor:
        return ENTROPY_WEIGHT * (nn.functional.softplus(bias) - bias * bias.sigmoid()).mean()


OBJECTIVE_CLASSES: dict[str, type[Objective]] = {
    "bce": Objective,
    "rubi": Rubi,
    "bias-product": BiasProduct,
    "learned-mixin": LearnedMixin,
    "lmh": LearnedMixinEntropy,
}


def consistency_loss(logits: Tensor, families: Tensor) -> Tensor:
    """How far each question's answer distribution is from its family's mean: their Jensen-Shannon divergence.

    It is averaged over all questions of the batch. One without a rephrasing there adds zero.
    """
    log_shares = logits.log_softmax(-1)
    together = (families[:, None] == families[None]).to(logits.dtype)
    with torch.autocast(logits.device.type, enabled=False):
        mean = (together @ log_shares.exp()) / together.sum(1, keepdim=True)
    return (log_shares.exp() * (log_shares - mean.clamp(min=1e-30).log())).sum(1).mean()
