"""SigLIP's regions, both as plain patches and in the space that it shares with texts."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, normalize, pad

from updn.modeling.vision.extractor import RegionExtractor, grid


class SharedSpaceExtractor(RegionExtractor):
    """The first region is the whole photo. The pooling head embeds each region by attending to its patches alone."""

    def load(self, source: str, revision: str | None) -> Any:
        model = super().load(source, revision)
        model.use_head = False  # `regions` runs it for the whole photo too.
        return model

    def regions(self, output: Any) -> tuple[Tensor, Tensor]:
        patches, head = output.last_hidden_state.float(), self.model.head
        photos, count, width = patches.shape
        cells, boxes = grid(round(count**0.5))
        cells = pad(cells, (0, 0, 1, 0), value=1).to(self.device)
        keys = patches.transpose(0, 1).contiguous().transpose(0, 1)  # In the attention's own order, or it is slow.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            probes = head.probe.expand(photos, len(cells), -1)
            shared = head.attention(probes, keys, keys, attn_mask=cells == 0, need_weights=False)[0].float()
            shared = shared + head.mlp(head.layernorm(shared))
        features = torch.cat([layer_norm(cells @ patches, (width,)), normalize(shared, dim=-1) * width**0.5], -1)
        return features, torch.cat([torch.tensor([[0.0, 0, 1, 1]]), boxes]).expand(photos, -1, -1)
