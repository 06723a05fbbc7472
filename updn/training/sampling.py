"""The order of an epoch. It depends on the seed and the epoch alone, so a run can resume anywhere."""

import numpy as np

MOST_TOGETHER = 8  # VQAv2 has images with hundreds of questions, and one of them must not fill a batch.


def epoch_order(seed: int, epoch: int, images: np.ndarray, families: np.ndarray, by_image: bool) -> np.ndarray:
    """Every question once. Those of one family stay side by side and, with `by_image`, so do an image's."""
    random = np.random.default_rng([seed, epoch])
    family_rank = random.permutation(len(families))[families]
    if not by_image:
        return np.argsort(family_rank, kind="stable")
    order = np.lexsort((family_rank, images))
    family_start = _run_starts(family_rank[order])
    image_start = _run_starts(images[order])
    cluster = image_start + (family_start - image_start) // MOST_TOGETHER
    return order[np.argsort(random.permutation(len(order))[cluster], kind="stable")]


def _run_starts(values: np.ndarray) -> np.ndarray:
    """For each place, where its run of equal values began."""
    return np.maximum.accumulate(np.arange(len(values)) * (np.diff(values, prepend=-1) != 0))
