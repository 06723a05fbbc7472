"""One split's questions, on which models are scored and set against each other."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from updn.data.split import fingerprint
from updn.data.tables.slices import slice_masks
from updn.metrics.intervals import accuracy_interval, paired_interval
from updn.metrics.references import References, categories
from updn.metrics.results import ANSWER_TYPES, FEW, Difference
from updn.metrics.rules import counted

RIGHT = 0.5  # An answer counts as right from this score up.
SLICE = "slice:"  # Sets a slice's name apart from an answer type's.


def shown_count(count: int | None) -> str:
    return f" (n={count})" if count is not None and count < FEW else ""


def difference_text(gain: Mapping[str, object]) -> str:
    return "{difference:+.1f} [{low:+.1f}, {high:+.1f}]".format_map(gain)


class Questions:
    """Scores are from 0 to 1, (questions,) or (seeds, questions). A group is "" for all, an answer type or a slice."""

    def __init__(self, table: pa.Table, slices: Sequence[str] | Mapping[str, str] = (), rule: str | None = None):
        self.table, self._slices, self._rule = table, slices, rule

    @cached_property
    def hash(self) -> str:
        return fingerprint(self.table)

    @cached_property
    def references(self) -> References:
        return References.of(self.table, self._rule)

    @cached_property
    def images(self) -> np.ndarray:
        return categories(self.table["image_id"])[1]

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The rows of each group that has any, without those that the scoring rule leaves out."""
        kept, (names, codes) = counted(self.table, self._rule), categories(self.table["answer_type"])
        masks = {"": kept} | {name: codes == names.index(name) for name in (*ANSWER_TYPES, *names) if name in names}
        masks |= {SLICE + name: mask for name, mask in slice_masks(self.table, self._slices, self._rule).items()}
        return {name: rows for name, mask in masks.items() if len(rows := np.flatnonzero(mask & kept))}

    def asks_as(self, other: pa.Table) -> bool:
        """Whether a table has these questions about these images, whatever its references and its order."""
        columns = ["question_id", "image_id", "question"]
        ours, theirs = (table.select(columns).sort_by("question_id") for table in (self.table, other))
        return ours.equals(theirs)

    def difference(self, a: np.ndarray, b: np.ndarray, group: str = "") -> Difference:
        rows = self.groups[group]
        return paired_interval(self.images[rows], a[..., rows], b[..., rows])

    def interval(self, scores: np.ndarray, group: str = "") -> list[float]:
        rows = self.groups[group]
        return accuracy_interval(self.images[rows], np.atleast_2d(scores)[:, rows].mean(0))
