"""Audit any model from its predictions alone. Nothing here imports torch."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from updn.data.questions.loading import Tables, load_tables, pick_split
from updn.data.questions.predictions import align_predictions, read_predictions
from updn.data.questions.rows import has_answers
from updn.errors import UpdnError
from updn.metrics.accuracy import score_table
from updn.metrics.intervals import accuracy_intervals
from updn.metrics.priors import Priors, answer_priors, control_scores
from updn.metrics.references import References
from updn.robustness.probes.rephrasings import families, joined, rephrasing_figures

Predictions = str | Path | Iterable[Mapping[str, Any]]


def score(
    predictions: Predictions,
    data: str | Path,
    split: str | None = None,
    *,
    originals: Predictions | None = None,
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Every figure that needs no weights.

    Args:
        predictions: A file in the official format, or its list of `{"question_id", "answer"}`.
        originals: Where `predictions` are for the `rep` split, those for `ori`, to compare the two.
    """
    tables = load_tables(data, columns)
    split = pick_split(tables, "rep" if originals is not None and split is None else split, data)
    table = tables[split]
    if not has_answers(table):
        raise UpdnError(f"The {split} split of {data} has no answers to score against.")
    answers, references = _answers(predictions, tables, split), References.of(table)
    entry = {"split": split} | score_table(table, answers, references)
    if priors := training_priors(tables):
        entry["controls"] = control_scores(table, priors, references)
    entry["intervals"] = accuracy_intervals(table, references.score(answers))
    if originals is not None:
        if split != "rep" or "ori" not in tables:
            raise UpdnError("--originals goes with predictions for the rep split of data that also has ori.")
        table, answers = joined(tables), _answers(originals, tables, "ori") + answers
    return entry | ({"rephrasings": rephrasing_figures(table, answers)} if families(table) else {})


def training_priors(tables: Tables) -> Priors | None:
    """The priors of the training split, if there is one besides the split being scored."""
    known = "train" in tables and len(tables) > 1 and has_answers(tables["train"])
    return answer_priors(tables["train"]) if known else None


def _answers(predictions: Predictions, tables: Tables, split: str) -> list[str]:
    label = predictions if isinstance(predictions, str | Path) else "The list of predictions"
    return align_predictions(read_predictions(predictions), tables[split], label, split)
