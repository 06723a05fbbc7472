"""Make a checked `Question` of each row of a file, whatever its layout."""

import ast
import json
import re
from contextlib import suppress
from functools import cache
from itertools import starmap
from typing import Any

import msgspec

from updn.data.columns import TRAINVAL, split_in
from updn.data.tables.finding import Part
from updn.data.tables.layouts import Layout, open_part
from updn.data.tables.sheet import NESTED, Sheet, text_of
from updn.errors import UpdnError
from updn.metrics.rules import OWN, plain_name
from updn.metrics.slices import SLICE
from updn.sources import Columns

MAX_TEXT = 10_000  # Characters in a question or an answer.
MAX_ANSWERS = 1000


class Question(msgspec.Struct, gc=False):
    where: str
    question_id: str  # An id that is missing is "".
    image_id: str
    question: str
    answers: list[str]
    scores: list[float] | None
    question_type: str | None
    answer_type: str | None
    split: str = ""  # Only a bad row has none.
    group: str | None = None
    is_rephrasing: bool = False
    own: dict[str, Any] = {}  # The file's other columns, and the slices that its benchmark puts it in.
    rule: str | None = None  # That of its file's layout.
    fault: str | None = None


def read_questions(part: Part, named: Columns) -> list[Question]:
    """The questions of one file, with their images still named as there. `named` is what --column says."""
    sheet, layout = open_part(part, named)
    sheet = layout.prepare(sheet)
    sheet.require([*sheet.fields.needed, *filter(named.get, sheet.fields.named)])
    if not len(sheet):
        raise UpdnError(f"{sheet.label}: no questions in this file.")
    columns = _field_columns(sheet)
    answer_columns = _answer_columns(sheet)
    cells = zip(
        sheet.wheres(),
        sheet.ids(columns.get("question_id")),
        sheet.ids(columns["image_id"]),
        sheet.values("question") if sheet.verbatim else sheet.texts(columns["question"]),
        *_read_answers(sheet, answer_columns),
        [text.lower() or None for text in sheet.texts(columns.get("question_type"))],
        [text.lower() or None for text in sheet.texts(columns.get("answer_type"))],
        strict=True,
    )
    questions = list(starmap(Question, cells))
    if columns.keys() & {"group", "rephrasing_of", "is_rephrasing"}:
        _add_groups(questions, sheet, columns)
    for row, question in enumerate(questions):
        question.split = part.split or "train"
        question.rule = layout.rule
        question.fault = sheet.faults.get(row) or _fault(question, layout)
    if "split" in columns:
        _add_splits(questions, sheet, columns["split"], part.split)

    for name in sheet.columns:
        if name in (*columns.values(), *answer_columns) or not plain_name(name) or sheet.is_nested(name):
            continue
        own_name = name
        values = sheet.values(name)
        if not name.startswith(SLICE) or set(map(type, values)) != {bool}:
            own_name = OWN + name.removeprefix(OWN)
            values = [None if value is None else text_of(value).strip() for value in values]
            if "split" not in {*columns, *named} and part.split in (None, "train"):
                _refuse_hidden_split(sheet, name, set(values))
        for question, value in zip(questions, values, strict=True):
            question.own[own_name] = value
    for name, file in part.slices.items():
        listed = {one.question_id for one in read_questions(Part(file, None), named)}
        for question in questions:
            question.own[SLICE + name] = question.question_id in listed
    return questions


def _field_columns(sheet: Sheet) -> dict[str, str]:
    """The column of each field that the sheet has, apart from the answers."""
    found = sheet.found
    found.pop("answers", None)
    # A column called `group` may as well hold patients or sites.
    if not ("group" in sheet.fields.named or "is_rephrasing" in found or sheet.named("rephrasing_group")):
        found.pop("group", None)
    return {key: str(sheet.column(key)) for key in found}


def _fault(question: Question, layout: Layout) -> str | None:
    if not question.image_id:
        return "no image id"
    # VQA-Rephrasings has a few empty rephrasings.
    if not question.question.strip() and layout.has_questions and not question.is_rephrasing:
        return "the question is empty"
    if len(question.answers) > MAX_ANSWERS:
        return f"over the limit of {MAX_ANSWERS:,} answers"
    if len(question.question) > MAX_TEXT:
        return f"the question is over the limit of {MAX_TEXT:,} characters"
    texts = [question.question_id, question.image_id, *question.answers]
    if len("".join(texts)) > MAX_TEXT and max(map(len, texts)) > MAX_TEXT:  # The first test is much the quicker.
        return f"an id or an answer is over the limit of {MAX_TEXT:,} characters"
    return None


