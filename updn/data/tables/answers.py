"""Read the answers of a sheet: one to a cell, a list in any of the forms in which one is saved, or soft scores."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.tables.columns import Fields
from updn.data.tables.readers.sheet import Sheet, stripped, text_of
from updn.errors import UpdnError
from updn.metrics.references import categories
from updn.metrics.rules import plain_name

ANSWERS, SCORES = pa.list_(pa.string()), pa.list_(pa.float64())

_ADVICE = 'Write several answers as ["a", "b"], or name the column `answer` if each cell is one answer'
_OPENS_LIST = r"""^(\[|\{\s*['"]|\(\s*['"]|array\()"""
_TOKEN = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?P<number>-?\d[\d.eE+-]*)|(?P<name>None|nan|True|False)"""
    r"""|(?P<noise>\s+|,\s*dtype=[^)]*|(?:np\.\w+|array)(?=\())|(?P<mark>[][{}():,])|(?P<other>.)""",
    re.DOTALL,
)


def answer_columns(sheet: Sheet, fields: Fields) -> list[str]:
    """The column that holds the answers or, if they are numbered, the columns."""
    names = fields.match(sheet.columns).get("answers", [])
    best = sheet.choose(names, "answers") if names else None
    if "answers" in fields.named:
        return names[:1]
    if best and (text := sheet.named("answer_text")) and not sheet.is_nested(best) and _are_numbers(sheet.text(best)):
        best = text
    numbered = [name for name in sheet.columns if re.fullmatch(r"answer\d+", plain_name(name))]
    if not best or len(numbered) < 2 or plain_name(best) == "multiplechoiceanswer":
        return [best] if best and (len(numbered) < 2) else numbered
    # People's answers repeat each other, and choices never do.
    rows = list(zip(*(sheet.text(name)[:1000].to_pylist() for name in numbered), strict=True))
    if sum(len(set(filter(None, row))) < len(list(filter(None, row))) for row in rows) > len(rows) / 10:
        return numbered
    given = [] if sheet.is_nested(best) else sheet.text(best)[:1000].to_pylist()
    if given and sum(answer in row for answer, row in zip(given, rows, strict=True)) < len(rows) / 2:
        raise UpdnError(
            f"{sheet.label}: {numbered[0]} to {numbered[-1]} look like choices, but `{best}` is mostly not one of "
            f"them ({given[0]!r}). Put the right answer's text in it, or pass --column answers={best} to take it as is."
        )
    return [best]


def _are_numbers(texts: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, r"^(-?\d+(\.0)?)?$")).as_py())


def read_answers(sheet: Sheet, names: list[str]) -> tuple[pa.Array, pa.Array]:
    """Each row's answers, and their scores where the file gives them."""
    if len(names) == 1:
        return _one_column(sheet, names[0])
    texts = pa.chunked_array([chunk for name in names for chunk in sheet.text(name).chunks], pa.string())
    by_row = np.arange(len(texts)).reshape(len(names), len(sheet)).T.ravel()
    return _lists(texts.take(by_row), np.arange(len(sheet) + 1) * len(names)), pa.nulls(len(sheet), SCORES)


def _lists(texts: pa.ChunkedArray, offsets: np.ndarray) -> pa.Array:
    """Lists of those `texts` that are not empty."""
    filled = pc.greater(pc.binary_length(texts), 0).fill_null(False)
    kept = np.concatenate([[0], np.cumsum(filled.to_numpy())]).astype(np.int32)
    return pa.ListArray.from_arrays(kept[offsets], texts.filter(filled).combine_chunks())


def _one_column(sheet: Sheet, name: str) -> tuple[pa.Array, pa.Array]:
    cells, no_scores = sheet.columns[name], pa.nulls(len(sheet), SCORES)
    plural = sheet.delimiter is not None and plain_name(name).endswith(("answers", "labels"))
    if not sheet.is_nested(name):
        texts = sheet.text(name)
        if not pc.any(pc.match_substring_regex(texts.unique(), _OPENS_LIST + "|[;|,]" * plural)).as_py():
            return _lists(texts, np.arange(len(sheet) + 1)), no_scores
        texts, plain = _plain_lists(texts.fill_null(""))
        values, codes = categories(texts)
        answers, scores = _parsed(sheet, values, codes, plural)
        return pc.coalesce(plain, answers).combine_chunks(), scores
    if not isinstance(cells, list) and pa.types.is_list(cells.type):
        texts = pc.list_flatten(cells)
        if pa.types.is_struct(texts.type) and texts.type.get_field_index("answer") >= 0:
            texts = pc.struct_field(texts, "answer")
        if sheet.verbatim:
            return cells.combine_chunks(), no_scores
        if pa.types.is_string(texts.type):
            offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy())])
            return _lists(stripped(texts), offsets), no_scores
    return _parsed(sheet, sheet.values(name), np.arange(len(sheet)), plural)


