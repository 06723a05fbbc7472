"""`updn score`, which needs only predictions and does not import torch, and `updn evaluate`, which asks a model."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from updn import compat
from updn.data.inputs import DataInputs
from updn.data.predictions import Predictions, read_predictions, write_predictions
from updn.data.slices import named_slices, with_slices
from updn.data.split import HOLDOUT, SLICE_GROUP, Split, Splits, joined, with_fields
from updn.data.tables.loading import load_splits
from updn.data.training_splits import TRAIN, hold_out, pick_split
from updn.errors import UpdnError
from updn.evaluation.calibration import calibration, coverage, coverage_curve
from updn.evaluation.probes import probe, probe_rephrasings
from updn.inference.answerer import Answerer
from updn.inference.loading import open_answerer
from updn.metrics.results import SplitResult
from updn.metrics.rules import rule_name
from updn.options import EvaluateOptions, ScoreOptions, ScoringOptions, takes
from updn.outputs import read_json
from updn.runs.folder import RunFolder
from updn.sources import Source

logger = logging.getLogger(__name__)


@takes(ScoreOptions)
def score(options: ScoreOptions) -> SplitResult:
    """Every figure that needs no weights. `predictions` may also be a list of `{"question_id", "answer"}`."""
    splits = with_training_priors(read_splits(options.data, options))
    name = "rep" if options.originals is not None and options.split is None else options.split
    split = split_to_score(splits, name, options.data, options)
    if options.originals is not None and (split.name != "rep" or "ori" not in splits):
        raise UpdnError("--originals goes with predictions for the rep split of data that also has ori.")
    predictions = read_predictions(options.predictions, split)
    answers = predictions.answers
    scores = split.score(answers)
    result: SplitResult = {
        "split": split.name,
        **split_result(split, predictions),
        "intervals": split.intervals(scores),
    }
    if "slices" in result:
        result["slice_intervals"] = {name: split.interval(scores, SLICE_GROUP + name) for name in result["slices"]}
    if options.originals is not None:
        answers = read_predictions(options.originals, splits["ori"]).answers + answers
        split = joined(splits)
    return result | probe_rephrasings(split, answers)


def read_splits(data: Source, options: ScoringOptions) -> Splits:
    rule_name(options.rule)  # A mistake shows before the data is read.
    return under_rule(load_splits(data, options.columns, skip_bad=options.skip_bad), options.rule)


def under_rule(splits: Splits, rule: str | None) -> Splits:
    return with_fields(splits, rule=rule_name(rule)) if rule else splits


def with_training_priors(splits: Splits) -> Splits:
    """With the priors of the training split, if there is one besides the split that will be scored."""
    if TRAIN not in splits or len(splits) == 1 or not splits[TRAIN].has_answers:
        return splits
    return with_fields(splits, priors=splits[TRAIN].own_priors())


def split_to_score(splits: Splits, name: str | None, data: object, options: ScoringOptions) -> Split:
    split = pick_split(splits, name, data)
    if not split.has_answers:
        raise UpdnError(
            f"The {split.name} split of {data} has no answers to score against. "
            "If they are in a column with an unusual name, pass --column answers=NAME."
        )
    return with_slices(split, options.slices)


def split_result(
    split: Split, predictions: Predictions, vocabulary: Iterable[str] | None = None, coco_pretrained: bool = False
) -> SplitResult:
    """A model's figures on a split, as `train`, `evaluate`, `score` and studies give them."""
    result: SplitResult = {"count": len(split)}
    if split.has_answers:
        result = split.result(predictions.answers, vocabulary)
    if predictions.unread is not None:
        result["cut"], result["with_unknown_words"] = (predictions.unread[split.counted] > 0).sum(0).tolist()
    if predictions.extra:
        result["extra_predictions"] = predictions.extra
    if coco_pretrained:
        result["coco_pretrained"] = True
    return result


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> SplitResult:
    """One split's figures, as in `results.json`, with those of the model's confidence.

    `model` may also be a file of predictions. The answers to a split that has no references are written to
    `SPLIT-predictions.json`, unless `predictions` names another file.
    """
    from updn.devices import on_main

    splits = read_splits(options.data, options)
    whole = _choose_split(splits, options)
    destination = options.predictions
    if whole.has_answers:
        whole = with_slices(whole, options.slices)
    elif destination is None:
        destination = f"{whole.name}-predictions.json"
    if destination:
        from updn.inference.tables import check_table_output

        slice_files = [what for _, what in named_slices(options.slices)]
        output = on_main(lambda: check_table_output(destination, "--predictions", options, slice_files))

    answerer = open_answerer(options.model, options.device, options.precision, options.trust_remote_code)
    images = DataInputs(str(options.data), (), options.features, options.images, options.columns, options.skip_bad)
    split, predictions = _answer(answerer, images, whole, options.limit)
    if destination:
        on_main(lambda: write_predictions(output, split.table, predictions))
        logger.info(f"Wrote {len(split):,} predictions to {destination}.")
    figures = split_result(split, predictions, answerer.reachable(), answerer.coco_pretrained)
    result: SplitResult = {"split": split.name, **figures}
    asked = len(whole.table[: options.limit])
    if asked < len(whole):
        result["limited_from"] = len(whole)
    if asked > len(split):
        result["without_image"] = asked - len(split)
    if not split.has_answers:
        return result

    counted = predictions.take(split.counted)
    if counted.scores is not None and np.isfinite(counted.scores[:, 0]).all():
        scores = split.score(predictions.answers)
        result["calibration"] = calibration(counted.scores[:, 0], scores, counted.calibrated)
        result["coverage"] = coverage_curve(counted.scores[:, 0], scores)
        result["answered"] = coverage(~counted.abstain(options.min_confidence), scores, options.min_confidence)
    if options.probes:
        result |= probe(answerer, images, split, predictions.answers)
        if not split.scored.families and answerer.live and {"ori", "rep"} <= splits.keys():
            split, predictions = _answer(answerer, images, _first_families(joined(splits), options.limit))
        result |= probe_rephrasings(split, predictions.answers, answerer)
    return result


