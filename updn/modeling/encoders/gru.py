"""The GRU question encoders."""

from typing import Any

import torch
from torch import Tensor, nn

from updn.configuration.gru import UpdnGruConfig
from updn.modeling.base import UpdnModel
from updn.modeling.prefix_gru import run_on_prefixes


class GruEncoder(nn.Module):
    def __init__(self, config: Any):
        super().__init__()
        self.output_size = config.encoder_size or config.hidden_size
        self.summed = config.pooling == "sum"
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        count = 2 if config.bidirectional else 1
        self.directions = nn.ModuleList(
            nn.GRU(config.embedding_size, self.output_size // count, batch_first=True) for _ in range(count)
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        lengths = attention_mask.sum(1).long().clamp(min=1)
        orders = [input_ids]
        if len(self.directions) == 2:  # Each question backwards, with its padding still at the end.
            mirrored = lengths[:, None] - 1 - torch.arange(input_ids.shape[1], device=input_ids.device)
            orders.append(input_ids.gather(1, mirrored.clamp(min=0)))
        run = run_on_prefixes if input_ids.is_cpu else run_padded
        pooled = [
            run(gru, self.words, ids, lengths, self.summed) for gru, ids in zip(self.directions, orders, strict=True)
        ]
        return torch.cat(pooled, 1)


def run_padded(gru: Any, words: nn.Embedding, input_ids: Tensor, lengths: Tensor, summed: bool) -> Tensor:
    """One direction's final or summed states, in a single call that suits a GPU."""
    states, _ = gru(words(input_ids))  # (batch, length, size)
    steps = torch.arange(1, input_ids.shape[1] + 1, device=input_ids.device)
    wanted = steps <= lengths[:, None] if summed else steps == lengths[:, None]
    return (states * wanted[..., None]).sum(1)


class UpdnGruForVisualQuestionAnswering(UpdnModel):
    config: UpdnGruConfig

    def __init__(self, config: UpdnGruConfig):
        super().__init__(config, GruEncoder(config))
