"""A model in a comparison, and how finished runs are found and gathered into such models."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from updn.data.predictions import Predictions
from updn.data.split import Split
from updn.data.training_splits import TRAIN
from updn.errors import UpdnError
from updn.outputs import content_hash
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.runs.folder import RunFolder
from updn.runs.record import RunIdentity, RunRecord
from updn.runs.study_summary import summaries_in
from updn.text import COCO_MARK

logger = logging.getLogger(__name__)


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
    def record(self) -> RunRecord:
        return self.runs[0].record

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


def find_runs(path: str | Path, cache: SplitCache, **moved: Any) -> list[ModelResults]:
    """One for each finished run in a folder. A study's runs have its names, base and order."""
    root = Path(path).expanduser()
    listed: dict[Path, Any] = {}
    for study in [root.resolve(), *root.resolve().parents][:5]:  # `path` may be a part of a study.
        for summary in summaries_in(study):
            listed |= {(study / run).resolve(): result for result in summary["results"] for run in result["runs"]}
    records = sorted(root.rglob("results.json"), key=lambda record: record.stat().st_mtime)
    folders = [record.parent for record in records if record.parent == root or _is_run(record.parent)]
    strays = [folder for folder in folders if folder.resolve() not in listed]
    if strays and summaries_in(root):
        logger.info("Leaving out %d runs that the study's results do not list, such as %s.", len(strays), strays[0])
        folders = [folder for folder in folders if folder not in strays]
    if not folders:
        raise UpdnError(f"{path} holds no finished run.")
    order = {folder: place for place, folder in enumerate(listed)}
    found = []
    for folder in sorted(folders, key=lambda folder: order.get(folder.resolve(), len(order))):
        run = FinishedRun(folder, cache, **moved)
        if result := listed.get(folder.resolve()):
            found.append(ModelResults(result["model"], [run], result["chosen_base"], result["data"]))
        else:
            found.append(ModelResults(model_name(run.record["variant"], run.record["objective"]), [run]))
    return found


def _is_run(folder: Path) -> bool:
    return (folder / "config.json").is_file() or RunFolder(folder).settings.is_file()


def model_name(variant: str, objective: str) -> str:
    """Such as `gat+lmh`. A plug-in is called by its class."""
    names = [variant] if objective in ("bce", "") else [variant, objective]
    return "+".join(name.rpartition(":")[2] for name in names)


def gather_seeds(found: Iterable[ModelResults]) -> list[ModelResults]:
    """Join the single runs of one name that only the seed sets apart. The others' names then say what else does."""
    models: list[ModelResults] = []
    seen: set[Path] = set()
    for one in found:
        if one.runs and one.runs[0].folder.path.resolve() in seen:
            continue
        seen.update(run.folder.path.resolve() for run in one.runs)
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


def _with_scored_data(run: FinishedRun) -> RunIdentity:
    scored = {name: digest for name, digest in run.hashes.items() if name not in (TRAIN, "ori", "rep")}
    return RunIdentity(run.identity | {"scored data": {"hash": scored}})


def _is_other_seed(one: ModelResults, model: ModelResults) -> bool:
    if not (one.runs and model.runs) or one.record["seed"] in [run.record["seed"] for run in model.runs]:
        return False
    return not any(_with_scored_data(run).differences(_with_scored_data(one.runs[0])) for run in model.runs)


def _labels(run: FinishedRun) -> dict[str, object]:
    """A run's identity as a name may show it: field by field, and a content by a short hash."""
    labels: dict[str, object] = {}
    for name, value in _with_scored_data(run).items():
        if isinstance(value, dict) and "hash" in value:
            labels[name] = content_hash(json.dumps(value).encode())[:6]
        elif isinstance(value, dict):
            labels |= {key if name == "set" else f"{name}.{key}": item for key, item in value.items()}
        elif value is not None:
            labels[name] = value
    return labels


def _tell_apart(namesakes: list[ModelResults]) -> None:
    """Add to the names as many of their differences as it takes."""
    labels = [_labels(model.runs[0]) for model in namesakes]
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
