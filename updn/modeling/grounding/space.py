"""Words and regions as unit vectors of the shared image-text space."""

import torch
from torch import Tensor, nn
from transformers import initialization

from updn.configuration.base import VqaConfig
from updn.modeling.inputs import left_aligned

WORD_GAIN = 24  # Brings the numbers of a unit vector to about 1, where a learned layer reads them.
_COMPARED = 96  # This many numbers tell whether two vectors are one word's, at an eighth of the cost.


def shared_width(config: VqaConfig) -> int:
    """Without an origin, as when a model is only counted, the features are taken to be laid out as SigLIP's."""
    return (config.feature_origin or {}).get("shared", config.visual_feat_dim // 2)


def aligned_words(word_embeds: Tensor, word_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each question's words followed by zeros, wherever the padding was, and which are words."""
    places = torch.arange(word_mask.shape[1], device=word_mask.device).expand_as(word_mask)
    places, mask = left_aligned(places, word_mask)
    rows = torch.arange(word_mask.shape[0], device=word_mask.device)[:, None]
    return word_embeds[rows, places] * (mask * word_mask[rows, places] != 0)[..., None], mask != 0


def sameness(words: Tensor, others: Tensor) -> Tensor:
    """(batch, length, others): 1 for the same word, less for another form of it, and 0 for any other word."""
    words, others = (nn.functional.normalize(part[..., :_COMPARED].float(), dim=-1) for part in (words, others))
    return ((words @ others.T).float() - 0.8).relu() * 5


class SharedRegions(nn.Module):
    """The regions' part in the shared space, less what all photos have in common."""

    centres: Tensor  # Of whole photos, and of the other regions.

    def __init__(self, config: VqaConfig):
        super().__init__()
        self.register_buffer("centres", torch.zeros(2, shared_width(config)))

    def reset_parameters(self) -> None:
        initialization.zeros_(self.centres)

    def forward(self, regions: Tensor) -> Tensor:
        is_part = torch.arange(regions.shape[1], device=regions.device).clamp(max=1)
        centred = regions[..., -self.centres.shape[1] :] - self.centres[is_part].to(regions.dtype)
        return centred / torch.linalg.vector_norm(centred, dim=-1, keepdim=True).clamp(min=1e-3)
