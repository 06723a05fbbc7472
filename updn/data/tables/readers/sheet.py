"""A file's table as it is written, column by column."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.image_names import PHOTO_SUFFIXES
from updn.errors import UpdnError
from updn.metrics.rules import plain_name

Cells: TypeAlias = pa.ChunkedArray | list[Any]  # A list holds JSON values that fit no one Arrow type.

AT_ONCE = 50_000  # Rows that a reader holds as Python objects.
_CAST_AS_WRITTEN = pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_boolean


@dataclass
class Sheet:
    label: str  # How messages name the file,
    unit: str  # and a row: "line", "record" or "row",
    places: np.ndarray  # with its number.
    columns: dict[str, Cells]
    faults: dict[int, str] = field(default_factory=dict)  # What is wrong with each bad row.
    delimiter: str | None = None  # Of a text table, where a cell can't be a list.
    verbatim: bool = False  # Whether questions and answers are taken as they are, spaces and empty ones included.
    id_lists: dict[str, list[str]] = field(default_factory=dict)  # Those beside the table in a JSON object.

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int) -> str:
        return f"{self.label}, {self.unit} {self.places[row]}"

    def wheres(self) -> pa.ChunkedArray:
        numbers = pa.chunked_array(np.array_split(self.places, len(self) // AT_ONCE + 1))
        return pc.binary_join_element_wise(f"{self.label}, {self.unit}", numbers.cast(pa.string()), " ")

    def flag(self, bad: np.ndarray | pa.ChunkedArray, fault: str) -> None:
        """Mark some rows as bad. A row keeps its first fault."""
        bad = bad if isinstance(bad, np.ndarray) else bad.fill_null(False).to_numpy()
        for row in np.flatnonzero(bad).tolist():
            self.faults.setdefault(row, fault)

    def require_whole(self) -> None:
        if self.faults:
            raise UpdnError(f"{self.where(min(self.faults))}: {self.faults[min(self.faults)]}.")

    def named(self, name: str) -> str | None:
        """The column of that name, in any spelling."""
        return next((own for own in self.columns if plain_name(own) == plain_name(name)), None)

    def values(self, name: str) -> list[Any]:
        """A column as Python values, all None if it is missing."""
        cells = self.columns.get(name if name in self.columns else self.named(name) or name, [None] * len(self))
        return cells if isinstance(cells, list) else cells.to_pylist()

    def is_nested(self, name: str) -> bool:
        cells = self.columns[name]
        return isinstance(cells, list) or pa.types.is_nested(cells.type)

    def present(self, name: str) -> np.ndarray:
        cells = self.columns[name]
        return np.array([one is not None for one in cells]) if isinstance(cells, list) else cells.is_valid().to_numpy()

    def text(self, name: str, strip: bool = True) -> pa.ChunkedArray:
        """A column as the text that it was written as. A row with a list or an object there is marked as bad."""
        cells = self.columns[name]
        if isinstance(cells, list) or not any(is_kind(cells.type) for is_kind in _CAST_AS_WRITTEN):
            values = self.values(name)
            nested = [isinstance(one, dict | list) for one in values]
            self.flag(np.array(nested, bool), f"{name} must be text or a number")
            texts = [None if bad else text_of(one) for one, bad in zip(values, nested, strict=True)]
            cells = pa.chunked_array([texts], pa.string())
        return stripped(cells.cast(pa.string())) if strip else cells.cast(pa.string())

    def choose(self, names: Sequence[str], key: str) -> str:
        """The first of the columns that could hold a field. Others that only JSON's other records have fill it in."""
        if key == "image_id" and len(names) > 1:  # A file's name finds its photo, where an id beside it may not.
            names = sorted(names, key=lambda name: not self._names_photos(name))
        first, *others = names
        for name in others:
            mine, theirs = self.present(first), self.present(name)
            if mine.any() and theirs.any() and not (mine & theirs).any():
                pairs = zip(self.values(first), self.values(name), strict=True)
                self.columns[first] = cells_of([other if one is None else one for one, other in pairs])
                del self.columns[name]
            elif plain_name(name) == plain_name(first):
                raise UpdnError(f"{self.label}: 2 columns could be the {key}: {first}, {name}.")
        return first

    def _names_photos(self, name: str) -> bool:
        texts = [] if self.is_nested(name) else list(filter(None, self.text(name)[:100].to_pylist()))
        return bool(texts) and all(
            "://" not in text and PurePath(text).suffix.lower() in PHOTO_SUFFIXES for text in texts
        )


def text_of(value: object) -> str | None:
    if value is None or value != value:  # pandas writes NaN for a missing value.
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def stripped(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without space at the ends. A chunk that has none is not copied."""
    pairs = ((chunk, pc.utf8_trim_whitespace(chunk)) for chunk in texts.chunks)
    return pa.chunked_array([chunk if chunk.equals(bare) else bare for chunk, bare in pairs], pa.string())


def id_text(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Ids, with none for an empty cell. A spreadsheet or pandas turns the id 42 into 42.0."""
    if pc.any(pc.ends_with(texts, ".0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(\d+)\.0$", r"\1")
    return or_null(texts)


def or_null(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    empty = pc.equal(texts, "")
    return pc.if_else(empty, None, texts) if pc.any(empty).as_py() else texts


_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_(), list: pa.list_(pa.string())}


def cells_of(values: list[Any]) -> Cells:
    kinds = set(map(type, values)) - {type(None)}
    try:
        if len(kinds) <= 1 and (kind := _ARROW_TYPES.get(next(iter(kinds))) if kinds else pa.null()) is not None:
            return pa.chunked_array(pa.array(values, kind))
    except (pa.ArrowException, OverflowError):
        pass
    return values if kinds & {dict, list} else pa.chunked_array([list(map(text_of, values))], pa.string())


def columns_of(batches: Iterable[Sequence[Mapping[str, Any]]]) -> dict[str, Cells]:
    """Records as columns, in the order in which their keys first appear."""
    pieces: dict[str, list[Cells]] = {}
    count = 0
    for records in batches:
        names = dict.fromkeys([*pieces, *(name for keys in dict.fromkeys(map(tuple, records)) for name in keys)])
        for name in names:
            earlier = pieces.setdefault(name, [pa.chunked_array([pa.nulls(count)])])
            earlier.append(cells_of([record.get(name) for record in records]))
        count += len(records)
    return {name: _joined(pieces.pop(name)) for name in list(pieces)}


def _joined(pieces: list[Cells]) -> Cells:
    arrays = [piece for piece in pieces if not isinstance(piece, list)]
    kinds = {array.type for array in arrays} - {pa.null()}
    if len(arrays) < len(pieces) or (len(kinds) > 1 and any(map(pa.types.is_nested, kinds))):
        return [value for piece in pieces for value in (piece if isinstance(piece, list) else piece.to_pylist())]
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    return pa.chunked_array([chunk for array in arrays for chunk in array.cast(kind).chunks if len(chunk)], kind)
