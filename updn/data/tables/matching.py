"""Find which question each row of another file is about: by its id, or else by its image and its words."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.image_names import ImageIndex, image_keys
from updn.data.tables.columns import COLUMN_NAMES, Fields, check_columns
from updn.data.tables.readers.sheet import Sheet, id_text
from updn.metrics.references import categories

NAMING = {key: COLUMN_NAMES[key] for key in ("question_id", "image_id", "question", "split")}


def naming_fields(
    columns: Mapping[str, str] | None, more: Mapping[str, str], needed: tuple[str, ...], bare: str
) -> Fields:
    """The fields that name a question, and `more`. The data's own column names are tried first."""
    own = {key: name.replace(" ", "") for key, name in check_columns(columns or {}).items()}
    return Fields({}, {key: f"{own.get(key, '')} {usual}" for key, usual in NAMING.items()} | dict(more), needed, bare)


@dataclass(frozen=True)
class Mentions:
    """What the rows of a file say about their questions. Each is None if they leave it out."""

    ids: pa.ChunkedArray | None
    images: pa.ChunkedArray | None
    questions: pa.ChunkedArray | None

    @classmethod
    def of(cls, sheet: Sheet, fields: Fields) -> "Mentions":
        found = fields.match(sheet.columns)

        def column(key: str) -> pa.ChunkedArray | None:
            texts = id_text(sheet.text(sheet.choose(found[key], key))) if key in found else None
            return None if texts is None or texts.null_count == len(texts) > 0 else texts

        return cls(column("question_id"), column("image_id"), column("question"))


def rows_by_id(table: pa.Table, ids: pa.ChunkedArray) -> np.ndarray:
    """The table's row with each id, or -1."""
    known = table["question_id"].cast(pa.string())
    if known.equals(ids):
        return np.arange(len(ids))
    return pc.index_in(ids, known.combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)


def image_codes(table: pa.Table, names: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A number for the image of each of the table's rows, and for each of `names`: -1 if the table lacks it."""
    (keys, own), (distinct, codes) = categories(table["image_id"]), categories(names)
    index, named = ImageIndex(keys, "the questions"), image_keys(distinct)
    exact = {key: place for place, key in enumerate(keys)}
    found = np.array([exact.get(key, -1) for key in named], np.int64)
    taken = set(found.tolist())
    others = np.flatnonzero(found < 0).tolist() if len(taken - {-1}) < len(keys) else []
    for place, position in zip(others, index.resolve(distinct[place] for place in others), strict=True):
        found[place] = position if isinstance(position, int) and position not in taken else -1
    return own, found[codes]


def question_codes(table: pa.Table, questions: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The same for questions, whatever their case, spacing and final mark."""
    distinct = table["question"].unique()
    exact = [pc.index_in(texts, distinct).fill_null(-1).to_numpy() for texts in (table["question"], questions)]
    if np.bincount(exact[1] + 1, minlength=len(distinct) + 1)[1:].all():  # Each is there as it is.
        return exact[0], exact[1]
    (own, mine), (other, theirs) = categories(table["question"]), categories(questions)
    numbers: dict[str, int] = {}
    known = np.array([numbers.setdefault(_plain(text), len(numbers)) for text in own])
    return known[mine], np.array([numbers.get(_plain(text), -1) for text in other])[theirs]


def _plain(question: str) -> str:
    return " ".join(unicodedata.normalize("NFC", question.casefold()).split()).rstrip("?？. ")


def content_codes(table: pa.Table, mentions: Mentions) -> tuple[np.ndarray, np.ndarray]:
    """The same for all that the mentions carry besides ids."""
    mine = theirs = np.zeros(1, np.int64)
    for codes, texts in (image_codes, mentions.images), (question_codes, mentions.questions):
        if texts is not None:
            own, other = codes(table, texts)
            base = int(own.max()) + 1
            mine, theirs = mine * base + own, np.where((theirs < 0) | (other < 0), -1, theirs * base + other)
    return mine, theirs
