"""Answer a table of questions: a file, or a DataFrame, a `Dataset` or an Arrow table whose cells may be photos."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash
from PIL import Image

from updn.data.predictions import Predictions
from updn.data.tables.columns import Fields, check_columns
from updn.data.tables.prediction_files import check_format, write_table
from updn.data.tables.raw import RawTable, raw_table, read_raw_table
from updn.errors import UpdnError
from updn.inference.answerer import Request, allowed_answers, question_fault
from updn.inference.image_sources import DataImages, GivenPhotos, Images
from updn.inference.loading import open_model
from updn.inference.output_files import check_table_output
from updn.modeling.photos import Photo
from updn.options import PredictOptions, takes
from updn.processes import on_main

logger = logging.getLogger(__name__)

UNCALIBRATED = "The confidence is uncalibrated."

InHand = dict[str, Photo | Callable[[], bytes]]  # The photos that a table in memory holds, by name.


@takes(PredictOptions)
def predict(options: PredictOptions) -> Any:
    """The rows of `data` in order, each with its `prediction`, `confidence`, `abstain` and `note`.

    A `Dataset` gives a `Dataset`. A DataFrame, a file or a Hub data set gives a DataFrame. A row that can't be
    answered has an empty prediction, and the reason as its note.
    """
    request = Request(options.top_k, allowed_answers(options.answers), progress="answering")
    if options.output:
        check_format(options.output)
        path = on_main(partial(check_table_output, options.output, "--output", options))
    from_file = isinstance(options.data, str | os.PathLike)
    in_hand: InHand = {}
    if from_file:
        raw = read_raw_table(os.fspath(options.data), options.columns, options.split)
    else:
        raw, in_hand = read_frame(options.data, options.columns, by_name=bool(options.images or options.features))
    faults = [_fault(raw, row) for row in range(len(raw.questions[: options.limit]))]
    rows = [row for row, fault in enumerate(faults) if not fault]

    found = Predictions.blank(0, 1)
    if rows:
        names = [raw.images[row] for row in rows]
        photos = _images(names, in_hand, os.fspath(options.data) if from_file else None, options)
        questions = pa.table({"image_id": names, "question": [raw.questions[row] for row in rows]})
        found = open_model(options, options.precision).answer(questions, photos, request)
    predictions = Predictions.blank(len(faults), found.ranked.shape[1], found.calibrated)
    predictions.fill(rows, found)
    predictions.faults.update({row: fault for row, fault in enumerate(faults) if fault})

    added = _columns(predictions, options.min_confidence)
    renamed = _renamed(raw.table.column_names, added.column_names)
    table = extended(raw.table, len(added), renamed, added)
    if options.output:
        on_main(lambda: write_table(path, table))
    _summarize(predictions, options)
    return table.to_pandas() if from_file else extended(options.data, len(added), renamed, added)


def _fault(raw: RawTable, row: int) -> str | None:
    if fault := raw.faults.get(row):
        return f"{fault[0].upper()}{fault[1:].rstrip('.')}."
    return question_fault(raw.questions[row])


def _images(names: list[str], in_hand: InHand, source: str | None, options: PredictOptions) -> Images:
    """With no photos named, a table's cells may be paths: from the table's own folder, or else the current one."""
    if in_hand.keys() & names or not (options.images or options.features):
        home = Path(options.images or source or ".").expanduser()
        for folder in home.parent if home.is_file() else home, Path():
            files = {name: _file(folder, name) for name in dict.fromkeys(names) if name not in in_hand}
            if source is None or any(isinstance(file, Path) for file in files.values()):
                return GivenPhotos({**in_hand, **files}, skip_bad=True)
    return DataImages(options.features, options.images, [source] if source else [], options.columns, skip_bad=True)


def _file(folder: Path, name: str) -> Path | UpdnError:
    path = folder / os.path.expanduser(name)  # noqa: PTH111  # Unlike Path's methods, these two take any text.
    found = os.path.isfile(path)  # noqa: PTH113
    return path if found else UpdnError(f"{path}: no such file. If the photos are elsewhere, pass --images.")


def _columns(predictions: Predictions, min_confidence: float) -> pa.Table:
    """The columns that are added to the table."""
    assert predictions.scores is not None
    predictions.scores.round(6, out=predictions.scores)
    notes = predictions.notes()
    if not predictions.calibrated:
        notes = [
            note if row in predictions.faults else f"{note} {UNCALIBRATED}".strip() for row, note in enumerate(notes)
        ]
    columns = {}
    for rank in range(predictions.ranked.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns[f"prediction{suffix}"] = pa.array(predictions.ranked[:, rank], pa.string())
        columns[f"confidence{suffix}"] = pa.array(predictions.scores[:, rank], from_pandas=True)
        if not rank:
            columns |= {"abstain": predictions.abstain(min_confidence), "note": pa.array(notes, pa.string())}
    return pa.table(columns)


def _renamed(own: list[str], added: list[str]) -> dict[str, str]:
    """New names for the input's columns that are called as ours are."""
    renamed = {}
    for name in filter(own.__contains__, added):
        renamed[name] = name
        while renamed[name] in own:
            renamed[name] = f"input_{renamed[name]}"
        logger.info("The table's own column %s is kept as %s.", name, renamed[name])
    return renamed


