"""One reader for each file format. Each gives a `Sheet`, in which a cell stays the text that it was written as."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import xxhash

from updn.data.columns import Fields, split_in
from updn.data.files import SourceFile, decode, lines_of
from updn.data.image_names import LATIN_1, image_keys
from updn.data.tables.sheet import Sheet, columns_of, text_of
from updn.errors import UpdnError, brief
from updn.sources import Columns

TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def read_sheet(file: SourceFile, fields: Fields) -> Sheet:
    """A file's table. `fields` tell its header from any title above it."""
    if file.suffix == ".parquet":
        return _parquet_sheet(file, fields)
    if file.suffix == ".xlsx":
        return _workbook_sheet(file, fields)
    if file.suffix in (".csv", ".tsv"):
        return _delimited_sheet(file, fields)
    if file.suffix in (".json", ".jsonl", ".ndjson") or _start(file).lstrip().startswith(("[", "{")):
        return _json_sheet(file, fields)
    if file.suffix == ".txt":
        return _delimited_sheet(file, fields)
    raise UpdnError(f"{file.label}: a table must be in one of {', '.join(TABLE_SUFFIXES)}, gzipped or not.")


def is_table(file: SourceFile, fields: Fields) -> bool:
    """Whether a file in a folder is a table to read. Notes, lists and features share some of the suffixes."""
    if file.suffix == ".txt":
        start = _start(file)  # A folder of photos may have a file of numbers beside each.
        return any(map(str.isalpha, start)) and fields.fits(_text_header(start.splitlines(), fields).names)
    if file.suffix == ".xlsx":
        return fields.fits(_workbook_sheet(file, fields).columns)
    return file.is_short_tsv() if file.suffix == ".tsv" else file.suffix in TABLE_SUFFIXES


def _start(file: SourceFile) -> str:
    with file.open() as stream:
        return decode(stream.read(100_000))


# Text tables and workbooks

_Grid = Iterable[tuple[int, list[Any]]]  # The line on which each row starts, and its cells.

_HEADER_SEARCH = 30  # Lines in which the header may stand, below any title.
_QUOTED = re.compile(r' *"((?:[^"]|"")*)"')
_ID = re.compile(r" *(\S*\d\S*|\S+\.[A-Za-z]{3,4})")
# VQA-Med's files have no header. Their columns, by their number.
_VQA_MED = {3: ["image", "question", "answer"], 4: ["image", "category", "question", "answer"]}


class _Header(NamedTuple):
    names: list[str]
    lines: int  # Those before the first row.
    delimiter: str


def _best_header(candidates: Iterable[_Header], fields: Fields) -> _Header:
    """The first line that has all that is needed, or else the one with the most known column names."""

    def rank(header: _Header) -> tuple[int, ...]:
        if fields.fits(header.names):
            return 1, -header.lines, len(header.names)
        return 0, len(fields.match(header.names)), len(header.names), -header.lines

    best = max(candidates, key=rank, default=_Header([], 0, ","))
    names = [name.strip() for name in best.names]
    while names and not names[-1]:
        names.pop()
    return best._replace(names=names)


def _text_header(lines: list[str], fields: Fields) -> _Header:
    lines = [line[:20_000].replace("\0", "") for line in lines[:_HEADER_SEARCH]]
    candidates = [
        _Header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), number, delimiter)
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
    ]
    header = _best_header(candidates, fields)
    first = next((line.split("|") for line in lines if line.strip()), [])
    if not fields.fits(header.names) and len(first) in _VQA_MED and first[-2].rstrip().endswith("?"):
        return _Header(_VQA_MED[len(first)], 0, "|")
    if fields.bare and not fields.match(header.names) and len(header.names) == 1:
        return _Header([fields.bare], 0, "\t")
    return header


