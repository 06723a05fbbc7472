"""Fit the weights of `VqaModel.confidence` to how often the model is right on the holdout."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from updn.inference.ranking import Best

FEWEST_QUESTIONS = 10


def fit_calibration(best: Best, accuracy: np.ndarray, binary: list[int]) -> dict[str, list] | None:
    """Given the accuracy of each of the `best` answers, and the ids of yes and no, whose scores mean something else."""
    if len(logits := best.logits) < FEWEST_QUESTIONS:
        return None
    first, rest = logits[:, :1], slice(min(1, logits.shape[1] - 1), None)
    fit: dict[str, list] = {"binary": binary}
    fit |= {"runner_up": _logistic(logits[:, rest], logits[:, rest] - first, accuracy[:, rest])}
    is_binary = np.isin(best.ids[:, 0], binary)
    for name, rows in ("yes_or_no", is_binary), ("other", ~is_binary):
        rows = rows | (rows.sum() < FEWEST_QUESTIONS)
        fit[name] = _logistic(first[rows], (first - logits[:, rest][:, :1])[rows], accuracy[rows, :1])
    return fit


def _logistic(score: np.ndarray, lead: np.ndarray, accuracy: np.ndarray) -> list[float]:
    """Neither weight is negative, so a higher score never has a lower confidence."""
    features = np.stack([score.flatten(), lead.flatten()], 1)
    centre, spread = features.mean(0), features.std(0) + 1e-12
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
