"""Read Excel workbooks."""

import io

import numpy as np
import pyarrow as pa

from updn.data.files import SourceFile
from updn.data.tables.columns import Fields
from updn.data.tables.readers.delimited import HEADER_SEARCH, Header, best_header, grid_sheet
from updn.data.tables.readers.sheet import Sheet, columns_of, text_of
from updn.data.tables.split_names import split_in
from updn.errors import UpdnError, brief


def workbook_sheet(file: SourceFile, fields: Fields) -> Sheet:
    """The one worksheet that has the table, or all that have it, if each is named after a split."""
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        pages = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise UpdnError(f"{file.label}: not a whole Excel workbook ({brief(error)}).") from error
    sheets = {name: _sheet(file.label, rows, fields) for name, rows in pages.items()}
    tables = {name: sheet for name, sheet in sheets.items() if len(sheet) and fields.fits(sheet.columns)}
    if len(tables) <= 1:
        return max((tables or sheets).values(), key=lambda sheet: len(fields.match(sheet.columns)))
    if not all(map(split_in, tables)):
        raise UpdnError(
            f"{file.label}: the worksheets {', '.join(tables)} could each be the table. "
            "Keep one, or name each after its split."
        )
    for sheet in tables.values():
        sheet.require_whole()
    records = [[{"split": name} | row for row in pa.table(sheet.columns).to_pylist()] for name, sheet in tables.items()]
    places = [f"{place} of {name}" for name, sheet in tables.items() for place in sheet.places]
    return Sheet(file.label, "row", np.array(places), columns_of(records), delimiter=",")


def _sheet(label: str, values: list[list], fields: Fields) -> Sheet:
    # A workbook has no whole numbers: it shows 2.0 as 2.
    rows = [[f"{cell:.15g}" if isinstance(cell, float) else text_of(cell) or "" for cell in row] for row in values]
    header = best_header((Header(row, number, ",") for number, row in enumerate(rows[:HEADER_SEARCH], 1)), fields)
    body = pa.array(rows[header.lines :], pa.list_(pa.string()))
    return grid_sheet(label, header, [(body, np.arange(len(body)) + header.lines + 1)], "row")
