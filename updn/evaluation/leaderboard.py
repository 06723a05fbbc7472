"""The models of a comparison: each one's figures over seeds, their paired differences, and their ranking."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from updn.configuration.variants import VARIANTS
from updn.data.predictions import Predictions
from updn.data.split import HOLDOUT, SLICE_GROUP, Split
from updn.errors import UpdnError
from updn.evaluation.probes import relative_gain
from updn.metrics.results import Difference
from updn.runs.finished_run import FinishedRun
from updn.runs.record import RunRecord
from updn.text import COCO_MARK

BENCHMARK = "benchmark:"
WORSE = "worse"  # The figure that ranks models: the lower of the holdout's mean and the test's.

# The papers' data sets, known by their numbers of training and of scored questions.
_PAPER_DATA = {
    (438_183, 219_928): "vqa-cp-v2",
    (443_757, 214_354): "vqav2",
    (443_757, 40_504): "ori",
    (443_757, 121_512): "rep",
}

Figure = dict[str, Any]  # `mean`, `std`, `by_seed` and, for most, the `count` of questions.


def spread(values: Sequence[float]) -> Figure:
    """Over seeds. One seed has no standard deviation."""
    return {"mean": statistics.fmean(values), "std": statistics.stdev(values) if len(values) > 1 else None}


def _run_figures(run: FinishedRun) -> Iterator[tuple[str, float | None, int | None]]:
    """Each figure's flat name, such as "test/other" or "rephrasings/cs2", its value, and its number of questions."""
    for split, recorded in run.record["splits"].items():
        result = recorded | run.probes.get("splits", {}).get(split, {})
        count = result["count"]
        yield split, result["accuracy"], count
        for kind, value in result["by_answer_type"].items():
            yield f"{split}/{kind}", value, result["count_by_answer_type"][kind]
        for name, part in result.get("slices", {}).items():
            yield f"{split}/{SLICE_GROUP}{name}", part["accuracy"], part["count"]
        for name, value in result.get("benchmark", {}).items():
            yield f"{split}/{BENCHMARK}{name}", value, None
        for name, value in result.get("question_type_only", {}).items():
            yield f"{split}/type_only_{name}", value, count
        yield f"{split}/keyword_similarity", result.get("keyword_similarity", {}).get("mean"), count
        if "swapped_images" in result:
            yield f"{split}/swapped", result["swapped_images"]["accuracy"], count
            yield f"{split}/swapped_other", result["swapped_images"]["by_answer_type"].get("other"), count
    if rephrased := run.probes.get("rephrasings"):
        for side in "ori", "rep":
            yield f"rephrasings/{side}", rephrased[side]["accuracy"], rephrased[side]["count"]
        for k, value in rephrased["consensus"].items():
            yield f"rephrasings/cs{k}", value, None
        yield "rephrasings/similarity", rephrased.get("similarity", {}).get("mean"), None


