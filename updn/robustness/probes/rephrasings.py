"""What rephrasings show about any model's answers."""

from collections import Counter
from collections.abc import Sequence
from math import comb
from typing import Any

import numpy as np
import pyarrow as pa

from updn.data.questions.families import families
from updn.data.questions.question_types import words_of
from updn.metrics.accuracy import summarize
from updn.metrics.references import References


def relative_gain(model: float, base: float) -> float | None:
    return 100 * (model - base) / base if base else None


def consensus(groups: Sequence[Sequence[float]], k: int) -> float:
    """CS(k) in percent: the chance that k phrasings drawn from a group all score above 0."""
    shares = [comb(sum(score > 0 for score in group), k) / comb(len(group), k) for group in groups if len(group) >= k]
    return 100 * float(np.mean(shares))


def rephrasing_figures(table: pa.Table, answers: Sequence[str]) -> dict[str, Any]:
    """Accuracy and length of originals against rephrasings, and consensus, in a table that has `families`."""
    groups, scores = families(table), References.of(table).score(answers)
    figures: dict[str, Any] = {"groups": len(groups)}
    for side, name in enumerate(("ori", "rep")):
        rows = [row for group in groups for row in group[side]]
        lengths = Counter(len(words_of(question)) for question in table["question"].take(rows).to_pylist())
        figures[name] = summarize(scores[rows], table["answer_type"].take(rows)) | {
            "mean_length": sum(length * count for length, count in lengths.items()) / len(rows),
            "lengths": {str(length): count for length, count in sorted(lengths.items())},
        }
    scored = [scores[originals + rephrased].tolist() for originals, rephrased in groups]
    sizes = range(1, min(4, max(map(len, scored))) + 1)
    return figures | {
        "relative_gain": relative_gain(figures["rep"]["accuracy"], figures["ori"]["accuracy"]),
        "consensus": {str(k): consensus(scored, k) for k in sizes},
        "groups_by_size": {str(k): sum(len(group) >= k for group in scored) for k in sizes},
    }
