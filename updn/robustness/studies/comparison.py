"""Gather runs into means and deviations over seeds, with paired differences from a base model."""

import statistics
from collections.abc import Mapping
from typing import Any

from updn.configuration.variants import get_variant
from updn.robustness.probes.rephrasings import relative_gain

# The papers' data sets, known by their numbers of training and of scored questions.
_PAPER_DATA = {
    (438_183, 219_928): "vqa-cp-v2",
    (443_757, 214_354): "vqav2",
    (443_757, 40_504): "ori",
    (443_757, 121_512): "rep",
}

Runs = Mapping[str, tuple[dict[str, Any], dict[str, Any]]]  # Each run's record and probes, by its path.


def run_figures(record: dict[str, Any], probes: dict[str, Any]) -> dict[str, float]:
    """One run's figures under flat names, such as "test", "test/other" and "rephrasings/cs2"."""
    figures = {}
    for split, entry in record["splits"].items():
        figures[split] = entry["accuracy"]
        figures |= {f"{split}/{kind}": value for kind, value in entry["by_answer_type"].items()}
        if probed := probes.get("splits", {}).get(split):
            figures |= {f"{split}/type_only_{name}": value for name, value in probed["question_type_only"].items()}
            figures[f"{split}/keyword_similarity"] = probed["keyword_similarity"]["mean"]
            if swapped := probed.get("swapped_images"):
                figures[f"{split}/swapped"] = swapped["accuracy"]
                figures[f"{split}/swapped_other"] = swapped["by_answer_type"].get("other")
    if rephrased := probes.get("rephrasings"):
        figures |= {f"rephrasings/{side}": rephrased[side]["accuracy"] for side in ("ori", "rep")}
        figures |= {f"rephrasings/cs{k}": value for k, value in rephrased["consensus"].items()}
        figures["rephrasings/similarity"] = rephrased["similarity"]["mean"]
    return {name: value for name, value in figures.items() if value is not None}


def spread(values: list[float]) -> dict[str, Any]:
    """The mean and the sample standard deviation, which one value does not have."""
    return {"mean": statistics.fmean(values), "std": statistics.stdev(values) if len(values) > 1 else None}


def paired(result: dict[str, Any], base: dict[str, Any] | None, figure: str) -> dict[str, Any] | None:
    """A model's figure minus the base model's, over the seeds that both have."""
    if base is None or base is result or figure not in result["figures"] or figure not in base["figures"]:
        return None
    ours, theirs = (one["figures"][figure]["by_seed"] for one in (result, base))
    if not (seeds := [seed for seed in ours if seed in theirs]):
        return None
    gain = relative_gain(*(statistics.fmean(values[seed] for seed in seeds) for values in (ours, theirs)))
    return spread([ours[seed] - theirs[seed] for seed in seeds]) | {"relative_gain": gain}


def compare(done: Mapping[tuple[str, str], Runs], bases: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """One result for each data set and model. A model with no base named is compared with the first."""
    results = [_result(data, model, runs) for (data, model), runs in done.items() if runs]
    for result in results:
        peers = {other["model"]: other for other in results if other["data"] == result["data"]}
        result["chosen_base"] = bases.get(result["model"])
        result["base"] = result["chosen_base"] or next(iter(peers))
        for name, figure in result["figures"].items():
            figure["difference"] = paired(result, peers.get(result["base"]), name)
    return results


def _result(data: str, model: str, runs: Runs) -> dict[str, Any]:
    values: dict[str, dict[str, float]] = {}
    for record, probes in runs.values():
        for name, value in run_figures(record, probes).items():
            values.setdefault(name, {})[str(record["seed"])] = value
    first = next(iter(runs.values()))[0]
    trained = first["data"]["questions"] + first["splits"].get("holdout", {}).get("count", 0)
    published = get_variant(first["variant"]).paper_figures if first["objective"] == "bce" else {}
    own = {split: _PAPER_DATA.get((trained, entry["count"])) for split, entry in first["splits"].items()}
    return {
        "data": data,
        "model": model,
        **{name: first[name] for name in ("variant", "objective", "parameters", "coco_pretrained", "command")},
        "seeds": [record["seed"] for record, _ in runs.values()],
        "runs": list(runs),
        "counts": {split: entry["count"] for split, entry in first["splits"].items()},
        "figures": {name: spread(list(by_seed.values())) | {"by_seed": by_seed} for name, by_seed in values.items()},
        "controls": {split: entry["controls"] for split, entry in first["splits"].items()},
        "paper": {split: published[name] for split, name in own.items() if name and name in published},
    }
