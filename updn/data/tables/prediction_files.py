"""Write predictions, and read anyone's, each matched to its question."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.files import list_files
from updn.data.predictions import Predictions
from updn.data.question_types import words_of
from updn.data.split import Split
from updn.data.tables.answers import parse_list
from updn.data.tables.columns import Fields
from updn.data.tables.loading import no_collection
from updn.data.tables.matching import Mentions, content_codes, naming_fields, rows_by_id
from updn.data.tables.readers import read_sheet
from updn.data.tables.readers.json_files import records_sheet
from updn.data.tables.readers.sheet import Sheet, or_null
from updn.data.tables.rows import fact
from updn.data.tables.split_names import split_in
from updn.data.tables.writing import FORMATS, write_table
from updn.errors import UpdnError, brief
from updn.metrics.references import categories

logger = logging.getLogger(__name__)

Source = str | Path | Iterable[Mapping[str, object]]  # A file, or its records.

_COLUMN_NAMES = {
    "prediction": "prediction predictions predicted_answer predicted pred pred_answer model_answer direct_answer "
    "response output answer text",
    "prompt": "prompt",
    "confidence": "confidence score",
    "calibrated": "calibrated",
    "top_answers": "top_answers",
    "top_scores": "top_scores",
}


def write_predictions(
    path: Path, table: pa.Table, predictions: Predictions | Sequence[str], *, ranked: bool = False
) -> None:
    """Write `question_id` and `answer` in the format that the suffix names, or else as the official server's JSON.

    Args:
        ranked: Add `confidence`, `calibrated`, `top_answers` and `top_scores`.
    """
    answers = predictions.answers if isinstance(predictions, Predictions) else predictions
    columns = {"question_id": table["question_id"], "answer": pa.array(answers, pa.string())}
    if ranked and isinstance(predictions, Predictions):
        offsets = np.arange(len(table) + 1, dtype=np.int32) * predictions.ranked.shape[1]
        columns["top_answers"] = pa.ListArray.from_arrays(offsets, pa.array(predictions.ranked.ravel(), pa.string()))
        if predictions.scores is not None:
            scores = predictions.scores.astype(np.float64).round(6)
            columns["top_scores"] = pa.ListArray.from_arrays(offsets, scores.ravel())
            columns |= {"confidence": scores[:, 0], "calibrated": np.full(len(table), predictions.calibrated)}
    write_table(path, pa.table(columns), None if path.suffix.lower() in FORMATS else ".json")


def load_predictions(
    source: Source, table: pa.Table, split: str = "", columns: Mapping[str, str] | None = None
) -> Predictions:
    """The prediction for each row of `table`, which is the split of that name. `columns` are the data's."""
    return match_predictions(source, table, split, columns)[0]


def read_predictions(source: Source, split: Split, columns: Mapping[str, str] | None = None) -> Predictions:
    """The prediction for each row of a split. `columns` are the data's."""
    found, extra = match_predictions(source, split.table, split.name, columns)
    return replace(found, extra=extra)


def match_predictions(
    source: Source, table: pa.Table, split: str = "", columns: Mapping[str, str] | None = None
) -> tuple[Predictions, int]:
    """`load_predictions`, with the number of predictions that are for other questions."""
    fields = naming_fields(columns, _COLUMN_NAMES, ("prediction",), "prediction")
    with no_collection():
        sheet = _read(source, fields)
    found = {key: names[0] for key, names in fields.match(sheet.columns).items()}
    if "prediction" not in found:
        sheet.require_whole()
        raise UpdnError(
            f'{sheet.label}: expected records such as {{"question_id": 1, "answer": "yes"}}, or a column called '
            f"`prediction` or `answer`. It has {', '.join(list(sheet.columns)[:30]) or 'nothing'}."
        )
    answers, mentions = sheet.text(found["prediction"]), Mentions.of(sheet, fields)
    if (
        found["prediction"].lower() != "prediction"
    ):  # There, `updn predict` leaves a gap for a row that it can't answer.
        sheet.flag(answers.is_null(), 'no answer; expected {"question_id": ..., "answer": "..."}')
    sheet.require_whole()
    wanted = np.ones(len(sheet), bool)
    if "split" in found:  # The output for a whole table, whose splits may share ids.
        values, codes = categories(sheet.text(found["split"]))
        if (mine := np.array([split_in(value) == split for value in values])[codes]).any():
            wanted = mine
    chosen = _choose(sheet, mentions, wanted, table, f"the {split} split" if split else "the data")
    if "prompt" in found and mentions.questions is None and fact(table, "numbered"):
        _check_prompts(sheet, found["prompt"], chosen, table)
    texts, codes = categories(answers.take(chosen))
    if "" in texts:
        logger.info("%s predictions are empty, and count as wrong.", f"{(codes == texts.index('')).sum():,}")
    return _with_scores(np.array(texts, object)[codes, None], sheet, found, chosen), len(sheet) - len(table)


def _read(source: Source, fields: Fields) -> Sheet:
    if not isinstance(source, str | Path):
        records = [dict(record) if isinstance(record, Mapping) else record for record in source]
        return records_sheet("The list of predictions", "record", [(records, np.arange(len(records)) + 1)], fields)
    if len(files := list_files(source)) != 1:
        raise UpdnError(f"{source}: expected one file of predictions.")
    sheet = read_sheet(files[0], fields)
    for name in sheet.columns if sheet.delimiter else ():  # Undo what keeps a spreadsheet from running a cell.
        if pc.any(pc.starts_with(sheet.columns[name], "'")).as_py():
            sheet.columns[name] = pc.replace_substring_regex(sheet.columns[name], r"^'(\s*[-=+@])", r"\1")
    return sheet


