"""The one way from a split and its predicted answers to its figures."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from updn.errors import UpdnError
from updn.metrics.accuracy import score_table, summarize
from updn.metrics.priors import Priors, control_scores
from updn.metrics.references import References, Texts, categories
from updn.metrics.results import SliceResult, SplitResult
from updn.metrics.rules import RULES, Rule, counted
from updn.metrics.slices import Masks, own_slices


def split_result(
    table: pa.Table,
    answers: Texts,
    priors: Priors | None = None,
    *,
    slices: Masks | None = None,
    rule: str | None = None,
    vocabulary: Iterable[str] | None = None,
) -> SplitResult:
    """A split's figures, from one answer for each of its rows.

    Args:
        priors: Those of the training questions, for the controls.
        slices: By default, those that the table has by itself.
        rule: By default, the data set's own.
        vocabulary: All that the model can answer, for `reachable`.
    """
    if len(answers) != len(table):
        raise UpdnError(f"Got {len(answers)} predictions for {len(table)} questions.")
    texts, codes = categories(answers)
    kept = counted(table, rule)
    if not kept.any():
        raise UpdnError("The scoring rule leaves out every question of this split. Choose another with --rule.")
    table = table if kept.all() else table.filter(kept)
    answers, references = pa.DictionaryArray.from_arrays(codes[kept], texts), References.of(table, rule)
    entry = score_table(table, answers, references)
    if references.is_literal:
        entry["normalized_accuracy"] = 100 * float(references.score(answers, literal=False).mean())
    if vocabulary is not None:
        entry["reachable"] = 100 * float(references.best_scores(vocabulary).mean())
    if priors:
        entry["controls"] = control_scores(table, priors, references)
    masks = own_slices(table, rule, references) if slices is None else {name: m[kept] for name, m in slices.items()}
    if masks:
        scores, kinds = references.score(answers), table["answer_type"].dictionary_encode()
        entry["slices"] = {name: _slice(scores[mask], kinds.filter(mask)) for name, mask in masks.items() if mask.any()}
    if references.rule in RULES and (figures := _benchmark(RULES[references.rule], entry)):
        entry["benchmark"] = figures
    if not kept.all():
        entry["left_out"] = int((~kept).sum())
    if skipped := int((table.schema.metadata or {}).get(b"skipped", 0)):
        entry["skipped"] = skipped
    return entry


def _slice(scores: np.ndarray, answer_types: Texts) -> SliceResult:
    entry = summarize(scores, answer_types)
    return {
        "accuracy": entry["accuracy"],
        "count": entry["count"],
        "by_answer_type": entry["by_answer_type"],
        "count_by_answer_type": entry["count_by_answer_type"],
    }


def _benchmark(rule: Rule, entry: SplitResult) -> dict[str, float]:
    slices = entry.get("slices", {})
    figures = {wanted: slices[name]["accuracy"] for wanted, name in rule.reported(slices).items()}
    if rule.mean and len(figures) == len(rule.reports):
        figures[rule.mean] = float(np.mean(list(figures.values())))
    return {rule.overall: entry["accuracy"]} | figures if rule.overall else {}
