"""Which split is trained on, which images are held out of it, and which splits are scored."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xxhash

from updn.data.columns import SPLIT_NAMES, split_in
from updn.data.image_names import stem_key
from updn.data.inputs import DataInputs
from updn.data.split import HOLDOUT, Split, Splits
from updn.errors import UpdnError, unknown
from updn.sources import public_name

logger = logging.getLogger(__name__)

TRAIN = "train"
MAX_HOLDOUT = 8000  # Questions, give or take one image's.


def pick_split(splits: Splits, name: str | None, data: object) -> Split:
    """The split to score: the one asked for, or else the first that has answers, test splits first."""
    if name is not None:
        split = splits.get(name) or splits.get(split_in(name) or "")
        if split is None:
            raise unknown(f"split of {data}", name, splits)
        return split
    if len(splits) == 1:
        return next(iter(splits.values()))
    unusual = splits.keys() - {*SPLIT_NAMES.values(), HOLDOUT}  # Only the user can choose among these.
    for usual in "test", "validation", "test-dev", "rep", "ori", HOLDOUT, TRAIN:
        if usual not in splits or (unusual and usual in (HOLDOUT, TRAIN)):
            continue
        if splits[usual].has_answers:
            return splits[usual]
        logger.info("Passing over the %s split: it has no answers.", usual)
    if HOLDOUT in splits and len(splits) == 2:
        return next(split for split in splits.values() if split.name != HOLDOUT)
    fault = f"{data} has no usual test split" if unusual else f"No split of {data} has answers"
    raise UpdnError(f"{fault}. Name one with --split: {', '.join(splits)}.")


def read_run_splits(inputs: DataInputs) -> Splits:
    """The split to train on, as `train`, and then those to score."""
    data = inputs.data
    own = inputs.splits(data)
    train = next((split for split in own.values() if split.trainable), None)
    if train is None:
        passed_over = next(iter(own.values())).passed_over
        advice = f"If {passed_over} is for training, put" if passed_over else "Put"
        raise UpdnError(
            f"{data} has no train split, only {', '.join(own)}. {advice} `train` in the training file's name, "
            "or pass that file as --data and the others as --eval-data."
        )
    if not train.has_answers:
        raise UpdnError(
            f"{train.table['where'][0]}: no answer to train on. If the answers are in a column with an unusual "
            "name, pass --column answers=NAME; if they are in an annotations file, put it beside the questions."
        )
    openings = train.table["question_type"].unique().to_pylist()
    others = [(data, split) for split in own.values() if split is not train]
    for source in inputs.eval_data:
        found = inputs.splits(source)
        others += [(source, found[name].typed_by(openings)) for name in found if name != TRAIN or len(found) == 1]

    splits = {TRAIN: replace(train, name=TRAIN, source=data)}
    for source, split in others:
        if not split.has_answers:
            logger.info("Passing over the %s split of %s: it has no answers.", split.name, source)
            continue
        name = split.name
        if name in splits:  # It gets its data set's name, and then a number.
            name = re.sub(r"[^\w-]+", "-", public_name(source).partition(".")[0]) + f"-{name}"
        if name in splits:
            name = f"{name}-{len(splits) - 1}"
        splits[name] = replace(split, name=name, source=source)
    return splits


def holdout_images(train: Split, share: float) -> list[str]:
    """The images whose ids hash lowest: `share` of them, or fewer once they have enough questions.

    They are the same whatever the seed or the order of the file.
    """
    counts = Counter(train.values("image_id"))
    ranked = sorted(counts, key=lambda image: xxhash.xxh3_64_intdigest(image.encode()))
    held = []
    questions = 0
    for image in ranked[: min(round(share * len(ranked)), len(ranked) - 1)]:
        if questions < MAX_HOLDOUT:
            held.append(image)
            questions += counts[image]
    return held


def hold_out(train: Split, images: Collection[str], stems: bool = False) -> Splits:
    """The rest of `train` and, if it has any, its questions about `images`. `stems` are names without folders."""
    images = set(images)
    held = np.array([(stem_key(name) if stems else name) in images for name in train.image_ids])[train.images]
    if not held.any():
        return {TRAIN: train}
    return {TRAIN: train.take(~held), HOLDOUT: replace(train.take(held), name=HOLDOUT)}
