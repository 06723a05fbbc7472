"""A model in a comparison: its figures as means over seeds, and its paired differences from another."""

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
