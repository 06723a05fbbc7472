"""Whether confidence matches accuracy, and what is gained by answering only where it is high."""

from typing import TypedDict

import numpy as np

BINS = 10
COVERAGES = range(10, 101, 10)


class Bin(TypedDict):
    """The answers whose confidence is from `low` up to `high`. All four figures run from 0 to 1."""

    low: float
    high: float
    confidence: float
    accuracy: float
    count: int


class Calibration(TypedDict):
    calibrated: bool  # False for a model's raw scores.
    ece: float  # Expected calibration error, from 0 to 1.
    bins: list[Bin]  # Those that are not empty.


class Coverage(TypedDict):
    """Answering `coverage` percent of the questions, from `min_confidence` up, scores `accuracy` percent on them."""

    min_confidence: float
    coverage: float
    accuracy: float | None


def calibration(confidence: np.ndarray, scores: np.ndarray, calibrated: bool) -> Calibration:
    """Compare each best answer's `confidence` with its score, in ten bins of equal width."""
    place = np.minimum((confidence * BINS).astype(int), BINS - 1)
    counts, expected, found = (np.bincount(place, values, BINS) for values in (None, confidence, scores))
    bins: list[Bin] = [
        {
            "low": index / BINS,
            "high": (index + 1) / BINS,
            "confidence": float(expected[index] / count),
            "accuracy": float(found[index] / count),
            "count": count,
        }
        for index, count in enumerate(counts.tolist())
        if count
    ]
    return {"calibrated": calibrated, "ece": float(np.abs(expected - found).sum() / len(scores)), "bins": bins}


def coverage(answered: np.ndarray, scores: np.ndarray, min_confidence: float) -> Coverage:
    accuracy = 100 * float(scores[answered].mean()) if answered.any() else None
    return {"min_confidence": min_confidence, "coverage": 100 * float(answered.mean()), "accuracy": accuracy}


def coverage_curve(confidence: np.ndarray, scores: np.ndarray) -> list[Coverage]:
    """Accuracy on the most confident tenth, two tenths and so on. Equal confidences are never parted."""
    ranked = np.sort(confidence)[::-1]
    thresholds = dict.fromkeys(float(ranked[-(-len(ranked) * percent // 100) - 1]) for percent in COVERAGES)
    return [coverage(confidence >= threshold, scores, threshold) for threshold in thresholds]
