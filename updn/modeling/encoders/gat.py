"""The graph attention question encoder. This is the only file that imports PyTorch Geometric."""

import torch
from torch import Tensor, nn
from transformers import initialization

from updn.configuration.encoders import UpdnGatConfig
from updn.modeling.base import UpdnModel
from updn.modeling.layers import SelfAttentionEncoder, WordConvolution, together


def graph_attention(config: UpdnGatConfig) -> nn.Module:
    """Equations 1 and 2. PyTorch Geometric is imported here, so that no other variant waits for it."""
    from torch_geometric.nn import DenseGATConv

    with torch.random.fork_rng(devices=[]):  # Its own first weights are replaced, and must not shift a seed's draws.
        layer = DenseGATConv(config.embedding_size, config.encoder_size, config.num_heads, concat=False, bias=False)
    # Resetting PyTorch Geometric's own Linear layer would overwrite weights that were just loaded.
    layer.lin = nn.Linear(config.embedding_size, config.num_heads * config.encoder_size, bias=False)
    return layer


class DotProductUpdate(nn.Module):
    """Table 8's node update: scaled dot products in place of Equation 1."""

    def __init__(self, config: UpdnGatConfig):
        super().__init__()
        self.heads = config.num_heads
        self.split = config.attention == "split-sdpa"
        width = config.encoder_size * (1 if self.split else self.heads)
        self.project = nn.Linear(config.embedding_size, 3 * width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor, add_loop: bool) -> Tensor:
        query, key, value = self.project(nodes).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, edges[:, None])
        return heads.transpose(1, 2).flatten(2) if self.split else heads.mean(1)


class GatEncoder(SelfAttentionEncoder):
    def __init__(self, config: UpdnGatConfig):
        super().__init__()
        self.output_size = config.encoder_size
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.update = graph_attention(config) if config.attention == "gat" else DotProductUpdate(config)
        self.pool = WordConvolution(config, config.encoder_size)

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        # Each question is a complete graph with self-loops, and has no edge to padding.
        return self.pool(self.update(self.words(input_ids), together(segments), add_loop=False), segments)


class UpdnGatForVisualQuestionAnswering(UpdnModel):
    config: UpdnGatConfig
    encoder_class = GatEncoder

    def _init_weights(self, module: nn.Module) -> None:
        if module is self.encoder.update and self.config.attention == "gat":
            for weight in module.parameters():  # Glorot, as PyTorch Geometric has it.
                bound = (6 / sum(weight.shape[-2:])) ** 0.5
                initialization.uniform_(weight, -bound, bound)
        else:
            super()._init_weights(module)
