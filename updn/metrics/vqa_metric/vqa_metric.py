"""VQA accuracy as an `evaluate` module. It is a thin wrapper over `updn.metrics.vqa_accuracy`."""

from typing import Any

import datasets
import evaluate

from updn.metrics.accuracy import validate_answers, vqa_accuracy

_INPUTS = """
Args:
    predictions: One answer for each question.
    references: For each question, the list of answers that people gave.
    answer_types, question_types: Optional labels, one for each question.
Returns:
    accuracy (percent), count, rule, by_answer_type and, given question types, by_question_type.
"""


class VqaAccuracy(evaluate.Metric):
    def _info(self) -> Any:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="VQA accuracy, equal to the official evaluator's.",
            citation="Antol et al., VQA: Visual Question Answering, ICCV 2015.",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": text, "references": datasets.List(text)}),
        )

    # `evaluate` would turn a malformed row into text and score it, so rows are checked on their way in.
    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Add several questions."""
        validate_answers(predictions, references)
        super().add_batch(predictions=list(predictions), references=list(references), **kwargs)

    def add(self, *, prediction: Any = None, reference: Any = None, **kwargs: Any) -> None:
        """Add one question."""
        self.add_batch(
            predictions=[kwargs.pop("predictions", prediction)], references=[kwargs.pop("references", reference)]
        )

    def _compute(self, predictions: Any, references: Any, answer_types: Any = None, question_types: Any = None) -> Any:
        return vqa_accuracy(predictions[:], references[:], answer_types, question_types)
