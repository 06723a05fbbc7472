"""Fit the weights of `VqaModel.confidence` to how often the model is right on the holdout."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

FEWEST_QUESTIONS = 10


def fit_calibration(logits: np.ndarray, accuracy: np.ndarray) -> list[list[float]] | None:
    """Given the best answers' logits and their accuracy, both (questions, k) and best first."""
    if len(logits) < FEWEST_QUESTIONS:
        return None
    first, rest = logits[:, :1], slice(min(1, logits.shape[1] - 1), None)
    return [
        _logistic(first, first - logits[:, rest][:, :1], accuracy[:, :1]),
        _logistic(logits[:, rest], logits[:, rest] - first, accuracy[:, rest]),
    ]


def _logistic(score: np.ndarray, lead: np.ndarray, accuracy: np.ndarray) -> list[float]:
    """Neither weight is negative, so a higher score never has a lower confidence."""
    features = np.stack([score.flatten(), lead.flatten()], 1)
    centre, spread = features.mean(0), features.std(0) + 1e-12
    design = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    targets = (accuracy.flatten() * len(design) + 1) / (len(design) + 2)  # A small holdout proves no certainty.
    ridge = np.array([0.5, 0.5, 0])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ weights
        value = (np.logaddexp(0, odds) - targets * odds).sum() + ridge @ weights**2
        return value, design.T @ (expit(odds) - targets) + 2 * ridge * weights

    weights = minimize(loss, np.zeros(3), jac=True, bounds=[(0, None), (0, None), (None, None)]).x
    slopes = weights[:2] / spread
    return [*slopes.tolist(), float(weights[2] - slopes @ centre)]
