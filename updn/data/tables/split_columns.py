"""Read each row's split from a column, and never let test rows pass for training rows."""

import re

import numpy as np
import pyarrow as pa

from updn.data.tables.readers.sheet import Sheet
from updn.data.tables.split_names import TRAINVAL, split_in
from updn.errors import UpdnError
from updn.metrics.references import categories
from updn.metrics.rules import OWN, plain_name

_IGNORE = '--column "split="'
_MOST_SPLITS = 12
_SPLIT_LIKE = re.compile("split|fold|phase|stage|set|use|usage|mode", re.I)
_FLAG = re.compile("(is|in|for)?(train(ing)?|test|val(idation)?|h[eo]ldout)(set)?")
_OF_THE_PHOTO = re.compile("coco|subtype|image|img", re.I)  # VQA-CP's `coco_split` tells where a photo is from.


def row_splits(sheet: Sheet, column: str | None, of_file: str | None) -> pa.Array:
    """Each row's split, or none for a bad row that doesn't say."""
    if column is None:
        return pa.DictionaryArray.from_arrays(np.zeros(len(sheet), np.int8), [of_file or "train"])
    values, codes = categories(sheet.text(column))
    splits = ["train" if split == TRAINVAL else split for split in map(split_in, values)]
    if set(splits) - {None} == {"train"} and of_file not in (None, "train"):
        raise UpdnError(
            f"{sheet.label}: `{column}` says train, but the file's name says {of_file}. "
            f"Rename the file, or go by its name with {_IGNORE}."
        )
    unknown = np.array([bool(value) and not split for value, split in zip(values, splits, strict=True)])[codes]
    unknown[list(sheet.faults)] = False
    if unknown.any():
        raise UpdnError(
            f"{sheet.where(row := int(unknown.argmax()))}: the split must be train, validation, test, ori or rep, "
            f"not {values[codes[row]]!r}. If `{column}` does not hold splits, pass {_IGNORE}."
        )
    sheet.flag(np.array([not split for split in splits])[codes], "no split")
    return pa.array(splits, pa.string()).take(codes)


def refuse_hidden_split(sheet: Sheet, names: list[str]) -> None:
    """Stop at a column of an unusual name that sets test rows apart, since they would be trained on."""
    for name in names:
        if (
            name.startswith(OWN)
            or _OF_THE_PHOTO.search(name)
            or len(values := sheet.text(name).unique()) > _MOST_SPLITS
        ):
            continue
        splits = {split_in(value or "") for value in values.to_pylist()}
        scored = splits & {"validation", "test"}
        if scored and ("train" in splits or (len(values) > 1 and _SPLIT_LIKE.search(name))):
            advice = f"Pass --column split={name} to use it"
        elif len(values) > 1 and _FLAG.fullmatch(plain_name(name)) and len(values) <= 3:
            advice = "Add a column `split` that says train or test"
        else:
            continue
        raise UpdnError(
            f"{sheet.label}: the column `{name}` seems to tell training rows from test rows. "
            f"{advice}, or pass {_IGNORE} if it does not."
        )
