"""A small Transformer over word vectors, sized like the GAT encoder."""

from torch import Tensor, nn

from updn.configuration.encoders import UpdnTransformerConfig
from updn.modeling.base import UpdnModel
from updn.modeling.layers import SelfAttentionEncoder, WordConvolution, together


class TransformerEncoder(SelfAttentionEncoder):
    def __init__(self, config: UpdnTransformerConfig):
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
        self.pool = WordConvolution(config, size)

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        states = self.project(self.words(input_ids))  # (rows, length, size)
        if self.positions is not None:  # Padding may reach past the last position.
            states = states + self.positions(positions.clamp(max=self.positions.num_embeddings - 1))
        apart = ~together(segments)[:, None].expand(-1, self.heads, -1, -1).flatten(0, 1)
        for layer in self.layers:
            states = layer(states, apart)
        return self.pool(states, segments)


class UpdnTransformerForVisualQuestionAnswering(UpdnModel):
    config: UpdnTransformerConfig
    encoder_class = TransformerEncoder
