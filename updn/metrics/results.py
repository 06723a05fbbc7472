"""The figures of one split, as `results.json` holds them and `--json` prints them."""

from typing import Any, TypedDict

ANSWER_TYPES = ("yes/no", "number", "other")
# The answerers that use no model and no photo, by their key under "controls".
BASELINES = {"prior": "training prior", "inverse_prior": "inverse prior", "coin_toss": "coin toss on yes/no"}
FEW = 30  # A figure from fewer questions than this is shown with its count.
RIGHT = 0.5  # An answer counts as right from this score up.


def percent(shares: Any) -> float:
    """The mean of an array of values from 0 to 1."""
    return 100 * float(shares.mean())


def shown_count(count: int | None) -> str:
    return f" (n={count})" if count is not None and count < FEW else ""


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
    normalized_accuracy: float  # Under a rule that compares answers as spelled: the accuracy if it did not.
    controls: dict[str, Headline]
    slices: dict[str, "SplitResult"]
    benchmark: dict[str, float]  # The figures that the rule's benchmark reports.
    left_out: int  # Questions that the rule does not score.
    skipped: int  # Bad rows that `--skip-bad` left out.
    extra_predictions: int  # Predictions for questions that the split does not have.
    coco_pretrained: bool
    cut: int  # Questions that the model read only the start of.
    with_unknown_words: int  # Questions with a word that the model does not know.
    reachable: float  # The accuracy of the best choice among the model's answers.
    seen_in_training: int
    data: DataSource
    intervals: dict[str, Any]
    slice_intervals: dict[str, list[float]]
    # From `evaluate`:
    limited_from: int  # The size of the whole split, where `limit` took less.
    without_image: int  # Questions that `skip_bad` left out for their image.
    calibration: dict[str, Any]
    coverage: list[dict[str, Any]]
    answered: dict[str, Any]  # The coverage at which the model does not abstain.
    # From probes:
    swapped_images: Headline
    over_swapped: Difference
    question_type_only: dict[str, Any]
    keyword_similarity: dict[str, Any]
    rephrasings: dict[str, Any]
