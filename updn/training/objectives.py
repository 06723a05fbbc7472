"""Training losses. Whatever parameters they have stay here, and never reach the saved model.

VQA answers are scored one by one, so each method but RUBi treats every answer as its own yes-or-no decision.
In logits, the product of two such distributions is a sum.
"""

from typing import Any

import torch
from torch import Tensor, nn

from updn.metrics.normalization import normalize_answer
from updn.modeling.base import soft_target_loss

ENTROPY_WEIGHT = 0.36
ROBUST_SMOOTHING = 0.05
ROBUST_BALANCE = 0.5


class Objective(nn.Module):
    """Plain binary cross-entropy.

    Args:
        priors: (question types, answers): each answer's mean training score for each type.
        answers: The answers' texts.
        question_size, joint_size: The widths of the model's `question_embeds` and `pooler_output`.
    """

    priors: Tensor
    starts_at_prior = True  # Whether the classifier's bias starts at the answers' log-odds.
    needs_mismatches = False  # Whether `output` must have `mismatched`: the logits for another image.

    def __init__(self, priors: Tensor, answers: list[str], question_size: int, joint_size: int):
        super().__init__()
        self.register_buffer("priors", priors, persistent=False)

    def forward(self, output: Any, labels: Tensor, types: Tensor) -> Tensor:
        return soft_target_loss(output.logits, labels)


class Rubi(Objective):
    """RUBi (Cadene et al. 2019): a question-only branch masks the logits, and learns from its own loss.

    Both losses are softmax cross-entropy, and the logits start near zero, as in the paper. Masking pulls a logit
    towards zero, which for the negative logits of binary cross-entropy would raise an answer, not hide it.
    """

    starts_at_prior = False

    def __init__(self, priors: Tensor, answers: list[str], question_size: int, joint_size: int):
        super().__init__(priors, answers, question_size, joint_size)
        self.branch = nn.Sequential(
            nn.Linear(question_size, joint_size), nn.ReLU(), nn.Linear(joint_size, joint_size), nn.ReLU(),
            nn.Linear(joint_size, len(answers)),
        )  # fmt: skip
        self.classifier = nn.Linear(len(answers), len(answers))

    def forward(self, output: Any, labels: Tensor, types: Tensor) -> Tensor:
        guess = self.branch(output.question_embeds.detach())  # The branch must not teach the encoder its bias.
        masked = output.logits * guess.float().sigmoid()
        cross_entropy = nn.functional.cross_entropy
        return cross_entropy(masked, labels) + cross_entropy(self.classifier(guess).float(), labels)


class BiasProduct(Objective):
    """Bias Product (Clark et al. 2019): train the product of the model and the question type's prior."""

    def __init__(self, priors: Tensor, answers: list[str], question_size: int, joint_size: int):
        super().__init__(priors, answers, question_size, joint_size)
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

    def __init__(self, priors: Tensor, answers: list[str], question_size: int, joint_size: int):
        super().__init__(priors, answers, question_size, joint_size)
        self.trust = nn.Linear(joint_size, 1)

    def bias_logits(self, output: Any, types: Tensor) -> Tensor:
        return nn.functional.softplus(self.trust(output.pooler_output).float()) * super().bias_logits(output, types)


class LearnedMixinEntropy(LearnedMixin):
    """Learned-Mixin+H: a penalty on the weighted prior's entropy stops the model from ignoring the prior."""

    def penalty(self, bias: Tensor) -> Tensor:
        return ENTROPY_WEIGHT * (nn.functional.softplus(bias) - bias * bias.sigmoid()).mean()


class Robust(Objective):
    """Make the answer depend on the image, with two terms that use the training data alone.

    1. Cross-entropy, with each answer's logit raised by how usual it is for the question type. The model
       gains nothing from learning that, and an answer that is unusual for the type is not pushed down as far.
    2. For yes/no questions, the squared lead of yes over no when shown another image. Then nothing in the
       question alone can favour either, and neither is assumed to be likelier at test time.
    """

    needs_mismatches = True
    yes_or_no: Tensor

    def __init__(self, priors: Tensor, answers: list[str], question_size: int, joint_size: int):
        super().__init__(priors, answers, question_size, joint_size)
        signs = torch.tensor([{"yes": 1.0, "no": -1.0}.get(normalize_answer(answer), 0) for answer in answers])
        self.register_buffer("yes_or_no", signs * (signs.count_nonzero() == 2), persistent=False)

    def forward(self, output: Any, labels: Tensor, types: Tensor) -> Tensor:
        prior = self.priors[types]
        usual = (1 + prior / ROBUST_SMOOTHING).log() - (1 - prior + ROBUST_SMOOTHING).log()
        loss = soft_target_loss(output.logits + usual, labels)
        if output.mismatched is None:
            return loss
        lead = (labels * self.yes_or_no.abs()).sum(1) * (output.mismatched * self.yes_or_no).sum(1).square()
        return loss + ROBUST_BALANCE * lead.mean()


OBJECTIVE_CLASSES: dict[str, type[Objective]] = {
    "bce": Objective,
    "rubi": Rubi,
    "bias-product": BiasProduct,
    "learned-mixin": LearnedMixin,
    "lmh": LearnedMixinEntropy,
    "robust": Robust,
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
