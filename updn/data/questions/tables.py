"""Read the records of CSV, TSV, JSON and JSON Lines files, with every value kept as written."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from updn.data.files import SourceFile
from updn.data.questions.columns import match_columns, require_columns
from updn.errors import UpdnError

_HEADER_SEARCH = 30  # Lines in which the header may stand, below any title.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)  # 2.50 stays "2.50".


def parse_json(text: str, label: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UpdnError(f"{label}, line {line}, column {error.colno}: broken JSON ({error.msg}).") from None
    except RecursionError:
        raise UpdnError(f"{label}, line {first_line}: the JSON is nested too deeply.") from None


def json_records(file: SourceFile) -> Iterator[tuple[str, Any]]:
    """The objects of a JSON list, of the one list inside an object, or of JSON Lines under either suffix."""
    text = file.text().replace("\r\n", "\n").replace("\r", "\n")
    if _is_json_lines(text.lstrip()):
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"{file.label}, line {number}", parse_json(line, file.label, number)
        return
    content = parse_json(text, file.label)
    if isinstance(content, dict) and "question" not in match_columns([k for k in content if k != "questions"], {}):
        lists = [value for value in content.values() if isinstance(value, list) and value]
        content = content.get("questions", lists[0] if len(lists) == 1 else None)
    elif isinstance(content, dict):
        content = [content]
    if not isinstance(content, list):
        raise UpdnError(f"{file.label}: expected a list of questions, or an object that holds one such list.")
    for number, record in enumerate(content, 1):
        yield f"{file.label}, record {number}", record


def _is_json_lines(text: str) -> bool:
    """Whether the first line opens an object, and no list that goes on below it."""
    first, _, rest = text.partition("\n")
    whole = first.rstrip().endswith("}") or ("[" not in first and rest.lstrip().startswith("{"))
    return first.startswith("{") and whole and bool(rest.strip())


def csv_records(file: SourceFile, columns: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    lines = io.StringIO(file.text(), newline="").readlines()
    start, dialect, header = _find_header(lines, columns)
    require_columns(header, columns, f"{file.label}, line {start + 1}")
    reader = csv.reader(lines[start + 1 :], strict=True, **dialect)
    while True:
        where = f"{file.label}, line {start + reader.line_num + 2}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UpdnError(f"{where}: broken quoting ({error}). Quote the cell, and double its quotes.") from None
        if cells is None:
            return
        filled = max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
        if filled > len(header) or (filled and len(cells) < len(header)):
            raise UpdnError(
                f"{where}: {len(cells)} cells, where the header has {len(header)}. "
                f"A cell that holds {dialect['delimiter']!r} must be in quotes."
            )
        if filled and [cell.strip() for cell in cells[: len(header)]] != header:
            yield where, dict(zip(header, cells, strict=False))


def _find_header(lines: list[str], columns: Mapping[str, str]) -> tuple[int, dict[str, Any], list[str]]:
    """The line and delimiter that give the most known column names."""
    candidates = []
    for (number, line), delimiter in itertools.product(enumerate(lines[:_HEADER_SEARCH]), ",;\t|"):
        dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
        names = [name.strip() for name in next(csv.reader([line[:20_000]], **dialect), [])]
        while names and not names[-1]:
            names.pop()
        known = match_columns(names, columns)
        whole = "question" in known and "image_id" in known
        candidates.append(((whole, -number if whole else len(known), len(names), -number), number, dialect, names))
    return max(candidates, key=lambda candidate: candidate[0])[1:]
