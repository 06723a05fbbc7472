"""What the encoders with self-attention share: each ends in the 1-D CNN, if it has one, and sum-pooling."""

import torch
from torch import Tensor, nn

from updn.configuration.encoders import ConvConfig


class SelfAttentionEncoder(nn.Module):
    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        """Each token's state, (rows, length, size). A token sees only those of its own row and segment."""
        raise NotImplementedError

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        positions = torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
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
        reach, length = self.window // 2, states.shape[1]
        padded = nn.functional.pad(states, (0, 0, reach, reach))
        owners = nn.functional.pad(segments, (reach, reach), value=-1)
        windows = [
            padded[:, i : i + length] * (owners[:, i : i + length] == segments)[..., None] for i in range(self.window)
        ]  # Beyond its own question, a window sees zeros.
        return self.activation(self.conv(torch.cat(windows, -1)))
