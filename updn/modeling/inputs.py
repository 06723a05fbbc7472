"""A batch as a model's parts see it, and what the model returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils import ModelOutput

_UNSET: Any = None  # Transformers wants every field of an output to have this default.


class Inputs(NamedTuple):
    """The arguments of `VqaModel.forward`, with the regions in the dtype of the computation."""

    text: dict[str, Tensor]  # The arguments of `embed_question`.
    question_embeds: Tensor | None
    regions: Tensor
    boxes: Tensor | None
    region_mask: Tensor | None
    image_index: Tensor | None

    def per_question(self, per_image: Tensor) -> Tensor:
        return per_image if self.image_index is None else per_image[self.image_index]


@dataclass
class VqaOutput(ModelOutput):
    loss: Tensor | None = None  # Binary cross-entropy, summed over answers and averaged over questions.
    logits: Tensor = _UNSET  # (batch, answers)
    question_embeds: Tensor = _UNSET  # (batch, size): the encoded question
    pooler_output: Tensor = _UNSET  # (batch, size): the fused question and image that the classifier reads
    attentions: Any = _UNSET  # (batch, regions), with `output_attentions=True`


def column_numbers(batch: Tensor) -> Tensor:
    """0, 1, 2 and so on, for each place along the second axis."""
    return torch.arange(batch.shape[1], device=batch.device)


def left_aligned(ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Ids and their mask with each row's real tokens first, wherever the padding was. No row is left empty."""
    real = (mask != 0).long()
    length = ids.shape[1]
    places = (real.cumsum(1) - 1).where(real > 0, length)
    aligned = ids.new_zeros(ids.shape[0], length + 1).scatter(1, places, ids)[:, :-1]
    return aligned, (column_numbers(ids) < real.sum(1, keepdim=True).clamp(min=1)).long()
