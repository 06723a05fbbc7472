"""The loss that `--consistency` adds to any objective."""

import torch
from torch import Tensor

from updn.training.batch import Batch


def consistency_loss(logits: Tensor, batch: Batch) -> Tensor:
    """How far each question's answer distribution is from its family's mean: their Jensen-Shannon divergence."""
    log_shares = logits.log_softmax(-1)
    together = (batch.families[:, None] == batch.families) & batch.real
    first = together.int().argmax(1)  # A family is summed in its first row.
    sums = torch.zeros_like(log_shares).index_add(0, first, log_shares.exp() * batch.real[:, None])
    mean = sums[first] / together.sum(1, keepdim=True).clamp(min=1)
    return (log_shares.exp() * (log_shares - mean.clamp(min=1e-30).log())).sum(1)
