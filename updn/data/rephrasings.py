"""A question and its rephrasings: rows of one image that share a `group`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from updn.data.split import Split

Family = tuple[list[int], list[int]]  # The rows of the originals, and of the rephrasings.


def _groups(table: pa.Table) -> list[Family]:
    groups: dict[tuple[str, str], Family] = {}
    if table["group"].null_count < len(table):
        columns = [table[name].to_pylist() for name in ("image_id", "group", "is_rephrasing")]
        for row, (image, group, rephrased) in enumerate(zip(*columns, strict=True)):
            if group is not None:
                originals, rephrasings = groups.setdefault((image, group), ([], []))
                (rephrasings if rephrased else originals).append(row)
    return list(groups.values())


def families(table: pa.Table) -> list[Family]:
    """The groups that have both an original and a rephrasing."""
    return [group for group in _groups(table) if all(group)]


def leaders(table: pa.Table) -> np.ndarray:
    """For each row, its group's first original, or else first row. A row in no group leads itself."""
    leader = np.arange(len(table))
    for originals, rephrasings in _groups(table):
        leader[originals + rephrasings] = (originals + rephrasings)[0]
    return leader


def joined(splits: Mapping[str, Split]) -> Split:
    """`ori` and then `rep`, as one split. Their ids may collide, so it has none."""
    parts = [splits[name].table.drop_columns("question_id") for name in ("ori", "rep")]
    return Split("rephrasings", pa.concat_tables(parts, promote_options="default"), splits["rep"].rule)
