"""The GRU question encoders."""

import torch
from torch import Tensor, nn

from updn.configuration.encoders import UpdnGruConfig
from updn.modeling.base import UpdnModel
from updn.modeling.inputs import column_numbers


class GruEncoder(nn.Module):
    def __init__(self, config: UpdnGruConfig):
        super().__init__()
        self.output_size = config.encoder_size or config.hidden_size
        self.summed = config.pooling == "sum"
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        count = 2 if config.bidirectional else 1
        self.directions = nn.ModuleList(
            nn.GRU(config.embedding_size, self.output_size // count, batch_first=True) for _ in range(count)
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        lengths = attention_mask.sum(1)
        # For a second direction: each question backwards, with its padding still at the end.
        mirrored = lengths[:, None] - 1 - column_numbers(input_ids)
        orders = input_ids, input_ids.gather(1, mirrored.clamp(min=0))
        return torch.cat([self.run(gru, ids, lengths) for gru, ids in zip(self.directions, orders, strict=False)], 1)

    def run(self, gru: nn.Module, input_ids: Tensor, lengths: Tensor) -> Tensor:
        """One direction's final or summed states."""
        states, _ = gru(self.words(input_ids))  # (batch, length, size)
        steps = column_numbers(input_ids) + 1
        wanted = steps <= lengths[:, None] if self.summed else steps == lengths[:, None]
        return (states * wanted[..., None]).sum(1)


class UpdnGruForVisualQuestionAnswering(UpdnModel):
    config: UpdnGruConfig
    encoder_class = GruEncoder
