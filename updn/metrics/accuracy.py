"""VQA accuracy, overall and by type."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from updn.errors import UpdnError
from updn.metrics.references import References


def question_accuracy(prediction: str, references: Sequence[str]) -> float:
    """One answer's VQA accuracy, from 0 to 1."""
    validate_answers([prediction], [references])
    return float(References([references]).score([prediction])[0])


def vqa_accuracy(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    answer_types: Sequence[str] | None = None,
    question_types: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Accuracy in percent, overall and by type. Answer types are told from the references if not given."""
    validate_answers(predictions, references)
    prepared = References(list(references))
    for name, types in ("answer_types", answer_types), ("question_types", question_types):
        if types is not None and len(types) != len(predictions):
            raise UpdnError(f"Got {len(types)} {name} for {len(predictions)} predictions.")
    answer_types = prepared.answer_types() if answer_types is None else answer_types  # type: ignore[assignment]
    return summarize(prepared.score(predictions), answer_types, question_types) | {"rule": prepared.rule}


def score_table(table: Any, predictions: Sequence[str], references: References | None = None) -> dict[str, Any]:
    """The entry of `results.json` for an Arrow table of questions and one prediction for each row."""
    references = references or References.of(table)
    scores = references.score(predictions)
    return summarize(scores, table["answer_type"], table["question_type"]) | {"rule": references.rule}


def summarize(scores: np.ndarray, answer_types: Any, question_types: Any = None) -> dict[str, Any]:
    entry: dict[str, Any] = {"accuracy": 100 * float(scores.mean()), "count": len(scores)}
    for name, labels in ("answer_type", answer_types), ("question_type", question_types):
        if labels is not None:
            names, codes = categories(labels)
            counts = np.bincount(codes)
            entry[f"by_{name}"] = dict(
                sorted(zip(names, (100 * np.bincount(codes, scores) / counts).tolist(), strict=True))
            )
            entry[f"count_by_{name}"] = dict(sorted(zip(names, counts.tolist(), strict=True)))
    return entry


def categories(labels: Any) -> tuple[list[str], np.ndarray]:
    """The distinct labels, and each item's position among them."""
    column = labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else pa.array(labels, pa.string())
    encoded = column.fill_null("").dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)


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
