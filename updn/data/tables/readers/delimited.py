"""Read text tables: CSV, TSV and the like. Every cell stays the text that it is."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.files import SourceFile, lines_of
from updn.data.tables.columns import Fields
from updn.data.tables.readers.sheet import AT_ONCE, Sheet
from updn.errors import UpdnError

Grid = Iterable[tuple[pa.ListArray, np.ndarray]]  # Batches of rows of cells, with the line on which each row starts.

HEADER_SEARCH = 30  # Lines in which the header may stand, below any title.
_LINE_END = re.compile(r"\r\n|\r|\n")
_ID = re.compile(r" *(\S*\d\S*|\S+\.[A-Za-z]{3,4})")
# VQA-Med's files have no header. Their columns, by their number.
_VQA_MED = {3: ["image", "question", "answer"], 4: ["image", "category", "question", "answer"]}


class Header(NamedTuple):
    names: list[str]
    lines: int  # Those before the first row.
    delimiter: str


def best_header(candidates: Iterable[Header], fields: Fields) -> Header:
    """The first line that has all that is needed, or else the one with the most known column names."""

    def rank(header: Header) -> tuple[int, ...]:
        known, whole = len(fields.match(header.names)), fields.fits(header.names)
        return whole, -header.lines if whole else known, len(header.names), -header.lines

    best = max(candidates, key=rank, default=Header([], 0, ","))
    names = [name.strip() for name in best.names]
    while names and not names[-1]:
        names.pop()
    return best._replace(names=names)


def find_header(lines: Sequence[str], fields: Fields) -> Header:
    lines = [line[:20_000].replace("\0", "") for line in lines[:HEADER_SEARCH]]
    header = best_header(
        (
            Header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), number, delimiter)
            for (number, line), delimiter in itertools.product(enumerate(lines, 1), ",;\t|")
        ),
        fields,
    )
    first = next((line.split("|") for line in lines if line.strip()), [])
    if not fields.fits(header.names) and len(first) in _VQA_MED and first[-2].rstrip().endswith("?"):
        return Header(_VQA_MED[len(first)], 0, "|")
    if fields.bare and not fields.match(header.names) and len(header.names) == 1:
        return Header([fields.bare], 0, "\t")
    return header


def delimited_sheet(file: SourceFile, fields: Fields) -> Sheet:
    lines = lines_of(file.text())
    header = find_header(list(itertools.islice(lines, HEADER_SEARCH)), fields)
    if not all(key in fields.match(header.names) for key in fields.needed):
        return grid_sheet(file.label, header, [])  # The caller says what is missing.
    # Tabs and bars are often written with no quoting, so that a quote is only a quote.
    if header.delimiter in "\t|" and not (sheet := grid_sheet(file.label, header, _split(lines, header))).faults:
        return sheet
    return grid_sheet(file.label, header, _quoted(lines, header, file.label))


def _body(lines: IO[str], header: Header) -> Iterator[str]:
    lines.seek(0)
    return itertools.islice(lines, header.lines, None)


def _split(lines: IO[str], header: Header) -> Grid:
    """One row a line. Only a cell that is quoted as a whole loses its quotes."""
    body, start = _body(lines, header), header.lines + 1
    while batch := list(itertools.islice(body, AT_ONCE)):
        rows = pc.split_pattern(pc.utf8_rtrim(pa.array(batch, pa.string()), "\r\n"), header.delimiter)
        cells = rows.values
        if pc.any(quoted := pc.match_substring_regex(cells, r'^ *"([^"]|"")*"$')).as_py():
            bare = pc.replace_substring(pc.utf8_slice_codeunits(pc.utf8_ltrim(cells, " "), 1, -1), '""', '"')
            rows = pa.ListArray.from_arrays(rows.offsets, pc.if_else(quoted, bare, cells))
        yield rows, np.arange(start, start := start + len(batch))


def _quoted(lines: IO[str], header: Header, label: str) -> Grid:
    reader = csv.reader(_body(lines, header), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        rows: list[list[str]] = []
        before, fault = reader.line_num, None
        try:
            rows.extend(itertools.islice(reader, AT_ONCE))
        except csv.Error as error:
            fault = str(error)
        spans = np.ones(len(rows), np.int64)
        if reader.line_num - before != len(rows):
            spans += np.array([len(_LINE_END.findall(" ".join(row))) for row in rows], np.int64)
        starts = header.lines + before + 1 + np.concatenate([[0], np.cumsum(spans)])
        line = starts[-1]
        if (merged := next((row for row in np.flatnonzero(spans > 1) if _is_merged(rows[row], header)), -1)) >= 0:
            line, fault = starts[merged], "a quote that opens here takes in the next row"
        if fault:
            raise UpdnError(f"{label}, line {line}: broken quoting ({fault}). Quote the cell, and double its quotes.")
        if not rows:
            return
        yield pa.array(rows, pa.list_(pa.string())), starts[:-1]


def _is_merged(cells: list[str], header: Header) -> bool:
    """Whether a row of several lines is several rows, which two stray quotes have made one."""
    lines = [line.split(header.delimiter) for line in _LINE_END.split(header.delimiter.join(cells)) if line]
    if len(lines) < 2 or any(len(line) != len(header.names) for line in lines):
        return False
    # Text has commas of its own, so there it takes a column of ids or file names, line after line.
    return header.delimiter == "\t" or any(all(map(_ID.fullmatch, column)) for column in zip(*lines, strict=True))


def grid_sheet(label: str, header: Header, grid: Grid, unit: str = "line") -> Sheet:
    """The rows under a header, without empty ones and repeats of the header."""
    width, count = len(header.names), 0
    pieces: list[list[pa.Array]] = [[] for _ in header.names]
    places, faults = [np.zeros(0, np.int64)], {}
    for rows, lines in grid:
        cells, offsets = rows.values, rows.offsets.to_numpy()
        starts, lengths, trimmed = offsets[:-1], np.diff(offsets), pc.utf8_trim_whitespace(cells)
        filled = np.concatenate([[0], np.cumsum(pc.binary_length(trimmed).to_numpy() > 0)])
        kept = filled[offsets[1:]] > filled[starts]
        broken = (lengths < width) | (filled[offsets[1:]] > filled[starts + np.minimum(lengths, width)])
        repeats = np.flatnonzero(~broken)
        for place, name in enumerate(header.names):
            repeats = repeats[pc.equal(trimmed.take(starts[repeats] + place), name).to_numpy(zero_copy_only=False)]
        kept[repeats] = False
        for row, length in zip(np.flatnonzero(broken[kept]).tolist(), lengths[kept & broken].tolist(), strict=True):
            faults[count + row] = f"{length} cells, where the header has {width}" + (
                f". A cell that holds {header.delimiter!r} must be in quotes" if unit == "line" else ""
            )
        for place, column in enumerate(pieces):
            column.append(cells.take(pa.array(starts[kept] + place, mask=lengths[kept] <= place)))
        places.append(lines[kept])
        count += len(places[-1])
    sheet = Sheet(label, unit, np.concatenate(places), {}, faults, header.delimiter)
    for name, column in zip(header.names, pieces, strict=True):
        while name in sheet.columns:
            name += "_"
        sheet.columns[name] = pa.chunked_array(column, pa.string())
    return sheet