def _choose(sheet: Sheet, mentions: Mentions, wanted: np.ndarray, table: pa.Table, name: str) -> np.ndarray:
    """For each of the table's rows, that of the sheet with its prediction."""
    numbered = int(fact(table, "numbered") or 0)
    carries = mentions.images is not None or mentions.questions is not None
    if mentions.ids is None and not carries:
        raise UpdnError(f"{sheet.label}: no question_id, image or question tells which question each answer is for.")
    mine, theirs = content_codes(table, mentions) if carries else (None, None)
    by_content = mentions.ids is None or (numbered and mentions.images is not None and mentions.questions is not None)
    if mentions.ids is None or by_content:
        assert mine is not None and theirs is not None
        if (mentions.images is None or mentions.questions is None) and len(np.unique(mine)) < len(mine):
            raise UpdnError(
                f"{sheet.label} has no question_id, and what it has does not tell the questions of {name} apart. "
                "Give each prediction its question_id, or both its image and its question."
            )
        rows = _in_turn(mine, np.where(wanted, theirs, -1))
    else:
        rows = np.where(wanted, rows_by_id(table, mentions.ids), -1)

    counts = np.bincount(rows[rows >= 0], minlength=len(table))
    strays = np.flatnonzero(wanted & (rows < 0))
    if (counts != 1).any() or (
        numbered and not by_content and len(strays) and not _are_rows(mentions, wanted, numbered)
    ):
        own = table["where" if by_content else "question_id"]
        faults = [
            (kind, np.flatnonzero(bad), own) for kind, bad in (("missing", counts == 0), ("repeated", counts > 1))
        ]
        faults.append(("unknown", strays, sheet.wheres() if by_content else mentions.ids))
        counted = [f"{len(bad):,} {kind} (such as {names[int(bad[0])]})" for kind, bad, names in faults if len(bad)]
        advice = (
            f" The data has no question ids, so its rows count as 0 to {numbered - 1}, and the predictions must have "
            "exactly those. Otherwise give both files ids, or give each prediction its image and its question."
        )
        raise UpdnError(
            f"{sheet.label} does not match the {len(table):,} questions of {name}: {', '.join(counted)}."
            + advice * bool(numbered and not by_content)
        )
    chosen = np.zeros(len(table), np.int64)
    chosen[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    if mine is not None and theirs is not None and len(wrong := np.flatnonzero(theirs[chosen] != mine)):
        raise _mismatch(sheet, chosen, table, wrong)
    return chosen


def _are_rows(mentions: Mentions, wanted: np.ndarray, count: int) -> bool:
    """Whether the ids are exactly 0 to `count` - 1, as when the table has lost rows since it was numbered."""
    rows = rows_by_id(pa.table({"question_id": np.arange(count)}), mentions.ids)[wanted]
    return np.array_equal(np.sort(rows), np.arange(count))


def _in_turn(mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each of `theirs`, the place of the same code in `mine`, or -1. Repeats pair off in their order."""
    order, other = np.argsort(mine, kind="stable"), np.argsort(theirs, kind="stable")
    ordered, codes = mine[order], theirs[other]
    places = np.searchsorted(ordered, codes) + np.arange(len(codes)) - np.searchsorted(codes, codes)
    found = places < np.searchsorted(ordered, codes, "right")
    rows = np.full(len(theirs), -1)
    rows[other[found]] = order[places[found]]
    return rows


def _mismatch(sheet: Sheet, chosen: np.ndarray, table: pa.Table, wrong: Sequence[int] | np.ndarray) -> UpdnError:
    row = table.slice(wrong[0], 1).to_pylist()[0]
    return UpdnError(
        f"{sheet.where(chosen[wrong[0]])} has the id of {row['where']} ({row['question']!r}, image {row['image_id']}), "
        f"but another image or question. {len(wrong):,} of the predictions differ so. "
        "They are for other data or, if that column only names things another way, it should be removed."
    )


def _check_prompts(sheet: Sheet, column: str, chosen: np.ndarray, table: pa.Table) -> None:
    """A prompt holds its question, and often an instruction too."""
    pairs = zip(table["question"].to_pylist(), sheet.text(column).take(chosen).to_pylist(), strict=True)
    held = [not prompt or " ".join(words_of(question)) in " ".join(words_of(prompt)) for question, prompt in pairs]
    if not all(held):
        raise _mismatch(sheet, chosen, table, np.flatnonzero(~np.array(held)))


def _with_scores(best: np.ndarray, sheet: Sheet, found: Mapping[str, str], chosen: np.ndarray) -> Predictions:
    def matrix(key: str, kind: type) -> np.ndarray:
        values = [parse_list(value) if isinstance(value, str) else value for value in sheet.values(found[key])]
        return np.array([values[row] for row in chosen], kind).reshape(len(chosen), -1)

    ranked, scores = best, None
    try:
        if "confidence" in found:
            scores = or_null(sheet.text(found["confidence"])).cast(pa.float64()).fill_null(0).to_numpy()[chosen, None]
        if "top_answers" in found and np.array_equal((top := matrix("top_answers", object))[:, :1], best):
            ranked, scores = top, matrix("top_scores", float).reshape(top.shape) if "top_scores" in found else None
    except (ValueError, TypeError, SyntaxError, RecursionError) as error:  # Another program's columns of these names.
        logger.info("Passing over the scores in %s (%s).", sheet.label, brief(error))
    calibrated = "calibrated" in found and sheet.text(found["calibrated"])[0].as_py() in ("true", "True", "TRUE")
    return Predictions(ranked, scores, calibrated and scores is not None)
