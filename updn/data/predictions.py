"""Ranked answers with their confidence, from any model or file."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """The answers to the rows of a table, in their order."""

    ranked: np.ndarray  # (questions, k) answers as text, best first.
    scores: np.ndarray | None = None  # (questions, k): the confidence in each, if the model gives one.
    calibrated: bool = False  # Whether those scores were fitted to estimate accuracy.
    extra: int = 0  # How many more predictions their file has, for other questions.

    @property
    def answers(self) -> list[str]:
        return self.ranked[:, 0].tolist()
