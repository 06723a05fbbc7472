"""A small Transformer over word vectors, sized like the GAT encoder."""

from typing import Any

from torch import Tensor, nn

from updn.configuration.transformer import UpdnTransformerConfig
from updn.modeling.base import UpdnModel
from updn.modeling.packing import ConvPool, Packing


class TransformerEncoder(nn.Module):
    def __init__(self, config: Any):
        super().__init__()
        self.output_size = size = config.encoder_size
        self.heads = config.num_heads
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.project = nn.Linear(config.embedding_size, size)
        self.positions = nn.Embedding(config.max_question_length, size) if config.position_embeddings else None
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(size, self.heads, 4 * size, config.encoder_dropout, batch_first=True)
            for _ in range(config.num_layers)
        )
        self.pool = ConvPool(config, size)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        packing = Packing(attention_mask)
        states = self.project(self.words(packing.pack(input_ids)))  # (rows, width, size)
        if self.positions is not None:  # Padding may reach past the last position.
            states = states + self.positions(packing.position.clamp(max=self.positions.num_embeddings - 1))
        apart = ~packing.together.repeat_interleave(self.heads, 0)
        for layer in self.layers:
            states = layer(states, apart)
        return self.pool(states, packing)


class UpdnTransformerForVisualQuestionAnswering(UpdnModel):
    config: UpdnTransformerConfig

    def __init__(self, config: UpdnTransformerConfig):
        super().__init__(config, TransformerEncoder(config))
