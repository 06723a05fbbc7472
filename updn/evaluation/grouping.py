"""Find finished runs, and group those that differ only in their seed into models."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from updn.errors import UpdnError
from updn.evaluation.leaderboard import ModelResults
from updn.outputs import json_hash
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.runs.folder import RunFolder
from updn.runs.record import summaries_in

logger = logging.getLogger(__name__)


def find_runs(path: str | Path, cache: SplitCache, **moved: Any) -> list[ModelResults]:
    """One for each finished run in a folder. A study's runs have its names, base and order."""
    root = Path(path).expanduser()
    listed: dict[Path, Any] = {}
    for study in [root.resolve(), *root.resolve().parents][:5]:  # `path` may be a part of a study.
        for summary in summaries_in(study):
            listed |= {(study / run).resolve(): result for result in summary["results"] for run in result["runs"]}
    folders = {}
    for record in sorted(root.rglob("results.json"), key=lambda record: record.stat().st_mtime):
        folder = record.parent
        if folder == root or (folder / "config.json").is_file() or RunFolder(folder).settings.is_file():
            folders[folder.resolve()] = folder
    found = []
    for folder, result in listed.items():
        if folder in folders:
            run = FinishedRun(folders.pop(folder), cache, **moved)
            found.append(ModelResults(result["model"], [run], result["chosen_base"], result["data"]))
    if folders and summaries_in(root):
        logger.info("Leaving out %d runs that the study's results do not list, such as %s.", len(folders), min(folders))
    else:
        for folder in folders.values():
            run = FinishedRun(folder, cache, **moved)
            found.append(ModelResults(_model_name(run.record["variant"], run.record["objective"]), [run]))
    if not found:
        raise UpdnError(f"{path} holds no finished run.")
    return found


def _model_name(variant: str, objective: str) -> str:
    """Such as `gat+lmh`. A plug-in is called by its class."""
    names = [variant] if objective in ("bce", "") else [variant, objective]
    return "+".join(name.rpartition(":")[2] for name in names)


def gather_seeds(found: Iterable[ModelResults]) -> list[ModelResults]:
    """Join the single runs of one name that only the seed sets apart. The others' names then say what else does."""
    models: list[ModelResults] = []
    distinct = {one.first_run.folder.path.resolve() if one.runs else one: one for one in found}
    for one in distinct.values():
        same = [model for model in models if model.name == one.name and _is_other_seed(one, model)]
        if same:
            same[0].runs += one.runs
        else:
            models.append(replace(one, runs=list(one.runs)))
    for name in {model.name for model in models}:
        _tell_apart([model for model in models if model.name == name and model.runs])
    for model, name in zip(models, numbered([model.name for model in models]), strict=True):
        model.name = name
    return models


def _is_other_seed(one: ModelResults, model: ModelResults) -> bool:
    if not (one.runs and model.runs) or one.record["seed"] in [run.record["seed"] for run in model.runs]:
        return False
    return not any(run.identity.differences(one.first_run.identity) for run in model.runs)


def _labels(run: FinishedRun) -> dict[str, object]:
    """A run's identity as a name may show it: field by field, and a content by a short hash."""
    labels: dict[str, object] = {}
    for name, value in run.identity.items():
        if isinstance(value, dict) and "hash" in value:
            labels[name] = json_hash(value)[:6]
        elif isinstance(value, dict):
            labels |= {key if name == "set" else f"{name}.{key}": item for key, item in value.items()}
        elif value is not None:
            labels[name] = value
    return labels


def _tell_apart(namesakes: list[ModelResults]) -> None:
    """Add to the names as many of their differences as it takes."""
    labels = [_labels(model.first_run) for model in namesakes]
    details: list[tuple[str, ...]] = [()] * len(namesakes)
    for key in dict.fromkeys(key for own in labels for key in own):
        longer = [(*detail, f"{key}={own.get(key, 'default')}") for detail, own in zip(details, labels, strict=True)]
        if len(set(longer)) > len(set(details)):
            details = longer
    for model, detail in zip(namesakes, details, strict=True):
        if detail:
            model.name += f" ({', '.join(detail)})"


def numbered(names: list[str]) -> list[str]:
    """The names, with a number after each that came before."""
    counts = [names[: place + 1].count(name) for place, name in enumerate(names)]
    return [f"{name} ({count})" if count > 1 else name for name, count in zip(names, counts, strict=True)]
