"""Recognise a table's columns, and turn its records into rows."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from updn.data.images import image_key
from updn.data.questions.rows import MAX_TEXT, SPLIT_NAMES, Row
from updn.errors import UpdnError, unknown

Records = Iterable[tuple[str, Any]]  # Each record, after the place that it came from.

# Each field's usual column names, best first. Case, spaces, "_" and "-" don't count.
COLUMN_NAMES = {
    "question": "question questions sent question_text query",
    "image_id": "file_name image_id img_id id_image image_name img_name image_path img_path image_file "
    "image_filename image img photo picture",
    "answers": "answers answer multiple_choice_answer label labels answer_text",
    "question_id": "question_id qid q_id id",
    "question_type": "question_type",
    "answer_type": "answer_type",
    "split": "split subset partition",
    "group": "group group_id rephrasing_group",
    "rephrasing_of": "rephrasing_of",
    "is_rephrasing": "is_rephrasing",
}
_IDS = ("question_id", "image_id", "group", "rephrasing_of")


def _plain(name: object) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]", "", str(name)).lower()


def match_columns(names: Sequence[str], columns: Mapping[str, str]) -> dict[str, list[str]]:
    """The column, or for numbered answers the columns, of each field that a table has."""
    found = {}
    for field, usual in COLUMN_NAMES.items():
        for wanted in [columns[field]] if field in columns else usual.split():
            if wanted and (matching := [name for name in names if _plain(name) == _plain(wanted)]):
                found[field] = matching
                break
    numbered = [name for name in names if re.fullmatch(r"answer\d+", _plain(name))]
    if numbered and "answers" not in columns and not (len(numbered) == 1 and "answers" in found):
        found["answers"] = numbered
    return found


def check_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """A user's mapping of fields to columns, with "answer" and "image" taken for the fields' full names."""
    full = {{"answer": "answers", "image": "image_id"}.get(field, field): name for field, name in columns.items()}
    for field in full:
        if field not in COLUMN_NAMES:
            raise unknown("field for --column", field, COLUMN_NAMES)
    return full


def require_columns(names: Sequence[str], columns: Mapping[str, str], where: str) -> dict[str, list[str]]:
    found = match_columns(names, columns)
    listed = ", ".join(str(name)[:40] for name in names[:30])
    for field in ("question", "image_id", *filter(columns.get, columns)):
        if field not in found:
            wanted = f"column {columns[field]!r}" if field in columns else f"{field} column"
            raise UpdnError(f"{where}: no {wanted} among {listed}. Name it with --column {field}=NAME.")
    for field, matching in found.items():
        if len(set(map(_plain, matching))) < len(matching):
            raise UpdnError(f"{where}: {len(matching)} columns could be the {field}: {', '.join(matching)}.")
    return found


def to_rows(records: Records, columns: Mapping[str, str]) -> Iterator[Row]:
    layouts: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for where, record in records:
        if not isinstance(record, dict):
            raise UpdnError(f"{where}: expected an object with a question and an image id.")
        names = tuple(record)
        if names not in layouts:
            layouts[names] = require_columns(names, columns, where)
        try:
            yield _row(where, record, layouts[names])
        except ValueError as error:
            raise UpdnError(f"{where}: {error}.") from error


def _row(where: str, record: dict[str, Any], layout: dict[str, list[str]]) -> Row:
    cells = {field: text_of(record[names[0]], field) for field, names in layout.items() if field != "answers"}
    if not cells["image_id"]:
        raise ValueError("no image id")
    answers: list[str] = []
    scores = None
    for name in layout.get("answers", ()):
        more, scores = _answers(record[name], plural=_plain(name) in ("answers", "labels"))
        answers += more
    split = cells.get("split")
    if split is not None and split.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split must be train, validation, test, ori or rep, not {split!r}")
    group, is_rephrasing = cells.get("group") or None, None
    if "rephrasing_of" in cells:
        group, is_rephrasing = cells["rephrasing_of"] or None, bool(cells["rephrasing_of"])
    if cells.get("is_rephrasing"):
        is_rephrasing = cells["is_rephrasing"].lower() in ("true", "1", "yes")
    return Row(
        where,
        cells.get("question_id") or None,
        image_key(cells["image_id"]),
        cells["question"],
        answers,
        scores,
        cells.get("question_type", "").lower() or None,
        cells.get("answer_type", "").lower() or None,
        group,
        is_rephrasing,
        split and SPLIT_NAMES[split.lower()],
    )


def text_of(value: Any, what: str) -> str:
    """A cell as the text that it was written as."""
    if isinstance(value, dict | list | bytes):
        raise ValueError(f"the {what} must be text or a number")
    missing = value is None or value != value  # pandas writes NaN for a missing value.
    text = "" if missing else str(value).lower() if isinstance(value, bool) else str(value).strip()
    if len(text) > MAX_TEXT:
        raise ValueError(f"the {what} is over the limit of {MAX_TEXT:,} characters")
    # A spreadsheet or pandas turns the id 42 into 42.0. An answer is never changed.
    whole = what in _IDS and text.endswith(".0") and text[:-2].isdecimal()
    return text[:-2] if whole else text


def _answers(value: Any, plural: bool) -> tuple[list[str], list[float] | None]:
    """The answers in one cell, and their scores if it maps answers to soft scores."""
    if isinstance(value, str) and plural:
        value = _listed(value.strip())
    if isinstance(value, dict) and "answer" in value and not _is_score(value["answer"]):
        value = value["answer"]  # A list of objects, as `datasets` used to store one.
    if isinstance(value, dict):
        scored = {answer: score for answer, score in value.items() if score is not None}
        if not all(map(_is_score, scored.values())):
            raise ValueError("answers given as an object must map each answer to a score from 0 to 1")
        return list(scored), [float(score) for score in scored.values()]
    entries = value if isinstance(value, list) else [value]
    texts = (text_of(one.get("answer", one) if isinstance(one, dict) else one, "answer") for one in entries)
    return [text for text in texts if text], None


def _is_score(value: Any) -> bool:
    try:
        return 0 <= float(value) <= 1
    except (TypeError, ValueError):
        return False


def _listed(cell: str) -> Any:
    """A text cell of an `answers` column: a JSON or Python list, or a single answer."""
    advice = 'Write several answers as ["a", "b"], or name the column `answer` if each cell is one answer'
    if not cell.startswith("["):
        if re.search(r"[;|,]", cell):
            raise ValueError(f"{cell[:60]!r} may be one answer or several. {advice}")
        return cell
    try:
        # NumPy prints a list with no commas, which Python would read as one joined string.
        if not re.search(r"""['"]\s+['"]""", cell):
            return json.loads(cell, parse_float=str) if cell[1:2] == '"' else ast.literal_eval(cell)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        pass
    raise ValueError(f"{cell[:60]!r} is not a list of answers. {advice}")
