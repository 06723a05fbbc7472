"""The files that a command reads, for `check_output`. Other files in the same folders are no inputs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

_MODEL_FILES = ("*config.json", "*.index.json", "*token*.json", "vocab.json", "results.json", "private", "extractor")


def model_files(model: str | Path) -> Iterator[Path]:
    """Those that an output could be named as."""
    path = Path(model).expanduser()
    yield from (file for pattern in _MODEL_FILES for file in path.glob(pattern)) if path.is_dir() else [path]


def data_files(data: object, images: str | Path | None, columns: Mapping[str, str] | None) -> Iterator[str | Path]:
    from updn.data.questions.columns import Fields, check_columns
    from updn.data.questions.finding import find_parts

    if isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).exists():
        yield from [path] * path.is_file()
        parts = find_parts(path, Fields(check_columns(columns or {}))).parts
        yield from (file.label for part in parts for file in part.files)
    if images:
        path = Path(images).expanduser()
        yield from path.rglob("*.parquet") if path.is_dir() else [path]
