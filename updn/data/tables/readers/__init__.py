"""One reader for each file format. Each gives a `Sheet`, and knows nothing of what its columns mean."""

from updn.data.files import SourceFile, decode
from updn.data.tables.columns import Fields
from updn.data.tables.readers.delimited import delimited_sheet, find_header
from updn.data.tables.readers.json_files import json_sheet
from updn.data.tables.readers.sheet import Sheet
from updn.data.tables.readers.workbooks import workbook_sheet
from updn.errors import UpdnError

TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def read_sheet(file: SourceFile, fields: Fields) -> Sheet:
    """A file's table. `fields` tell its header from any title above it."""
    if file.suffix == ".parquet":
        from updn.data.tables.parquet import parquet_sheet

        return parquet_sheet(file, fields)
    if file.suffix == ".xlsx":
        return workbook_sheet(file, fields)
    if file.suffix in (".csv", ".tsv"):
        return delimited_sheet(file, fields)
    if file.suffix in (".json", ".jsonl", ".ndjson") or _start(file).lstrip().startswith(("[", "{")):
        return json_sheet(file, fields)
    if file.suffix == ".txt":
        return delimited_sheet(file, fields)
    raise UpdnError(f"{file.label}: a table must be in one of {', '.join(TABLE_SUFFIXES)}, gzipped or not.")


def _start(file: SourceFile) -> str:
    with file.open() as stream:
        return decode(stream.read(100_000))


def is_table(file: SourceFile, fields: Fields) -> bool:
    """Whether a file in a folder is a table to read. Notes, lists and features share some of the suffixes."""
    if file.suffix == ".txt":
        start = _start(file)  # A folder of photos may have a file of numbers beside each.
        return any(map(str.isalpha, start)) and fields.fits(find_header(start.splitlines(), fields).names)
    if file.suffix == ".xlsx":
        return fields.fits(workbook_sheet(file, fields).columns)
    return file.suffix in TABLE_SUFFIXES and (file.suffix != ".tsv" or file.is_short_tsv())
