"""Tables in memory, whose cells may be photos: a DataFrame, a `Dataset`, an Arrow table or a list of dicts."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash
from PIL import Image

from updn.data.tables.columns import Fields, check_columns
from updn.data.tables.raw import RawTable, raw_table
from updn.errors import UpdnError
from updn.modeling.photos import Photo

InHand = dict[str, Photo | Callable[[], bytes]]


def read_frame(data: Any, columns: Mapping[str, str] | None, by_name: bool) -> tuple[RawTable, InHand]:
    """The table, with a name in place of each photo, and the photos by those names.

    Args:
        by_name: Whether a column of image names wins over one of photos.
    """
    if hasattr(data, "select") and hasattr(data, "with_format"):  # A `Dataset`, without importing `datasets`.
        data = data.with_format("arrow")[:]
    if isinstance(data, pa.Table):
        cells = dict(zip(data.column_names, data.columns, strict=True))
    elif isinstance(data, pd.DataFrame | list):
        cells = {str(name): column for name, column in pd.DataFrame(data).items()}
    else:
        raise UpdnError(f"Pass a file, a DataFrame or a Dataset; this is of type {type(data).__name__}.")
    photos: dict[str, InHand] = {name: {} for name in cells}
    table = pa.table({name: _column(name, column, photos[name]) for name, column in cells.items()})
    columns, holding = check_columns(columns or {}), [name for name in cells if photos[name]]
    if holding and not by_name and "image_id" not in columns:
        columns = {**columns, "image_id": Fields(columns).match(holding).get("image_id", holding)[0]}
    return raw_table(table, columns), {name: photo for found in photos.values() for name, photo in found.items()}


def _column(name: str, cells: pd.Series | pa.ChunkedArray, photos: InHand) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.ChunkedArray):
        if "binary" not in str(cells.type):
            return cells
    elif cells.dtype != object:
        with suppress(pa.ArrowException):
            return pa.array(cells)
    names: dict[object, str] = {}
    values = []
    for row, cell in enumerate(cells, 1):
        value = _value(cell)
        if isinstance(value, bytes | Image.Image) or (isinstance(value, np.ndarray) and value.ndim > 1):
            key = xxhash.xxh3_128_digest(value) if isinstance(value, bytes) else id(value)
            label = names.setdefault(key, f"The {name} of row {row}")
            photos[label] = partial(_value, cell) if isinstance(value, bytes) else value  # No second copy is held.
            value = label
        values.append(value)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Several types, or text that is not valid.
        empty = pd.Series(values, dtype=object).isna()
        return pa.array([str(value).encode(errors="replace").decode() for value in values], mask=empty.to_numpy())


def _value(cell: Any) -> Any:
    value = cell.as_py() if isinstance(cell, pa.Scalar) else cell
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # As `datasets` stores an image.
        return value["bytes"] or value["path"]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def extended(data: Any, count: int, renamed: Mapping[str, str], added: pa.Table) -> Any:
    """The first `count` rows of `data` with more columns, as a table of its own kind. A list becomes a DataFrame."""
    if isinstance(data, pa.Table):
        names = [renamed.get(name, name) for name in data.column_names]
        return pa.table([*data[:count].columns, *added.columns], [*names, *added.column_names])
    if isinstance(data, pd.DataFrame | list):
        frame = pd.DataFrame(data).iloc[:count].rename(columns=dict(renamed))
        return frame.assign(**{name: column.array for name, column in added.to_pandas().items()})
    from datasets import Dataset, concatenate_datasets

    return concatenate_datasets([data.select(range(count)).rename_columns(dict(renamed)), Dataset(added)], axis=1)