@dataclass(eq=False)
class ModelResults:
    """One model on one data set: a run for each seed, or else the predictions in a file."""

    name: str
    runs: list[FinishedRun]
    base: str | None = None  # The model to compare it with.
    data: str | None = None  # The data set's name in its study.
    from_file: Predictions | None = None
    _scores: dict[Split, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def first_run(self) -> FinishedRun:
        return self.runs[0]

    @property
    def record(self) -> RunRecord:
        return self.first_run.record

    @property
    def coco_pretrained(self) -> bool:
        return bool(self.runs) and self.record["coco_pretrained"]

    @property
    def marked(self) -> str:
        """The name, as tables and charts show it."""
        return self.name + COCO_MARK if self.coco_pretrained else self.name

    def predictions(self, split: Split) -> list[Predictions]:
        """Each seed's."""
        return [self.from_file] if self.from_file else [run.predictions(split) for run in self.runs]

    def scores(self, split: Split) -> np.ndarray:
        """(seeds, questions)"""
        if split not in self._scores:
            self._scores[split] = np.stack([split.score(seed.answers) for seed in self.predictions(split)])
        return self._scores[split]

    @cached_property
    def figures(self) -> dict[str, Figure]:
        figures: dict[str, Figure] = {}
        for run in self.runs:
            for name, value, count in _run_figures(run):
                if value is not None:
                    figure = figures.setdefault(name, {"by_seed": {}, "count": count} if count else {"by_seed": {}})
                    figure["by_seed"][str(run.record["seed"])] = value
                    figure |= spread(list(figure["by_seed"].values()))
        return figures

    def mean(self, figure: str) -> float:
        """-1 if the model lacks the figure."""
        return self.figures.get(figure, {}).get("mean", -1)

    def difference(self, base: "ModelResults", figure: str) -> Difference | None:
        """An accuracy minus another model's, if both models' answers to the same questions are at hand."""
        name, _, group = figure.partition("/")
        if base is not self and name in self.record["splits"] and figure in base.figures:
            with suppress(UpdnError, OSError):
                split = self.first_run.split(name)
                if group in split.groups:
                    return split.difference(base.scores(split), self.scores(split), group)
        return None

    def gain(self, base: "ModelResults", figure: str) -> Figure | None:
        """A figure minus another model's, with `low` and `high` if they can be paired. `std` is over shared seeds."""
        ours = self.figures.get(figure)
        theirs = base.figures.get(figure)
        if base is self or not (ours and theirs):
            return None
        seeds = [
            value - theirs["by_seed"][seed] for seed, value in ours["by_seed"].items() if seed in theirs["by_seed"]
        ]
        gain = {
            "mean": ours["mean"] - theirs["mean"],
            "std": spread(seeds)["std"] if seeds else None,
            "relative_gain": relative_gain(ours["mean"], theirs["mean"]),
        }
        if paired := self.difference(base, figure):
            gain |= {"mean": paired["difference"], "low": paired["low"], "high": paired["high"]}
        return gain

    @property
    def paper_figures(self) -> dict[str, float]:
        """By split, what the model's paper gives, where the data is the paper's."""
        record = self.record
        if record["objective"] != "bce" or record["variant"] not in VARIANTS:
            return {}
        published = VARIANTS[record["variant"]].paper_figures
        trained = record["data"]["questions"] + record["splits"].get(HOLDOUT, {}).get("count", 0)
        names = {split: _PAPER_DATA.get((trained, result["count"]), "") for split, result in record["splits"].items()}
        return {split: published[name] for split, name in names.items() if name in published}


class Leaderboard:
    """One data set's models side by side, with the baselines.

    It gives each model its `WORSE` figure and, for a `base` with a grid, that model's first setting.
    """

    def __init__(self, data: str, models: Sequence[ModelResults]):
        self.data = data
        self.models = models
        self.runs = [run for model in models for run in model.runs]
        self.splits = list(dict.fromkeys(split for model in models for split in model.record["splits"]))
        # The split that the models did not train towards, if there is one.
        self.test = next((name for name in ("test", *self.splits) if name in self.splits and name != HOLDOUT), "")
        self.ranked_by = [name for name in (HOLDOUT, self.test) if name in self.splits]
        names = [model.name for model in models]
        for model in models:
            if self.ranked_by and all(split in model.figures for split in self.ranked_by):
                model.figures[WORSE] = model.figures[min(self.ranked_by, key=model.mean)]
            if model.base and model.base not in names:
                model.base = next((name for name in names if name.startswith(f"{model.base} (")), None)

    def count(self, figure: str) -> int | None:
        """The number of questions behind a figure, or None if no model has one."""
        return min(filter(None, (model.figures.get(figure, {}).get("count") for model in self.models)), default=None)

    @property
    def ranking(self) -> list[ModelResults]:
        """Best first. A model with no holdout figure goes before the first that it beats on the test."""
        by_test = sorted(self.models, key=lambda model: -model.mean(self.test))
        ranking = sorted((model for model in by_test if WORSE in model.figures), key=lambda model: -model.mean(WORSE))
        for model in by_test:
            if model not in ranking:
                beaten = [other.mean(self.test) < model.mean(self.test) for other in ranking]
                ranking.insert([*beaten, True].index(True), model)
        return ranking

    def base(self, model: ModelResults, default: ModelResults | None = None) -> ModelResults:
        """The model that it is compared with: the one that it names, or else `default`, or else the first."""
        return next((other for other in self.models if other.name == model.base), default or self.models[0])

    def answering(self, name: str) -> tuple[Split, list[ModelResults]]:
        """A split, and the models whose answers to it are at hand, best first."""
        split = None
        models = []
        error = UpdnError("No split was scored.")
        for model in self.ranking:
            if name in model.figures:
                try:
                    split = split or model.first_run.split(name)
                    model.scores(split)
                    models.append(model)
                except UpdnError as reason:
                    error = reason
        if not (split and models):
            raise error
        return split, models

    def baseline(self, baseline: str, figure: str) -> float | None:
        """What a baseline scores on one of the accuracies."""
        if figure == WORSE:
            values: list[Any] = [self.baseline(baseline, split) for split in self.ranked_by]
            return None if None in values else min(values)
        split, _, kind = figure.partition("/")
        for model in self.models:
            if scores := model.record["splits"].get(split, {}).get("controls", {}).get(baseline):
                return scores["by_answer_type"].get(kind) if kind else scores["accuracy"]
        return None
