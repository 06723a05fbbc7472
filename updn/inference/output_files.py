"""Check where a table of answers may be written."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from updn.data.columns import Fields, check_columns
from updn.data.predictions import FORMATS
from updn.data.tables.finding import find_parts
from updn.options import EvaluateOptions, PredictOptions
from updn.outputs import check_output
from updn.sources import local_path

_MODEL_FILES = ("*config.json", "*.index.json", "*token*.json", "vocab.json", "results.json", "private", "extractor")


def check_table_output(
    path: str | Path, option: str, options: PredictOptions | EvaluateOptions, others: Iterable[object] = ()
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
