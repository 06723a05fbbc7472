"""Gather one data set's runs into means and deviations over seeds, with paired differences between models."""

import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from updn.configuration.variants import VARIANTS
from updn.data.training_splits import HOLDOUT
from updn.errors import UpdnError
from updn.evaluation.model_results import Contender
from updn.evaluation.pairing import SLICE, Questions
from updn.evaluation.probes import relative_gain
from updn.metrics.results import Difference
from updn.runs.record import RunRecord
from updn.studies.results import Figure, Gain, Result, Spread
from updn.text import COCO_MARK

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


def run_figures(record: RunRecord, probes: dict[str, Any]) -> dict[str, float]:
    """One run's figures under flat names, such as "test", "test/other" and "rephrasings/cs2"."""
    figures: dict[str, float | None] = {}
    for split, entry in record["splits"].items():
        figures[split] = entry["accuracy"]
        figures |= {f"{split}/{kind}": value for kind, value in entry["by_answer_type"].items()}
        figures |= {f"{split}/{SLICE}{name}": one["accuracy"] for name, one in entry.get("slices", {}).items()}
        figures |= {f"{split}/{BENCHMARK}{name}": value for name, value in entry.get("benchmark", {}).items()}
        probed = probes.get("splits", {}).get(split, {})
        figures |= {f"{split}/type_only_{name}": value for name, value in probed.get("question_type_only", {}).items()}
        figures[f"{split}/keyword_similarity"] = probed.get("keyword_similarity", {}).get("mean")
        if swapped := probed.get("swapped_images") or entry.get("swapped_images"):
            figures[f"{split}/swapped"] = swapped["accuracy"]
            figures[f"{split}/swapped_other"] = swapped["by_answer_type"].get("other")
    if rephrased := probes.get("rephrasings"):
        figures |= {f"rephrasings/{side}": rephrased[side]["accuracy"] for side in ("ori", "rep")}
        figures |= {f"rephrasings/cs{k}": value for k, value in rephrased["consensus"].items()}
        figures["rephrasings/similarity"] = rephrased.get("similarity", {}).get("mean")
    return {name: value for name, value in figures.items() if value is not None}


def spread(values: list[float]) -> Spread:
    return {"mean": statistics.fmean(values), "std": statistics.stdev(values) if len(values) > 1 else None}


