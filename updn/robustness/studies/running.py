"""Train variants × data sets × seeds, probe each run, and write the comparison."""

import gc
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from updn.data.features.store import FeatureStore
from updn.data.questions.loading import load_tables
from updn.errors import UpdnError, brief
from updn.outputs import read_json
from updn.processes import on_main
from updn.robustness.finished_run import FinishedRun
from updn.robustness.studies.comparison import compare
from updn.robustness.studies.files import write_study
from updn.robustness.studies.plans import named_data, read_plan
from updn.runs.folder import RunFolder
from updn.runs.record import RunRecord
from updn.text import slug
from updn.training.describing import public_options
from updn.training.run import run_training
from updn.training.settings import Settings, checked_options, make_settings, merge_options

logger = logging.getLogger(__name__)

STUDY_VERSION = 1


def conduct_study(
    render_card: Callable[[RunRecord], str],
    study: str | Path | dict[str, Any],
    output: str | Path,
    data: Any = None,
    seeds: Sequence[int] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """`updn.run_study`, given what writes a run's card."""
    plan, output, options = read_plan(study), Path(output).expanduser(), checked_options(options)
    sources = named_data(data) if data else plan.data
    if not sources:
        raise UpdnError("Name the data with --data, or under `data` in the study.")
    if output.exists() and not (output / "runs").is_dir() and any(output.glob(f"{plan.name}.[jcmt]*")):
        raise UpdnError(
            f"{output} holds files named {plan.name} that the results would replace. Choose another folder."
        )
    jobs = []
    for name, source in sources.items():
        for entry in plan.entries:
            merged = merge_options(entry.options, options)
            recipe = [merged["recipe"]] if merged.get("recipe", "default") != "default" else []
            for seed in dict.fromkeys(seeds or entry.seeds):
                path = Path("runs", slug(name), "-".join([slug(entry.name), *recipe]), f"seed{seed}")
                settings = make_settings(**merged, data=source, seed=seed, output=output / path)
                jobs.append((name, entry, path, settings))
    on_main(lambda: _check_inputs([job[-1] for job in jobs]))

    done: dict[tuple[str, str], dict[str, Any]] = {}
    failures = []
    for number, (name, entry, path, settings) in enumerate(jobs, 1):
        logger.info("Run %d of %d: %s on %s, seed %d", number, len(jobs), entry.name, name, settings.seed)
        try:
            done.setdefault((name, entry.name), {})[path.as_posix()] = _finished(settings, render_card)
        except Exception as error:  # Whatever it is, the other runs may still succeed.
            message = str(error) if isinstance(error, UpdnError) else f"{type(error).__name__}: {brief(error)}"
            logger.error("%s failed: %s", path, message)
            failures.append({"data": name, "model": entry.name, "seed": settings.seed, "error": message})
        gc.collect()
    results = compare(done, {entry.name: entry.base for entry in plan.entries})
    summary = {"format_version": STUDY_VERSION, "study": plan.name, "results": results, "failures": failures}
    on_main(lambda: write_study(summary, plan.tables, output))
    return summary


def _check_inputs(runs: list[Settings]) -> None:
    """Refuse at once what would fail every run, and finished runs that are not the ones asked for."""
    for source, settings in {source: one for one in runs for source in (one.data, *one.eval_data)}.items():
        load_tables(str(source), settings.column)
    digests = {path: FeatureStore(path).digest for path in {one.features for one in runs} if path}
    for settings in runs:
        folder = RunFolder(str(settings.output))
        if folder.finished:
            before, now = folder.record()["options"], public_options(settings)
            changed = [
                name for name in sorted((before.keys() | now.keys()) - {"data"}) if before.get(name) != now.get(name)
            ]
            if (
                settings.features
                and read_json(folder.settings)["identity"]["features"]["hash"] != digests[settings.features]
            ):
                changed.append("features")
            if changed:
                raise UpdnError(f"{folder.path} was trained with other {', '.join(changed)}. Choose another --output.")


def _finished(settings: Settings, render_card: Callable[[RunRecord], str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's record and probes, training it if it is not finished."""
    if not on_main(lambda: RunFolder(str(settings.output)).finished):
        run_training(settings, render_card)
    moved = {name: getattr(settings, name) for name in ("data", "eval_data", "features", "column")}
    run = FinishedRun(str(settings.output), **{name: value for name, value in moved.items() if value})
    run.splits  # noqa: B018 - Raises if the data has changed since.
    return run.record, run.probes()