def _plain_lists(texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Split the lists that need no parser, at Arrow's speed. Returns the other cells, and those lists."""
    lists = pa.chunked_array([pa.nulls(len(texts), ANSWERS)])
    for quote, gap in ("'", ", "), ('"', ", "), ('"', ","), ("'", " "):
        item = rf"{quote}[^{quote}\\\pZ\pC]+( [^{quote}\\\pZ\pC]+)*{quote}"
        if pc.any(plain := pc.match_substring_regex(texts, rf"^\[{item}({gap}{item})*\]$")).as_py():
            inside = pc.utf8_slice_codeunits(pc.if_else(plain, texts, None), 2, -2)
            lists, texts = (
                pc.coalesce(pc.split_pattern(inside, quote + gap + quote), lists),
                pc.if_else(plain, "", texts),
            )
    return texts, lists


def _parsed(sheet: Sheet, values: list[Any], codes: np.ndarray, plural: bool) -> tuple[pa.Array, pa.Array]:
    """Read each of `values`. `codes` say which one each row has."""
    cells: list[tuple[list[str], list[float] | None]] = []
    faults = {}
    for place, value in enumerate(values):
        try:
            cell = _answers(_listed(value.strip(), plural) if isinstance(value, str) else value)
            "".join(cell[0]).encode()  # An escape in a list's text may be half of a surrogate pair.
        except (ValueError, TypeError) as error:
            cell, faults[place] = ([], None), str(error)
        cells.append(cell)
    for row in np.flatnonzero(np.isin(codes, list(faults))).tolist():
        sheet.faults.setdefault(row, faults[codes[row]])
    answers, scores = zip(*cells, strict=True)
    return pa.array(answers, ANSWERS).take(codes), pa.array(scores, SCORES).take(codes)


def _answers(value: Any) -> tuple[list[str], list[float] | None]:
    """The answers in one cell, and their scores if it has them."""
    if isinstance(value, dict) and value.keys() == {"ids", "weights"} and isinstance(value["ids"], list):
        value = dict(zip(value["ids"], value["weights"], strict=True))  # As `datasets` stores LXMERT's labels.
    if isinstance(value, dict) and "answer" in value and not _is_score(value["answer"]):
        value = value["answer"]  # A list of objects, as `datasets` used to store one.
    if isinstance(value, dict):
        scored = {str(answer): score for answer, score in value.items() if score is not None}
        if not all(map(_is_score, scored.values())):
            raise ValueError("answers given as an object must map each answer to a score from 0 to 1")
        return list(scored), [float(score) for score in scored.values()]
    entries = value if isinstance(value, list | tuple) else [value]
    entries = [one.get("answer", one) if isinstance(one, dict) else one for one in entries]
    if any(isinstance(one, dict | list | tuple) for one in entries):
        raise ValueError("an answer must be text or a number")
    return [text for one in entries if (text := (text_of(one) or "").strip())], None


def _is_score(value: Any) -> bool:
    try:
        return 0 <= float(value) <= 1
    except (TypeError, ValueError):
        return False


def _listed(cell: str, plural: bool) -> Any:
    """A text cell: what it holds if it is a list or an object saved as text, and otherwise one answer."""
    if re.match(_OPENS_LIST, cell):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return parse_list(cell)
        if plural or re.match(r"""(array\()?\[\s*[{'"]""", cell):
            raise ValueError(f"{cell[:60]!r} is not a whole list of answers. {_ADVICE}")
    elif plural and re.search("[;|,]", cell):
        raise ValueError(f"{cell[:60]!r} may be one answer or several. {_ADVICE}")
    return cell


def parse_list(cell: str) -> Any:
    """A list as JSON, Python or NumPy prints it. NumPy leaves out the commas, and Python would then join the items."""
    with suppress(ValueError):
        return json.loads(cell, parse_float=str, parse_int=str)
    source = [""]
    for token in _TOKEN.finditer(cell):
        kind, text = token.lastgroup, token[0]
        if kind == "other":
            raise ValueError(cell)
        if kind != "noise":
            starts_value = kind != "mark" or text in "[{("
            source += [","] * (starts_value and source[-1] not in ("", *"[{(:,"))
            source.append(repr(text) if kind == "number" else "None" if text == "nan" else text)
    return ast.literal_eval("".join(source))
