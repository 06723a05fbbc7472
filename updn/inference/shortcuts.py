"""The head's layers as a CPU runs them fastest."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from updn.inference.gru_prefixes import run_on_prefixes
from updn.modeling.encoders.gru import GruEncoder
from updn.modeling.encoders.lxmert import UpdnLxmertForVisualQuestionAnswering as Lxmert
from updn.modeling.encoders.self_attention import SelfAttentionEncoder
from updn.modeling.head import FullyConnected, ImageProduct, NormedLinear, compute_dtype, matrix_norm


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
    x, scale = x.to(dtype), layer.gain[0] / norm
    x, weight = (x, weight * scale) if x.ndim > 2 else (x * scale, weight)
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
    """Where each token of a right-padded batch goes.

    Attributes, each (rows, width):
        question: The question that a place belongs to. Leftover places have the number of questions.
        position: The place's position within its question.
    """

    def __init__(self, attention_mask: Tensor):
        self.count, self.length = attention_mask.shape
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

    def unpack(self, packed: Tensor) -> Tensor:
        """(rows, width, size) to (questions, length, size), with zeros for padding."""
        padded = packed.new_zeros(self.count + 1, self.length, packed.shape[-1])
        return padded.index_put((self.question, self.position), packed)[:-1]


def packed_forward(encoder: SelfAttentionEncoder, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """`SelfAttentionEncoder.forward`."""
    packing = Packing(attention_mask)
    states = encoder.read(packing.pack(input_ids), packing.position, packing.question).flatten(0, 1).float()
    return states.new_zeros(packing.count + 1, states.shape[1]).index_add(0, packing.question.flatten(), states)[:-1]


def packed_language_states(model: Lxmert, embeddings: Tensor, attention_mask: Tensor) -> Tensor:
    """LXMERT's `language_states`."""
    packing = Packing(attention_mask)
    return packing.unpack(Lxmert.language_states(model, packing.pack(embeddings), packing.question))


def _first_fit(lengths: list[int], width: int) -> tuple[int, list[int]]:
    """The number of rows and each question's first place. A row takes the longest question that still fits."""
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    starts, rows = [0] * len(lengths), 0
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
def replaced(module: nn.Module, name: str, method: Callable[..., object]) -> Iterator[None]:
    """Give one module another method for a while."""
    before = {name: vars(module)[name]} if name in vars(module) else {}
    vars(module)[name] = method
    try:
        yield
    finally:
        del vars(module)[name]
        vars(module).update(before)


@contextmanager
def suited(model: nn.Module, device: torch.device, shortcuts: bool = True) -> Iterator[None]:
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
                    stack.enter_context(replaced(module, plain.__name__, partial(fast, module)))
        yield


@contextmanager
def computing(device: torch.device, precision: str, shortcuts: bool = True) -> Iterator[None]:
    """The context of a forward pass."""
    with ExitStack() as stack:
        if precision != "fp32":  # A CUDA graph can't hold casts that outlive it.
            stack.enter_context(torch.autocast(device.type, DTYPES[precision], cache_enabled=device.type != "cuda"))
        elif shortcuts and device.type == "cpu" and torch.backends.mkldnn.is_available():
            stack.enter_context(OneDnnLinear())
        yield
