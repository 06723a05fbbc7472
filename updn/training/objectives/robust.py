"""Be right under the training priors and under others, by taking from a question's type only the kind of answer."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from updn.metrics.normalization import fold_answer
from updn.modeling.base import VqaModel
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, TrainingSet, bce
from updn.training.objectives.evidence import add_evidence

_RESERVED = 6  # One image in this many measures how far the model's own lead can be trusted, and does not teach it.


class Robust(Objective):
    """Yes and no are learnt as one answer, and the lead of yes over no only from what differs within a type.

    The type's log-odds are supplied in full, so a type that has only one of the two teaches nothing about them.
    """

    prior_weight: float = 0.5  # How much of the type's prior is supplied for the other answers.
    smoothing: float = 0.05
    balance: float = 0.1  # The weight of a type's squared mean lead.
    kind_weight: float = 1.0
    estimates_accuracy = False
    usual: Tensor
    odds: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        usual = (1 + data.priors / self.smoothing).log() - (1 - data.priors + self.smoothing).log()
        self.register_buffer("usual", self.prior_weight * usual, persistent=False)
        folded = list(map(fold_answer, data.answers))
        if "yes" in folded and "no" in folded:
            yes, no = folded.index("yes"), folded.index("no")
            odds = (data.counts[:, yes] + 0.5).log() - (data.counts[:, no] + 0.5).log()
            self.register_buffer("odds", odds, persistent=False)
            add_evidence(model, data, yes, no)

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        logits, labels = model(**batch.inputs).logits, batch.labels
        loss = self.kind_weight * batch.kind_loss(logits)
        if not model.config.scorer:
            return loss + bce(logits + self.usual[batch.types], labels)
        yes, no = model.scorer.yes, model.scorer.no
        places = torch.arange(logits.shape[1], device=logits.device)
        each = binary_cross_entropy_with_logits(logits + self.usual[batch.types], labels, reduction="none")
        loss = loss + each.where((places != yes) & (places != no), 0).sum(1)
        either = labels[:, yes] + labels[:, no]
        level = torch.logaddexp(logits[:, yes], logits[:, no])
        loss = loss + binary_cross_entropy_with_logits(level, either.clamp(max=1), reduction="none")

        lead, weight = logits[:, yes] - logits[:, no], either.clamp(max=1) * batch.real
        reserved = (batch.images * 2654435761 // 65536 % _RESERVED == 0) & (model.scorer.evidence is not None)
        judged = model.scorer.trusted(lead.detach()).where(reserved, lead) + self.odds[batch.types]
        choice = binary_cross_entropy_with_logits(judged, labels[:, yes] / either.clamp(min=1e-6), reduction="none")
        alike = (batch.types[:, None] == batch.types) * weight
        mean = (alike * lead).sum(1) / alike.sum(1).clamp(min=1e-6)
        return loss + weight * (choice + self.balance * mean.square())
