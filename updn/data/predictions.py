"""Ranked answers with their confidence, and files of them: ours, and anyone's, matched to their questions."""

import codecs
import csv
import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from updn.data.columns import COLUMN_NAMES, Fields, split_in
from updn.data.files import list_files
from updn.data.image_names import ImageIndex, image_keys
from updn.data.question_types import words_of
from updn.data.split import Split
from updn.data.tables.readers import read_sheet, records_sheet
from updn.data.tables.rows import parse_list
from updn.data.tables.sheet import Sheet, no_collection
from updn.errors import UpdnError, brief
from updn.outputs import replacing
from updn.text import spreadsheet

_LEAST_READ = 0.5  # A model that reads less than this share of a question abstains.


class Attention(NamedTuple):
    """Where a model looked: boxes (regions, 4) from 0 to 1, and the weight of each."""

    boxes: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """The answers to the rows of a table, in their order."""

    ranked: np.ndarray  # (questions, k) answers as text, best first.
    scores: np.ndarray | None = None  # (questions, k): the confidence in each, if the model gives one.
    calibrated: bool = False  # Whether those scores were fitted to estimate accuracy.
    # (questions, 2): the share of each that is past the model's limit, and the share of its words that are unknown.
    unread: np.ndarray | None = None
    faults: dict[int, str] = field(default_factory=dict)  # Why a row has no answer. Its text is then empty.
    attention: dict[int, Attention] = field(default_factory=dict)
    extra: int = 0  # How many more predictions their file has, for other questions.

    @classmethod
    def blank(cls, count: int, top_k: int, calibrated: bool = False) -> Self:
        """Rows to fill in."""
        ranked = np.full((count, top_k), "", dtype=object)
        return cls(ranked, np.full((count, top_k), np.nan), calibrated, np.zeros((count, 2)))

    @property
    def answers(self) -> list[str]:
        return self.ranked[:, 0].tolist()

    def fill(self, rows: np.ndarray | list[int], part: "Predictions") -> None:
        """Put the predictions for some rows into blank ones."""
        assert self.scores is not None and self.unread is not None
        self.ranked[rows] = part.ranked
        self.scores[rows] = part.scores
        self.unread[rows] = part.unread
        self.faults.update({int(rows[row]): fault for row, fault in part.faults.items()})
        self.attention.update({int(rows[row]): weights for row, weights in part.attention.items()})

    def take(self, rows: np.ndarray) -> Self:
        """The answers to some rows that have no fault."""
        scores = None if self.scores is None else self.scores[rows]
        unread = None if self.unread is None else self.unread[rows]
        return replace(self, ranked=self.ranked[rows], scores=scores, unread=unread, faults={}, attention={})

    def abstain(self, min_confidence: float) -> np.ndarray:
        """For each row, whether its best answer is not to be relied on."""
        abstain = np.zeros(len(self.ranked), bool)
        if self.scores is not None:
            abstain |= ~(self.scores[:, 0] >= min_confidence)
        if self.unread is not None:
            abstain |= (1 - self.unread).prod(1) < _LEAST_READ
        return abstain

    def notes(self) -> list[str]:
        """For each row, why it has no answer or what the model could not read; empty if it read everything."""
        from updn.modeling.processor import reading_note

        unread = [(0, 0)] * len(self.ranked) if self.unread is None else self.unread.tolist()
        return [self.faults.get(row) or reading_note(*shares) for row, shares in enumerate(unread)]


logger = logging.getLogger(__name__)

FileOrRecords = str | Path | Iterable[Mapping[str, object]]
Mentions = dict[str, list[str]]  # What each row of a file gives as its question_id, image_id and question, if any.

FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".parquet")  # Those that can be written.

_COLUMN_NAMES = {
    "prediction": "prediction predictions predicted_answer predicted pred pred_answer model_answer direct_answer "
    "response output answer text",
    "prompt": "prompt",
    "confidence": "confidence score",
    "calibrated": "calibrated",
    "top_answers": "top_answers",
    "top_scores": "top_scores",
}


