"""Answer a table of questions: a file, or a DataFrame, a `Dataset` or an Arrow table whose cells may be photos."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from updn.data.inputs import DataInputs, GivenPhotos, Images
from updn.data.predictions import Predictions, check_format, write_table
from updn.devices import on_main
from updn.errors import UpdnError
from updn.inference.answerer import Request, allowed_answers
from updn.inference.loading import open_model
from updn.inference.tables import InHand, check_table_output, extended, read_frame, read_raw_table
from updn.options import PredictOptions, takes
from updn.sources import is_file

logger = logging.getLogger(__name__)

UNCALIBRATED = "The confidence is uncalibrated."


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
    source = os.fspath(options.data) if isinstance(options.data, str | os.PathLike) else None
    in_hand: InHand = {}
    if source is not None:
        raw = read_raw_table(source, options.columns, options.split)
    else:
        raw, in_hand = read_frame(options.data, options.columns, by_name=bool(options.images or options.features))
    count = len(raw.questions[: options.limit])
    rows = [row for row in range(count) if row not in raw.faults]

    found = Predictions.blank(0, 1)
    if rows:
        names = [raw.images[row] for row in rows]
        photos = _images(names, in_hand, source, options)
        questions = pa.table({"image_id": names, "question": [raw.questions[row] for row in rows]})
        found = open_model(options, options.precision).answer(questions, photos, request)
    predictions = Predictions.blank(count, found.ranked.shape[1], found.calibrated)
    predictions.fill(rows, found)
    predictions.faults.update({row: fault for row, fault in raw.faults.items() if row < count})

    added = _columns(predictions, options.min_confidence)
    renamed = _renamed(raw.table.column_names, added.column_names)
    table = extended(raw.table, renamed, added)
    if options.output:
        on_main(lambda: write_table(path, table))
    _summarize(predictions, options)
    return extended(options.data, renamed, added) if source is None else table.to_pandas()


def _images(names: list[str], in_hand: InHand, source: str | None, options: PredictOptions) -> Images:
    """With no photos named, a table's cells may be paths: from the table's own folder, or else the current one."""
    if in_hand.keys() & names or not (options.images or options.features):
        home = Path(options.images or source or ".").expanduser()
        for folder in home.parent if home.is_file() else home, Path():
            paths = {name: folder / os.path.expanduser(name) for name in set(names) - set(in_hand)}  # noqa: PTH111
            if source is None or any(map(is_file, paths.values())):
                return GivenPhotos(in_hand | {name: partial(_file, path) for name, path in paths.items()}, True)
    return DataInputs(source or "", (), options.features, options.images, options.columns, skip_bad=True)


def _file(path: Path) -> Path:
    if not is_file(path):
        raise UpdnError(f"{path}: no such file. If the photos are elsewhere, pass --images.")
    return path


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
