"""What is done with the trained weights: calibrate them, score the splits, and say whether they are of any use."""

import copy

import numpy as np
import pyarrow as pa

from updn.data.batches import Examples
from updn.data.tables.prediction_files import Predictions
from updn.inference.ranking import best_answers, rank
from updn.metrics.accuracy import score_table
from updn.metrics.intervals import paired_interval
from updn.metrics.normalization import fold_answer
from updn.metrics.priors import Priors, control_accuracies, headline
from updn.metrics.references import References, categories
from updn.metrics.results import Headline, SplitResult
from updn.metrics.scoring import split_result
from updn.modeling.base import VqaModel
from updn.runs.record import Verdict
from updn.training.calibration import fit_calibration


def calibrate(model: VqaModel, holdout: Examples, precision: str) -> None:
    best, references = best_answers(model, holdout, precision, 5), References.of(holdout.table)
    accuracy = [references.score([model.config.id2label[index] for index in ids]) for ids in best.ids.T.tolist()]
    binary = [index for index, answer in model.config.id2label.items() if fold_answer(answer) in ("yes", "no")]
    model.config.calibration = fit_calibration(best, np.stack(accuracy, 1), binary)


def judge_split(model: VqaModel, examples: Examples, said: Predictions, priors: Priors, train: pa.Table) -> SplitResult:
    table, pair = examples.table, ["image_id", "question"]
    entry = split_result(table, said.answers, priors, vocabulary=model.config.id2label.values())
    entry["cut"], entry["with_unknown_words"] = (int((share > 0).sum()) for share in (examples.cut, examples.unknown))
    entry["seen_in_training"] = len(table.select(pair).join(train.select(pair), pair, join_type="left semi"))
    if model.config.coco_pretrained:
        entry["coco_pretrained"] = True
    return entry


def other_images(count: int) -> np.ndarray:
    """For each of `count` images, the next in a random cycle, so that none stays."""
    cycle, other = np.random.default_rng(0).permutation(count), np.empty(count, np.int64)
    other[cycle] = np.roll(cycle, 1)
    return other


def verdict(
    model: VqaModel, split: str, examples: Examples, said: Predictions, priors: Priors, precision: str
) -> tuple[Verdict, Headline | None]:
    """The verdict on one split, and the model's accuracy there when it is shown other photos."""
    references, (keys, images) = References.of(examples.table), categories(examples.table["image_id"])
    scores = references.score(said.answers)
    over_prior = paired_interval(
        images, control_accuracies(examples.table["question_type"], references, priors)["prior"], scores
    )
    if len(keys) == 1:
        return {"split": split, "over_prior": over_prior, "over_swapped": None}, None
    swapped = copy.copy(examples)
    swapped.image = examples.regions.store.rows(keys)[other_images(len(keys))][images]
    answers = rank(model, swapped, precision, 1).answers
    over_swapped = paired_interval(images, references.score(answers), scores)
    figures = headline(score_table(examples.table, answers, references))
    return {"split": split, "over_prior": over_prior, "over_swapped": over_swapped}, figures
