"""The figures of one split, as `results.json` holds them and `--json` prints them."""

from typing import Any, TypedDict


class Headline(TypedDict):
    """Accuracies in percent."""

    accuracy: float
    by_answer_type: dict[str, float]


class DataSource(TypedDict, total=False):
    name: str  # A Hub name, or the last part of a path.
    hub: bool
    hash: str  # Of the content.
    questions: int
    images: int
    cut: int


class Difference(TypedDict):
    """One accuracy minus another on the same questions, in points, with its paired 95% interval."""

    difference: float
    low: float
    high: float


class SplitResult(TypedDict, total=False):
    split: str
    accuracy: float
    count: int
    rule: str
    by_answer_type: dict[str, float]
    count_by_answer_type: dict[str, int]
    by_question_type: dict[str, float]
    count_by_question_type: dict[str, int]
    controls: dict[str, Headline]
    coco_pretrained: bool
    cut: int  # Questions that the model read only the start of.
    with_unknown_words: int  # Questions with a word that the model does not know.
    reachable: float  # The accuracy of the best choice among the model's answers.
    seen_in_training: int
    data: DataSource
    swapped_images: Headline
    intervals: dict[str, Any]
