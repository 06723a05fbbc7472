import numpy as np
import pytest
from scipy.special import ndtr

from updn.metrics.intervals import accuracy_interval, paired_interval

SKILLS = 0.0, 0.15


def simulate(random, photos, seeds, luck):
    """Two models' scores, where each image is hard for both and suits one, and each seed has its luck."""
    images = np.repeat(np.arange(photos), random.integers(1, 9, photos))
    shared = random.normal(size=photos)[images] + random.normal(size=len(images))
    sides = [
        skill
        + shared
        + random.normal(0, 0.7, photos)[images]
        + random.normal(0, luck, (count, 1))
        + random.normal(0, 0.5, (count, len(images)))
        > 0
        for skill, count in zip(SKILLS, seeds, strict=True)
    ]
    return images, sides, 100 * ndtr(np.array(SKILLS) / np.sqrt(2 + 0.7**2 + luck**2 + 0.5**2))


@pytest.mark.parametrize(
    ("photos", "seeds", "luck"),
    [(12, (1, 1), 0), (300, (1, 1), 0), (300, (3, 3), 0), (300, (3, 3), 0.1), (300, (3, 3), 0.4), (300, (2, 5), 0.05)],
)
def test_the_paired_interval_covers_the_truth_95_times_in_100(photos, seeds, luck):
    random, covered = np.random.default_rng(0), []
    for _ in range(800):
        images, sides, truth = simulate(random, photos, seeds, luck)
        found = paired_interval(images, *sides)
        covered.append(found["low"] <= truth[1] - truth[0] <= found["high"])
    assert 0.925 < np.mean(covered) < 0.975


@pytest.mark.parametrize("photos", [12, 300])
def test_so_does_the_interval_of_one_accuracy(photos):
    random, covered = np.random.default_rng(0), []
    for _ in range(800):
        images, (_, scores), truth = simulate(random, photos, (1, 1), 0)
        low, high = accuracy_interval(images, scores[0].astype(float))
        covered.append(low <= truth[1] <= high)
    assert 0.925 < np.mean(covered) < 0.98


def test_it_is_the_interval_that_drawing_images_gives():
    random = np.random.default_rng(1)
    images, (a, b), _ = simulate(random, 500, (1, 1), 0)
    sums, counts = np.bincount(images, 100.0 * b[0] - 100.0 * a[0]), np.bincount(images)
    draws = random.integers(500, size=(4000, 500))
    found = paired_interval(images, a[0], b[0])
    drawn = np.percentile(sums[draws].sum(1) / counts[draws].sum(1), [2.5, 97.5])
    assert [found["low"], found["high"]] == pytest.approx(drawn, abs=0.25)
    assert found["difference"] == pytest.approx(100 * (b.mean() - a.mean()))


def test_little_evidence_proves_nothing():
    assert paired_interval(np.arange(3), np.zeros(3), np.ones(3))["low"] < 0
    assert paired_interval(np.zeros(50, int), np.zeros(50), np.ones(50))["low"] < 0
    assert accuracy_interval(np.arange(5), np.ones(5))[0] < 60
    assert paired_interval(np.arange(9), np.ones(9), np.ones(9)) == {"difference": 0, "low": 0, "high": 0}
