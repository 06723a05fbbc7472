"""Ranked answers with their confidence, from any model or file."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from updn.options import MIN_CONFIDENCE

_LEAST_READ = 0.5  # A model that reads less than this share of a question abstains.


class Attention(NamedTuple):
    """Where a model looked: boxes (regions, 4) from 0 to 1, and the weight of each."""

    boxes: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """The answers to the rows of a table, in their order."""

    ranked: np.ndarray  # (questions, k) answers as text, best first.
    scores: np.ndarray | None = None  # (questions, k): the confidence in each, if the model gives one.
    calibrated: bool = False  # Whether those scores were fitted to estimate accuracy.
    # (questions, 2): the share of each that is past the model's limit, and the share of its words that are unknown.
    unread: np.ndarray | None = None
    faults: dict[int, str] = field(default_factory=dict)  # Why a row has no answer. Its text is then empty.
    attention: dict[int, Attention] = field(default_factory=dict)
    extra: int = 0  # How many more predictions their file has, for other questions.

    @classmethod
    def blank(cls, count: int, top_k: int, calibrated: bool = False) -> Self:
        """Rows to fill in."""
        ranked = np.full((count, top_k), "", dtype=object)
        return cls(ranked, np.full((count, top_k), np.nan), calibrated, np.zeros((count, 2)))

    @property
    def answers(self) -> list[str]:
        return self.ranked[:, 0].tolist()

    def fill(self, rows: np.ndarray | list[int], part: "Predictions") -> None:
        """Put the predictions for some rows into blank ones."""
        assert self.scores is not None and self.unread is not None
        self.ranked[rows] = part.ranked
        self.scores[rows] = part.scores
        self.unread[rows] = part.unread
        self.faults.update({int(rows[row]): fault for row, fault in part.faults.items()})
        self.attention.update({int(rows[row]): weights for row, weights in part.attention.items()})

    def take(self, rows: np.ndarray) -> Self:
        """The answers to some rows that have no fault."""
        scores = None if self.scores is None else self.scores[rows]
        unread = None if self.unread is None else self.unread[rows]
        return replace(self, ranked=self.ranked[rows], scores=scores, unread=unread, faults={}, attention={})

    def abstain(self, min_confidence: float = MIN_CONFIDENCE) -> np.ndarray:
        """For each row, whether its best answer is not to be relied on."""
        abstain = np.zeros(len(self.ranked), bool)
        if self.scores is not None:
            abstain |= ~(self.scores[:, 0] >= min_confidence)
        if self.unread is not None:
            abstain |= (1 - self.unread).prod(1) < _LEAST_READ
        return abstain

    def notes(self) -> list[str]:
        """For each row, why it has no answer or what the model could not read; empty if it read everything."""
        from updn.modeling.processor import reading_note

        unread = [(0, 0)] * len(self.ranked) if self.unread is None else self.unread.tolist()
        return [self.faults.get(row) or reading_note(*shares) for row, shares in enumerate(unread)]