def check_format(path: str | Path) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise UpdnError(f"{path}: the name must end in one of {', '.join(FORMATS)}.")


def write_table(path: Path, table: pa.Table) -> None:
    """Write the format that the suffix names, or else JSON.

    In CSV, a list is JSON, and text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    suffix = path.suffix.lower()
    encoder = msgspec.json.Encoder(enc_hook=str)
    with replacing(path) as stream:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            pq.write_table(table, stream)
        elif suffix == ".jsonl":
            stream.write(encoder.encode_lines(table.to_pylist()))
        elif suffix in (".csv", ".tsv"):
            writer = csv.writer(codecs.getwriter("utf-8")(stream), delimiter="," if suffix == ".csv" else "\t")
            writer.writerow(map(spreadsheet, table.column_names))
            writer.writerows(map(_cell, record.values()) for record in table.to_pylist())
        else:
            stream.write(encoder.encode(table.to_pylist()) + b"\n")


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else spreadsheet(value)


def write_predictions(path: Path, table: pa.Table, predictions: Predictions, *, ranked: bool = False) -> None:
    """Write `question_id` and `answer` in the format that the suffix names, or else as the official server's JSON.

    Args:
        ranked: Add `confidence`, `calibrated`, `top_answers` and `top_scores`.
    """
    columns = {"question_id": table["question_id"], "answer": predictions.answers}
    if ranked:
        columns["top_answers"] = predictions.ranked.tolist()
        if predictions.scores is not None:
            scores = predictions.scores.astype(np.float64).round(6)
            columns["top_scores"] = scores.tolist()
            columns["confidence"] = scores[:, 0]
            columns["calibrated"] = [predictions.calibrated] * len(table)
    write_table(path, pa.table(columns))


@no_collection()
def read_predictions(source: FileOrRecords, split: Split) -> Predictions:
    """The prediction for each row of a split."""
    fields = Fields(usual=naming_columns(split) | _COLUMN_NAMES, needed=("prediction",), bare="prediction")
    sheet = _read(source, fields)
    found = {key: names[0] for key, names in sheet.found.items()}
    sheet.refuse_bad_rows()
    if "prediction" not in found:
        raise UpdnError(
            f'{sheet.label}: expected records such as {{"question_id": 1, "answer": "yes"}}, or a column called '
            f"`prediction` or `answer`. It has {', '.join(list(sheet.columns)[:30]) or 'nothing'}."
        )
    # In a column called `prediction`, `updn predict` leaves a gap for a row that it can't answer.
    gaps = np.flatnonzero(pd.Series(sheet.values(found["prediction"]), dtype=object).isna())
    if len(gaps) and found["prediction"].lower() != "prediction":
        raise UpdnError(f'{sheet.wheres()[gaps[0]]}: no answer; expected {{"question_id": ..., "answer": "..."}}.')
    extra = len(sheet) - len(split)

    if "split" in found:  # The output for a whole table, whose splits may share ids.
        texts = sheet.texts(found["split"])
        spellings = {text for text in set(texts) if split_in(text) == split.name}
        if spellings:
            sheet = sheet.take([row for row, text in enumerate(texts) if text in spellings])
    mentions = mentions_in(sheet)
    sheet = _matched(sheet, mentions, split)
    if "prompt" in found and "question" not in mentions and split.numbered:
        held = map(_holds, sheet.texts(found["prompt"]), split.values("question"))
        _refuse_mismatches(sheet, split, list(held))

    answers = sheet.texts(found["prediction"])
    sheet.refuse_bad_rows()
    if "" in answers:
        logger.info("%s predictions are empty, and count as wrong.", f"{answers.count(''):,}")
    ranked, scores = _ranking(sheet, found, np.array(answers, object)[:, None])
    calibrated = sheet.texts(found.get("calibrated"))[0].lower() == "true"
    return Predictions(ranked, scores, calibrated and scores is not None, extra=extra)


def _holds(prompt: str, question: str) -> bool:
    """A prompt holds its question, and often an instruction too."""
    return not prompt or " ".join(words_of(question)) in " ".join(words_of(prompt))


def _read(source: FileOrRecords, fields: Fields) -> Sheet:
    if not isinstance(source, str | Path):
        return records_sheet("The list of predictions", source, fields)
    files = list_files(source)
    if len(files) != 1:
        raise UpdnError(f"{source}: expected one file of predictions.")
    sheet = read_sheet(files[0], fields)
    if sheet.delimiter:  # Undo what keeps a spreadsheet from running a cell.
        for name, cells in sheet.columns.items():
            sheet.columns[name] = [
                re.sub(r"^'(?=\s*[-=+@])", "", cell) if cell and "'" in cell else cell for cell in cells
            ]
    return sheet


def _ranking(sheet: Sheet, found: Mapping[str, str], best: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The ranked answers and their scores, as far as the sheet has them in our own form."""

    def matrix(key: str, kind: type) -> np.ndarray:
        values = [parse_list(value) if isinstance(value, str) else value for value in sheet.values(found[key])]
        return np.array(values, kind).reshape(len(sheet), -1)

    scores = None
    try:
        if "confidence" in found:
            scores = np.array([float(text or 0) for text in sheet.texts(found["confidence"])])[:, None]
        if "top_answers" in found:
            top = matrix("top_answers", object)
            if np.array_equal(top[:, :1], best):
                return top, matrix("top_scores", float).reshape(top.shape) if "top_scores" in found else None
    except (ValueError, TypeError, SyntaxError, RecursionError) as error:  # Another program's columns of these names.
        logger.info("Passing over the scores in %s (%s).", sheet.label, brief(error))
    return best, scores


