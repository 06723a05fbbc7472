"""Run a GRU once for each distinct prefix of a batch of questions.

A GRU's state depends only on the words so far, and questions share their openings ("what color is the").
The batch is therefore a tree of prefixes, walked one level at a time, with no padding in it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from updn.modeling.encoders.gru import GruEncoder
from updn.modeling.head import compute_dtype


class _PrefixTree:
    """The nodes of each level, sorted by parent."""

    def __init__(self, input_ids: np.ndarray, lengths: np.ndarray):
        self.branching: list[Tensor] = []  # Which nodes of the level before have children.
        self.parents: list[Tensor] = []  # Each node's parent, as a position in `branching`.
        tokens, base, seen = [], int(input_ids.max()) + 1, 0
        node, final = np.zeros_like(lengths), np.zeros_like(lengths)
        for level in range(lengths.max()):
            going = lengths > level
            pairs, node[going] = np.unique(node[going] * base + input_ids[going, level], return_inverse=True)
            branching, parents = np.unique(pairs // base, return_inverse=True)
            self.branching.append(torch.from_numpy(branching))
            self.parents.append(torch.from_numpy(parents))
            tokens.append(pairs % base)
            final[going] = seen + node[going]
            seen += len(pairs)
        self.final = torch.from_numpy(final)  # Each question's last node, counted over all levels.
        self.words, self.word_of_node = map(torch.from_numpy, np.unique(np.concatenate(tokens), return_inverse=True))


class _RecurrentBias(torch.autograd.Function):
    """The recurrent bias, one row for each product with the recurrent weight.

    The gradient that reaches these rows is also the gradient of those products. The weight's gradient is
    computed from it here in one matrix product, where autograd would add up one full matrix per level.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, rows: int, states: list[Tensor], dtype: torch.dtype) -> Tensor:
        ctx.states = states  # The caller fills this list as it goes.
        return bias.to(dtype).expand(rows, -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        return nn.functional.linear(grad.T, torch.cat(ctx.states).T), grad.float().sum(0), None, None, None


def run_on_prefixes(encoder: GruEncoder, gru: Any, input_ids: Tensor, lengths: Tensor) -> Tensor:
    """`GruEncoder.run`."""
    words, summed = encoder.words, encoder.summed
    tree = _PrefixTree(input_ids.numpy(), lengths.numpy())
    dtype, size = compute_dtype(gru.weight_hh_l0), gru.hidden_size
    from_words = nn.functional.linear(words(tree.words), gru.weight_ih_l0, gru.bias_ih_l0)  # (distinct words, 3 × size)
    from_words = from_words.index_select(0, tree.word_of_node).split([len(nodes) for nodes in tree.parents])
    rows = [len(nodes) for nodes in tree.branching]
    inputs: list[Tensor] = []
    biases = _RecurrentBias.apply(gru.weight_hh_l0, gru.bias_hh_l0, sum(rows), inputs, dtype).split(rows)
    weight = gru.weight_hh_l0.detach().to(dtype)

    state, total, outputs = torch.zeros(1, size, dtype=dtype), torch.zeros(1, size), []
    for level, (branching, parents) in enumerate(zip(tree.branching, tree.parents, strict=True)):
        state = state.index_select(0, branching)
        inputs.append(state.detach())
        from_state = (
            nn.functional.linear(state, weight) + biases[level] if level else biases[level]
        )  # The first state is zero.
        if len(parents) > len(branching):
            state, from_state = state.index_select(0, parents), from_state.index_select(0, parents)
        word_gates, word_candidate = from_words[level].split([2 * size, size], 1)
        state_gates, state_candidate = from_state.split([2 * size, size], 1)
        reset, update = (word_gates + state_gates).sigmoid().chunk(2, 1)
        state = torch.addcmul(word_candidate, reset, state_candidate).tanh().lerp(state, update)
        if summed:
            total = total.index_select(0, branching[parents]) + state
        outputs.append(total if summed else state)
    return torch.cat(outputs).index_select(0, tree.final)
