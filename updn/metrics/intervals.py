"""Confidence intervals that resample images, since questions about one image succeed or fail together."""

from typing import Any

import numpy as np

from updn.metrics.accuracy import categories

RESAMPLES = 1000
_AT_ONCE = 100


def accuracy_intervals(table: Any, scores: np.ndarray) -> dict[str, Any]:
    """95% bootstrap intervals of accuracy in percent, overall and by answer and question type."""
    image = categories(table["image_id"])[1]
    images = int(image.max()) + 1
    groupings = {"accuracy": (["all"], np.zeros(len(scores), np.int64))}
    groupings |= {f"by_{column}": categories(table[column]) for column in ("answer_type", "question_type")}
    # (images, groups): each image's summed score, and its number of questions, in each group.
    sums, counts = (
        np.hstack(
            [
                np.bincount(image * len(names) + codes, values, images * len(names)).reshape(images, -1)
                for names, codes in groupings.values()
            ],
            dtype=np.float32,
        )
        for values in (scores, np.ones(len(scores)))
    )
    random, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES // _AT_ONCE):
        draws = [np.bincount(random.integers(images, size=images), minlength=images) for _ in range(_AT_ONCE)]
        weights = np.array(draws, dtype=np.float32)
        with np.errstate(invalid="ignore"):  # A resample may miss a rare type.
            means.append(weights @ sums / (weights @ counts))
    bounds = iter((100 * np.nanpercentile(np.vstack(means), [2.5, 97.5], axis=0).T).tolist())
    intervals = {name: {label: next(bounds) for label in labels} for name, (labels, _) in groupings.items()}
    return intervals | {"accuracy": intervals["accuracy"]["all"]}
