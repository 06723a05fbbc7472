"""Lay several questions end to end in each row, so that an encoder does no work on padding."""

from bisect import bisect_right

import torch
from torch import Tensor

from updn.modeling.encoders.lxmert import UpdnLxmertForVisualQuestionAnswering as Lxmert
from updn.modeling.encoders.self_attention import SelfAttentionEncoder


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
