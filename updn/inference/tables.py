"""The table that `predict` answers, with every row and column as the user wrote it, and where answers may be saved."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash
from PIL import Image

from updn.data.columns import Fields, check_columns, split_in
from updn.data.predictions import FORMATS
from updn.data.tables.finding import Part, find_parts
from updn.data.tables.layouts import open_part
from updn.data.tables.readers import arrow_sheet
from updn.data.tables.sheet import Sheet, no_collection
from updn.errors import UpdnError, unknown
from updn.inference.answerer import question_fault
from updn.options import EvaluateOptions, PredictOptions
from updn.outputs import check_output
from updn.sources import Columns, Source, local_path

_MODEL_FILES = ("*config.json", "*.index.json", "*token*.json", "vocab.json", "results.json", "private", "extractor")

InHand = dict[str, Callable[[], Any]]  # The photos that a table in memory holds, by name.


@dataclass
class RawTable:
    table: pa.Table
    questions: list[str]
    images: list[str]  # As they are named. A missing one is "".
    faults: dict[int, str]  # Why some rows can't be answered.


@no_collection()
def read_raw_table(source: Source, columns: Columns | None = None, split: str | None = None) -> RawTable:
    """All rows of a file, or of one split of a folder or a Hub data set."""
    columns = check_columns(columns)
    parts = find_parts(source, Fields(columns)).parts
    splits = list(dict.fromkeys(part.split or "train" for part in parts))
    if split is None and len(splits) > 1:
        raise UpdnError(f"{source} has several splits. Pass one file, or name one with --split: {', '.join(splits)}.")
    wanted = split
    if split and split not in splits:
        wanted = split_in(split) or split
    chosen = [part for part in parts if part.split in (wanted, None)] or parts
    shown, asked = zip(*(_read_part(part, columns, wanted) for part in chosen), strict=True)
    raw = _checked(pa.concat_tables(shown, promote_options="permissive"), asked)
    if not raw.questions:
        raise unknown(f"split of {source}", split, splits) if split else UpdnError(f"{source}: no questions here.")
    return raw


def _read_part(part: Part, columns: Columns, split: str | None) -> tuple[pa.Table, Sheet]:
    """A part's rows in one split, as they are given back and as they are asked."""
    written, layout = open_part(part, columns)
    sheet = layout.prepare(written)
    shown = written if sheet.fields.fits(written.columns) else sheet
    table = pa.table({name: _array(cells) for name, cells in shown.columns.items()})
    if not split:
        return table, sheet
    column = sheet.column("split")
    splits = [split_in(text) if column else part.split or "train" for text in sheet.texts(column)]
    rows = [row for row, name in enumerate(splits) if name == split]
    return table.take(pa.array(rows, pa.int64())), sheet.take(rows)


def _checked(table: pa.Table, sheets: Iterable[Sheet]) -> RawTable:
    raw = RawTable(table, [], [], {})
    for sheet in sheets:
        sheet.require(sheet.fields.needed)
        start = len(raw.questions)
        raw.questions += sheet.texts(sheet.column("question"))
        raw.images += sheet.ids(sheet.column("image_id"))
        raw.faults |= {start + row: f"{fault[0].upper()}{fault[1:]}." for row, fault in sheet.faults.items()}
    for row, question in enumerate(raw.questions):
        fault = question_fault(question) if raw.images[row] else "No image is named."
        if fault:
            raw.faults.setdefault(row, fault)
    return raw


def _array(cells: Any) -> pa.Array:
    """Values as they are if they share one type, and otherwise as JSON."""
    if not isinstance(cells, list):
        return cells
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(cells)
        if array.to_pylist() == cells:
            return array
    texts = [one if one is None or isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in cells]
    return pa.array(texts, pa.string())


def read_frame(data: Any, columns: Columns | None, by_name: bool) -> tuple[RawTable, InHand]:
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
    columns = check_columns(columns)
    holding = [name for name in cells if photos[name]]
    if holding and not by_name and "image_id" not in columns:
        columns = {**columns, "image_id": Fields(columns).match(holding).get("image_id", holding)[0]}
    raw = _checked(table, [arrow_sheet("The table", table, Fields(columns))])
    return raw, {name: photo for found in photos.values() for name, photo in found.items()}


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
            photos[label] = partial(_value, cell)  # No second copy is held.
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


def extended(data: Any, renamed: dict[str, str], added: pa.Table) -> Any:
    """The first rows of `data` beside `added`, as a table of its own kind. A list becomes a DataFrame."""
    count = len(added)
    if isinstance(data, pa.Table):
        own = data[:count].rename_columns(renamed)
        return pa.table(own.columns + added.columns, own.column_names + added.column_names)
    if isinstance(data, pd.DataFrame | list):
        frame = pd.DataFrame(data).iloc[:count].rename(columns=renamed)
        return frame.assign(**{name: column.array for name, column in added.to_pandas().items()})
    from datasets import Dataset, concatenate_datasets

    return concatenate_datasets([data.select(range(count)).rename_columns(renamed), Dataset(added)], axis=1)


def check_table_output(
    path: Source, option: str, options: PredictOptions | EvaluateOptions, others: Iterable[object] = ()
) -> Path:
    """`check_output`, where a table that only lies in the folder of the model, the data or the photos is no input."""
    model, data, images = map(local_path, (options.model, options.data, options.images))

    def inputs() -> Iterator[object]:
        yield from [options.features, *others]
        yield from (
            one for one in (model, data, images) if one and (one.is_file() or Path(path).suffix.lower() not in FORMATS)
        )
        if model:
            yield from (file for pattern in _MODEL_FILES for file in model.glob(pattern))
        if images:
            yield from images.rglob("*.parquet")
        if data:
            yield data.parent / "images"
            parts = find_parts(data, Fields(check_columns(options.columns))).parts
            yield from (file.label for part in parts for file in part.files)

    return check_output(path, overwrite=options.overwrite, inputs=inputs(), option=option)
