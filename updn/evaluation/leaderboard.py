"""One data set's models side by side: their means over seeds, their ranking, and their paired differences."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from updn.configuration.variants import VARIANTS
from updn.data.split import HOLDOUT, SLICE_GROUP, Split
from updn.errors import UpdnError
from updn.evaluation.model_results import ModelResults
from updn.evaluation.probes import relative_gain
from updn.metrics.results import Difference
from updn.runs.finished_run import FinishedRun

logger = logging.getLogger(__name__)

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


class Leaderboard:
    def __init__(self, data: str, models: Sequence[ModelResults]):
        self.data = data
        self.models = {model.name: model for model in models}
        self.runs = [run for model in models for run in model.runs]
        self.splits = list(dict.fromkeys(split for model in models for split in model.record["splits"]))
        # The split that the models did not train towards, if there is one.
        self.test = next((name for name in ("test", *self.splits) if name in self.splits and name != HOLDOUT), None)
        self.ranked_by = [name for name in (HOLDOUT, self.test) if name and name in self.splits]
        self.figures = {model.name: self._figures(model) for model in models}

    def _figures(self, model: ModelResults) -> dict[str, Figure]:
        figures: dict[str, Figure] = {}
        for run in model.runs:
            for name, value, count in _run_figures(run):
                if value is not None:
                    figure = figures.setdefault(name, {"by_seed": {}, "count": count} if count else {"by_seed": {}})
                    figure["by_seed"][str(run.record["seed"])] = value
                    figure |= spread(list(figure["by_seed"].values()))
        if self.ranked_by and all(split in figures for split in self.ranked_by):
            figures[WORSE] = min((figures[split] for split in self.ranked_by), key=lambda figure: figure["mean"])
        return figures

    def mean(self, model: str, figure: str | None) -> float:
        """-1 if the model lacks the figure."""
        return self.figures[model].get(figure or "", {}).get("mean", -1)

    def count(self, figure: str) -> int | None:
        """The number of questions behind a figure, or None if no model has one."""
        return min(filter(None, (own.get(figure, {}).get("count") for own in self.figures.values())), default=None)

    @property
    def ranking(self) -> list[str]:
        """Best first. A model with no holdout figure goes before the first that it beats on the test."""
        by_test = sorted(self.models, key=lambda name: -self.mean(name, self.test))
        ranking = sorted(
            (name for name in by_test if WORSE in self.figures[name]), key=lambda name: -self.mean(name, WORSE)
        )
        for name in by_test:
            if name not in ranking:
                beaten = [self.mean(other, self.test) < self.mean(name, self.test) for other in ranking]
                ranking.insert([*beaten, True].index(True), name)
        return ranking

    def chosen_base(self, model: str) -> str | None:
        """The model that was named as this one's base, or else that model's first setting."""
        base = self.models[model].base
        if base is None or base in self.models:
            return base
        return next((name for name in self.models if name.startswith(f"{base} (")), None)

    def base(self, model: str) -> str:
        return self.chosen_base(model) or next(iter(self.models))

    def answering(self, name: str) -> tuple[Split, list[ModelResults]]:
        """A split, and the models whose answers to it are at hand, best first."""
        split = None
        models = []
        error = UpdnError(f"No model was scored on the {name} split.")
        for model in (self.models[ranked] for ranked in self.ranking if name in self.figures[ranked]):
            try:
                split = split or model.runs[0].split(name)
                model.scores(split)
                models.append(model)
            except UpdnError as reason:
                error = reason
        if not (split and models):
            raise error
        return split, models

    def difference(self, model: str, base: str, figure: str) -> Difference | None:
        """A model's accuracy minus another's, if both models' answers to the same questions are at hand."""
        name, _, group = figure.partition("/")
        if model == base or name not in self.splits or not all(figure in self.figures[one] for one in (model, base)):
            return None
        try:
            split = self.models[model].runs[0].split(name)
            if group in split.groups:
                return split.difference(self.models[base].scores(split), self.models[model].scores(split), group)
        except (UpdnError, OSError) as error:
            logger.debug("No paired interval: %s", error)
        return None

    def gain(self, model: str, base: str, figure: str) -> Figure | None:
        """A model's figure minus another's, with `low` and `high` if they can be paired. `std` is over shared seeds."""
        ours = self.figures[model].get(figure)
        theirs = self.figures[base].get(figure)
        if model == base or ours is None or theirs is None:
            return None
        seeds = [
            value - theirs["by_seed"][seed] for seed, value in ours["by_seed"].items() if seed in theirs["by_seed"]
        ]
        gain = {
            "mean": ours["mean"] - theirs["mean"],
            "std": spread(seeds)["std"] if seeds else None,
            "relative_gain": relative_gain(ours["mean"], theirs["mean"]),
        }
        if paired := self.difference(model, base, figure):
            gain |= {"mean": paired["difference"], "low": paired["low"], "high": paired["high"]}
        return gain

    def baseline(self, baseline: str, figure: str) -> float | None:
        """What a baseline scores on one of the accuracies."""
        if figure == WORSE:
            values: list[Any] = [self.baseline(baseline, split) for split in self.ranked_by]
            return None if None in values else min(values)
        split, _, kind = figure.partition("/")
        for model in self.models.values():
            if scores := model.record["splits"].get(split, {}).get("controls", {}).get(baseline):
                return scores["by_answer_type"].get(kind) if kind else scores["accuracy"]
        return None

    def paper_figures(self, model: str) -> dict[str, float]:
        """By split, what the model's paper gives, where the data is the paper's."""
        record = self.models[model].record
        if record["objective"] != "bce" or record["variant"] not in VARIANTS:
            return {}
        published = VARIANTS[record["variant"]].paper_figures
        trained = record["data"]["questions"] + record["splits"].get(HOLDOUT, {}).get("count", 0)
        names = {split: _PAPER_DATA.get((trained, result["count"]), "") for split, result in record["splits"].items()}
        return {split: published[name] for split, name in names.items() if name in published}
