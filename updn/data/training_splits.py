"""Hold whole images out of the training split, the same ones whatever the seed or the order of the file."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from updn.data.image_names import stem_key
from updn.data.split import HOLDOUT
from updn.data.tables.loading import Tables, load_tables
from updn.data.tables.rows import fact, has_answers
from updn.errors import UpdnError
from updn.metrics.references import categories

MAX_HOLDOUT = 8000  # Questions, give or take one image's.


def holdout_images(table: pa.Table, share: float) -> list[str]:
    """The images whose ids hash lowest: `share` of them, or fewer once they have enough questions."""
    counts = Counter(table["image_id"].to_pylist())
    ranked = sorted(counts, key=lambda image: xxhash.xxh3_64_intdigest(image.encode()))
    held, questions = [], 0
    for image in ranked[: min(round(share * len(ranked)), len(ranked) - 1)]:
        if questions < MAX_HOLDOUT:
            held.append(image)
            questions += counts[image]
    return held


logger = logging.getLogger(__name__)


@dataclass
class Splits:
    train: pa.Table
    scored: Tables  # Scored once, at the end.
    sources: dict[str, str]  # The data set that each scored split is from.
    held_images: list[str]

    def hold_out(self, share: float, data: str) -> None:
        self.held_images = holdout_images(self.train, share)
        if self.held_images:
            held = is_held(self.train, self.held_images)
            self.scored = {HOLDOUT: self.train.filter(held)} | self.scored
            self.sources[HOLDOUT] = data
            self.train = self.train.filter(~held)


def is_held(table: pa.Table, images: Sequence[str], stems: bool = False) -> np.ndarray:
    """Which rows are about `images`. With `stems`, those are named without folders, as in runs of format version 1."""
    (names, codes), held = categories(table["image_id"]), set(images)
    return np.array([(stem_key(name) if stems else name) in held for name in names])[codes]


def training_split(tables: Tables) -> str | None:
    """`train`, or else the split that is all of what the user named."""
    return "train" if "train" in tables else next((name for name in tables if fact(tables[name], "whole")), None)


def read_splits(
    data: str, eval_data: Sequence[str] = (), columns: Mapping[str, str] | None = None, *, skip_bad: bool = False
) -> Splits:
    tables = load_tables(data, columns, skip_bad=skip_bad)
    name = training_split(tables)
    if name is None:
        unnamed = fact(next(iter(tables.values())), "unnamed")
        raise UpdnError(
            f"{data} has no train split, only {', '.join(tables)}. "
            + (f"If {unnamed} is for training, put" if unnamed else "Put")
            + " `train` in the training file's name, or pass that file as --data and the others as --eval-data."
        )
    if not has_answers(tables[name]):
        raise UpdnError(
            f"{tables[name]['where'][0]}: no answer to train on. If the answers are in a column with an unusual "
            "name, pass --column answers=NAME; if they are in an annotations file, put it beside the questions."
        )
    splits = Splits(tables.pop(name), {}, {}, [])
    openings = splits.train["question_type"].unique().to_pylist()
    extra = [(source, load_tables(source, columns, openings, skip_bad=skip_bad)) for source in eval_data]
    for source, found in [(data, tables), *extra]:
        for split, table in found.items():
            if not has_answers(table):
                logger.info("Passing over the %s split of %s: it has no answers.", split, source)
            elif split != "train" or len(found) == 1:
                # A split whose name is taken, or would mislead, gets its data set's name.
                own = re.sub(r"[^\w-]+", "-", public_name(source).partition(".")[0])
                names = [split] * (split != "train") + [f"{own}-{split}", f"{own}-{split}-{len(splits.scored)}"]
                unique = next(name for name in names if name not in splits.scored)
                splits.scored[unique], splits.sources[unique] = table, source
    return splits


def public_name(source: str | Path) -> str:
    """A Hub name as it is, and of a local path only the last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else str(source)


def located(source: str | None) -> str | None:
    """A Hub name as it is, and a local path in full, so that it is found from any folder."""
    return str(Path(source).expanduser().resolve()) if source and Path(source).expanduser().exists() else source
