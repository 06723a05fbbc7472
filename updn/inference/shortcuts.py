"""Faster ways for a CPU to run the plain model's methods, and `device_optimizations`, which switches them in."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from updn.modeling.encoders.gru import GruEncoder
from updn.modeling.encoders.lxmert import UpdnLxmertForVisualQuestionAnswering as Lxmert
from updn.modeling.layers import (
    FullyConnected,
    ImageProduct,
    NormedLinear,
    SelfAttentionEncoder,
    compute_dtype,
    matrix_norm,
)


class _PrefixTree:
    """A batch of questions as a tree of their prefixes, with the nodes of each level sorted by parent.

    A GRU's state depends only on the words so far, and questions share their openings ("what color is the"). So it runs
    once for each node, one level at a time, with no padding.
    """

    def __init__(self, input_ids: np.ndarray, lengths: np.ndarray):
        self.branching: list[Tensor] = []  # Which nodes of the level before have children.
        self.parents: list[Tensor] = []  # Each node's parent, as a position in `branching`.
        tokens = []
        base = int(input_ids.max()) + 1
        seen = 0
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
    tree = _PrefixTree(input_ids.numpy(), lengths.numpy())
    dtype = compute_dtype(gru.weight_hh_l0)
    size = gru.hidden_size
    from_words = nn.functional.linear(encoder.words(tree.words), gru.weight_ih_l0, gru.bias_ih_l0)
    from_words = from_words.index_select(0, tree.word_of_node).split([len(nodes) for nodes in tree.parents])
    rows = [len(nodes) for nodes in tree.branching]
    inputs: list[Tensor] = []
    biases = _RecurrentBias.apply(gru.weight_hh_l0, gru.bias_hh_l0, sum(rows), inputs, dtype).split(rows)
    weight = gru.weight_hh_l0.detach().to(dtype)

    state = torch.zeros(1, size, dtype=dtype)
    total = torch.zeros(1, size)
    outputs = []
    for level, (branching, parents) in enumerate(zip(tree.branching, tree.parents, strict=True)):
        state = state.index_select(0, branching)
        inputs.append(state.detach())
        # The first state is zero.
        from_state = nn.functional.linear(state, weight) + biases[level] if level else biases[level]
        if len(parents) > len(branching):
            state, from_state = state.index_select(0, parents), from_state.index_select(0, parents)
        word_gates, word_candidate = from_words[level].split([2 * size, size], 1)
        state_gates, state_candidate = from_state.split([2 * size, size], 1)
        reset, update = (word_gates + state_gates).sigmoid().chunk(2, 1)
        state = torch.addcmul(word_candidate, reset, state_candidate).tanh().lerp(state, update)
        if encoder.summed:
            total = total.index_select(0, branching[parents]) + state
        outputs.append(total if encoder.summed else state)
    return torch.cat(outputs).index_select(0, tree.final)


def grouped_product(module: ImageProduct, vectors: Tensor, matrices: Tensor, image_index: Tensor | None) -> Tensor:
    """`ImageProduct.forward`, with an image's questions side by side in place of a copy of its matrix for each."""

    def multiply(rows: Tensor) -> Tensor:
        # Transposing the small operand keeps the large one's gradient contiguous.
        return rows @ matrices if matrices.stride(2) == 1 else (matrices.mT @ rows.mT).mT

    vectors = vectors.to(matrices.dtype)
    if image_index is None:
        return multiply(vectors)
    ordered, order = image_index.sort(stable=True)
    rank = torch.arange(len(order)) - torch.searchsorted(ordered, ordered)  # Among its image's questions.
    depth = 1 << int(rank.max()).bit_length()  # Few distinct shapes keep the kernel cache warm.
    slots = torch.empty_like(order).index_copy_(0, order, ordered * depth + rank)
    grid = vectors.new_zeros(len(matrices) * depth, *vectors.shape[1:]).index_copy(0, slots, vectors)
    products = multiply(grid.view(len(matrices), -1, vectors.shape[2]))
    return products.reshape(len(grid), vectors.shape[1], -1).index_select(0, slots)


class _CastWithNorm(torch.autograd.Function):
    """A matrix in the compute dtype, and its norm. Their gradients are merged in one pass over the matrix."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, dtype: torch.dtype) -> tuple:
        norm = matrix_norm(matrix)
        ctx.save_for_backward(matrix, norm)
        return matrix.to(dtype).view_as(matrix), norm

    @staticmethod
    def backward(ctx: Any, matrix_grad: Tensor, norm_grad: Tensor) -> tuple:
        matrix, norm = ctx.saved_tensors
        return matrix_grad.to(matrix.dtype, copy=True).addcmul_(matrix, norm_grad / norm), None


def normed_in_one_pass(layer: NormedLinear, x: Tensor) -> Tensor:
    """`NormedLinear.forward`, and `FullyConnected`'s."""
    dtype = compute_dtype(layer.direction)
    weight, norm = _CastWithNorm.apply(layer.direction, dtype)
    x = x.to(dtype)
    scale = layer.gain[0] / norm
    if x.ndim > 2:
        weight = weight * scale
    else:
        x = x * scale
    output = nn.functional.linear(x, weight, layer.bias)
    return output.relu() if isinstance(layer, FullyConnected) else output


