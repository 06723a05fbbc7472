"""The slices that a user asks for: by a file of ids, by a data file, or by a column."""

from collections.abc import Sequence

import pyarrow as pa

from updn.errors import UpdnError
from updn.metrics.slices import Masks, by_value, own_slices


def slice_masks(table: pa.Table, slices: Sequence[str] = (), rule: str | None = None) -> Masks:
    masks = own_slices(table, rule)
    for column in slices:
        if column not in table.column_names or (found := by_value(table, column, column)) is None:
            raise UpdnError(f"Can't slice by {column}.")
        masks |= found
    return masks
