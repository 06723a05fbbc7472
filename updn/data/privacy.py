"""Find what a model would give away about a single image of its training data."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.questions.remote import OFFICIAL_FILES
from updn.data.questions.vocabulary import SoftTargets
from updn.metrics.references import References, categories


def is_public(data: str | Path) -> bool:
    """Whether `data` names one of the public data sets, and not a file or folder that is called the same."""
    return str(data) in OFFICIAL_FILES and not Path(data).exists()


def rare_answers(train: pa.Table, answers: Sequence[str], safe: Collection[str] = ()) -> list[int]:
    """The positions of the answers that at most one image has, other than those that are known to be `safe`."""
    targets, (names, images) = SoftTargets(References.of(train), answers), categories(train["image_id"])
    pairs = np.unique(targets.answer * len(names) + images[targets.question])
    counts, safe = np.bincount(pairs // len(names), minlength=len(answers)), set(safe)
    return [place for place in np.flatnonzero(counts < 2).tolist() if answers[place] not in safe]
