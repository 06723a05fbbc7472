"""The head's layers, as UpDn normalises them and as a CPU runs them fastest."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import initialization

from updn.modeling.hardware import compute_dtype


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`nn.functional.linear`, through oneDNN for fp32 on a CPU, where the default BLAS can be half as fast."""
    wanted = x.is_cpu and compute_dtype(weight) == torch.float32 and torch.backends.mkldnn.enabled
    if wanted and x.numel() and torch.backends.mkldnn.is_available() and not torch.jit.is_tracing():
        rows = nn.functional.linear(x.reshape(-1, x.shape[-1]).to_mkldnn(), weight, bias).to_dense()
        return rows.view(*x.shape[:-1], -1)
    return nn.functional.linear(x, weight, bias)


def _norm(matrix: Tensor) -> Tensor:
    # Row by row: one fp32 sum over millions of squares is off in its fourth digit.
    return matrix.norm(dim=1).norm()


class NormedLinear(nn.Module):
    """A Linear layer whose weight is `gain * direction / ‖direction‖`, with one norm for the whole matrix."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True):
        super().__init__()
        self.direction = nn.Parameter(torch.empty(outputs, inputs))
        self.gain = nn.Parameter(torch.empty(1))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def reset_parameters(self) -> None:
        """As `nn.Linear` starts. Weights that a checkpoint has provided are left alone."""
        bound = self.direction.shape[1] ** -0.5
        initialization.uniform_(self.direction, -bound, bound)
        initialization.copy_(self.gain, _norm(self.direction))
        if self.bias is not None:
            initialization.uniform_(self.bias, -bound, bound)

    @property
    def weight(self) -> Tensor:
        return self.direction * (self.gain / _norm(self.direction))

    def forward(self, x: Tensor) -> Tensor:
        dtype = compute_dtype(self.direction)
        weight, norm = _CastWithNorm.apply(self.direction, dtype)
        scale = (self.gain / norm).squeeze()
        # The scale is one number, so it multiplies whichever operand is smaller.
        if x.numel() < weight.numel():
            return linear(x.to(dtype) * scale, weight, self.bias)
        return linear(x.to(dtype), weight * scale, self.bias)


@torch.no_grad()
def assign_weight(layer: nn.Linear | NormedLinear, weight: Tensor) -> None:
    """Make `layer.weight` equal `weight`."""
    if isinstance(layer, NormedLinear):
        layer.direction.copy_(weight)
        layer.gain.copy_(_norm(weight))
    else:
        layer.weight.copy_(weight)


class _CastWithNorm(torch.autograd.Function):
    """A matrix in the compute dtype, and its norm. Their gradients are merged in one pass over the matrix."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, dtype: torch.dtype) -> tuple:
        norm = _norm(matrix)
        ctx.save_for_backward(matrix, norm)
        return matrix.to(dtype).view_as(matrix), norm

    @staticmethod
    def backward(ctx: Any, matrix_grad: Tensor, norm_grad: Tensor) -> tuple:
        matrix, norm = ctx.saved_tensors
        return matrix_grad.to(matrix.dtype, copy=True).addcmul_(matrix, norm_grad / norm), None


class FullyConnected(NormedLinear):
    """UpDn's building block: a weight-normed Linear layer, then ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu()


class Dropout(nn.Dropout):
    """Dropout that takes four decisions from each random number on a CPU, whose generator is slow."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[: x.numel()].view(x.shape) >= int(self.p * 2**16) - 2**15
        return x * kept.to(x.dtype) / (1 - self.p)


def use_fast_dropout(model: nn.Module) -> None:
    """Put `Dropout` in the place of each `nn.Dropout` in a library's layers."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, Dropout(child.p))
