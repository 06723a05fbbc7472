"""Find runs, and gather those that differ only in their seed under one name."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from updn.errors import UpdnError
from updn.runs.finished_run import TRAIN, FinishedRun, Shelf
from updn.runs.folder import RunFolder
from updn.runs.record import RunRecord
from updn.studies.results import Result, summaries_in

logger = logging.getLogger(__name__)

_SAID_ELSEWHERE = ("seed", "data", "variant", "objective", "eval_data", "extractor", "device")


@dataclass(frozen=True)
class Contender:
    """One model on one data set: a row of a table, with a run for each seed."""

    name: str
    runs: list[FinishedRun]
    base: str | None = None
    data: str | None = None  # The data set's name in its study.

    @property
    def record(self) -> RunRecord:
        return self.runs[0].record

    def scores(self, split: str) -> np.ndarray:
        """(seeds, questions)"""
        return np.stack([run.scores(split) for run in self.runs])


def find_contenders(path: str | Path, shelf: Shelf, **moved: Any) -> list[Contender]:
    """One for each finished run in a folder. A study's runs have its names, base and order."""
    root = Path(path).expanduser()
    listed = _listed_runs(root.resolve())
    marks = sorted(root.rglob("results.json"), key=lambda mark: mark.stat().st_mtime)
    folders = [mark.parent for mark in marks if mark.parent == root or _is_run(mark.parent)]
    if summaries_in(root) and (strays := [folder for folder in folders if folder.resolve() not in listed]):
        logger.info("Leaving out %d runs that the study's results do not list, such as %s.", len(strays), strays[0])
        folders = [folder for folder in folders if folder not in strays]
    if not folders:
        raise UpdnError(f"{path} holds no finished run.")
    order = {folder: place for place, folder in enumerate(listed)}
    found = []
    for folder in sorted(folders, key=lambda folder: order.get(folder.resolve(), len(order))):
        run = FinishedRun(folder, shelf, **moved)
        if result := listed.get(folder.resolve()):
            found.append(Contender(result["model"], [run], result["chosen_base"], result["data"]))
        else:
            found.append(Contender(default_name(run.record), [run]))
    return found


def default_name(record: RunRecord) -> str:
    variant, objective = (record[key].rpartition(":")[2] for key in ("variant", "objective"))  # type: ignore[literal-required]
    return variant if objective in ("bce", "") else f"{variant}+{objective}"


def gather_seeds(contenders: Iterable[Contender]) -> list[Contender]:
    """Join those of one name and one data set that only the seed sets apart. The others' names say what else does."""
    by_name: dict[str, list[Contender]] = {}
    seen: set[Path] = set()
    for contender in contenders:
        rows = by_name.setdefault(contender.name, [])
        for run in contender.runs:
            if (path := run.folder.path.resolve()) not in seen:
                seen.add(path)
                if row := next((row for row in rows if all(_is_other_seed(run, one) for one in row.runs)), None):
                    row.runs.append(run)
                else:
                    rows.append(replace(contender, runs=[run]))
    return [row for rows in by_name.values() for row in _told_apart(rows)]


def _is_run(folder: Path) -> bool:
    return (folder / "config.json").is_file() or RunFolder(folder).settings.is_file()


def _listed_runs(path: Path) -> dict[Path, Result]:
    """The runs of the studies in `path`, or of those that `path` is a part of."""
    return {
        (folder / run).resolve(): result
        for folder in [path, *path.parents][:5]
        for summary in summaries_in(folder)
        for result in summary["results"]
        for run in result["runs"]
    }


def _traits(run: FinishedRun) -> dict[str, Any]:
    """All that makes a model what it is, but the seed."""
    record = run.record
    traits: dict[str, Any] = {"variant": record["variant"], "objective": record["objective"]}
    for name, value in record["options"].items():
        if name not in _SAID_ELSEWHERE:
            traits |= value if isinstance(value, Mapping) else {name: value}
    origin, vectors = record["features"] or {}, record["word_vectors"] or {}
    traits |= {"features": origin.get("name"), "training data": run.hashes.get(TRAIN, "")[:6]}
    traits |= {f"{name} data": digest[:6] for name, digest in run.hashes.items() if name not in (TRAIN, "ori", "rep")}
    traits |= {"store": run.store and run.store[:6], "word vectors": vectors.get("hash", "")[:6]}
    traits |= {f"{kind} code": digest[:6] for kind, digest in record.get("plugins", {}).items()}
    if record["format_version"] == 1 and record["objective"] != "bce":  # Those losses have changed since.
        traits["updn"] = "0.1.0"
    return traits | {name: record["recipe"].get(name) for name in ("epochs", "batch_size", "learning_rate", "holdout")}


def _is_other_seed(run: FinishedRun, other: FinishedRun) -> bool:
    return run.record["seed"] != other.record["seed"] and _traits(run) == _traits(other)


def _told_apart(rows: list[Contender]) -> list[Contender]:
    traits = [_traits(row.runs[0]) for row in rows]
    keys = dict.fromkeys(key for one in traits for key in one)
    differing = [key for key in keys if any(one.get(key) != traits[0].get(key) for one in traits)]
    names = [row.name for row in rows]
    chosen: list[str] = []
    for key in differing:  # Only as many as it takes.
        if len({json.dumps([one.get(name) for name in [*chosen, key]]) for one in traits}) > len(set(names)):
            chosen.append(key)
            details = [", ".join(f"{name}={one.get(name, 'default')}" for name in chosen) for one in traits]
            names = [f"{row.name} ({detail})" for row, detail in zip(rows, details, strict=True)]
    return [replace(row, name=name) for row, name in zip(rows, numbered(names), strict=True)]


def numbered(names: list[str]) -> list[str]:
    """The names, with a number after each that came before."""
    counts = [names[: place + 1].count(name) for place, name in enumerate(names)]
    return [f"{name} ({count})" if count > 1 else name for name, count in zip(names, counts, strict=True)]
