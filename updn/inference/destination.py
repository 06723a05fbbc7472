"""Check where a table of answers may be written."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from updn.data.tables.columns import Fields, check_columns
from updn.data.tables.finding import find_parts
from updn.data.tables.writing import FORMATS
from updn.outputs import check_output
from updn.processes import on_main

_MODEL_FILES = ("*config.json", "*.index.json", "*token*.json", "vocab.json", "results.json", "private", "extractor")


def check_table_output(
    path: str | Path,
    option: str,
    overwrite: bool,
    model: str | Path,
    data: object,
    images: str | Path | None,
    columns: Mapping[str, str] | None,
    others: Iterable[object],
) -> Path:
    """`check_output`, where a table that only lies in the folder of the model, the data or the photos is no input."""

    def inputs() -> Iterator[object]:
        yield from others
        folders = [_local(model), _local(data), _local(images)]
        yield from (one for one in folders if one and (one.is_file() or Path(path).suffix.lower() not in FORMATS))
        for folder, patterns in (folders[0], _MODEL_FILES), (folders[2], ["**/*.parquet"]):
            yield from (file for pattern in patterns for file in folder.glob(pattern)) if folder else ()
        if source := folders[1]:
            yield source.parent / "images"
            parts = find_parts(source, Fields(check_columns(columns or {}))).parts
            yield from (file.label for part in parts for file in part.files)

    return on_main(lambda: check_output(path, overwrite=overwrite, inputs=inputs(), option=option))


def _local(name: object) -> Path | None:
    return path if isinstance(name, str | os.PathLike) and (path := Path(name).expanduser()).exists() else None
