"""Answer a table of questions."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from updn.data.tables.raw import RawTable, read_raw_table
from updn.data.tables.writing import check_format, write_table
from updn.errors import UpdnError
from updn.inference import MIN_CONFIDENCE
from updn.inference.answerer import Answers, Request, check_options, question_fault
from updn.inference.destination import check_table_output
from updn.inference.frames import InHand, extended, read_frame
from updn.inference.image_sources import DataImages, GivenPhotos, Images
from updn.inference.loading import open_model
from updn.processes import on_main

logger = logging.getLogger(__name__)

UNCALIBRATED = "The confidence is uncalibrated."


def predict(
    model: str | Path,
    data: Any,
    images: str | Path | None = None,
    output: str | Path | None = None,
    *,
    features: str | Path | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    answers: str | Sequence[str] | None = None,
    top_k: int = 1,
    min_confidence: float = MIN_CONFIDENCE,
    limit: int | None = None,
    precision: str | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> Any:
    """The rows of `data` in order, each with its `prediction`, `confidence`, `abstain` and `note`.

    A row that can't be answered has an empty prediction, and the reason as its note.

    Args:
        model: A run's folder, or anyone's VQA model by Hub name or folder.
        data: A `Dataset`, which gives a `Dataset`; or a DataFrame, a file or a Hub data set, which give a DataFrame.
        images: The photos that the table names. It is not needed for a table that holds photos or their paths.
        output: A file for the result, in the format that its suffix names.
        answers: The only answers allowed, as a list or separated by commas.
        top_k: Add `prediction_2`, `confidence_2` and so on, up to this number.
        min_confidence: `abstain` is true below this.
        limit: Take only so many rows.
    """
    check_options(min_confidence, limit, features, images)
    request = Request.of(top_k, answers, progress="answering")
    if output:
        check_format(output)
        path = check_table_output(output, "--output", overwrite, model, data, images, columns, [features])
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    in_hand: InHand = {}
    if source is None:
        raw, in_hand = read_frame(data, columns, by_name=bool(images or features))
    else:
        raw = read_raw_table(source, columns, split)
    count = len(raw.questions[:limit])
    faults = {row: fault for row in range(count) if (fault := _fault(raw, row))}
    rows = [row for row in range(count) if row not in faults]
    names = [raw.images[row] for row in rows]

    found = Answers.blank(0, 1)
    if rows:
        photos = _images(names, in_hand, source, images, features, columns)
        questions = pa.table({"image_id": names, "question": [raw.questions[row] for row in rows]})
        found = open_model(model, device, precision, trust_remote_code).answer(questions, photos, request)
    added = _added(count, rows, faults, found, min_confidence)
    renamed = _renamed(raw.table.column_names, added.column_names)
    table = extended(raw.table, count, renamed, added)
    if output:
        on_main(lambda: write_table(path, table))
    _summarize(added, len(faults) + len(found.faults), output)
    return extended(data, count, renamed, added) if source is None else table.to_pandas()


def _fault(raw: RawTable, row: int) -> str | None:
    if fault := raw.faults.get(row):
        return f"{fault[0].upper()}{fault[1:].rstrip('.')}."
    return question_fault(raw.questions[row])


def _images(
    names: list[str],
    in_hand: InHand,
    source: str | Path | None,
    images: str | Path | None,
    features: str | Path | None,
    columns: Mapping[str, str] | None,
) -> Images:
    """With no photos named, a table's cells may be paths: from the table's own folder, or else the current one."""
    held = not in_hand.keys().isdisjoint(names)
    if held or not (images or features):
        home = Path(images or source or ".").expanduser()
        for folder in home.parent if home.is_file() else home, Path():
            files = {name: _file(folder, name) for name in dict.fromkeys(names) if name not in in_hand}
            if source is None or any(isinstance(file, Path) for file in files.values()):
                return GivenPhotos({**in_hand, **files}, skip_bad=True)
    return DataImages(features, images, [source] if source else [], columns, skip_bad=True)


def _file(folder: Path, name: str) -> Path | UpdnError:
    path = folder / os.path.expanduser(name)  # noqa: PTH111  # Unlike Path's methods, these two take any text.
    found = os.path.isfile(path)  # noqa: PTH113
    return path if found else UpdnError(f"{path}: no such file. If the photos are elsewhere, pass --images.")


def _added(count: int, rows: list[int], faults: dict[int, str], found: Answers, min_confidence: float) -> pa.Table:
    """The new columns for all rows, of which `rows` were asked."""
    assert found.scores is not None
    found.scores.round(6, out=found.scores)
    whole = Answers.blank(count, found.ranked.shape[1])
    assert whole.scores is not None
    whole.ranked[rows], whole.scores[rows] = found.ranked, found.scores
    abstain, notes = np.ones(count, bool), [faults.get(row, "") for row in range(count)]
    abstain[rows] = found.abstain(min_confidence)
    for place, (row, note) in enumerate(zip(rows, found.notes(), strict=True)):
        notes[row] = note if found.calibrated or place in found.faults else f"{note} {UNCALIBRATED}".strip()
    columns = {}
    for rank in range(whole.ranked.shape[1]):
        suffix = f"_{rank + 1}" * bool(rank)
        columns[f"prediction{suffix}"] = pa.array(whole.ranked[:, rank], pa.string())
        columns[f"confidence{suffix}"] = pa.array(whole.scores[:, rank], from_pandas=True)
        if not rank:
            columns |= {"abstain": pa.array(abstain), "note": pa.array(notes, pa.string())}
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


def _summarize(added: pa.Table, failed: int, output: str | Path | None) -> None:
    unsure = int(added["abstain"].to_numpy().sum()) - failed
    counts = f"{len(added) - failed:,} of {len(added):,} rows, abstaining on {unsure:,}"
    logger.info("Answered %s.%s", counts, f" Wrote {output}." if output else "")
    if failed:
        first = added.filter(added["confidence"].is_null())["note"][0]
        logger.warning("%s rows have no answer, and their note says why. The first: %s", f"{failed:,}", first)
