"""Train variants × data sets × seeds, probe each run, and write the comparison."""

import logging
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from updn.data.features.store import FeatureStore
from updn.data.tables.loading import load_tables
from updn.errors import UpdnError
from updn.evaluation.messages import described, without_folders
from updn.evaluation.model_results import Contender, gather_seeds
from updn.evaluation.outsiders import answer_outside
from updn.processes import on_main, processes
from updn.runs.finished_run import FinishedRun, Inputs, Shelf
from updn.runs.record import RunRecord
from updn.studies.built_in import read_plan
from updn.studies.comparison import Board, spread
from updn.studies.files import check_study_files, write_study
from updn.studies.grids import Options, grid, merged
from updn.studies.jobs import Job, Outcome, do_job, mark_outdated, plan_jobs
from updn.studies.plans import Outsider, Plan, checked_seeds, named_data
from updn.studies.results import STUDY_VERSION, Candidate, Failure, PlannedRun, Summary
from updn.studies.tables import lay_out, published_tables, selection_tables
from updn.studies.workers import Workers, worker_environments
from updn.text import slug
from updn.training.arguments import make_settings

logger = logging.getLogger(__name__)


def conduct_study(
    render_card: Callable[[RunRecord], str],
    study: str | Path | dict[str, Any],
    output: str | Path,
    data: Any,
    seeds: Sequence[int] | None,
    jobs: int | None,
    dry_run: bool,
    overwrite: bool,
    probes: bool | None,
    options: Options,
) -> Summary:
    """`updn.run_study`, given what writes a run's card."""
    options = {name: value for name, value in options.items() if value is not None}
    plan, output = read_plan(study, options), Path(output).expanduser()
    plan = replace(plan, data=named_data(data) if data else plan.data, probes=plan.probes if probes is None else probes)
    if not plan.data:
        raise UpdnError("Name the data with --data, or under `data` in the study.")
    planned = plan_jobs(plan, output, checked_seeds(seeds) if seeds else None, options)
    work = _Study(plan, output, options, overwrite)
    work.inputs.append(study)
    if not dry_run:
        on_main(lambda: work.check_inputs(planned))
    outdated = on_main(lambda: work.outdated(planned, refuse=not (overwrite or dry_run)))
    planned = [replace(job, outdated=job.path in outdated) for job in planned]
    summary: Summary = {"format_version": STUDY_VERSION, "study": plan.name, "results": [], "failures": []}
    if dry_run:
        listed = [(job.data, job.name, job.settings.seed, job.path, job.state) for job in planned]
        listed += [(name, row.name, 0, path, "not trained") for name, row, path in work.outsiders]
        summary["planned"] = [
            PlannedRun(data=name, model=model, seed=seed, run=path.as_posix(), state=state)
            for name, model, seed, path, state in listed
        ]
        return summary
    if any(getattr(one, "__module__", "") == "__main__" for j in planned for one in vars(j.settings).values()):
        jobs = 1  # No other process can import a class from the user's script.
    with Workers(worker_environments(jobs, all(job.settings.device in ("auto", "cuda") for job in planned))) as workers:
        run = partial(
            work.run, workers, partial(do_job, render_card=render_card, probes=plan.probes, overwrite=overwrite)
        )
        swept = [job for job in planned if plan.select and job.setting]
        chosen = work.select(swept, run(swept, holdout_only=True))
        final = [job for job in planned if job not in swept or job in chosen]
        run(final, holdout_only=False)
    return on_main(lambda: work.conclude(summary, final))