def _choose_split(splits: Splits, options: EvaluateOptions) -> Split:
    """With a run's own priors and question types, or else those of the data's training split."""
    run = RunFolder(options.model)
    if options.split == HOLDOUT:
        train = next((split for split in splits.values() if split.trainable), None)
        if train and run.holdout.is_file():
            splits = splits | hold_out(train, read_json(run.holdout), compat.has_first_readers(run.record()))
        if HOLDOUT not in splits:
            raise UpdnError("--split holdout needs the folder of a run that held images out, and its training data.")
    priors = read_json(run.priors) if run.priors.is_file() else None
    if not priors:
        return pick_split(with_training_priors(splits), options.split, options.data)
    return replace(pick_split(splits, options.split, options.data).typed_by(priors), priors=priors)


def _answer(
    answerer: Answerer, images: DataInputs, split: Split, limit: int | None = None
) -> tuple[Split, Predictions]:
    """The questions within the limit that got an answer, and those answers."""
    predictions = answerer.answer_split(split, images, limit)
    for fault in dict.fromkeys(predictions.faults.values()):
        logger.warning("Skipped: %s", fault)
    rows = np.delete(np.arange(len(predictions.ranked)), list(predictions.faults))
    if not len(rows):
        raise UpdnError("No question has an image that can be read.")
    return split.take(rows), predictions.take(rows)


def _first_families(split: Split, limit: int | None) -> Split:
    """About `limit` rows, in whole groups of an original and its rephrasings."""
    rows: list[int] = []
    for originals, rephrasings in split.families:
        if limit and len(rows) < limit:
            rows += originals + rephrasings
    return split.take(np.sort(rows)) if rows else split
