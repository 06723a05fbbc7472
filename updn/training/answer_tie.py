"""Tie the classifier to the answers' word vectors, so that a rare answer learns from similar ones."""

import torch
from torch import Tensor, nn

from updn.factory.fine_tuning import assign_weight

_GAIN = 6  # How fast the shared term learns, against an answer's own row.


class AnswerTie(nn.Module):
    """Adds `vectors @ projection` to the weight of the answer layer, as a separate term until it is folded in."""

    vectors: Tensor

    def __init__(self, layer: nn.Linear, vectors: Tensor):
        super().__init__()
        known = vectors.any(1, keepdim=True)
        centred = (vectors - vectors.sum(0) / known.sum().clamp(min=1)) * known
        self.register_buffer("vectors", _GAIN * nn.functional.normalize(centred), persistent=False)
        self.projection = nn.Parameter(torch.zeros(vectors.shape[1], layer.weight.shape[1]))
        self._hook = layer.register_forward_hook(lambda _, inputs, logits: logits + self(inputs[0]))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden @ self.projection.T @ self.vectors.T

    @torch.no_grad()
    def fold(self, layer: nn.Linear) -> None:
        self._hook.remove()
        assign_weight(layer, layer.weight + self.vectors @ self.projection)
