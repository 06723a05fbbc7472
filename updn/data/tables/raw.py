"""A table of questions to answer, with every row and column as the user wrote it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from updn.data.tables.columns import Fields, check_columns, split_in
from updn.data.tables.finding import Part, find_parts
from updn.data.tables.layouts import open_part
from updn.data.tables.readers import arrow_sheet
from updn.data.tables.sheet import Sheet, no_collection
from updn.errors import UpdnError, unknown


@dataclass
class RawTable:
    table: pa.Table
    questions: list[str]
    images: list[str]  # As they are named. A missing one is "".
    where: list[str]
    faults: dict[int, str]  # Why some rows can't be answered.


@no_collection()
def read_raw_table(source: str | Path, columns: Mapping[str, str] | None = None, split: str | None = None) -> RawTable:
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


def raw_table(table: pa.Table, columns: Mapping[str, str] | None = None) -> RawTable:
    """The same for a table in memory."""
    return _checked(table, [arrow_sheet("The table", table, Fields(check_columns(columns)))])


def _read_part(part: Part, columns: Mapping[str, str], split: str | None) -> tuple[pa.Table, Sheet]:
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
    raw = RawTable(table, [], [], [], {})
    for sheet in sheets:
        sheet.require(sheet.fields.needed)
        raw.questions += sheet.texts(sheet.column("question"))
        raw.images += sheet.ids(sheet.column("image_id"))
        raw.faults |= {len(raw.where) + row: fault for row, fault in sheet.faults.items()}
        raw.where += sheet.wheres()
    for row, question in enumerate(raw.questions):
        if not question:
            raw.faults.setdefault(row, "the question is empty")
        if not raw.images[row]:
            raw.faults.setdefault(row, "no image is named")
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
