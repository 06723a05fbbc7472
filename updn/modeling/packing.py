"""Lay several questions end to end in each row, so that an encoder does no work on padding."""

from bisect import bisect_right
from typing import Any

import torch
from torch import Tensor, nn

from updn.modeling.layers import linear


class Packing:
    """Where each token of a right-padded batch goes.

    Attributes, each (rows, width):
        question: The question that a place belongs to. Leftover places have the number of questions.
        position: The place's position within its question.
    """

    def __init__(self, attention_mask: Tensor, pack: bool = True):
        self.count, self.length = attention_mask.shape
        device = attention_mask.device
        # Packing needs the lengths on the host, and waiting for them costs a GPU more than padding does.
        if pack and attention_mask.is_cpu and self.count > 1:
            lengths = attention_mask.sum(1).long()
            width = int(lengths.max())
            rows, starts = _first_fit(lengths.tolist(), width)
            questions, positions = attention_mask.nonzero(as_tuple=True)
            places = torch.tensor(starts)[questions] + positions
            self.question = torch.full((rows * width,), self.count).index_copy_(0, places, questions)
            self.position = torch.zeros_like(self.question).index_copy_(0, places, positions)
            self.question, self.position = self.question.view(rows, -1), self.position.view(rows, -1)
        else:
            self.question = torch.arange(self.count, device=device)[:, None].where(attention_mask > 0, self.count)
            self.position = torch.arange(self.length, device=device).expand(self.count, -1)

    @property
    def together(self) -> Tensor:
        """(rows, width, width): whether two places may attend to each other."""
        return self.question[:, :, None] == self.question[:, None, :]

    def pack(self, padded: Tensor) -> Tensor:
        """(questions, length, ...) to (rows, width, ...)."""
        return padded[self.question.clamp(max=self.count - 1), self.position]

    def unpack(self, packed: Tensor) -> Tensor:
        """(rows, width, size) to (questions, length, size), with zeros for padding."""
        padded = packed.new_zeros(self.count + 1, self.length, packed.shape[-1])
        return padded.index_put((self.question, self.position), packed)[:-1]

    def sum(self, packed: Tensor) -> Tensor:
        """Sum-pool (rows, width, size) to (questions, size)."""
        states = packed.flatten(0, 1).to(torch.promote_types(packed.dtype, torch.float32))
        return states.new_zeros(self.count + 1, states.shape[1]).index_add(0, self.question.flatten(), states)[:-1]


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


class ConvPool(nn.Module):
    """The end of every self-attention encoder: the 1-D CNN (Equation 3) if there is one, then sum-pooling."""

    def __init__(self, config: Any, size: int):
        super().__init__()
        self.window = config.conv_window
        # A Linear layer over a window's states side by side is the convolution.
        self.conv = nn.Linear(self.window * size, size) if config.conv else None
        activations = {"leaky_relu": nn.LeakyReLU(0.2), "relu": nn.ReLU(), "gelu": nn.GELU(), "none": nn.Identity()}
        self.activation = activations[config.conv_activation]

    def forward(self, states: Tensor, packing: Packing) -> Tensor:
        if self.conv is not None:
            reach, width = self.window // 2, states.shape[1]
            padded = nn.functional.pad(states, (0, 0, reach, reach))
            owners = nn.functional.pad(packing.question, (reach, reach), value=-1)
            windows = [
                padded[:, i : i + width] * (owners[:, i : i + width] == packing.question)[..., None]
                for i in range(self.window)
            ]  # Beyond its own question, a window sees zeros.
            states = self.activation(linear(torch.cat(windows, -1), self.conv.weight, self.conv.bias))
        return packing.sum(states)
