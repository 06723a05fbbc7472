"""A study's runs: where each goes, whether one that is there already is still the one asked for, and doing it."""

import gc
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from updn import compat
from updn.data.split import HOLDOUT
from updn.devices import on_main
from updn.errors import UpdnError, attempt, brief, require_known
from updn.evaluation.stored_answers import probe_run
from updn.factory.creation import load_model
from updn.factory.plugins import plugin_hashes
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.runs.folder import RunFolder
from updn.runs.record import RunIdentity, RunRecord, read_summary
from updn.sources import each
from updn.studies.plans import Options, Plan, PlannedModel, grid, setting_name
from updn.text import slug
from updn.training.arguments import Settings, make_settings, merge_options
from updn.training.description import planned_identity, public_options
from updn.training.objectives.base import make_objective, objective_fields
from updn.training.trainer import run_inputs, run_training


@dataclass(eq=False)
class Job:
    """One seed of one setting of a model, on one data set."""

    data: str
    model: PlannedModel
    setting: dict[str, Any]  # Its point in the model's grid.
    path: Path  # Within the study's folder.
    settings: Settings
    plugins: dict[str, str]  # The hashes of their code when the study began.
    outdated: bool = False  # Whether a finished run in its folder is to be replaced.

    def __str__(self) -> str:
        return f"{self.name} on {self.data}, seed {self.settings.seed}"

    @property
    def name(self) -> str:
        return f"{self.model.name} ({setting_name(self.setting)})" if self.setting else self.model.name

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.settings.output))

    @property
    def label(self) -> dict[str, Any]:
        """How the study's results name it."""
        return {"data": self.data, "model": self.name, "seed": self.settings.seed}

    @property
    def state(self) -> str:
        if self.model.source:
            return "not trained"
        if self.folder.finished:
            return "outdated" if self.outdated else "finished"
        return "begun" if self.folder.settings.is_file() else "to do"

    def reopen(self, cache: SplitCache) -> FinishedRun:
        return FinishedRun(self.folder.path, cache, **run_inputs(self.settings)._asdict())


def plan_jobs(
    plan: Plan, data_sets: dict[str, str], output: Path, seeds: Sequence[int] | None, overrides: Options
) -> list[Job]:
    """Every run of the study. `overrides` take precedence over its own options."""
    earlier = read_summary(output / f"{plan.name}.json")
    old_folders = compat.study_folders(earlier) if earlier else {}
    jobs = []
    for data, source in data_sets.items():
        for model, options in zip(plan.models, _options_by_model(plan, overrides), strict=True):
            if model.source and model.data in ("", data):
                path = Path("runs", slug(data), slug(model.name), "answers")
                settings = make_settings(**grid(options)[0][1], data=source, output=output / path)
                jobs.append(Job(data, model, {}, path, settings, {}))
            for setting, chosen in [] if model.source else grid(options):
                make_objective(chosen.get("objective", "bce"), chosen.get("objective_set", {}))  # Raises on a mistake.
                plugins = plugin_hashes(chosen.get("variant"), chosen.get("objective"))
                folder = Path("runs", slug(data), _folder_name(model.name, chosen.get("recipe", "default"), setting))
                if not setting:
                    folder = old_folders.get((data, model.name), folder)
                for seed in seeds or model.seeds:
                    path = folder / f"seed{seed}"
                    settings = make_settings(**chosen, data=source, seed=seed, output=output / path)
                    jobs.append(Job(data, model, setting, path, settings, plugins))
    require_known("data set", data_sets, *(model.data for model in plan.models if model.data))
    _check(plan, jobs)
    return jobs


