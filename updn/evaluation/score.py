"""Audit any model from its predictions alone. Nothing here imports torch."""

from collections.abc import Mapping
from pathlib import Path

from updn.data.rephrasings import families, joined
from updn.data.tables.loading import Tables, load_tables, pick_split
from updn.data.tables.prediction_files import Source, load_predictions, match_predictions
from updn.data.tables.rows import has_answers, with_facts
from updn.data.tables.slices import Slices, slice_masks
from updn.errors import UpdnError
from updn.evaluation.probes import rephrasing_figures
from updn.metrics.accuracy import categories
from updn.metrics.intervals import accuracy_interval, accuracy_intervals
from updn.metrics.priors import Priors, answer_priors
from updn.metrics.references import References
from updn.metrics.results import SplitResult
from updn.metrics.rules import counted, rule_name
from updn.metrics.scoring import split_result


class Scored(SplitResult, total=False):
    slice_intervals: dict[str, list[float]]
    rephrasings: Mapping[str, object]


def score(
    predictions: Source,
    data: str | Path,
    split: str | None = None,
    *,
    originals: Source | None = None,
    columns: Mapping[str, str] | None = None,
    slices: Slices = (),
    rule: str | None = None,
    skip_bad: bool = False,
) -> Scored:
    """Every figure that needs no weights.

    Args:
        predictions: A file, or a list of `{"question_id", "answer"}`.
        originals: Where `predictions` are for the `rep` split, those for `ori`, to compare the two.
        slices: As `--slice` takes them, or a mapping from each name to a file, a column or a list of ids.
        rule: The scoring rule. By default, the data set's own.
    """
    rule = rule_name(rule)
    tables = load_tables(data, columns, skip_bad=skip_bad)
    tables = {name: with_facts(table, rule=rule) for name, table in tables.items()}
    split = pick_split(tables, "rep" if originals is not None and split is None else split, data)
    table = tables[split]
    if not has_answers(table):
        raise UpdnError(
            f"The {split} split of {data} has no answers to score against. "
            "If they are in a column with an unusual name, pass --column answers=NAME."
        )
    if originals is not None and (split != "rep" or "ori" not in tables):
        raise UpdnError("--originals goes with predictions for the rep split of data that also has ori.")
    predicted, extra = match_predictions(predictions, table, split, columns)
    answers, masks = predicted.answers, slice_masks(table, slices, rule, columns)
    priors = training_priors(tables)
    entry: Scored = {"split": split, **split_result(table, answers, priors, slices=masks)}
    if extra:
        entry["extra_predictions"] = extra

    kept = counted(table)
    scores, scored = References.of(table).score(answers)[kept], table if kept.all() else table.filter(kept)
    entry["intervals"] = accuracy_intervals(scored, scores)
    if "slices" in entry:
        images, rows = categories(scored["image_id"])[1], {name: masks[name][kept] for name in entry["slices"]}
        entry["slice_intervals"] = {name: accuracy_interval(images[m], scores[m]) for name, m in rows.items()}
    if originals is not None:
        table, answers = joined(tables), load_predictions(originals, tables["ori"], "ori", columns).answers + answers
    if families(table):
        entry["rephrasings"] = rephrasing_figures(table, answers)
    return entry


def training_priors(tables: Tables) -> Priors | None:
    """The priors of the training split, if there is one besides the split being scored."""
    known = "train" in tables and len(tables) > 1 and has_answers(tables["train"])
    return answer_priors(tables["train"]["question_type"], References.of(tables["train"])) if known else None
