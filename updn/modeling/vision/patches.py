"""Regions from a vision model's feature map, averaged over a grid."""

from typing import Any

import torch
from torch import Tensor, nn

from updn.modeling.vision.extractor import RegionExtractor, grid


class GridExtractor(RegionExtractor):
    def regions(self, output: Any) -> tuple[Tensor, Tensor]:
        patches = output.last_hidden_state.float()
        if self.origin["kind"] == "patch":
            # The last layer knows what a patch shows, but has lost much of its colour, which the first still has.
            first, side = output.hidden_states[0].float(), self.origin["size"] // self.model.config.patch_size
            patches = torch.cat([nn.functional.layer_norm(first, first.shape[-1:]), patches], -1)
            patches = patches[:, -(side**2) :]  # Global tokens come first.
        else:
            patches, side = patches.flatten(2).mT, patches.shape[-1]
        cells, boxes = grid(side)
        return (cells / cells.sum(1, keepdim=True)).to(self.device) @ patches, boxes.expand(len(patches), -1, -1)