class _Study:
    def __init__(self, plan: Plan, output: Path, options: Options, overwrite: bool):
        self.plan, self.output, self.options, self.overwrite = plan, output, options, overwrite
        self.shelf: Shelf = {}
        self.failures: list[Failure] = []
        self.candidates: list[Candidate] = []
        self.outsiders = [
            (data, row, Path("runs", slug(data), slug(row.name), "answers"))
            for data in plan.data
            for row in plan.entries
            if isinstance(row, Outsider) and row.data in (None, data)
        ]
        self.inputs: list[object] = [*plan.data.values(), *(row.source for _, row, _ in self.outsiders)]

    def check_inputs(self, jobs: list[Job]) -> None:
        """Refuse at once what would fail every run, or the writing of the results."""
        check_study_files(self.output, self.plan.name, self.overwrite, self.inputs)
        for source, job in {source: j for j in jobs for source in (j.settings.data, *j.settings.eval_data)}.items():
            load_tables(str(source), job.settings.column, skip_bad=job.settings.skip_bad)
        for path in {job.settings.features for job in jobs if job.settings.features}:
            FeatureStore(path)

    def outdated(self, jobs: list[Job], refuse: bool) -> set[Path]:
        """The finished runs that are not the ones asked for."""
        outdated = set()
        for job, changed in mark_outdated(jobs, self.shelf):
            if changed and refuse:
                raise UpdnError(
                    f"{job.folder.path} was trained with other {', '.join(changed)}. "
                    "Choose another --output, or pass --overwrite to train such runs again."
                )
            outdated |= {job.path} if changed else set()
        return outdated

    def run(self, workers: Workers, work: Callable[..., Outcome], jobs: list[Job], holdout_only: bool) -> list[Outcome]:
        def is_done(job: Job) -> bool:
            return job.state == "finished" and (holdout_only or not self.plan.probes or job.folder.probes.is_file())

        def around(job: Job, do: Callable[[Job], Outcome]) -> Outcome:
            label = f"{job.name} on {job.data}, seed {job.settings.seed}"
            logger.info("Run %d of %d: %s", left.index(job) + 1, len(left), label)
            try:
                outcome = do(job)
            except BrokenExecutor:
                outcome = Outcome(error="Its process was killed, perhaps for lack of memory.")
            if outcome.error:
                logger.error("%s failed: %s", label, outcome.error)
            return outcome

        done = on_main(lambda: [is_done(job) for job in jobs])
        left = [job for job, one in zip(jobs, done, strict=True) if not one]
        worked = iter(workers.map(partial(work, holdout_only=holdout_only), left, around))
        outcomes = [
            Outcome.of(job.folder.record()) if one else next(worked) for job, one in zip(jobs, done, strict=True)
        ]
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome.error:
                self._fail(job.data, job.name, job.settings.seed, outcome.error, vars(job.settings).values())
        return outcomes

    def select(self, jobs: list[Job], outcomes: list[Outcome]) -> list[Job]:
        """The jobs of each grid's best setting. One with a failed seed is out, and the first wins a tie."""
        grids: dict[tuple[str, str], dict[str, list[tuple[Job, Any]]]] = {}
        for job, outcome in zip(jobs, outcomes, strict=True):
            grids.setdefault((job.data, job.entry.name), {}).setdefault(job.name, []).append((job, outcome.holdout))
        chosen = []
        for (data, model), settings in grids.items():
            whole = [seeds for seeds in settings.values() if all(value is not None for _, value in seeds)]
            best = max(whole, key=lambda seeds: statistics.fmean(value for _, value in seeds), default=[])
            chosen += [job for job, _ in best]
            self.candidates += [
                Candidate(
                    data=data, model=model, setting=seeds[0][0].setting,
                    holdout=spread([value for _, value in seeds]), chosen=seeds is best,
                )
                for seeds in whole
            ]  # fmt: skip
        return chosen

    def rows(self, jobs: list[Job]) -> list[Contender]:
        """One for each finished run and each model from outside, in the order of the plan."""
        rows: dict[str, list[Contender]] = {entry.name: [] for entry in self.plan.entries}
        for job, changed in mark_outdated(jobs, self.shelf):
            if changed and not job.outdated:
                self._fail(job.data, job.name, job.settings.seed, f"Changed meanwhile: {', '.join(changed)}.", [])
            elif job.folder.finished and not changed:
                rows[job.entry.name].append(Contender(job.name, [job.reopen(self.shelf)], job.entry.base, job.data))
        trained = {row.data: row.runs[0] for found in reversed(rows.values()) for row in found}
        for data, row, path in self.outsiders:
            try:
                logger.info("Scoring %s on %s", row.name, data)
                rows[row.name].append(
                    Contender(row.name, [self._answer(row, data, path, trained.get(data))], row.base, data)
                )
            except Exception as error:  # Whatever it is, the other rows stand.
                logger.error("%s on %s failed: %s", row.name, data, described(error))
                self._fail(data, row.name, 0, described(error), [*row.options.values(), *self.options.values()])
        return [row for found in rows.values() for row in found]

    def _answer(self, row: Outsider, data: str, path: Path, like: FinishedRun | None) -> FinishedRun:
        if processes().num_processes > 1 and not Path(row.source).expanduser().is_file():
            raise UpdnError("Run the same study again without `accelerate launch`, to add this row.")
        options = grid(merged(row.options, self.options))[0][1]
        images = options.pop("images", None)
        one = make_settings(**options, data=self.plan.data[data], output=path)
        inputs = Inputs(str(one.data), one.eval_data, one.features, images, one.column)
        how = self.plan.probes, one.device, one.trust_remote_code
        return answer_outside(row.source, self.output / path, inputs, like, row.splits, *how)

    def conclude(self, summary: Summary, jobs: list[Job]) -> Summary:
        """Compare the finished runs, and write the tables unless failures would take rows from them."""
        rows = self.rows(jobs)
        by_data = {data: gather_seeds(row for row in rows if row.data == data) for data in self.plan.data}
        boards = [Board(data, found, self.output) for data, found in by_data.items() if found]
        summary["results"] = [result for board in boards for result in board.results.values()]
        summary |= {"failures": self.failures, "selection": self.candidates}

        earlier = check_study_files(self.output, self.plan.name, self.overwrite, self.inputs)
        failed = {(one["data"], one["model"], one["seed"]) for one in self.failures}
        before = _runs_of(earlier) if earlier else set()
        if (failed & before) - _runs_of(summary) or (before and not boards):
            logger.warning("Runs that the tables list have failed, so the tables stay as they were.")
            return summary
        tables = lay_out(boards, self.plan.tables) + selection_tables(self.candidates)
        tables += published_tables(boards) if self.plan.published else []
        return summary | {"files": write_study(summary, tables, self.output)}

    def _fail(self, data: str, model: str, seed: int, error: str, paths: Iterable[object]) -> None:
        message = without_folders(error, [self.output, *self.inputs, *paths])
        if not any((one["data"], one["model"], one["seed"]) == (data, model, seed) for one in self.failures):
            self.failures.append({"data": data, "model": model, "seed": seed, "error": message})


def _runs_of(summary: Summary) -> set[tuple[str, str, int]]:
    return {(result["data"], result["model"], seed) for result in summary["results"] for seed in result["seeds"]}
