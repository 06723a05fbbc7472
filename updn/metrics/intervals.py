"""95% intervals from resampling whole images, since questions about one image succeed or fail together.

The variance that endless resampling would give has a closed form, so nothing is drawn at random.
"""

import numpy as np
from scipy.special import stdtrit

from updn.metrics.results import Difference


def paired_interval(images: np.ndarray, a: np.ndarray, b: np.ndarray) -> Difference:
    """The accuracy of `b` minus that of `a` on the same questions, in points.

    Args:
        images: Each question's image, as a code from 0 up.
        a, b: Scores from 0 to 1, (questions,) or (seeds, questions). Several seeds are averaged, and the luck of
            training then widens the interval.
    """
    a, b = np.atleast_2d(a, b)
    gains = b.mean(0) - a.mean(0)
    difference = float(gains.mean())
    clusters = _count(images)
    if clusters < 2:
        return {"difference": 100 * difference, "low": -100.0, "high": 100.0}
    # The second term is one more question that might have gone either way: a few that all agree prove nothing.
    parts = [(_image_variance(images, gains) + (np.abs(gains).max() / len(gains)) ** 2, clusters - 1)]
    parts += [(_seed_variance(images, side), len(side) - 1) for side in (a, b) if len(side) > 1]
    variance = sum(part for part, _ in parts)
    reach = 0.0
    if variance:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)  # Welch and Satterthwaite.
        reach = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    low = max(difference - reach, -1.0)
    high = min(difference + reach, 1.0)
    return {"difference": 100 * difference, "low": 100 * low, "high": 100 * high}


def accuracy_interval(images: np.ndarray, scores: np.ndarray) -> list[float]:
    """[low, high] in percent: Wilson's interval, for as many independent questions as these are worth."""
    mean = float(scores.mean())
    clusters = _count(images)
    if clusters < 2:
        return [0.0, 100.0]
    variance = _image_variance(images, scores)
    worth = mean * (1 - mean) / variance if variance > 1e-18 else clusters
    pull = float(stdtrit(clusters - 1, 0.975)) ** 2 / worth
    centre = mean + pull / 2
    reach = float(np.sqrt(pull * mean * (1 - mean) + pull**2 / 4))
    return [
        100 * max(min((centre - reach) / (1 + pull), mean), 0),
        100 * min(max((centre + reach) / (1 + pull), mean), 1),
    ]


def _count(images: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(images)))


def _image_variance(images: np.ndarray, values: np.ndarray) -> float:
    """The variance of the mean of `values`, when images are resampled."""
    sums = np.bincount(images, values - values.mean())
    clusters = _count(images)
    return float(np.square(sums).sum()) / len(values) ** 2 * clusters / (clusters - 1)


def _seed_variance(images: np.ndarray, scores: np.ndarray) -> float:
    """What resampling seeds adds. Seeds also differ by chance on single images, which is counted already."""
    seeds = len(scores)
    mean = scores.mean(0)
    by_chance = sum(_image_variance(images, one - mean) for one in scores) / (seeds - 1)
    return max(float(scores.mean(1).var(ddof=1)) - by_chance, 0.0) / seeds
