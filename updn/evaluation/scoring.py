"""Score any model from its predictions alone. Nothing here imports torch."""

from collections.abc import Iterable
from dataclasses import replace

from updn.data.predictions import Predictions
from updn.data.rephrasings import families, joined
from updn.data.split import SLICE_GROUP, Split
from updn.data.tables.loading import load_splits
from updn.data.tables.prediction_files import read_predictions
from updn.data.tables.slices import with_slices
from updn.data.training_splits import TRAIN, Splits, pick_split
from updn.errors import UpdnError
from updn.evaluation.probes import probe_rephrasings
from updn.metrics.results import SplitResult
from updn.metrics.rules import rule_name
from updn.options import ScoreOptions, ScoringOptions, Source, takes


@takes(ScoreOptions)
def score(options: ScoreOptions) -> SplitResult:
    """Every figure that needs no weights. `predictions` may also be a list of `{"question_id", "answer"}`."""
    splits = with_training_priors(read_splits(options.data, options))
    name = "rep" if options.originals is not None and options.split is None else options.split
    split = split_to_score(splits, name, options.data, options)
    if options.originals is not None and (split.name != "rep" or "ori" not in splits):
        raise UpdnError("--originals goes with predictions for the rep split of data that also has ori.")
    predictions = read_predictions(options.predictions, split, options.columns)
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
        answers = read_predictions(options.originals, splits["ori"], options.columns).answers + answers
        split = joined(splits)
    if families(split.scored.table):
        result["rephrasings"] = probe_rephrasings(split, answers)
    return result


def read_splits(data: Source, options: ScoringOptions) -> Splits:
    rule_name(options.rule)  # A mistake shows before the data is read.
    return under_rule(load_splits(data, options.columns, skip_bad=options.skip_bad), options.rule)


def under_rule(splits: Splits, rule: str | None) -> Splits:
    return {name: replace(split, rule=rule_name(rule)) for name, split in splits.items()} if rule else splits


def with_training_priors(splits: Splits) -> Splits:
    """With the priors of the training split, if there is one besides the split that will be scored."""
    if TRAIN not in splits or len(splits) == 1 or not splits[TRAIN].has_answers:
        return splits
    priors = splits[TRAIN].own_priors()
    return {name: replace(split, priors=priors) for name, split in splits.items()}


def split_to_score(splits: Splits, name: str | None, data: object, options: ScoringOptions) -> Split:
    split = pick_split(splits, name, data)
    if not split.has_answers:
        raise UpdnError(
            f"The {split.name} split of {data} has no answers to score against. "
            "If they are in a column with an unusual name, pass --column answers=NAME."
        )
    return with_slices(split, options.slices, options.columns)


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
