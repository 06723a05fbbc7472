"""Write a table in the format that its file's suffix names."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa

from updn.data.tables.readers.sheet import AT_ONCE
from updn.errors import UpdnError
from updn.outputs import replacing
from updn.text import spreadsheet

FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".parquet")


def check_format(path: str | Path) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise UpdnError(f"{path}: the name must end in one of {', '.join(FORMATS)}.")
    return suffix


def write_table(path: Path, table: pa.Table, suffix: str | None = None) -> None:
    """In CSV, a list is JSON, and text that a spreadsheet would run as a formula gets an apostrophe before it."""
    suffix = suffix or check_format(path)
    with replacing(path) as stream:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            pq.write_table(table, stream)
        elif suffix in (".csv", ".tsv"):
            _write_text(stream, table, "," if suffix == ".csv" else "\t")
        else:
            encoder = msgspec.json.Encoder(enc_hook=str)
            if suffix == ".jsonl":
                stream.writelines(map(encoder.encode_lines, _records(table)))
            else:
                stream.write(b"[%b]\n" % b",".join(encoder.encode(records)[1:-1] for records in _records(table)))


def _records(table: pa.Table) -> Iterator[list[dict[str, Any]]]:
    return (batch.to_pylist() for batch in table.to_batches(AT_ONCE) if len(batch))


def _write_text(stream: IO[bytes], table: pa.Table, delimiter: str) -> None:
    text = io.TextIOWrapper(stream, "utf-8", newline="")  # type: ignore[type-var]
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(spreadsheet, table.column_names))
    for batch in table.to_batches(AT_ONCE):
        writer.writerows(zip(*(map(_cell, column.to_pylist()) for column in batch.columns), strict=True))
    text.detach()


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else spreadsheet(value)
