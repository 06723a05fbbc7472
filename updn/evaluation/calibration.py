"""Fit `VqaModel.confidence` to how often a model is right, and measure how well confidence matches accuracy."""

from typing import Any

import numpy as np

from updn.data.predictions import Predictions
from updn.data.split import Split
from updn.metrics.normalization import fold_answer
from updn.metrics.results import percent

FEWEST_QUESTIONS = 10
BINS = 10
COVERAGES = range(10, 101, 10)


def fit_calibration(holdout: Split, best: Predictions, labels: list[str]) -> dict[str, list] | None:
    """From a model's `best` answers to the holdout, whose scores are their logits. `labels` are all its answers."""
    if best.scores is None or len(holdout.counted) < FEWEST_QUESTIONS:
        return None
    accuracy = np.stack([holdout.score(answers) for answers in best.ranked.T], 1)
    logits = best.scores[holdout.counted]
    first = logits[:, :1]
    others = slice(min(1, logits.shape[1] - 1), None)
    # The scores of yes and no mean something else than those of other answers.
    binary = {label: index for index, label in enumerate(labels) if fold_answer(label) in ("yes", "no")}
    fit: dict[str, list] = {"binary": list(binary.values())}
    fit["runner_up"] = _logistic(logits[:, others], logits[:, others] - first, accuracy[:, others])
    lead = first - logits[:, others][:, :1]
    is_binary = np.isin(best.ranked[holdout.counted, 0], list(binary))
    for name, rows in ("yes_or_no", is_binary), ("other", ~is_binary):
        if rows.sum() < FEWEST_QUESTIONS:
            rows = np.ones_like(rows)
        fit[name] = _logistic(first[rows], lead[rows], accuracy[rows, :1])
    return fit


def _logistic(score: np.ndarray, lead: np.ndarray, accuracy: np.ndarray) -> list[float]:
    """Neither weight is negative, so a higher score never has a lower confidence."""
    from scipy.optimize import minimize
    from scipy.special import expit

    features = np.stack([score.flatten(), lead.flatten()], 1)
    centre = features.mean(0)
    spread = features.std(0) + 1e-12
    design = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    targets = (accuracy.flatten() * len(design) + 1) / (len(design) + 2)  # A small holdout proves no certainty.
    ridge = np.array([0.2, 0.2, 0])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ weights
        value = (np.logaddexp(0, odds) - targets * odds).sum() + ridge @ weights**2
        return value, design.T @ (expit(odds) - targets) + 2 * ridge * weights

    weights = minimize(loss, np.zeros(3), jac=True, bounds=[(0, None), (0, None), (None, None)]).x
    slopes = weights[:2] / spread
    return [*slopes.tolist(), float(weights[2] - slopes @ centre)]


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
