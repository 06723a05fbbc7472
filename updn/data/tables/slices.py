"""The slices that a user asks for: by a file of ids, by a data file, or by a column."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.files import SourceFile, list_files
from updn.data.split import Split
from updn.data.tables.columns import Fields
from updn.data.tables.matching import Mentions, content_codes, naming_fields, rows_by_id
from updn.data.tables.readers import TABLE_SUFFIXES, read_sheet
from updn.data.tables.readers.sheet import id_text
from updn.data.tables.rows import fact
from updn.errors import UpdnError
from updn.metrics.priors import top_answers
from updn.metrics.references import References
from updn.metrics.rules import OWN, RULES, own_column, rule_name
from updn.metrics.slices import MOST_VALUES, Masks, by_value, own_slices

logger = logging.getLogger(__name__)

# As `--slice` takes them, or a mapping from each name to a file, a column or the ids themselves.
Slices = str | Sequence[str] | Mapping[str, str | Path | Iterable[str | int]]


def with_slices(split: Split, slices: Slices | None, columns: Mapping[str, str] | None = None) -> Split:
    """The split with its own slices and those asked for. `columns` are the data's."""
    return replace(split, chosen_slices=slice_masks(split.table, slices, split.rule, columns) | split.slices)


def slice_masks(
    table: pa.Table, slices: Slices | None = (), rule: str | None = None, columns: Mapping[str, str] | None = None
) -> Masks:
    """The rows of each slice: those that the table has by itself, and those asked for. `columns` are the data's."""
    masks = own_slices(table, rule)
    asked = [slices] if isinstance(slices, str) else slices or ()
    for name, what in asked.items() if isinstance(asked, Mapping) else map(_parsed, asked):
        if not isinstance(what, str | os.PathLike):
            masks[name] = _marked(table, Mentions(_ids(what), None, None), f"The slice {name}")
        elif _is_path(what) and (Path(what).is_file() or _column(table, str(what), columns) is None):
            masks |= _from_files(table, name, Path(what).expanduser(), columns)
        else:
            masks |= _from_column(table, name, str(what), columns)
    if (known := rule_name(rule, table)) and (benchmark := RULES[known]).reports:
        given = benchmark.reported(masks)
        if (missing := [name for name in benchmark.reports if name not in given]) == [benchmark.rest]:
            masks[missing[0]] = ~np.any([masks[name] for name in given.values()], axis=0)
        elif missing and (rule or asked):
            wanted = ", ".join(name for name in missing if name != benchmark.rest)
            logger.info("For all of the figures of %s, add --slice NAME=FILE for: %s.", known, wanted)
    return masks


def _is_path(what: str | os.PathLike[str]) -> bool:
    return bool(what) and os.path.exists(os.path.expanduser(what))  # noqa: PTH110, PTH111  # Any text may come.


def _parsed(text: str | Path) -> tuple[str, str]:
    name, equals, what = str(text).partition("=")
    return (name.strip(), what.strip()) if equals and not _is_path(text) else ("", str(text))


def _ids(values: Iterable[str | int]) -> pa.ChunkedArray:
    return id_text(pa.chunked_array([[str(value).strip() for value in values]], pa.string()))


def _from_column(table: pa.Table, name: str, what: str, columns: Mapping[str, str] | None) -> Masks:
    """`COLUMN` and `NAME=COLUMN` give a slice for each value, and `COLUMN=VALUE` gives one."""
    if name and (cells := _column(table, name, columns)) is not None:
        values = [str(value).casefold() for value in cells.unique().to_pylist()]
        if what.casefold() in values:
            return {f"{name}={what}": np.array([str(one).casefold() == what.casefold() for one in cells.to_pylist()])}
    if (cells := _column(table, what, columns)) is None:
        names = [column.removeprefix(OWN) for column in table.column_names if column.startswith(OWN)]
        listed = ", ".join(dict.fromkeys([*names, "question_type", "answer_type", "answer", "image"]))
        raise UpdnError(f"--slice: {what!r} is no file, column or value of a column. The columns are: {listed}.")
    if (masks := by_value(cells, name or what)) is None:
        raise UpdnError(f"--slice: `{what}` has over {MOST_VALUES} values. Name one, as in --slice {what}=VALUE.")
    return masks


def _column(table: pa.Table, name: str, columns: Mapping[str, str] | None) -> pa.ChunkedArray | None:
    for fields in Fields(columns or {}), Fields():
        for key in [name, *fields.match([name])]:
            if column := own_column(table, key):
                return table[column]
            if key == "answers":
                return pa.chunked_array([top_answers(References.of(table))])
            if key in table.column_names and key != "scores":
                return table[key]
    return None


def _from_files(table: pa.Table, name: str, path: Path, columns: Mapping[str, str] | None) -> Masks:
    """A slice for each list of questions. Several are named by what tells their files or lists apart."""
    lists: dict[str, tuple[Mentions, str]] = {}
    files = list_files(path)
    for file in [one for one in files if one.suffix in TABLE_SUFFIXES] if len(files) > 1 else files:
        if len(files) == 1 or not file.path.stem.lower().endswith(("-ans", "annotations", "readme")):
            lists |= {key: (mentions, file.label) for key, mentions in _lists(file, columns).items()}
    if not lists:
        raise UpdnError(f"{path}: no lists of questions here.")
    if len(lists) == 1:
        return {name or key: _marked(table, *listed) for key, listed in lists.items()}
    words = [key.replace("_", "-").split("-") for key in lists]
    start, end = (_shared([parts[::step] for parts in words]) for step in (1, -1))
    short = ["-".join(parts[start : len(parts) - end]) or key for key, parts in zip(lists, words, strict=True)]
    return {key: _marked(table, *listed) for key, listed in zip(short, lists.values(), strict=True)}


def _shared(lists: list[list[str]]) -> int:
    """The number of items that all of the lists start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _lists(file: SourceFile, columns: Mapping[str, str] | None) -> dict[str, Mentions]:
    fields = naming_fields(columns, {}, (), "question_id")
    sheet = read_sheet(file, fields)
    if sheet.id_lists:
        return {key: Mentions(_ids(ids), None, None) for key, ids in sheet.id_lists.items()}
    mentions = Mentions.of(sheet, fields)
    sheet.require_whole()
    if mentions.ids is None and mentions.images is None:
        raise UpdnError(f"{file.label}: expected a list of question ids, or a table with ids or images.")
    return {file.path.stem: mentions}


def listed_rows(table: pa.Table, file: SourceFile, columns: Mapping[str, str] | None) -> np.ndarray:
    """Which of the table's rows a file of questions has."""
    return _marked(table, next(iter(_lists(file, columns).values())), file.label)


def _marked(table: pa.Table, mentions: Mentions, label: str) -> np.ndarray:
    if mentions.ids is None or (fact(table, "numbered") and mentions.images is not None):
        mine, theirs = content_codes(table, mentions)
        mask, strays = np.isin(mine, theirs), ~np.isin(theirs, mine)
    else:
        rows = rows_by_id(table, mentions.ids)
        mask, strays = np.bincount(rows[rows >= 0], minlength=len(table)) > 0, rows < 0
    if not mask.any():
        raise UpdnError(f"{label} names none of the questions that are scored. Is it for another --split?")
    if strays.any():
        logger.info("%s: %s of its %s questions are not in the split.", label, f"{strays.sum():,}", f"{len(strays):,}")
    return mask