# Which question a row of another file is about: by its id, or else by its image and its words.


def naming_columns(split: Split) -> dict[str, str]:
    """The usual names of the columns that tell a question. The data's own names for them are tried first."""
    own = {key: name.replace(" ", "") for key, name in (split.columns or {}).items()}
    return {key: f"{own.get(key, '')} {COLUMN_NAMES[key]}" for key in ("question_id", "image_id", "question", "split")}


def mentions_in(sheet: Sheet) -> Mentions:
    keys = "image_id", "question", "question_id"
    mentions = {key: sheet.ids(sheet.column(key)) for key in keys if key in sheet.found}
    sheet.refuse_bad_rows()
    return {key: values for key, values in mentions.items() if any(values) or not len(sheet)}


def matching_codes(split: Split, mentions: Mentions, by_id: bool) -> tuple[np.ndarray, np.ndarray]:
    """A number for each question of the split, and one for each mention. They are equal for the same question."""
    if by_id:
        return _codes(split.table["question_id"].cast(pa.string()), mentions["question_id"])
    ours = theirs = np.zeros(1, np.int64)  # Without their words, all questions are alike.
    if "question" in mentions:
        ours, theirs = _codes(split.table["question"], mentions["question"])
        if not np.isin(ours, theirs).all():
            plain = _plain_questions(split.values("question"))
            ours, theirs = _codes(pa.chunked_array([plain]), _plain_questions(mentions["question"]))
    if "image_id" in mentions:
        our_images, their_images = _codes(split.table["image_id"], _images_meant(mentions["image_id"], split.image_ids))
        return ours << 32 | our_images, theirs << 32 | their_images  # One number for the two.
    return ours, theirs


def _codes(ours: pa.ChunkedArray, theirs: list[str]) -> tuple[np.ndarray, np.ndarray]:
    both = pa.concat_arrays([*ours.chunks, pa.array(theirs, pa.string())])
    codes = both.dictionary_encode().indices.to_numpy().astype(np.int64)
    return codes[: len(ours)], codes[len(ours) :]