class Board:
    """The models of one data set. One with no base named is compared with the first.

    Args:
        root: The folder from which the results name their runs.
    """

    def __init__(self, data: str, contenders: Sequence[Contender], root: Path | None = None):
        self.data, self.contenders = data, {one.name: one for one in contenders}
        self.splits = list(dict.fromkeys(split for one in contenders for split in one.record["splits"]))
        # The split that the models did not train towards, if there is one.
        self.test = next((s for s in ("test", *self.splits) if s in self.splits and s != HOLDOUT), None)
        self.ranked_by = [split for split in (HOLDOUT, self.test) if split and split in self.splits]
        self._intervals: dict[tuple[str, str, str], Difference | None] = {}
        self.results = {one.name: self._result(one, root) for one in contenders}
        for name, result in self.results.items():
            for figure, values in result["figures"].items():
                values["difference"] = self.gain(name, result["base"], figure)

    @property
    def ranking(self) -> list[str]:
        """Best first. A model with no holdout figure goes before the first that it beats on the test."""

        def mean(name: str, figure: str | None) -> float:
            figures = self.results[name]["figures"]
            return figures[figure]["mean"] if figure in figures else -1

        by_test = sorted(self.results, key=lambda name: -mean(name, self.test))
        ranking = sorted((name for name in by_test if mean(name, WORSE) >= 0), key=lambda name: -mean(name, WORSE))
        for name in (name for name in by_test if name not in ranking):
            beaten = (place for place, other in enumerate(ranking) if mean(other, self.test) < mean(name, self.test))
            ranking.insert(next(beaten, len(ranking)), name)
        return ranking

    def marked(self, model: str) -> str:
        return model + COCO_MARK * self.results[model]["coco_pretrained"]

    def answering(self, split: str) -> tuple[Questions, list[str]]:
        """A split's questions, and the models whose answers to them are at hand, best first."""
        found, error = {}, UpdnError(f"No model was scored on the {split} split.")
        for name in (name for name in self.ranking if split in self.results[name]["counts"]):
            try:
                self.contenders[name].scores(split)
                found[name] = self.contenders[name].runs[0].questions[split]
            except UpdnError as reason:
                error = reason
        if not found:
            raise error
        first = next(iter(found.values()))
        return first, [name for name, questions in found.items() if questions.hash == first.hash]

    def gain(self, model: str, base: str, figure: str) -> Gain | None:
        """A model's figure minus another's."""
        ours, theirs = (self.results[name]["figures"].get(figure) for name in (model, base))
        if model == base or ours is None or theirs is None:
            return None
        seeds = [
            value - theirs["by_seed"][seed] for seed, value in ours["by_seed"].items() if seed in theirs["by_seed"]
        ]
        gain: Gain = {
            "mean": ours["mean"] - theirs["mean"],
            "std": spread(seeds)["std"] if seeds else None,
            "relative_gain": relative_gain(ours["mean"], theirs["mean"]),
        }
        if "count" in ours and (paired := self.paired(model, base, figure)):
            gain |= {"mean": paired["difference"], "low": paired["low"], "high": paired["high"]}
        return gain

    def paired(self, model: str, base: str, figure: str) -> Difference | None:
        """The difference in one accuracy, if both models' answers to the same questions are at hand."""
        if (model, base, figure) not in self._intervals:
            a, b, (split, _, kind) = self.contenders[base], self.contenders[model], figure.partition("/")
            found = None
            if model != base and a.runs[0].hashes.get(split, "") == b.runs[0].hashes.get(split):
                try:
                    questions = b.runs[0].questions[split]
                    if kind in questions.groups:
                        found = questions.difference(a.scores(split), b.scores(split), kind)
                except (UpdnError, OSError) as error:
                    logger.debug("No paired interval: %s", error)
            self._intervals[model, base, figure] = found
        return self._intervals[model, base, figure]

    def _figures(self, contender: Contender) -> dict[str, Figure]:
        values: dict[str, dict[str, float]] = {}
        for run in contender.runs:
            for name, value in run_figures(run.record, run.probes).items():
                values.setdefault(name, {})[str(run.record["seed"])] = value
        figures: dict[str, Figure] = {
            name: {**spread(list(by_seed.values())), "by_seed": by_seed, "difference": None}
            for name, by_seed in values.items()
        }
        for split, entry in contender.record["splits"].items():
            for name in (name for name in figures if name.partition("/")[0] == split and BENCHMARK not in name):
                figures[name]["count"] = entry["count"]
            for kind, count in entry["count_by_answer_type"].items():
                figures[f"{split}/{kind}"]["count"] = count
            for name, part in entry.get("slices", {}).items():
                figures[f"{split}/{SLICE}{name}"]["count"] = part["count"]
        for side in (side for side in ("ori", "rep") if f"rephrasings/{side}" in figures):
            probes = next(run.probes for run in contender.runs if "rephrasings" in run.probes)
            figures[f"rephrasings/{side}"]["count"] = probes["rephrasings"][side]["count"]
        if self.ranked_by and all(split in figures for split in self.ranked_by):
            figures[WORSE] = min((figures[split] for split in self.ranked_by), key=lambda one: one["mean"]).copy()
        return figures

    def _result(self, contender: Contender, root: Path | None) -> Result:
        record, splits = contender.record, contender.record["splits"]
        trained = record["data"]["questions"] + splits.get(HOLDOUT, {}).get("count", 0)
        variant = VARIANTS.get(record["variant"]) if record["objective"] == "bce" else None
        published = variant.paper_figures if variant else {}
        own = {split: _PAPER_DATA.get((trained, entry["count"]), "") for split, entry in splits.items()}
        base = self._named(contender.base)
        return {
            "data": self.data,
            "model": contender.name,
            "trained": contender.runs[0].trained,
            "variant": record["variant"],
            "objective": record["objective"],
            "parameters": record["parameters"],
            "coco_pretrained": record["coco_pretrained"],
            "command": record["command"],
            "seeds": [run.record["seed"] for run in contender.runs],
            "runs": [run.folder.path.relative_to(root).as_posix() for run in contender.runs] if root else [],
            "counts": {split: entry["count"] for split, entry in splits.items()},
            "figures": self._figures(contender),
            "controls": {split: entry.get("controls", {}) for split, entry in splits.items()},
            "paper": {split: published[name] for split, name in own.items() if name in published},
            "chosen_base": base,
            "base": base or next(iter(self.contenders)),
        }

    def _named(self, name: str | None) -> str | None:
        """The model of this name, or else its first setting."""
        settings = (one for one in self.contenders if one.startswith(f"{name} ("))
        return name if name in self.contenders or name is None else next(settings, None)
