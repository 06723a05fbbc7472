"""One data set's models side by side: their ranking, their bases, and the baselines."""

from collections.abc import Sequence
from typing import Any

from updn.data.split import HOLDOUT, Split
from updn.errors import UpdnError
from updn.evaluation.model_results import ModelResults

WORSE = "worse"  # The figure that ranks models: the lower of the holdout's mean and the test's.


class Leaderboard:
    """It gives each model its `WORSE` figure and, for a `base` with a grid, that model's first setting."""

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
