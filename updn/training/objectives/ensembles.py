"""The objectives that train the model beside a biased guess: the type's prior, or a branch that sees the question."""

import torch
from torch import Tensor, nn

from updn.modeling.base import VqaModel
from updn.modeling.scorers import Counterfactual, branch, fuse
from updn.training.objectives.base import Batch, Objective, TrainingSet, bce, cross_entropy


class BiasProduct(Objective):
    """Clark et al. 2019: train the product of the model and the question type's prior.

    Every answer is its own yes-or-no decision, and in logits the product of two such distributions is a sum.
    """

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


class QuestionBranch(Objective):
    width: int = 1024
    kind_weight: float = 1.0
    starting_bias = "zero"  # A softmax needs no offset, and RUBi's mask would raise a negative logit.
    estimates_accuracy = False

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        """The branch ends with a linear classifier."""
        answers = len(data.answers)
        self.branch = branch(data.question_size, self.width, answers).append(nn.Linear(answers, answers))


class Rubi(QuestionBranch):
    """RUBi (Cadene et al. 2019): a question-only branch masks the logits, and learns from its own loss."""

    branch_weight: float = 1.0

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        super().setup(model, data)
        self.classifier = self.branch.pop(-1)

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        guess = self.branch(output.question_embeds.detach())  # The branch must not teach the encoder its bias.
        loss = cross_entropy(output.logits * guess.float().sigmoid(), batch.shares)
        loss = loss + self.branch_weight * cross_entropy(self.classifier(guess), batch.shares)
        return loss + self.kind_weight * batch.kind_loss(output.logits)


class Lpf(QuestionBranch):
    """LPF (Liang, Hu and Zhu 2021): an answer counts less, the better a question-only branch guesses it."""

    gamma: float = 5.0
    floor: float = 1e-7  # Of both softmaxes in the first term.

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        guess = self.branch(output.question_embeds.detach()).float()
        guessed, predicted = (logits.softmax(1).clamp(min=self.floor) for logits in (guess, output.logits))
        weights = (1 - guessed).clamp(min=self.floor) ** self.gamma  # At 0, a small power has no finite slope.
        loss = -(batch.shares * weights * predicted.log()).sum(1) + cross_entropy(guess, batch.shares)
        return loss + self.kind_weight * batch.kind_loss(output.logits)


def left_over(labels: Tensor, explained: Tensor) -> Tensor:
    """The authors' pseudo-label, which is not quite the negative gradient."""
    return 2 * labels * (-2 * labels * explained).sigmoid()


class Gge(QuestionBranch):
    """GGE-DQ (Han et al. 2021), in its joint step.

    The model fits what the prior and a question-only branch leave over.
    """

    starting_bias = "flat"
    priors: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        self.register_buffer("priors", data.priors, persistent=False)
        super().setup(model, data)

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        prior = self.priors[batch.types]
        guess = self.branch(output.question_embeds.detach()).float()
        loss = bce(guess, left_over(batch.labels, prior))
        loss = loss + bce(output.logits, left_over(batch.labels, guess.sigmoid() + prior))
        return loss + self.kind_weight * batch.kind_loss(output.logits)


class CfVqa(QuestionBranch):
    """CF-VQA (Niu et al. 2021), with sum fusion: learn the question's direct effect, and subtract it when answering."""

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        model.add_scorer(Counterfactual, question_size=data.question_size, width=self.width)
        self.question, self.image = (nn.Linear(len(data.answers), len(data.answers)) for _ in range(2))

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output = model(**batch.inputs)
        shares = batch.shares
        blocked = model.scorer.blocked
        from_question, from_image = model.scorer.guesses(output.question_embeds, batch.parts)
        total = fuse(output.logits + from_question + from_image)
        loss = cross_entropy(total, shares) + cross_entropy(self.question(from_question), shares)
        loss = loss + cross_entropy(self.image(from_image), shares)
        loss = loss + cross_entropy(fuse(from_question.detach() + 2 * blocked), total.detach().softmax(1))
        return loss + self.kind_weight * batch.kind_loss(total - fuse(from_question + 2 * blocked.detach()))
