"""What is recorded of a run, for `results.json` and the model card, and of a study. Neither holds a local path."""

import json
from pathlib import Path
from typing import Any, TypedDict

from updn import compat
from updn.configuration.origin import Origin
from updn.errors import attempt
from updn.metrics.results import DataSource, Difference, SplitResult
from updn.outputs import is_ours, read_json

RUN_VERSION = 3
STUDY_VERSION = 1
STUDY_SIGN = b'"study"'


class RunIdentity(dict[str, Any]):
    """What makes two runs the same run, but for the seed. Resuming, studies and comparisons all go by it.

    An option is None where it has its default, and an input's content is `{"hash": ...}`. A part that is missing is
    not known: an older release did not record it, or it takes the data to tell.
    """

    def differences(self, other: dict[str, Any]) -> list[str]:
        """The parts that both know, and in which they differ. An option stands for the recipe's value of its name."""
        ours, theirs = json.loads(json.dumps([self, other]))
        names = [name for name in ours if name in theirs and ours[name] != theirs[name]]
        return [name for name in names if not (name.startswith("recipe ") and name.removeprefix("recipe ") in names)]

    def shown(self, name: str) -> str | None:
        """A part as text, unless it is a content."""
        value = self.get(name)
        if isinstance(value, dict) and "hash" in value:
            return None
        return "default" if value is None else str(value)


class WordVectors(TypedDict, total=False):
    name: str
    width: int
    found: int
    words: int
    hash: str


class Verdict(TypedDict):
    """How far the model is above two baselines, on the holdout or else on the first scored split."""

    split: str
    over_prior: Difference
    over_swapped: Difference | None  # None if the split has only one image.


class RunRecord(TypedDict):
    format_version: int
    variant: str  # A row of the variant table, or a plug-in's `FILE.py:CLASS`.
    description: str  # Of the variant.
    model_type: str
    parameters: int
    objective: str
    plugins: dict[str, str]  # For "variant" and "objective", the hash of the plug-in's code.
    seed: int
    recipe: dict[str, Any]
    options: dict[str, Any]  # Those that differ from their defaults.
    command: str
    identity: dict[str, Any]  # A `RunIdentity`.
    base_model: DataSource | None
    coco_pretrained: bool
    data: DataSource
    answers: int
    max_question_length: int
    features: Origin
    store: str | None  # The digest of the features that the run read.
    word_vectors: WordVectors | None
    environment: dict[str, Any]
    training_seconds: float
    calibrated: bool
    verdict: Verdict | None
    splits: dict[str, SplitResult]


Summary = dict[str, Any]  # A study's models, with their runs and figures. docs/studies.md has its fields.


def read_summary(path: Path) -> Summary | None:
    """The results in this file, or None if it is not a study's."""
    content = attempt(read_json, path) if is_ours(path, [STUDY_SIGN]) else None  # A user's own JSON file may be huge.
    if isinstance(content, dict) and {"format_version", "study", "results", "failures"} <= content.keys():
        return compat.study_summary(read_json(path, STUDY_VERSION))
    return None


def summaries_in(folder: Path) -> list[Summary]:
    """The results of the studies that share an output folder."""
    files = sorted(folder.glob("*.json")) if (folder / "runs").is_dir() else []
    return list(filter(None, map(read_summary, files)))
