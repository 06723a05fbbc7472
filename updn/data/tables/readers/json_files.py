"""Read JSON and JSON Lines, under either suffix. A number such as 2.50 stays as it is written."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import msgspec
import numpy as np

from updn.data.files import SourceFile, lines_of
from updn.data.tables.columns import Fields
from updn.data.tables.readers.sheet import AT_ONCE, Sheet, columns_of
from updn.errors import UpdnError

Batches = Iterable[tuple[Sequence[Any], np.ndarray]]  # Records, with the number of each in its file.

_DECODER = msgspec.json.Decoder(float_hook=str)
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Broken(str):
    """Stands for a line that is not JSON, and says why."""


def parse_json(text: str, label: str) -> Any:
    try:
        return _parse(text)
    except json.JSONDecodeError as error:
        raise UpdnError(f"{label}, line {error.lineno}, column {error.colno}: broken JSON ({error.msg}).") from None


def _parse(text: str) -> Any:
    """Strict JSON, and also the NaN and the halves of surrogate pairs that Python writes."""
    with suppress(msgspec.DecodeError, RecursionError):
        return _DECODER.decode(text)
    try:
        value = json.loads(text, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name)
        return json.loads(_SURROGATE.sub(_whole_character, json.dumps(value, ensure_ascii=False)))
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError):
        raise json.JSONDecodeError("nested too deeply, or a number is too long", text, 0) from None


def _whole_character(half: re.Match[str]) -> str:
    """Python keeps the bytes of a Latin-1 file name as such halves. Any other is a character that was cut."""
    return chr(byte) if 128 <= (byte := ord(half[0]) - 0xDC00) < 256 else "\ufffd"


def json_sheet(file: SourceFile, fields: Fields) -> Sheet:
    text = file.text()
    if _is_json_lines(text):
        lines = lines_of(text)
        del text
        return records_sheet(file.label, "line", _lines(lines), fields)
    with suppress(msgspec.DecodeError, RecursionError):  # A long list is decoded piece by piece, to save memory.
        return records_sheet(file.label, "record", _pieces(msgspec.json.decode(text, type=list[msgspec.Raw])), fields)
    content = parse_json(text, file.label)
    id_lists: dict[str, list[str]] = {}
    if isinstance(content, dict):
        content, id_lists = _unwrapped(content, fields)
    if not isinstance(content, list):
        raise UpdnError(f"{file.label}: expected a list of records, or an object that holds one such list.")
    sheet = records_sheet(file.label, "record", [(content, np.arange(len(content)) + 1)], fields)
    sheet.id_lists = id_lists
    return sheet


def _is_json_lines(text: str) -> bool:
    """Whether the first line opens an object, and no list that goes on below it."""
    if not (found := re.match(r"\s*(\{[^\r\n]*+)[\r\n]\s*(\S)", text)):
        return False
    return found[2] == "{" and ("[" not in found[1] or found[1].rstrip().endswith("}"))


def _lines(lines: IO[str]) -> Batches:
    start = 1
    while batch := list(itertools.islice(lines, AT_ONCE)):
        try:
            records, places = list(map(_DECODER.decode, batch)), np.arange(len(batch))
        except (msgspec.DecodeError, RecursionError):
            places = np.flatnonzero([not line.isspace() for line in batch])
            records = [_line(batch[place]) for place in places]
        yield records, places + start
        start += len(batch)


def _line(line: str) -> Any:
    try:
        return _parse(line.rstrip())
    except json.JSONDecodeError as error:
        return _Broken(f"broken JSON at column {error.colno} ({error.msg})")


def _pieces(items: list[msgspec.Raw]) -> Batches:
    for start in range(0, len(items), AT_ONCE):
        records = _DECODER.decode(b"[%b]" % b",".join(items[start : start + AT_ONCE]))
        yield records, np.arange(len(records)) + start + 1


def _unwrapped(content: dict[str, Any], fields: Fields) -> tuple[list[Any] | None, dict[str, list[str]]]:
    """The records of an object, and any lists of ids beside them."""
    lists = {name: value for name, value in content.items() if isinstance(value, list) and value}
    tables = {name: value for name, value in lists.items() if isinstance(value[0], dict)}
    if fields.fits(content) and "questions" not in tables:
        if all(isinstance(value, dict) for value in content.values()):  # Column by column, as pandas writes it,
            rows = next(iter(content.values()))
            return [{name: column.get(row) for name, column in content.items()} for row in rows], {}
        if len(lists) == len(content) and len(set(map(len, lists.values()))) == 1:  # or as lists.
            return [dict(zip(content, row, strict=True)) for row in zip(*content.values(), strict=True)], {}
        return [content], {}
    ids = {name: list(map(str, value)) for name, value in lists.items() if isinstance(value[0], int | str)}
    if any(isinstance(content[name], str | int) for name in fields.match(content).get("image_id", ())):
        return [content], {}
    if "questions" in tables or len(tables) == 1:
        return tables.get("questions", next(iter(tables.values()))), ids
    if lists:
        return [] if ids and not tables else None, ids
    if fields.match(content):  # One record, which lacks a needed field.
        return [content], {}
    keyed = ((key, value if isinstance(value, dict) else {fields.bare: value}) for key, value in content.items())
    return [{"question_id": key} | value for key, value in keyed if None not in value] or None, {}


def records_sheet(label: str, unit: str, batches: Batches, fields: Fields) -> Sheet:
    places, faults = [np.zeros(0, np.int64)], {}

    def objects() -> Iterator[list[dict[str, Any]]]:
        count = 0
        for batch, numbers in batches:
            records = list(batch)
            for row, record in enumerate(records) if set(map(type, records)) != {dict} else ():
                if isinstance(record, _Broken) or not (fields.bare or isinstance(record, dict)):
                    faults[count + row] = record if isinstance(record, _Broken) else "expected an object"
                    records[row] = {}
                elif not isinstance(record, dict):
                    records[row] = {fields.bare: record}
            places.append(numbers)
            count += len(records)
            yield records

    columns = columns_of(objects())
    return Sheet(label, unit, np.concatenate(places), columns, faults)
