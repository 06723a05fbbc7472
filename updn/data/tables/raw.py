"""A table of questions to answer, with every row and column as the user wrote it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.tables.columns import Fields, check_columns
from updn.data.tables.finding import Part, find_parts
from updn.data.tables.readers.sheet import Cells, Sheet, id_text
from updn.data.tables.rows import MAX_TEXT, open_part
from updn.data.tables.split_names import split_in
from updn.errors import UpdnError, unknown


@dataclass(frozen=True)
class RawTable:
    table: pa.Table
    questions: list[str]
    images: list[str]  # As they are named. A missing one is "".
    where: list[str]
    faults: dict[int, str]  # Why some rows can't be answered.


def read_raw_table(source: str | Path, columns: Mapping[str, str] | None = None, split: str | None = None) -> RawTable:
    """All rows of a file, or of one split of a folder or a Hub data set."""
    columns = check_columns(columns or {})
    parts = find_parts(source, Fields(columns)).parts
    splits = list(dict.fromkeys(part.split or "train" for part in parts))
    if split is None and len(splits) > 1:
        raise UpdnError(f"{source} has several splits. Pass one file, or name one with --split: {', '.join(splits)}.")
    wanted = split and (split if split in splits else split_in(split) or split)
    chosen = [part for part in parts if part.split in (wanted, None)] or parts
    raws = [_read(part, columns, wanted) for part in (chosen if wanted else parts)]
    if not sum(len(raw.table) for raw in raws):
        raise unknown(f"split of {source}", split, splits) if split else UpdnError(f"{source}: no questions here.")
    starts = np.cumsum([0, *(len(raw.table) for raw in raws)]).tolist()
    return RawTable(
        pa.concat_tables([raw.table for raw in raws], promote_options="permissive"),
        [question for raw in raws for question in raw.questions],
        [image for raw in raws for image in raw.images],
        [where for raw in raws for where in raw.where],
        {start + row: fault for start, raw in zip(starts, raws, strict=False) for row, fault in raw.faults.items()},
    )


def raw_table(table: pa.Table, columns: Mapping[str, str] | None = None) -> RawTable:
    """The same for a table in memory."""
    cells = dict(zip(table.column_names, table.columns, strict=True))
    sheet = Sheet("The table", "row", np.arange(len(table)) + 1, cells)
    return _raw(sheet, sheet, Fields(check_columns(columns or {})))


def _read(part: Part, columns: Mapping[str, str], split: str | None) -> RawTable:
    sheet, layout, fields = open_part(part, columns)
    prepared = layout.prepare(sheet)
    shown = sheet if {"question", "image_id"} <= fields.match(sheet.columns).keys() else prepared
    if split:
        names = fields.match(prepared.columns).get("split")
        splits = [split_in(str(value)) for value in prepared.values(names[0])] if names else [part.split or "train"]
        rows = np.flatnonzero(np.broadcast_to(np.array(splits, object) == split, len(prepared)))
        shown, prepared = _taken(shown, rows), _taken(prepared, rows)
    return _raw(shown, prepared, fields)


def _taken(sheet: Sheet, rows: np.ndarray) -> Sheet:
    columns = {
        name: [cells[row] for row in rows] if isinstance(cells, list) else cells.take(rows)
        for name, cells in sheet.columns.items()
    }
    faults = {place: sheet.faults[row] for place, row in enumerate(rows.tolist()) if row in sheet.faults}
    return replace(sheet, places=sheet.places[rows], columns=columns, faults=faults)


def _raw(shown: Sheet, sheet: Sheet, fields: Fields) -> RawTable:
    table = pa.table({name: _array(cells) for name, cells in shown.columns.items()})
    found = fields.require(sheet.columns, sheet.label, fields.needed)
    questions, images = (sheet.text(sheet.choose(found[key], key)) for key in ("question", "image_id"))
    questions, images = questions.fill_null(""), id_text(images).fill_null("")
    sheet.flag(pc.equal(questions, ""), "the question is empty")
    sheet.flag(pc.greater(pc.utf8_length(questions), MAX_TEXT), f"the question is over {MAX_TEXT:,} characters")
    sheet.flag(pc.equal(images, ""), "no image is named")
    return RawTable(table, questions.to_pylist(), images.to_pylist(), sheet.wheres().to_pylist(), sheet.faults)


def _array(cells: Cells) -> pa.Array | pa.ChunkedArray:
    """Nested values as they are if they share one type, and otherwise as JSON."""
    if not isinstance(cells, list):
        return cells
    try:
        if (array := pa.array(cells)).to_pylist() == cells:
            return array
    except (pa.ArrowException, OverflowError):
        pass
    texts = [one if one is None or isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in cells]
    return pa.array(texts, pa.string())