def _images_meant(names: list[str], known: list[str]) -> list[str]:
    """The key of the image that each name means. One that is named exactly is not meant by another name too."""
    keys = dict(zip(names, image_keys(names), strict=True))
    exact = set(known)
    unclaimed = exact - set(keys.values())
    if unclaimed:
        others = [name for name in keys if keys[name] not in exact]
        for name, position in ImageIndex(known, "the questions").resolve(others).items():
            if isinstance(position, int) and position >= 0 and known[position] in unclaimed:
                keys[name] = known[position]
    return [keys[name] for name in names]


def _plain_questions(questions: list[str]) -> list[str]:
    """Without their case, spacing and final mark."""
    return [" ".join(unicodedata.normalize("NFC", text.casefold()).split()).rstrip("?？. ") for text in questions]


def _matched(sheet: Sheet, mentions: Mentions, split: Split) -> Sheet:
    """The rows that have the predictions for the split's questions, in the order of those."""
    if not mentions:
        raise UpdnError(f"{sheet.label}: no question_id, image or question tells which question each answer is for.")
    has_both = "image_id" in mentions and "question" in mentions
    by_id = "question_id" in mentions and not (split.numbered and has_both)
    ours, theirs = matching_codes(split, mentions, by_id)
    if not by_id and not has_both and len(np.unique(ours)) < len(ours):
        raise UpdnError(
            f"{sheet.label} has no question_id, and what it has does not tell the questions of the {split.name} split "
            "apart. Give each prediction its question_id, or both its image and its question."
        )
    rows = _with_turns(theirs).get_indexer(_with_turns(ours))  # It is -1 where there is none.
    unknown = ~np.isin(np.arange(len(sheet)), rows)
    repeated = np.isin(ours, theirs[unknown]) & by_id
    unknown &= ~np.isin(theirs, ours[repeated])

    by_row_number = by_id and split.numbered
    # The split may have lost rows since it was numbered.
    are_other_rows = (
        by_row_number and unknown.any() and sorted(mentions["question_id"]) != sorted(map(str, range(split.numbered)))
    )
    if rows.min() < 0 or repeated.any() or are_other_rows:
        our_names = split.table["question_id" if by_id else "where"]
        their_names = mentions["question_id"] if by_id else sheet.wheres()
        faults = ("missing", rows < 0, our_names), ("repeated", repeated, our_names), ("unknown", unknown, their_names)
        counts = [f"{bad.sum():,} {kind} (such as {names[bad.argmax()]})" for kind, bad, names in faults if bad.any()]
        message = (
            f"{sheet.label} does not match the {len(split):,} questions of the {split.name} split: {', '.join(counts)}."
        )
        if by_row_number:
            message += (
                f" The data has no question ids, so its rows count as 0 to {split.numbered - 1}, and the predictions "
                "must have exactly those. Otherwise give both files ids, or give each prediction its image and its "
                "question."
            )
        raise UpdnError(message)
    matched = sheet.take(rows.tolist())
    if by_id and len(mentions) > 1:
        ours, theirs = matching_codes(split, mentions, by_id=False)
        _refuse_mismatches(matched, split, (ours == theirs[rows]).tolist())
    return matched


def _with_turns(codes: np.ndarray) -> pd.MultiIndex:
    """Each code, and how often it has come before. A question that is asked twice so takes two predictions."""
    return pd.MultiIndex.from_arrays([codes, pd.Series(codes).groupby(codes).cumcount()])


def _refuse_mismatches(sheet: Sheet, split: Split, agreeing: list[bool]) -> None:
    if not all(agreeing):
        row = agreeing.index(False)
        asked = split.table.slice(row, 1).to_pylist()[0]
        raise UpdnError(
            f"{sheet.wheres()[row]} has the id of {asked['where']} ({asked['question']!r}, image {asked['image_id']}), "
            f"but another image or question. {agreeing.count(False):,} of the predictions differ so. "
            "They are for other data or, if that column only names things another way, it should be removed."
        )