class OneDnnLinear(torch.overrides.TorchFunctionMode):
    """Sends large fp32 Linear layers through oneDNN. The default BLAS can be half as fast."""

    def __torch_function__(self, function: Any, types: object, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is nn.functional.linear and not kwargs and args[1].numel() >= 2**16 and args[0].numel():
            x, *weights = args
            if x.dtype == compute_dtype(weights[0]) == torch.float32:
                return function(x.reshape(-1, x.shape[-1]).to_mkldnn(), *weights).to_dense().view(*x.shape[:-1], -1)
        return function(*args, **kwargs or {})


class Packing:
    """Where each token of a right-padded batch goes, when short questions share a row.

    Attributes, each (rows, width):
        question: The question that a place belongs to. Leftover places have the number of questions.
        position: The place's position within its question.
    """

    def __init__(self, attention_mask: Tensor):
        self.count = len(attention_mask)
        lengths = attention_mask.sum(1)
        width = int(lengths.max())
        rows, starts = _first_fit(lengths.tolist(), width)
        questions, positions = attention_mask.nonzero(as_tuple=True)
        places = torch.tensor(starts)[questions] + positions
        self.question = torch.full((rows * width,), self.count).index_copy_(0, places, questions).view(rows, -1)
        self.position = self.question.new_zeros(rows * width).index_copy_(0, places, positions).view(rows, -1)

    def pack(self, padded: Tensor) -> Tensor:
        """(questions, length, ...) to (rows, width, ...)."""
        return padded[self.question.clamp(max=self.count - 1), self.position]


def packed_forward(encoder: SelfAttentionEncoder, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """`SelfAttentionEncoder.forward`."""
    packing = Packing(attention_mask)
    states = encoder.read(packing.pack(input_ids), packing.position, packing.question).flatten(0, 1).float()
    return states.new_zeros(packing.count + 1, states.shape[1]).index_add(0, packing.question.flatten(), states)[:-1]


def packed_language_states(model: Lxmert, embeddings: Tensor, attention_mask: Tensor) -> Tensor:
    """LXMERT's `language_states`."""
    packing = Packing(attention_mask)
    states = Lxmert.language_states(model, packing.pack(embeddings), packing.question)
    padded = states.new_zeros(packing.count + 1, *embeddings.shape[1:])
    return padded.index_put((packing.question, packing.position), states)[:-1]


def _first_fit(lengths: list[int], width: int) -> tuple[int, list[int]]:
    """The number of rows and each question's first place. A row takes the longest question that still fits."""
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    starts = [0] * len(lengths)
    rows = 0
    while waiting:
        used = 0
        while fitting := bisect_right(waiting, width - used, key=lengths.__getitem__):
            question = waiting.pop(fitting - 1)
            starts[question] = rows * width + used
            used += lengths[question]
        rows += 1
    return rows, starts


DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# What stands in for a method of the plain model on a CPU. A subclass that has its own method keeps it.
CPU_SHORTCUTS: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    GruEncoder.run: run_on_prefixes,
    SelfAttentionEncoder.forward: packed_forward,
    Lxmert.language_states: packed_language_states,
    ImageProduct.forward: grouped_product,
    NormedLinear.forward: normed_in_one_pass,
    FullyConnected.forward: normed_in_one_pass,
}


def _gru_outside_autocast(gru: nn.GRU, inputs: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Autocast would run cuDNN's GRU in fp16, whatever precision it was asked for."""
    with torch.autocast("cuda", enabled=False):
        return nn.GRU.forward(gru, inputs.float(), hx)


@contextmanager
def device_optimizations(model: nn.Module, device: torch.device, shortcuts: bool = True) -> Iterator[None]:
    """Switch in the CPU's shortcuts, or TF32 and a full-precision GRU on a GPU. The model is plain again afterwards."""
    with ExitStack() as stack:
        stand_ins = CPU_SHORTCUTS if shortcuts and device.type == "cpu" else {}
        if device.type == "cuda":
            stand_ins = {nn.GRU.forward: _gru_outside_autocast}  # type: ignore[dict-item]
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")
        for module in model.modules():
            for plain, fast in stand_ins.items():
                if getattr(type(module), plain.__name__, None) is plain and getattr(module, "takes_segments", True):
                    stack.enter_context(patch.object(module, plain.__name__, partial(fast, module)))
        yield


def computing(device: torch.device, precision: str, shortcuts: bool = True) -> AbstractContextManager:
    """The context of a forward pass."""
    if precision != "fp32":  # A CUDA graph can't hold casts that outlive it.
        return torch.autocast(device.type, DTYPES[precision], cache_enabled=device.type != "cuda")
    if shortcuts and device.type == "cpu" and torch.backends.mkldnn.is_available():
        return OneDnnLinear()
    return nullcontext()
