"""The slices that a table of questions has by itself: head and tail, its file's categories, and its benchmark's."""

import numpy as np
import pyarrow as pa

from updn.metrics.accuracy import References, categories
from updn.metrics.rules import OWN, own_column

Masks = dict[str, np.ndarray]  # For each slice, whether each row is in it.

SLICE = "slice_"  # Starts the name of a table's column that marks the rows of one slice.
MOST_VALUES = 200  # In a column that is sliced by.
_CATEGORIES = ("question_type", "answer_type", "category")
_ALPHA = 0.2


def head_and_tail(groups: pa.ChunkedArray, references: References) -> Masks:
    """GQA-OOD's construction (Kervadec et al. 2021), with question types, or GQA's local groups, as the groups.

    It keeps the groups whose answers are least evenly spread: a standard deviation or more below the mean of the
    normalised entropy or, if none is, the lowest. An answer there is tail if it has under 1.2 times the mean share.
    """
    group = categories(groups)[1]
    answers = len(references.forms) + 1
    keys = group * answers + references.top_forms + 1
    pairs, counts = np.unique(keys, return_counts=True)
    owner = pairs // answers
    distinct = np.bincount(owner)
    share = counts / np.bincount(owner, counts)[owner]
    varied = distinct > 1
    if not varied.any():
        return {}
    entropy = np.bincount(owner, -share * np.log(share)) / np.log(np.maximum(distinct, 2))
    limit = max(entropy[varied].mean() - entropy[varied].std(), entropy[varied].min())
    kept = (varied & (entropy <= limit + 1e-9))[group]
    rare = (share * distinct[owner] < 1 + _ALPHA - 1e-9)[np.searchsorted(pairs, keys)]
    return {"head": kept & ~rare, "tail": kept & rare} if (kept & ~rare).any() else {}


def by_value(cells: pa.ChunkedArray, name: str) -> Masks | None:
    """A slice `NAME=VALUE` for each value of a column, unless it has too many."""
    values, codes = categories(cells.cast(pa.string()))
    if len(values) > MOST_VALUES:
        return None
    return {f"{name}={value}": codes == values.index(value) for value in sorted(values) if value}


def column_slices(table: pa.Table) -> Masks:
    """The slices that a table's own columns give: its benchmark's, and its file's categories."""
    masks: Masks = {}
    for column in table.column_names:
        if column.startswith(SLICE):
            masks[column.removeprefix(SLICE)] = table[column].fill_null(False).to_numpy()
    for category in filter(None, (own_column(table, wanted) for wanted in _CATEGORIES)):
        masks |= by_value(table[category], category.removeprefix(OWN)) or {}
    return {name: mask for name, mask in masks.items() if mask.any()}
