"""The slices that a user asks for: by a file of ids, by a data file, or by a column."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from updn.data.columns import Fields
from updn.data.files import list_files
from updn.data.predictions import Mentions, matching_codes, mentions_in, naming_columns
from updn.data.split import Split
from updn.data.tables.readers import TABLE_SUFFIXES, read_sheet
from updn.data.tables.sheet import as_ids
from updn.errors import UpdnError
from updn.metrics.rules import OWN, own_column
from updn.metrics.slices import MOST_VALUES, Masks, by_value
from updn.sources import Source, each, is_file, local_path

logger = logging.getLogger(__name__)

# As `--slice` takes them, or a mapping from each name to a file, a column or the ids themselves.
Slices = str | Sequence[str] | Mapping[str, Source | Iterable[str | int]]


def named_slices(slices: Slices | None) -> Iterable[tuple[str, Any]]:
    """Each one's name, which may be empty, and its file, column or ids."""
    return slices.items() if isinstance(slices, Mapping) else map(_parse_option, each(slices or []))


def with_slices(split: Split, slices: Slices | None) -> Split:
    """The split with its own slices and those asked for."""
    masks = dict(split.slices)
    for name, what in named_slices(slices):
        if not isinstance(what, str | os.PathLike):
            masks[name] = _mask(split, _id_mentions(what), f"The slice {name}")
        elif local_path(what) and (is_file(what) or _column(split, str(what)) is None):
            masks |= _from_files(split, name, what)
        else:
            masks |= _from_column(split, name, str(what))
    benchmark = split.benchmark
    given = benchmark.reported(masks)
    missing = [name for name in benchmark.reports if name not in given and name != benchmark.rest]
    if missing:
        logger.info("For all of the figures of %s, add --slice NAME=FILE for: %s.", split.rule, ", ".join(missing))
    elif benchmark.rest and benchmark.rest not in given:
        masks[benchmark.rest] = ~np.any([masks[name] for name in given.values()], axis=0)
    return replace(split, chosen_slices=masks)


def _parse_option(text: Source) -> tuple[str, str]:
    name, equals, what = str(text).partition("=")
    return (name.strip(), what.strip()) if equals and not local_path(text) else ("", str(text))


def _id_mentions(ids: Iterable[str | int]) -> Mentions:
    return {"question_id": as_ids(str(one).strip() for one in ids)}


def _from_column(split: Split, name: str, what: str) -> Masks:
    """`COLUMN` and `NAME=COLUMN` give a slice for each value, and `COLUMN=VALUE` gives one."""
    cells = _column(split, name)
    if cells is not None:
        mask = np.array([str(cell).casefold() == what.casefold() for cell in cells.to_pylist()])
        if mask.any():
            return {f"{name}={what}": mask}
    cells = _column(split, what)
    if cells is None:
        names = [column.removeprefix(OWN) for column in split.table.column_names if column.startswith(OWN)]
        listed = ", ".join(dict.fromkeys([*names, "question_type", "answer_type", "answer", "image"]))
        raise UpdnError(f"--slice: {what!r} is no file, column or value of a column. The columns are: {listed}.")
    masks = by_value(cells, name or what)
    if masks is None:
        raise UpdnError(f"--slice: `{what}` has over {MOST_VALUES} values. Name one, as in --slice {what}=VALUE.")
    return masks


def _column(split: Split, name: str) -> pa.ChunkedArray | None:
    """The column that the file calls `name`, or else that of the field which the name stands for."""
    for key in name, *Fields(split.columns or {}).match([name]), *Fields().match([name]):
        column = own_column(split.table, key) or key
        if column == "answers":
            return pa.chunked_array([split.references.top_answers], pa.string())
        if column in split.table.column_names and column != "scores":
            return split.table[column]
    return None


def _from_files(split: Split, name: str, path: str | os.PathLike[str]) -> Masks:
    """A slice for each list of questions. Several are named by what tells their files or lists apart."""
    files = list_files(Path(path))
    if len(files) > 1:
        files = [file for file in files if file.suffix in TABLE_SUFFIXES]
        files = [file for file in files if not file.path.stem.lower().endswith(("-ans", "annotations", "readme"))]
    masks = {}
    for file in files:
        sheet = read_sheet(file, Fields(usual=naming_columns(split), needed=(), bare="question_id"))
        for key, ids in sheet.id_lists.items():
            masks[key] = _mask(split, _id_mentions(ids), file.label)
        if not sheet.id_lists:
            masks[file.path.stem] = _mask(split, mentions_in(sheet), file.label)
    if not masks:
        raise UpdnError(f"{path}: no lists of questions here.")
    if len(masks) == 1:
        return {name or key: mask for key, mask in masks.items()}
    words = [key.replace("_", "-").split("-") for key in masks]
    start = len(os.path.commonprefix(words))  # noqa: RUF071  # These are lists of words.
    end = len(os.path.commonprefix([parts[::-1] for parts in words]))  # noqa: RUF071
    return {
        "-".join(parts[start : len(parts) - end]) or key: masks[key] for key, parts in zip(masks, words, strict=True)
    }


def _mask(split: Split, mentions: Mentions, label: str) -> np.ndarray:
    """Which questions of the split are mentioned."""
    if "question_id" not in mentions and "image_id" not in mentions:
        raise UpdnError(f"{label}: expected a list of question ids, or a table with ids or images.")
    by_id = "question_id" in mentions and not (split.numbered and "image_id" in mentions)
    ours, theirs = matching_codes(split, mentions, by_id)
    mask = np.isin(ours, theirs)
    if not mask.any():
        raise UpdnError(f"{label} names none of the questions that are scored. Is it for another --split?")
    strays = np.sum(~np.isin(theirs, ours))
    if strays:
        logger.info("%s: %s of its %s questions are not in the split.", label, f"{strays:,}", f"{len(theirs):,}")
    return mask
