"""A file's table as it is written, in plain values."""

import gc
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from updn.data.columns import Fields
from updn.data.image_names import PHOTO_SUFFIXES
from updn.errors import UpdnError
from updn.metrics.rules import plain_name

NESTED = (dict, list, tuple)


@dataclass
class Sheet:
    """The rows are kept column by column, which takes half of the time and memory that a dict for each would."""

    label: str  # How messages name the file,
    unit: str  # and a row: "line", "record" or "row",
    places: Sequence[int | str]  # with its number.
    columns: dict[str, Any]  # Lists. A column that came as Arrow stays so until its values are asked for.
    fields: Fields
    faults: dict[int, str] = field(default_factory=dict)  # The first thing that is wrong with each bad row.
    delimiter: str | None = None  # Of a text table, where a cell can't be a list.
    verbatim: bool = False  # Whether questions and answers are taken as they are, spaces and empty ones included.
    id_lists: dict[str, list[Any]] = field(default_factory=dict)  # Those beside the table in a JSON object.

    def __len__(self) -> int:
        return len(self.places)

    def wheres(self) -> list[str]:
        start = f"{self.label}, {self.unit}"
        return [f"{start} {place}" for place in self.places]

    def take(self, rows: list[int]) -> "Sheet":
        if rows == list(range(len(self))):
            return self
        columns = {}
        for name in self.columns:
            cells = self.values(name)
            columns[name] = [cells[row] for row in rows]
        faults = {new: self.faults[row] for new, row in enumerate(rows) if row in self.faults}
        return replace(self, places=[self.places[row] for row in rows], columns=columns, faults=faults)

    def refuse_bad_rows(self) -> None:
        if self.faults:
            row = min(self.faults)
            raise UpdnError(f"{self.wheres()[row]}: {self.faults[row]}.")

    def named(self, name: str) -> str | None:
        """The column of that name, in any spelling."""
        if name in self.columns:
            return name
        return next((own for own in self.columns if plain_name(own) == plain_name(name)), None)

    def values(self, name: str) -> list[Any]:
        """The cells of the column of that name, in any spelling. They are all None if there is none."""
        cells = self.columns.get(self.named(name) or name, [None] * len(self))
        if isinstance(cells, list):
            return cells
        # The Hub's VQAv2 has an object for each answer. Taking only their text saves a gigabyte.
        if re.match(r"list<\w+: struct<answer: string", str(cells.type)):
            lists = cells.combine_chunks()
            cells = pa.ListArray.from_arrays(lists.offsets, lists.values.field("answer"))
        return cells.to_pylist()

    def is_nested(self, name: str) -> bool:
        cells = self.columns[name]
        if isinstance(cells, list):
            return not set(map(type, cells)).isdisjoint(NESTED)
        return pa.types.is_nested(cells.type)

    def texts(self, name: str | None) -> list[str]:
        """A column as text, without space at the ends. A list or an object in it makes its row bad."""
        if name is None:
            return [""] * len(self)
        values = self.values(name)
        if set(map(type, values)) != {str}:
            for row, value in enumerate(values):
                if isinstance(value, NESTED):
                    self.faults.setdefault(row, f"{name} must be text or a number")
            values = list(map(text_of, values))
        return list(map(str.strip, values))

    def ids(self, name: str | None) -> list[str]:
        return as_ids(self.texts(name))

    @property
    def found(self) -> dict[str, list[str]]:
        """For each field that the sheet has, the columns that could hold it, best first."""
        return self.fields.match(self.columns)

    def require(self, keys: Iterable[str]) -> None:
        """Refuse a sheet that lacks one of these fields."""
        for key in keys:
            if key not in self.found:
                wanted = f"column {self.fields.named[key]!r}" if key in self.fields.named else f"{key} column"
                listed = ", ".join(name[:40] for name in list(self.columns)[:30]) or "no columns"
                raise UpdnError(f"{self.label}: no {wanted} among {listed}. Name it with --column {key}=NAME.")

    def column(self, key: str) -> str | None:
        """The column that holds a field. Where JSON's records use several names for it, they are merged into one."""
        names = self.found.get(key)
        if not names:
            return None
        if key == "image_id":  # A file's name finds its photo, where an id beside it may not.
            names.sort(key=self._names_photos, reverse=True)
        first, *others = names
        for name in others:
            pairs = list(zip(self.values(first), self.values(name), strict=True))
            gaps = {(ours is None, theirs is None) for ours, theirs in pairs}
            if gaps - {(True, True)} == {(True, False), (False, True)}:
                self.columns[first] = [theirs if ours is None else ours for ours, theirs in pairs]
                del self.columns[name]
            elif plain_name(name) == plain_name(first):
                raise UpdnError(f"{self.label}: 2 columns could be the {key}: {first}, {name}.")
        return first

    def _names_photos(self, name: str) -> bool:
        cells = [str(cell).strip() for cell in self.values(name)[:100] if cell]
        return {"://" not in cell and PurePath(cell).suffix.lower() in PHOTO_SUFFIXES for cell in cells} == {True}


def columns_of(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Records as columns, in the order in which their keys first appear."""
    return {name: [record.get(name) for record in records] for name in dict.fromkeys(chain.from_iterable(records))}


def text_of(value: object) -> str:
    if value is None or value != value:  # pandas writes NaN for a missing value.
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_ids(texts: Iterable[str]) -> list[str]:
    """A spreadsheet or pandas turns the id 42 into 42.0."""
    return [text[:-2] if ".0" in text and re.fullmatch(r"\d+\.0", text) else text for text in texts]


@contextmanager
def no_collection() -> Iterator[None]:
    """For making millions of small objects with no cycles: collecting garbage would double the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
