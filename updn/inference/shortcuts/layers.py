"""The head's layers as a CPU runs them fastest."""

from typing import Any

import torch
from torch import Tensor, nn

from updn.modeling.layers import FullyConnected, ImageProduct, NormedLinear, compute_dtype, matrix_norm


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
