"""The one form that every question file is read into."""

import re
from typing import Any, NamedTuple

import pyarrow as pa

from updn.errors import UpdnError

MAX_TEXT = 10_000  # Characters in a question or an answer.
MAX_ANSWERS = 1000

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "minival", "nominival"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["test-dev", "testdev", "test_dev"], "test-dev"),
    "ori": "ori",
    "rep": "rep",
}

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Row(NamedTuple):
    where: str  # The file and row, for messages.
    question_id: str | int | None
    image_id: str
    question: str
    answers: list[str]  # Empty if the question has no answer.
    scores: list[float] | None = None  # Only where the file gives each answer a soft score.
    question_type: str | None = None
    answer_type: str | None = None
    group: str | None = None  # Shared by a question and its rephrasings.
    is_rephrasing: bool | None = None
    split: str | None = None


_TYPES = {"answers": pa.list_(pa.string()), "scores": pa.list_(pa.float64()), "is_rephrasing": pa.bool_()}


def to_table(rows: list[Row]) -> pa.Table:
    """One split's rows as a table, checked as a whole."""
    columns: dict[str, Any] = {name: [row[i] for row in rows] for i, name in enumerate(Row._fields[:-1])}
    columns["question_id"] = _question_ids(rows, columns["question_id"])
    answered = [bool(row.answers) or row.scores is not None for row in rows]
    if any(answered) and not all(answered):
        raise UpdnError(f"{rows[answered.index(False)].where}: no answer, though other rows of its split have one.")
    if not any(columns["question"]):
        raise UpdnError(f"{rows[0].where}: the question is empty, as is every other of its split.")
    for row in rows:
        if len(row.question) > MAX_TEXT or len(row.answers) > MAX_ANSWERS:
            raise UpdnError(f"{row.where}: over the limit of {MAX_TEXT:,} characters or {MAX_ANSWERS:,} answers.")
    try:
        arrays = {
            name: values if isinstance(values, pa.Array) else pa.array(values, _TYPES.get(name, pa.string()))
            for name, values in columns.items()
        }
    except UnicodeEncodeError as error:
        row = next(row for row in rows if error.object in (*row, *row.answers))
        raise UpdnError(f"{row.where}: the text holds half of a Unicode surrogate pair.") from None
    return pa.table(arrays)


def _question_ids(rows: list[Row], ids: list[Any]) -> pa.Array:
    """Whole numbers if all are, else text. Rows are numbered from 0 if none has an id."""
    if all(value is None for value in ids):
        return pa.array(range(len(ids)), pa.int64())
    first: dict[str, Row] = {}
    for row, value in zip(rows, ids, strict=True):
        if value is None:
            raise UpdnError(f"{row.where}: no question id, though other rows have one.")
        if (earlier := first.setdefault(str(value), row)) is not row:
            raise UpdnError(
                f"{row.where}: question id {value} is also that of {earlier.where}. "
                'If that column holds no question ids, pass --column "question_id=".'
            )
    texts = pa.array(list(first), pa.string())
    return texts.cast(pa.int64()) if all(map(_WHOLE_NUMBER.fullmatch, first)) else texts


def has_answers(questions: Any) -> bool:
    """Whether a split, as a data set or a table, can be scored."""
    first = arrow(questions).slice(0, 1).to_pylist()[0]
    return bool(first["answers"]) or first["scores"] is not None


def arrow(questions: Any) -> pa.Table:
    """A `datasets.Dataset` as an Arrow table, with any selection of rows applied."""
    return questions if isinstance(questions, pa.Table) else questions.with_format("arrow")[:]
