"""The graph attention question encoder. This is the only module that imports PyTorch Geometric."""

from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import DenseGATConv, Linear
from transformers import initialization

from updn.configuration.gat import UpdnGatConfig
from updn.modeling.base import UpdnModel
from updn.modeling.packing import ConvPool, Packing


class DotProductUpdate(nn.Module):
    """Table 8's node update: scaled dot products in place of Equation 1."""

    def __init__(self, config: Any):
        super().__init__()
        self.heads, self.split = config.num_heads, config.attention == "split-sdpa"
        width = config.encoder_size * (1 if self.split else self.heads)
        self.project = nn.Linear(config.embedding_size, 3 * width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor, add_loop: bool) -> Tensor:
        query, key, value = self.project(nodes).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, edges[:, None])
        return heads.transpose(1, 2).flatten(2) if self.split else heads.mean(1)


class GatEncoder(nn.Module):
    def __init__(self, config: Any):
        super().__init__()
        self.output_size = size = config.encoder_size
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.update = (
            DenseGATConv(config.embedding_size, size, config.num_heads, concat=False, negative_slope=0.2, bias=False)
            if config.attention == "gat"
            else DotProductUpdate(config)
        )
        self.pool = ConvPool(config, size)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        packing = Packing(attention_mask)
        nodes = self.words(packing.pack(input_ids))  # (rows, width, embedding)
        # Each question is a complete graph with self-loops, and has no edge to padding or to another question.
        nodes = self.update(nodes, packing.together, add_loop=False)  # Equations 1 and 2
        return self.pool(nodes, packing)  # Equation 3


class UpdnGatForVisualQuestionAnswering(UpdnModel):
    config: UpdnGatConfig

    def __init__(self, config: UpdnGatConfig):
        super().__init__(config, GatEncoder(config))

    def _init_weights(self, module: nn.Module) -> None:
        # Glorot, as PyG has it. PyG's own reset would also overwrite weights that were just loaded.
        if isinstance(module, DenseGATConv | Linear):
            for weight in module.parameters(recurse=False):
                bound = (6 / sum(weight.shape[-2:])) ** 0.5
                initialization.uniform_(weight, -bound, bound)
        else:
            super()._init_weights(module)
