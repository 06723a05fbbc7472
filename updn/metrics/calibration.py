"""Whether confidence matches accuracy, and what is gained by answering only where it is high."""

from typing import Any

import numpy as np

from updn.metrics.results import percent

BINS = 10
COVERAGES = range(10, 101, 10)


def calibration(confidence: np.ndarray, scores: np.ndarray, calibrated: bool) -> dict[str, Any]:
    """The expected calibration error, and each of ten bins of equal width that is not empty, from 0 to 1."""
    place = np.minimum((confidence * BINS).astype(int), BINS - 1)
    counts, expected, found = (np.bincount(place, values, BINS) for values in (None, confidence, scores))
    bins = [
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


def coverage(answered: np.ndarray, scores: np.ndarray, min_confidence: float) -> dict[str, Any]:
    """The share of the questions that are `answered`, and the accuracy on them, in percent."""
    accuracy = percent(scores[answered]) if answered.any() else None
    return {"min_confidence": min_confidence, "coverage": percent(answered), "accuracy": accuracy}


def coverage_curve(confidence: np.ndarray, scores: np.ndarray) -> list[dict[str, Any]]:
    """Accuracy on the most confident tenth, two tenths and so on. Equal confidences are never parted."""
    ranked = np.sort(confidence)[::-1]
    thresholds = dict.fromkeys(float(ranked[-(-len(ranked) * share // 100) - 1]) for share in COVERAGES)
    return [coverage(confidence >= threshold, scores, threshold) for threshold in thresholds]
