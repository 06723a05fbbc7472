"""The record of a run, which becomes `results.json` and the model card. It holds no local path."""

from typing import Any, NotRequired, TypedDict

from updn.configuration.origin import Origin
from updn.metrics.results import DataSource, Difference, SplitResult

RUN_VERSION = 2


class WordVectors(TypedDict, total=False):
    name: str
    width: int
    found: int
    words: int
    hash: str


class Environment(TypedDict):
    device: str
    processes: int
    precision: str
    versions: dict[str, str]


class Verdict(TypedDict):
    """How far the model is above two controls, on the holdout or else on the first scored split."""

    split: str
    over_prior: Difference
    over_swapped: Difference | None  # None if the split has only one image.


class RunRecord(TypedDict):
    """Fields that are not required are missing from the runs of 0.1.0."""

    format_version: int
    variant: str  # A row of the variant table, or a plug-in's `FILE.py:CLASS`.
    model_type: str
    parameters: int
    objective: str
    seed: int
    recipe: dict[str, Any]
    options: dict[str, Any]  # Those that differ from their defaults.
    command: str
    base_model: DataSource | None
    coco_pretrained: bool
    data: DataSource
    answers: int
    max_question_length: int
    features: Origin
    word_vectors: WordVectors | None
    environment: Environment
    training_seconds: float
    splits: dict[str, SplitResult]
    description: NotRequired[str]  # Of the variant.
    store: NotRequired[str]  # The digest of the features that the run read.
    plugins: NotRequired[dict[str, str]]  # For "variant" and "objective", the hash of the plug-in's code.
    calibrated: NotRequired[bool]
    verdict: NotRequired[Verdict | None]