def _add_groups(questions: list[Question], sheet: Sheet, columns: dict[str, str]) -> None:
    """Give each rephrased question its group. Unless the file says otherwise, a group's first row is its original."""
    groups = sheet.ids(columns.get("group"))
    originals = sheet.ids(columns.get("rephrasing_of"))
    flags = sheet.texts(columns.get("is_rephrasing"))
    seen = set()
    referred = set()
    for question, group, original, flag in zip(questions, groups, originals, flags, strict=True):
        question.group = original or group or None
        key = question.image_id, question.group
        if flag or "rephrasing_of" in columns:
            question.is_rephrasing = flag.lower() in ("true", "1", "1.0", "yes", "y", "t") if flag else bool(original)
            if question.is_rephrasing:
                referred.add(key)
        elif question.group:
            question.is_rephrasing = key in seen and question.question != ""  # An empty one stays a bad row.
            seen.add(key)
    for question in questions:
        if not question.group and (question.image_id, question.question_id) in referred:
            question.group = question.question_id
            question.is_rephrasing = False


# Splits in a column. Test rows must never pass for training rows.

_IGNORE = '--column "split="'
_MOST_SPLITS = 12
_SPLIT_LIKE = re.compile("split|fold|phase|stage|set|use|usage|mode", re.I)
_FLAG = re.compile("(is|in|for)?(train(ing)?|test|val(idation)?|h[eo]ldout)(set)?")
_OF_THE_PHOTO = re.compile("coco|subtype|image|img", re.I)  # VQA-CP's `coco_split` tells where a photo is from.


def _add_splits(questions: list[Question], sheet: Sheet, column: str, of_file: str | None) -> None:
    values = sheet.texts(column)
    splits = {value: (split_in(value) or "").replace(TRAINVAL, "train") for value in set(values)}
    if set(splits.values()) - {""} == {"train"} and of_file not in (None, "train"):
        raise UpdnError(
            f"{sheet.label}: `{column}` says train, but the file's name says {of_file}. "
            f"Rename the file, or go by its name with {_IGNORE}."
        )
    for question, value in zip(questions, values, strict=True):
        question.split = splits[value]
        if question.split or question.fault:
            continue
        if value:
            raise UpdnError(
                f"{question.where}: the split must be train, validation, test, ori or rep, not {value!r}. "
                f"If `{column}` does not hold splits, pass {_IGNORE}."
            )
        question.fault = "no split"


def _refuse_hidden_split(sheet: Sheet, name: str, values: set[str | None]) -> None:
    """Stop at a column of an unusual name that sets test rows apart, since they would be trained on."""
    if name.startswith(OWN) or _OF_THE_PHOTO.search(name) or not 1 < len(values) <= _MOST_SPLITS:
        return
    splits = {split_in(value or "") for value in values}
    if splits & {"validation", "test"} and ("train" in splits or _SPLIT_LIKE.search(name)):
        advice = f"Pass --column split={name} to use it"
    elif _FLAG.fullmatch(plain_name(name)) and len(values) <= 3:
        advice = "Add a column `split` that says train or test"
    else:
        return
    raise UpdnError(
        f"{sheet.label}: the column `{name}` seems to tell training rows from test rows. "
        f"{advice}, or pass {_IGNORE} if it does not."
    )


# Answers: one to a cell, a list in any of the forms in which one is saved, or soft scores.

_Answers = tuple[list[str], list[float] | None]  # With their scores, if the file gives them.

