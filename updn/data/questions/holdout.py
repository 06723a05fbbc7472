"""Hold whole images out of the training split, the same ones whatever the seed or the order of the file."""

from collections import Counter

import pyarrow as pa
import xxhash

MAX_HOLDOUT = 8000  # Questions, give or take one image's.


def holdout_images(table: pa.Table, share: float) -> list[str]:
    """The images whose ids hash lowest: `share` of them, or fewer once they have enough questions."""
    counts = Counter(table["image_id"].to_pylist())
    ranked = sorted(counts, key=lambda image: xxhash.xxh3_64_intdigest(image.encode()))
    held, questions = [], 0
    for image in ranked[: min(round(share * len(ranked)), len(ranked) - 1)]:
        if questions < MAX_HOLDOUT:
            held.append(image)
            questions += counts[image]
    return held
