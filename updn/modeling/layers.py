"""The layers that heads are made of."""

import torch
from torch import Tensor, nn
from transformers import initialization


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The dtype in which a matrix product with `weight` would run."""
    kind = weight.device.type
    autocasting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if autocasting else weight.dtype


def matrix_norm(matrix: Tensor) -> Tensor:
    # Row by row: one fp32 sum over millions of squares is off in its fourth digit.
    return matrix.norm(dim=1).norm()


class NormedLinear(nn.Module):
    """A Linear layer whose weight is `gain * direction / ‖direction‖`, with one norm for the whole matrix."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True):
        super().__init__()
        self.direction = nn.Parameter(torch.empty(outputs, inputs))
        self.gain = nn.Parameter(torch.empty(1))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As `nn.Linear` starts. Weights that a checkpoint has provided are left alone."""
        bound = self.direction.shape[1] ** -0.5
        initialization.uniform_(self.direction, -bound, bound)
        initialization.copy_(self.gain, matrix_norm(self.direction.detach()))
        if self.bias is not None:
            initialization.uniform_(self.bias, -bound, bound)

    @property
    def weight(self) -> Tensor:
        return self.direction * (self.gain / matrix_norm(self.direction))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 2:
            return nn.functional.linear(x, self.weight, self.bias)
        # The same product. A batch of vectors is smaller than the matrix, so the scale goes on that.
        return nn.functional.linear(x * (self.gain[0] / matrix_norm(self.direction)), self.direction, self.bias)


class FullyConnected(NormedLinear):
    """UpDn's building block: a weight-normed Linear layer, then ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu()


class ImageProduct(nn.Module):
    """Each question's (k, a) vectors times its image's (a, b) matrix."""

    def forward(self, vectors: Tensor, matrices: Tensor, image_index: Tensor | None) -> Tensor:
        return vectors.to(matrices.dtype) @ (matrices if image_index is None else matrices[image_index])
