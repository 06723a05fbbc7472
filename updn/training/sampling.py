"""The order of an epoch. It depends on the seed and the epoch alone, so a run can resume anywhere."""

import numpy as np

MOST_TOGETHER = 8  # VQAv2 has images with hundreds of questions, and one of them must not fill a batch.


def epoch_order(seed: int, epoch: int, images: np.ndarray, by_image: bool) -> np.ndarray:
    """Every question once. With `by_image`, an image's questions stay side by side."""
    random = np.random.default_rng([seed, epoch])
    rank = random.permutation(len(images))
    if not by_image:
        return np.argsort(rank, kind="stable")
    order = np.lexsort((rank, images))
    start = np.searchsorted(images[order], images[order])  # Where each question's image begins.
    cluster = start + (np.arange(len(order)) - start) // MOST_TOGETHER
    return order[np.argsort(random.permutation(len(order))[cluster], kind="stable")]