def _options_by_model(plan: Plan, overrides: Options) -> list[Options]:
    """A constant goes to each objective that has it. Beside features, photos are for the models from outside."""
    by_model = []
    asked: set[str] = set()
    known: set[str] = set()
    for model in plan.models:
        options = merge_options(model.options, overrides)
        if "features" in options and "images" in options and any(one.source for one in plan.models):
            del options["features" if model.source else "images"]
        if options.get("objective_set") and not model.source:
            objectives = each(options.get("objective", "bce"))
            own = {name for objective in objectives for name in objective_fields(objective)}
            asked |= options["objective_set"].keys() - model.constants
            known |= own
            kept = own | model.constants
            options["objective_set"] = {name: value for name, value in options["objective_set"].items() if name in kept}
        by_model.append(options)
    require_known("constant of the study's objectives", sorted(known), *sorted(asked))
    return by_model


def _folder_name(model: str, recipe: str, setting: dict[str, Any]) -> str:
    parts = [slug(model)] if recipe == "default" else [slug(model), recipe]
    for key, value in setting.items():
        text = setting_name({key: value})
        if key != "recipe":
            parts.append(text if re.fullmatch(r"[\w.=+-]{1,60}", text, re.ASCII) else slug(text)[-60:])
    return "-".join(parts)


def _check(plan: Plan, jobs: list[Job]) -> None:
    for path, count in Counter(job.path.as_posix().lower() for job in jobs).items():
        if count > 1:
            raise UpdnError(f"Two runs would share {path}. Give a model another `name`, or drop a repeated setting.")
    names = [model.name for model in plan.models] + [job.name for job in jobs if not plan.select]
    require_known("base model", dict.fromkeys(names), *(model.base for model in plan.models if model.base))
    for job in jobs:
        has_holdout = job.settings.recipe == "default" if job.settings.holdout is None else job.settings.holdout > 0
        if plan.select and job.setting and (HOLDOUT in job.setting or not has_holdout):
            raise UpdnError(
                f"`select: holdout` needs one holdout for all settings of {job.model.name}: set `holdout: 0.1`."
            )


def find_changes(jobs: Sequence[Job], cache: SplitCache) -> list[list[str]]:
    """For each job, what has changed since the finished run in its folder was trained."""
    identities: dict[str, RunIdentity] = {}  # By model, since its inputs may be large.
    faults: dict[str, UpdnError | None] = {}  # By store and photos, for the same reason.

    def changes(job: Job) -> list[str]:
        run = job.reopen(cache)
        if job.name not in identities:
            init = None
            if job.settings.init:
                with suppress(UpdnError):  # What is gone has not changed.
                    init = load_model(job.settings.init, job.settings.trust_remote_code)[0]
            identities[job.name] = planned_identity(job.settings, init)
        changed = identities[job.name].differences(run.identity)
        if run.record["options"].get("eval_data") != public_options(job.settings).get("eval_data"):
            changed.append("eval_data")
        try:
            run.splits  # noqa: B018 - Raises if the data has changed.
        except UpdnError:
            return [*changed, "data"]
        key = repr([run.record["store"], run.inputs])
        if key not in faults:
            faults[key] = attempt(run.require_same_photos)
        if faults[key]:
            changed.append(f"features or photos ({str(faults[key]).rstrip('.')})")
        return changed

    return [changes(job) if job.folder.finished and not job.model.source else [] for job in jobs]


def do_job(job: Job, render_card: Callable[[RunRecord], str], holdout_only: bool, probes: bool) -> RunRecord | str:
    """Train a run if it is not finished, and probe it. Returns its record, or what went wrong."""
    try:
        if on_main(lambda: job.state) == "finished":
            record = job.folder.record()
        else:
            record = run_training(job.settings, render_card, holdout_only)
        if record["plugins"] != job.plugins:
            raise UpdnError("A plug-in's code changed while the study ran.")
        if holdout_only and HOLDOUT not in record["splits"]:
            raise UpdnError("The data has too few images for a holdout to choose by.")
        if probes:
            trusted = bool(job.plugins) or job.settings.trust_remote_code  # The study itself names that code.
            probe_run(job.reopen({}), job.settings.device, trusted)
        return record
    except Exception as error:  # The other runs may still succeed.
        return described(error)
    finally:
        gc.collect()


def described(error: Exception) -> str:
    return str(error) if isinstance(error, UpdnError) else f"{type(error).__name__}: {brief(error)}"
