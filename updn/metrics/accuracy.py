"""VQA accuracy, overall and by type."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from updn.errors import UpdnError
from updn.metrics.references import References, Texts, told_answer_types
from updn.metrics.references import categories as categories
from updn.metrics.results import SplitResult


def question_accuracy(prediction: str, references: Sequence[str]) -> float:
    """One answer's VQA accuracy, from 0 to 1."""
    validate_answers([prediction], [references])
    return float(References([references]).score([prediction])[0])


def vqa_accuracy(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    answer_types: Sequence[str] | None = None,
    question_types: Sequence[str] | None = None,
) -> SplitResult:
    """Accuracy in percent, overall and by type. Answer types are told from the references if not given."""
    validate_answers(predictions, references)
    prepared = References(list(references))
    for name, types in ("answer_types", answer_types), ("question_types", question_types):
        if types is not None and len(types) != len(predictions):
            raise UpdnError(f"Got {len(types)} {name} for {len(predictions)} predictions.")
    kinds = told_answer_types(list(references)) if answer_types is None else answer_types
    return summarize(prepared.score(predictions), kinds, question_types) | {"rule": prepared.rule}


def score_table(table: pa.Table, predictions: Texts, references: References | None = None) -> SplitResult:
    """Accuracy, overall and by type, for a table of questions and one prediction for each row."""
    references = references or References.of(table)
    scores = references.score(predictions)
    return summarize(scores, table["answer_type"], table["question_type"]) | {"rule": references.rule}


def summarize(scores: np.ndarray, answer_types: Texts, question_types: Texts | None = None) -> SplitResult:
    entry: SplitResult = {"accuracy": 100 * float(scores.mean()), "count": len(scores)}
    entry["by_answer_type"], entry["count_by_answer_type"] = _by_label(scores, answer_types)
    if question_types is not None:
        entry["by_question_type"], entry["count_by_question_type"] = _by_label(scores, question_types)
    return entry


def _by_label(scores: np.ndarray, labels: Texts) -> tuple[dict[str, float], dict[str, int]]:
    names, codes = categories(labels)
    counts, sums = (np.bincount(codes, weights, len(names)).tolist() for weights in (None, scores))
    found = sorted(row for row in zip(names, sums, counts, strict=True) if row[2])
    return {name: 100 * total / count for name, total, count in found}, {name: count for name, _, count in found}


def validate_answers(predictions: Any, references: Any) -> None:
    sized = all(isinstance(rows, Sized) and not isinstance(rows, str) for rows in (predictions, references))
    if not sized or not len(predictions) or len(predictions) != len(references):
        raise UpdnError("Pass a list of predictions, and one list of reference answers for each.")
    for row, (prediction, answers) in enumerate(zip(predictions, references, strict=True), 1):
        if not isinstance(prediction, str):
            raise UpdnError(f"Prediction {row} must be text, not {prediction!r}.")
        listed = isinstance(answers, list | tuple | np.ndarray)
        if not listed or not len(answers) or not all(map(str.__instancecheck__, answers)):
            raise UpdnError(f"The references of question {row} must be a list of one or more strings.")