_ADVICE = 'Write several answers as ["a", "b"], or name the column `answer` if each cell is one answer'
_OPENS_LIST = re.compile(r"""\[|\{\s*['"]|\(\s*['"]|array\(""")
_PLAIN_LIST = re.compile(r"""\[(['"])[^'"\\]*\1(?:,? ?\1[^'"\\]*\1)*\]""")  # It needs no parser.
_TOKEN = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?P<number>-?\d[\d.eE+-]*)|(?P<name>None|nan|True|False)"""
    r"""|(?P<noise>\s+|,\s*dtype=[^)]*|(?:np\.\w+|array)(?=\())|(?P<mark>[][{}():,])|(?P<other>.)""",
    re.DOTALL,
)


def _answer_columns(sheet: Sheet) -> list[str]:
    """The column that holds the answers or, if they are numbered, the columns."""
    best = sheet.column("answers")
    numbered = [name for name in sheet.columns if re.fullmatch(r"answer\d+", plain_name(name))]
    if "answers" in sheet.fields.named:
        return [best] if best else []
    if not best:
        return numbered
    text = sheet.named("answer_text")
    if text and all(re.fullmatch(r"(-?\d+(\.0)?)?", text_of(cell).strip()) for cell in sheet.values(best)):
        best = text
    if len(numbered) < 2:
        return [best]
    # People's answers repeat each other, and choices never do.
    sample = _filled_cells(sheet, numbered)[:1000]
    repeating = sum(len(set(texts)) < len(texts) for texts in sample)
    if plain_name(best) == "multiplechoiceanswer" or repeating > len(sample) / 10:
        return numbered
    if not sheet.is_nested(best):
        given = sheet.texts(best)
        if sum(given[row] in texts for row, texts in enumerate(sample)) < len(sample) / 2:
            raise UpdnError(
                f"{sheet.label}: {numbered[0]} to {numbered[-1]} look like choices, but `{best}` is mostly not one of "
                f"them ({given[0]!r}). Put the right answer's text in it, or pass --column answers={best} to take it "
                "as is."
            )
    return [best]


def _filled_cells(sheet: Sheet, names: list[str]) -> list[list[str]]:
    return [list(filter(None, texts)) for texts in zip(*map(sheet.texts, names), strict=True)]


def _read_answers(sheet: Sheet, names: list[str]) -> tuple[list[Any], list[Any]]:
    """Each row's answers, and their scores."""
    answers: list[Any] = [[]] * len(sheet)
    scores: list[Any] = [None] * len(sheet)
    if len(names) != 1:
        return _filled_cells(sheet, names) or answers, scores
    if sheet.verbatim:
        return sheet.values(names[0]), scores
    plural = sheet.delimiter is not None and plain_name(names[0]).endswith(("answers", "labels"))
    answers_in_text = cache(_answers_in_text)
    for row, cell in enumerate(sheet.values(names[0])):
        try:
            answers[row], scores[row] = answers_in_text(cell, plural) if isinstance(cell, str) else _answers_in(cell)
        except (ValueError, TypeError) as error:
            sheet.faults.setdefault(row, str(error))
    return answers, scores


def _answers_in(value: Any) -> _Answers:
    if isinstance(value, dict) and value.keys() == {"ids", "weights"} and isinstance(value["ids"], list):
        value = dict(zip(value["ids"], value["weights"], strict=True))  # As `datasets` stores LXMERT's labels.
    if isinstance(value, dict) and "answer" in value and not _is_score(value["answer"]):
        value = value["answer"]  # A list of objects, as `datasets` may store one.
    if isinstance(value, dict):
        scored = {str(answer): score for answer, score in value.items() if score is not None}
        if not all(map(_is_score, scored.values())):
            raise ValueError("answers given as an object must map each answer to a score from 0 to 1")
        return list(scored), [float(score) for score in scored.values()]
    entries = value if isinstance(value, NESTED) else [value]
    texts = [entry.strip() if isinstance(entry, str) else _answer_text(entry) for entry in entries]
    return list(filter(None, texts)), None


def _answer_text(entry: Any) -> str:
    answer = entry.get("answer", entry) if isinstance(entry, dict) else entry
    if isinstance(answer, NESTED):
        raise ValueError("an answer must be text or a number")
    return text_of(answer).strip()


def _is_score(value: Any) -> bool:
    try:
        return 0 <= float(value) <= 1
    except (TypeError, ValueError):
        return False


def _answers_in_text(cell: str, plural: bool) -> _Answers:
    """Those of a list or an object that was saved as text. Any other text is one answer."""
    cell = cell.strip()
    value = cell
    if _OPENS_LIST.match(cell):
        try:
            value = parse_list(cell)
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            if plural or re.match(r"""(array\()?\[\s*[{'"]""", cell):
                raise ValueError(f"{cell[:60]!r} is not a whole list of answers. {_ADVICE}") from None
    elif plural and re.search("[;|,]", cell):
        raise ValueError(f"{cell[:60]!r} may be one answer or several. {_ADVICE}")
    answers, scores = _answers_in(value)
    "".join(answers).encode()  # This raises for an escape that is half of a surrogate pair.
    return answers, scores


def parse_list(cell: str) -> Any:
    """A list as JSON, Python or NumPy prints it. NumPy leaves out the commas, and Python would then join the items."""
    if _PLAIN_LIST.fullmatch(cell):
        return cell.split(cell[1])[1::2]
    with suppress(ValueError):
        return json.loads(cell, parse_float=str, parse_int=str)
    source = [""]
    for token in _TOKEN.finditer(cell):
        kind = token.lastgroup
        text = token[0]
        if kind == "other":
            raise ValueError(cell)
        if kind == "noise":
            continue
        starts_value = kind != "mark" or text in "[{("
        if starts_value and source[-1] not in ("", *"[{(:,"):
            source.append(",")
        if kind == "number":
            text = repr(text)
        source.append("None" if text == "nan" else text)
    return ast.literal_eval("".join(source))
