"""A question and its rephrasings: rows of one image that share a `group`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

Family = tuple[list[int], list[int]]  # The rows of the originals, and of the rephrasings.


def group_keys(table: pa.Table) -> list[tuple[str, str] | None]:
    """What each question shares with its rephrasings: the image and the group."""
    pairs = zip(table["image_id"].to_pylist(), table["group"].to_pylist(), strict=True)
    return [None if group is None else (image, group) for image, group in pairs]


def _groups(table: pa.Table) -> list[Family]:
    groups: dict[tuple[str, str], Family] = {}
    if table["group"].null_count < len(table):
        for row, (key, rephrased) in enumerate(zip(group_keys(table), table["is_rephrasing"].to_pylist(), strict=True)):
            if key:
                groups.setdefault(key, ([], []))[bool(rephrased)].append(row)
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


def joined(tables: Mapping[str, pa.Table]) -> pa.Table:
    """`ori` and then `rep`, as one table. Their ids may collide, so it has none."""
    parts = [tables[name].drop_columns("question_id") for name in ("ori", "rep")]
    return pa.concat_tables(parts, promote_options="default")
