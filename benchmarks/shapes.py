"""The shape of VQAv2: its question lengths, shared openings, answers and feature sizes."""

import numpy as np

REGIONS, WIDTH, ANSWERS, WORDS, QUESTIONS_PER_IMAGE = 36, 2048, 3000, 14_000, 5

# Percent of 48,061 VQAv2 questions that have 3, 4, ... 14 words.
LENGTHS = np.array([3.1, 11.4, 25.7, 19.3, 19.7, 10.0, 5.1, 2.7, 1.4, 0.7, 0.4, 0.5])
OPENINGS = {
    "what is the": 11, "what is": 6, "what color is the": 7, "what color": 3, "what are the": 3, "what kind of": 3,
    "what type of": 2, "what": 9, "how many": 11, "is the": 10, "is this": 6, "is this a": 4, "is there": 4, "is": 4,
    "are the": 3, "are": 5, "does the": 2, "where is the": 2, "why": 1, "which": 1, "": 3,
}  # fmt: skip


def vocabulary() -> list[str]:
    return sorted({word for opening in OPENINGS for word in opening.split()}) + [f"w{word}" for word in range(WORDS)]
