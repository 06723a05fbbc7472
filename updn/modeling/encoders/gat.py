"""The graph attention question encoder."""

import torch
from torch import Tensor, nn
from transformers import initialization

from updn.configuration.encoders import UpdnGatConfig
from updn.modeling.base import UpdnModel
from updn.modeling.encoders.self_attention import SelfAttentionEncoder, WordConvolution, together


class GraphAttention(nn.Module):
    """Equations 1 and 2, with the weights laid out as in PyTorch Geometric's `DenseGATConv`."""

    def __init__(self, config: UpdnGatConfig):
        super().__init__()
        self.heads = config.num_heads
        self.lin = nn.Linear(config.embedding_size, self.heads * config.encoder_size, bias=False)
        self.att_src = nn.Parameter(torch.empty(1, 1, self.heads, config.encoder_size))
        self.att_dst = nn.Parameter(torch.empty(1, 1, self.heads, config.encoder_size))

    def reset_parameters(self) -> None:
        for weight in self.parameters():  # Glorot.
            bound = (6 / sum(weight.shape[-2:])) ** 0.5
            initialization.uniform_(weight, -bound, bound)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        values = self.lin(nodes).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (rows, heads, length, size)
        own, other = (values @ torch.stack([self.att_dst[0, 0], self.att_src[0, 0]], -1)).float().unbind(-1)
        scores = nn.functional.leaky_relu(own[..., :, None] + other[..., None, :], 0.2)
        return (scores.masked_fill(~edges[:, None], -torch.inf).softmax(-1).to(values.dtype) @ values).mean(1)


class DotProductUpdate(nn.Module):
    """Table 8's node update: scaled dot products in place of Equation 1."""

    def __init__(self, config: UpdnGatConfig):
        super().__init__()
        self.heads, self.split = config.num_heads, config.attention == "split-sdpa"
        width = config.encoder_size * (1 if self.split else self.heads)
        self.project = nn.Linear(config.embedding_size, 3 * width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        query, key, value = self.project(nodes).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, edges[:, None])
        return heads.transpose(1, 2).flatten(2) if self.split else heads.mean(1)


class GatEncoder(SelfAttentionEncoder):
    def __init__(self, config: UpdnGatConfig):
        super().__init__()
        self.output_size = config.encoder_size
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.update = GraphAttention(config) if config.attention == "gat" else DotProductUpdate(config)
        self.pool = WordConvolution(config, config.encoder_size)

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        # Each question is a complete graph with self-loops, and has no edge to padding.
        return self.pool(self.update(self.words(input_ids), together(segments)), segments)


class UpdnGatForVisualQuestionAnswering(UpdnModel):
    config: UpdnGatConfig

    def __init__(self, config: UpdnGatConfig):
        super().__init__(config, GatEncoder(config))
