"""A study's runs: where each goes, whether one that is there already is still the one asked for, and doing it."""

import gc
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from updn.data.training_splits import HOLDOUT
from updn.errors import UpdnError, unknown
from updn.evaluation.messages import described
from updn.factory.plugins import plugin_hashes
from updn.processes import on_main
from updn.runs.finished_run import FinishedRun, Inputs, Shelf
from updn.runs.folder import RunFolder
from updn.runs.record import RunRecord
from updn.studies.grids import Options, grid, merged, setting_name, share_constants
from updn.studies.plans import Entry, Outsider, Plan
from updn.studies.results import read_summary
from updn.text import slug
from updn.training.arguments import Settings, make_settings
from updn.training.describing import public_options
from updn.training.objectives.choosing import make_objective
from updn.training.trainer import run_training


@dataclass(frozen=True)
class Job:
    data: str
    entry: Entry
    setting: dict[str, Any]  # Its point in the entry's grid.
    path: Path  # Within the study's folder.
    settings: Settings
    plugins: dict[str, str]  # The hashes of their code when the study began.
    outdated: bool = False  # Whether a finished run in its folder is to be replaced.

    @property
    def name(self) -> str:
        return f"{self.entry.name} ({setting_name(self.setting)})" if self.setting else self.entry.name

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.settings.output))

    @property
    def state(self) -> str:
        if self.folder.finished:
            return "outdated" if self.outdated else "finished"
        return "begun" if self.folder.settings.is_file() else "to do"

    def reopen(self, shelf: Shelf) -> FinishedRun:
        return FinishedRun(self.folder.path, shelf, **{name: getattr(self.settings, name) for name in Inputs._fields})


@dataclass(frozen=True)
class Outcome:
    holdout: float | None = None
    error: str | None = None

    @classmethod
    def of(cls, record: RunRecord) -> "Outcome":
        return cls(record["splits"].get(HOLDOUT, {}).get("accuracy"))


def plan_jobs(plan: Plan, output: Path, seeds: Sequence[int] | None, options: Options) -> list[Job]:
    """Every run of the study. `options` take precedence over its own."""
    entries = [entry for entry in plan.entries if isinstance(entry, Entry)]
    layered = [merged(entry.options, options) for entry in entries]
    share_constants(layered, [entry.constants for entry in entries])
    for one in layered:
        if "features" in one and len(entries) < len(plan.entries):
            one.pop("images", None)  # Those are for the models that are not trained here.
    earlier = read_summary(output / f"{plan.name}.json")
    kept = {  # 0.1.0 left letters other than ASCII out of its folders' names.
        (one["data"], one["model"]): Path(one["runs"][0]).parent
        for one in (earlier["results"] if earlier else [])
        if not slug(one["data"] + one["model"]).isascii() and one["runs"][0].isascii()
    }
    jobs = []
    for data, source in plan.data.items():
        for entry, all_options in zip(entries, layered, strict=True):
            for setting, chosen in grid(all_options):
                make_objective(chosen.get("objective", "bce"), chosen.get("objective_set", {}))  # Raises on a mistake.
                recipe = [chosen["recipe"]] if chosen.get("recipe", "default") != "default" else []
                point = [_safe(key, value) for key, value in setting.items() if key != "recipe"]
                folder = Path("runs", slug(data), "-".join([slug(entry.name), *recipe, *point]))
                for seed in seeds or entry.seeds:
                    path = (folder if setting else kept.get((data, entry.name), folder)) / f"seed{seed}"
                    settings = make_settings(**chosen, data=source, seed=seed, output=output / path)
                    plugins = plugin_hashes(settings.variant, settings.objective)
                    jobs.append(Job(data, entry, setting, path, settings, plugins))
    _check(plan, jobs)
    return jobs


def _check(plan: Plan, jobs: list[Job]) -> None:
    if len({str(job.path).lower() for job in jobs}) < len(jobs):
        raise UpdnError("Two models of the study would share a folder. Give one another `name`.")
    names = [entry.name for entry in plan.entries] + [job.name for job in jobs if not plan.select]
    if strangers := [row.base for row in plan.entries if row.base is not None and row.base not in names]:
        raise unknown("base model", strangers[0], dict.fromkeys(names))
    if strangers := [
        row.data for row in plan.entries if isinstance(row, Outsider) and row.data and row.data not in plan.data
    ]:
        raise unknown("data set", strangers[0], plan.data)
    for job in jobs if plan.select else []:
        share = job.settings.holdout
        if job.setting and (HOLDOUT in job.setting or share == 0 or (not share and job.settings.recipe != "default")):
            raise UpdnError(
                f"`select: holdout` needs one holdout for all settings of {job.entry.name}: set `holdout: 0.1`."
            )


def _safe(key: str, value: object) -> str:
    text = setting_name({key: value})
    return text if re.fullmatch(r"[\w.=+-]{1,60}", text, re.ASCII) else slug(text)[-60:]


def mark_outdated(jobs: Sequence[Job], shelf: Shelf) -> Iterator[tuple[Job, list[str]]]:
    """Each job, with what has changed since the finished run in its folder was trained."""
    stores: dict[str, str] = {}
    for job in jobs:
        changed = _changes(job, shelf, stores) if job.folder.finished else []
        yield replace(job, outdated=bool(changed)), changed


def _changes(job: Job, shelf: Shelf, stores: dict[str, str]) -> list[str]:
    run = job.reopen(shelf)
    before, now = run.record["options"], public_options(job.settings)
    changed = [name for name in sorted((before.keys() | now.keys()) - {"data"}) if before.get(name) != now.get(name)]
    if run.record.get("plugins", {}) != job.plugins:
        changed.append("plug-in code")
    try:
        run.questions  # noqa: B018 - Raises if the data has changed.
    except UpdnError:
        return [*changed, "data"]
    if (key := repr([run.store, run.inputs])) not in stores:
        try:
            run.require_same_photos()
            stores[key] = ""
        except UpdnError as error:
            stores[key] = f"features or photos ({str(error).rstrip('.')})"
    return changed + [stores[key]] * bool(stores[key])


def do_job(
    job: Job, render_card: Callable[[RunRecord], str], holdout_only: bool, probes: bool, overwrite: bool
) -> Outcome:
    """Train a run if it is not finished, and probe it. Whatever goes wrong, the other runs may still succeed."""
    try:
        if on_main(lambda: job.state) == "finished":
            record = job.folder.record()
        else:
            settings = replace(job.settings, overwrite=overwrite)
            record = run_training(settings, render_card, holdout_only=holdout_only)
        if record.get("plugins", {}) != job.plugins:
            raise UpdnError("A plug-in's code changed while the study ran.")
        if holdout_only and HOLDOUT not in record["splits"]:
            raise UpdnError("The data has too few images for a holdout to choose by.")
        if probes and not holdout_only:
            trusted = bool(job.plugins) or job.settings.trust_remote_code  # The study itself names that code.
            job.reopen({}).probe(job.settings.device, trusted)
        return Outcome.of(record)
    except Exception as error:
        return Outcome(error=described(error))
    finally:
        gc.collect()
