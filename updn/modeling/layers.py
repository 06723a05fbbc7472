"""The layers that encoders, heads and scoring heads are built from."""

import torch
from torch import Tensor, nn
from transformers import AutoModel, initialization

from updn.configuration.base import TextEncoderConfig
from updn.configuration.encoders import ConvConfig
from updn.modeling.inputs import column_numbers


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


class SelfAttentionEncoder(nn.Module):
    """An encoder that sums its tokens' states."""

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        """Each token's state, (rows, length, size). A token sees only those of its own row and segment."""
        raise NotImplementedError

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        positions = column_numbers(input_ids).expand_as(input_ids)
        return (self.read(input_ids, positions, attention_mask).float() * attention_mask[..., None]).sum(1)


def together(segments: Tensor) -> Tensor:
    """(rows, length, length): whether two tokens may attend to each other."""
    return segments[:, :, None] == segments[:, None, :]


class WordConvolution(nn.Module):
    """The 1-D CNN of Equation 3, or nothing if the config has none."""

    def __init__(self, config: ConvConfig, size: int):
        super().__init__()
        self.window = config.conv_window
        # A Linear layer over a window's states side by side is the convolution.
        self.conv = nn.Linear(self.window * size, size) if config.conv else None
        activations = {"leaky_relu": nn.LeakyReLU(0.2), "relu": nn.ReLU(), "gelu": nn.GELU(), "none": nn.Identity()}
        self.activation = activations[config.conv_activation]

    def forward(self, states: Tensor, segments: Tensor) -> Tensor:
        if self.conv is None:
            return states
        reach = self.window // 2
        length = states.shape[1]
        padded = nn.functional.pad(states, (0, 0, reach, reach))
        owners = nn.functional.pad(segments, (reach, reach), value=-1)
        windows = [
            padded[:, i : i + length] * (owners[:, i : i + length] == segments)[..., None] for i in range(self.window)
        ]  # Beyond its own question, a window sees zeros.
        return self.activation(self.conv(torch.cat(windows, -1)))


class _NoPositions(nn.Module):
    def forward(self, positions: Tensor) -> int:
        return 0


class TextLayers(SelfAttentionEncoder):
    """A Transformers text encoder."""

    def __init__(self, config: TextEncoderConfig):
        super().__init__()
        self.text = AutoModel.from_config(config.text_config)
        if hasattr(self.text, "pooler"):
            self.text.pooler = None
        if not getattr(config, "position_embeddings", True):
            self.text.embeddings.position_embeddings = _NoPositions()

    @property
    def takes_segments(self) -> bool:
        """Whether it is known to take positions from zero, and a mask for each pair of tokens."""
        return self.text.config.model_type in ("bert", "distilbert") and self.text.config._attn_implementation == "sdpa"

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        if self.takes_segments:
            return self.text(input_ids, attention_mask=together(segments)[:, None], position_ids=positions)[0]
        return self.text(input_ids, attention_mask=segments)[0]
