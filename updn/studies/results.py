"""A study's results, as its JSON file holds them. Fields that are not required are missing from those of 0.1.0."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from updn.errors import UpdnError
from updn.metrics.results import Headline
from updn.outputs import read_json

STUDY_VERSION = 1


class Spread(TypedDict):
    """Over seeds. One seed has no standard deviation."""

    mean: float
    std: float | None


class Gain(Spread):
    """A figure minus the base model's. `std` is over the seeds that both have."""

    relative_gain: float | None
    low: NotRequired[float]  # The paired 95% interval, for accuracies.
    high: NotRequired[float]


class Figure(Spread):
    by_seed: dict[str, float]
    count: NotRequired[int]  # Of questions.
    difference: Gain | None


class Result(TypedDict):
    """One model on one data set."""

    data: str
    model: str
    trained: NotRequired[bool]  # False for someone else's model, or a file of predictions.
    variant: str
    objective: str
    parameters: int
    coco_pretrained: bool
    command: str
    seeds: list[int]
    runs: list[str]  # Within the study's folder.
    counts: dict[str, int]  # By split.
    figures: dict[str, Figure]  # Under names such as "test", "test/other" and "rephrasings/cs2".
    controls: dict[str, dict[str, Headline]]  # By split.
    paper: dict[str, float]  # By split, if the data is the paper's.
    chosen_base: str | None
    base: str


class Candidate(TypedDict):
    """One setting of a grid, from which `select: holdout` chose."""

    data: str
    model: str
    setting: dict[str, Any]
    holdout: Spread
    chosen: bool


class Failure(TypedDict):
    data: str
    model: str
    seed: int
    error: str


class PlannedRun(TypedDict):
    data: str
    model: str
    seed: int
    run: str
    state: str  # "to do", "begun", "finished", "outdated" or "not trained".


class Summary(TypedDict):
    format_version: int
    study: str
    results: list[Result]
    failures: list[Failure]
    selection: NotRequired[list[Candidate]]
    planned: NotRequired[list[PlannedRun]]  # Only from a dry run.
    files: NotRequired[dict[str, str]]  # The hash of each table's file by its suffix, to tell it from the user's own.


def read_summary(path: Path) -> Summary | None:
    """The results in this file, or None if it is not a study's."""
    try:
        with path.open("rb") as stream:  # A user's own JSON file may be huge.
            content = read_json(path) if b'"study"' in stream.read(200) else None
    except (UpdnError, OSError):
        return None
    is_study = isinstance(content, dict) and {"format_version", "study", "results", "failures"} <= content.keys()
    return read_json(path, STUDY_VERSION) if is_study else None


def summaries_in(folder: Path) -> list[Summary]:
    """The results of the studies that share an output folder."""
    files = sorted(folder.glob("*.json")) if (folder / "runs").is_dir() else []
    return [summary for file in files if (summary := read_summary(file))]