def _summarize(predictions: Predictions, options: PredictOptions) -> None:
    count = len(predictions.ranked)
    failed = len(predictions.faults)
    unsure = int(predictions.abstain(options.min_confidence).sum()) - failed
    written = f" Wrote {options.output}." if options.output else ""
    logger.info(f"Answered {count - failed:,} of {count:,} rows, abstaining on {unsure:,}.{written}")
    if failed:
        first = predictions.faults[min(predictions.faults)]
        logger.warning(f"{failed:,} rows have no answer, and their note says why. The first: {first}")


def read_frame(data: Any, columns: Mapping[str, str] | None, by_name: bool) -> tuple[RawTable, InHand]:
    """The table, with a name in place of each photo, and the photos by those names.

    Args:
        by_name: Whether a column of image names wins over one of photos.
    """
    if hasattr(data, "select") and hasattr(data, "with_format"):  # A `Dataset`, without importing `datasets`.
        data = data.with_format("arrow")[:]
    if isinstance(data, pa.Table):
        cells = dict(zip(data.column_names, data.columns, strict=True))
    elif isinstance(data, pd.DataFrame | list):
        cells = {str(name): column for name, column in pd.DataFrame(data).items()}
    else:
        raise UpdnError(f"Pass a file, a DataFrame or a Dataset; this is of type {type(data).__name__}.")
    photos: dict[str, InHand] = {name: {} for name in cells}
    table = pa.table({name: _column(name, column, photos[name]) for name, column in cells.items()})
    columns = check_columns(columns or {})
    holding = [name for name in cells if photos[name]]
    if holding and not by_name and "image_id" not in columns:
        columns = {**columns, "image_id": Fields(columns).match(holding).get("image_id", holding)[0]}
    return raw_table(table, columns), {name: photo for found in photos.values() for name, photo in found.items()}


def _column(name: str, cells: pd.Series | pa.ChunkedArray, photos: InHand) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.ChunkedArray):
        if "binary" not in str(cells.type):
            return cells
    elif cells.dtype != object:
        with suppress(pa.ArrowException):
            return pa.array(cells)
    names: dict[object, str] = {}
    values = []
    for row, cell in enumerate(cells, 1):
        value = _value(cell)
        if isinstance(value, bytes | Image.Image) or (isinstance(value, np.ndarray) and value.ndim > 1):
            key = xxhash.xxh3_128_digest(value) if isinstance(value, bytes) else id(value)
            label = names.setdefault(key, f"The {name} of row {row}")
            photos[label] = partial(_value, cell) if isinstance(value, bytes) else value  # No second copy is held.
            value = label
        values.append(value)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Several types, or text that is not valid.
        empty = pd.Series(values, dtype=object).isna()
        return pa.array([str(value).encode(errors="replace").decode() for value in values], mask=empty.to_numpy())


def _value(cell: Any) -> Any:
    value = cell.as_py() if isinstance(cell, pa.Scalar) else cell
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # As `datasets` stores an image.
        return value["bytes"] or value["path"]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def extended(data: Any, count: int, renamed: Mapping[str, str], added: pa.Table) -> Any:
    """The first `count` rows of `data` with more columns, as a table of its own kind. A list becomes a DataFrame."""
    if isinstance(data, pa.Table):
        names = [renamed.get(name, name) for name in data.column_names]
        return pa.table([*data[:count].columns, *added.columns], [*names, *added.column_names])
    if isinstance(data, pd.DataFrame | list):
        frame = pd.DataFrame(data).iloc[:count].rename(columns=dict(renamed))
        return frame.assign(**{name: column.array for name, column in added.to_pandas().items()})
    from datasets import Dataset, concatenate_datasets

    return concatenate_datasets([data.select(range(count)).rename_columns(dict(renamed)), Dataset(added)], axis=1)