def _delimited_sheet(file: SourceFile, fields: Fields) -> Sheet:
    lines = lines_of(file.text())
    header = _text_header(lines, fields)
    if not all(key in fields.match(header.names) for key in fields.needed):
        lines = []  # The caller says what is missing.
    body = lines[header.lines :]
    if header.delimiter in "\t|":  # These are often written with no quoting, so that a quote is only a quote.
        sheet = _grid_sheet(file.label, "line", header, _unquoted_grid(body, header), fields)
        if not sheet.faults:
            return sheet
    return _grid_sheet(file.label, "line", header, _quoted_grid(body, header, file.label), fields)


def _unquoted_grid(lines: list[str], header: _Header) -> _Grid:
    """One row a line. Only a cell that is quoted as a whole loses its quotes."""
    for number, line in enumerate(lines, header.lines + 1):
        cells = line.rstrip("\r\n").split(header.delimiter)
        yield number, list(map(_without_quotes, cells)) if '"' in line else cells


def _without_quotes(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _quoted_grid(lines: list[str], header: _Header, label: str) -> _Grid:
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    start = header.lines + 1
    try:
        for cells in reader:
            end = header.lines + reader.line_num
            if end > start and _is_merged(cells, header):
                raise csv.Error("a quote that opens here takes in the next row")
            yield start, cells
            start = end + 1
    except csv.Error as error:
        raise UpdnError(
            f"{label}, line {start}: broken quoting ({error}). Quote the cell, and double its quotes."
        ) from None


def _is_merged(cells: list[str], header: _Header) -> bool:
    """Whether a row of several lines is several rows, which two stray quotes have made one."""
    lines = [line.split(header.delimiter) for line in re.findall(r"[^\r\n]+", header.delimiter.join(cells))]
    if len(lines) < 2 or any(len(line) != len(header.names) for line in lines):
        return False
    # Text has commas of its own, so there it takes a column of ids or file names, line after line.
    return header.delimiter == "\t" or any(all(map(_ID.fullmatch, column)) for column in zip(*lines, strict=True))


def _grid_sheet(label: str, unit: str, header: _Header, grid: _Grid, fields: Fields) -> Sheet:
    """The rows under a header, without empty ones and repeats of the header."""
    names = header.names
    width = len(names)
    advice = f". A cell that holds {header.delimiter!r} must be in quotes" if unit == "line" else ""
    places: list[int] = []
    faults = {}
    kept: list[Any] = []  # All cells, row after row.
    for place, cells in grid:
        first = cells[0].strip() if cells else ""
        if not first and not "".join(cells).strip():
            continue
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                faults[len(places)] = f"{len(cells)} cells, where the header has {width}{advice}"
            cells = (cells + [None] * width)[:width]
        if len(places) in faults or first != names[0] or [cell.strip() for cell in cells] != names:
            places.append(place)
            kept += cells
    columns = {}
    for number, name in enumerate(names):
        while name in columns:
            name += "_"
        columns[name] = kept[number::width]
    return Sheet(label, unit, places, columns, fields, faults, header.delimiter)


def _workbook_sheet(file: SourceFile, fields: Fields) -> Sheet:
    """The one worksheet that has the table, or all that have it, if each is named after a split."""
    import python_calamine

    sheets = {}
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        for name in book.sheet_names:
            values = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            sheets[name] = _worksheet(file.label, values, fields)
    except python_calamine.CalamineError as error:
        raise UpdnError(f"{file.label}: not a whole Excel workbook ({brief(error)}).") from error
    tables = {name: sheet for name, sheet in sheets.items() if len(sheet) and fields.fits(sheet.columns)}
    if len(tables) <= 1:
        return max((tables or sheets).values(), key=lambda sheet: len(sheet.found))
    if not all(map(split_in, tables)):
        raise UpdnError(
            f"{file.label}: the worksheets {', '.join(tables)} could each be the table. "
            "Keep one, or name each after its split."
        )
    places = []
    records = []
    for name, sheet in tables.items():
        sheet.refuse_bad_rows()
        places += [f"{place} of {name}" for place in sheet.places]
        records += [{"split": name} | record for record in pa.table(sheet.columns).to_pylist()]
    return Sheet(file.label, "row", places, columns_of(records), fields, delimiter=",")


def _worksheet(label: str, values: list[list[Any]], fields: Fields) -> Sheet:
    # A workbook has no whole numbers: it shows 2.0 as 2.
    rows = [[f"{cell:.15g}" if isinstance(cell, float) else text_of(cell) for cell in row] for row in values]
    grid = list(enumerate(rows, 1))
    header = _best_header([_Header(cells, number, ",") for number, cells in grid[:_HEADER_SEARCH]], fields)
    return _grid_sheet(label, "row", header, grid[header.lines :], fields)


# JSON and JSON Lines

_DECODER = msgspec.json.Decoder(float_hook=str)  # A number such as 2.50 stays as it is written.


def parse_json(text: str, label: str) -> Any:
    value = _parse(text)
    if isinstance(value, json.JSONDecodeError):
        raise UpdnError(f"{label}, line {value.lineno}, column {value.colno}: broken JSON ({value.msg}).")
    return value


def _parse(text: str) -> Any:
    """Strict JSON, and also the NaN and the halves of surrogate pairs that Python writes.

    Broken JSON gives its error as the value, since in JSON Lines that is only one bad row.
    """
    try:
        return _DECODER.decode(text)
    except (msgspec.DecodeError, RecursionError):
        pass
    try:
        value = json.loads(text, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name)
        # Python keeps the bytes of a Latin-1 file name as such halves. Any other is a character that was cut.
        mended = json.dumps(value, ensure_ascii=False).translate(LATIN_1)
        return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", mended))
    except json.JSONDecodeError as error:
        return error
    except (RecursionError, ValueError):
        return json.JSONDecodeError("nested too deeply, or a number is too long", text, 0)


def _json_sheet(file: SourceFile, fields: Fields) -> Sheet:
    text = file.text()
    if _is_json_lines(text):
        lines = {number: _parse(line.rstrip()) for number, line in enumerate(lines_of(text), 1) if not line.isspace()}
        return replace(records_sheet(file.label, lines.values(), fields), unit="line", places=list(lines))
    content = parse_json(text, file.label)
    id_lists: dict[str, list[Any]] = {}
    if isinstance(content, dict):
        content, id_lists = _records_in(content, fields)
    if not isinstance(content, list):
        raise UpdnError(f"{file.label}: expected a list of records, or an object that holds one such list.")
    return replace(records_sheet(file.label, content, fields), id_lists=id_lists)


def _is_json_lines(text: str) -> bool:
    """Whether the first line opens an object, and no list that goes on below it."""
    found = re.match(r"\s*(\{[^\r\n]*+)[\r\n]\s*\{", text)
    return found is not None and ("[" not in found[1] or found[1].rstrip().endswith("}"))


def _records_in(content: dict[str, Any], fields: Fields) -> tuple[list[Any] | None, dict[str, list[Any]]]:
    """The records of an object, and any lists of ids beside them."""
    lists = {name: value for name, value in content.items() if isinstance(value, list) and value}
    tables = {name: value for name, value in lists.items() if isinstance(value[0], dict)}
    ids = {name: value for name, value in lists.items() if isinstance(value[0], int | str)}
    found = fields.match(content)
    if fields.fits(content) and "questions" not in tables:
        if all(isinstance(value, dict) for value in content.values()):  # Column by column, as pandas writes it,
            rows = next(iter(content.values()))
            return [{name: column.get(row) for name, column in content.items()} for row in rows], {}
        if len(lists) == len(content) and len(set(map(len, lists.values()))) == 1:  # or as lists.
            return [dict(zip(content, row, strict=True)) for row in zip(*content.values(), strict=True)], {}
        return [content], {}
    names_image = any(isinstance(content[name], str | int) for name in found.get("image_id", ()))
    if names_image or (found and not lists):  # One record, which lacks a needed field.
        return [content], {}
    if "questions" in tables or len(tables) == 1:
        return tables.get("questions") or next(iter(tables.values())), ids
    if lists:
        return [] if ids and not tables else None, ids
    keyed = {key: value if isinstance(value, dict) else {fields.bare: value} for key, value in content.items()}
    return [{"question_id": key} | record for key, record in keyed.items() if None not in record] or None, {}


def records_sheet(label: str, values: Iterable[Any], fields: Fields) -> Sheet:
    records = list(values)
    faults = {}
    for row, value in enumerate(records):
        if isinstance(value, Mapping):
            continue
        records[row] = {}
        if isinstance(value, json.JSONDecodeError):
            faults[row] = f"broken JSON at column {value.colno} ({value.msg})"
        elif fields.bare:
            records[row] = {fields.bare: value}
        else:
            faults[row] = "expected an object"
    return Sheet(label, "record", range(1, len(records) + 1), columns_of(records), fields, faults)


# Parquet


def embedded_photos(file: SourceFile, columns: Columns) -> Iterator[tuple[str, str, bytes]]:
    """Each row's place, the image id that its question gets, and its photo."""
    with _open_parquet(file) as parquet:
        images = _image_columns(parquet)
        if not images:
            raise UpdnError(f"{file.label} holds no images. Pass --features STORE or --images FOLDER.")
        sheet = _parquet_sheet(file, Fields(columns))
        keys = image_keys(sheet.ids(sheet.column("image_id")))
        photos = _images(parquet, sheet.fields.match(images).get("image_id", images)[0])
        for where, key, (name, content) in zip(sheet.wheres(), keys, photos, strict=True):
            yield where, key or name, content


def _parquet_sheet(file: SourceFile, fields: Fields) -> Sheet:
    """Embedded images are left unread, unless no other column names them."""
    with _open_parquet(replace(file, opener=file.seeker or file.opener)) as parquet:
        schema = parquet.schema_arrow
        texts = [one.name for one in schema if not re.search(r"(^|: )(large_)?binary\b", str(one.type))]
        sheet = arrow_sheet(file.label, parquet.read(texts), fields)
        images = fields.match(_image_columns(parquet)).get("image_id")
    if "ClassLabel" in str(schema.metadata):
        from datasets import Features

        for name, feature in Features.from_arrow_schema(schema).items():
            classes = getattr(getattr(feature, "feature", feature), "names", None)  # A list has its item's.
            if classes:
                sheet.columns[name] = _labelled(sheet.values(name), classes)
    if images and "image_id" not in sheet.found:
        with _open_parquet(file) as parquet:
            sheet.columns[images[0]] = [name for name, _ in _images(parquet, images[0])]
        sheet.columns = {name: sheet.columns[name] for name in schema.names if name in sheet.columns}
    return sheet


def arrow_sheet(label: str, table: pa.Table, fields: Fields) -> Sheet:
    columns = {name: table[name] for name in table.column_names}
    return Sheet(label, "row", range(1, len(table) + 1), columns, fields)


@contextmanager
def _open_parquet(file: SourceFile) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except (pa.ArrowException, IndexError) as error:
            raise UpdnError(f"{file.label}: not a whole Parquet file ({brief(error)}).") from error


def _image_columns(parquet: Any) -> list[str]:
    """Those of bare bytes, and those of images as `datasets` stores them."""
    pattern = r"(large_)?binary|struct<(path: \w+, )?bytes: "
    return [one.name for one in parquet.schema_arrow if re.match(pattern, str(one.type))]


def _images(parquet: Any, column: str) -> Iterator[tuple[str, bytes]]:
    """Each image's name and content. The name is a hash of the content or, if that is not embedded, the path."""
    for batch in parquet.iter_batches(64, columns=[column]):
        for cell in batch[0].to_pylist():
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            if image["bytes"]:
                yield f"image-{xxhash.xxh3_128_hexdigest(image['bytes'])}", image["bytes"]
            else:
                yield image.get("path") or "", b""


def _labelled(value: Any, classes: list[str]) -> Any:
    if isinstance(value, list):
        return [_labelled(one, classes) for one in value]
    if isinstance(value, int):
        return classes[value] if value >= 0 else None
    return value
