"""Train variants × data sets × seeds, probe each run, and write the comparison."""

import logging
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from functools import partial
from itertools import compress, groupby
from pathlib import Path
from typing import Any

from updn.data.features.store import FeatureStore
from updn.data.split import HOLDOUT
from updn.devices import on_main, processes
from updn.errors import UpdnError
from updn.evaluation.comparison_tables import lay_out
from updn.evaluation.grouping import gather_seeds
from updn.evaluation.leaderboard import Leaderboard, ModelResults, spread
from updn.evaluation.stored_answers import answer_outside
from updn.options import StudyOptions
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.runs.record import STUDY_VERSION, RunRecord, Summary
from updn.sources import is_file
from updn.studies.jobs import Job, described, do_job, find_changes, plan_jobs
from updn.studies.plans import Options, checked_seeds, named_data, published_tables, read_plan
from updn.studies.result_files import check_study_files, model_summaries, selection_tables, write_study
from updn.studies.workers import share_out, worker_environments
from updn.text import without_folders
from updn.training.trainer import run_inputs

logger = logging.getLogger(__name__)


class Study:
    """`overrides` are options of `updn train`, which take precedence over the study's."""

    def __init__(self, options: StudyOptions, overrides: Options, render_card: Callable[[RunRecord], str]):
        self.options = options
        self.output = Path(options.output).expanduser()
        self.render_card = render_card
        self.plan = read_plan(options.study, overrides)
        self.probes = self.plan.probes if options.probes is None else options.probes
        self.data = named_data(options.data or self.plan.data)
        if not self.data:
            raise UpdnError("Name the data with --data, or under `data` in the study.")
        seeds = checked_seeds(options.seeds) if options.seeds else None
        self.jobs = plan_jobs(self.plan, self.data, self.output, seeds, overrides | {"overwrite": options.overwrite})
        self.inputs = [options.study, *self.data.values(), *(model.source for model in self.plan.models)]
        self.cache: SplitCache = {}
        self.failures: dict[Job, str] = {}
        self.selection: list[dict[str, Any]] = []  # The settings that `select: holdout` chose from.

    def run(self) -> Summary:
        summary: Summary = {"format_version": STUDY_VERSION, "study": self.plan.name, "results": [], "failures": []}
        if not self.options.dry_run:
            on_main(self._check_inputs)
        for job, changed in zip(self.jobs, on_main(lambda: find_changes(self.jobs, self.cache)), strict=True):
            job.outdated = bool(changed)
            if changed and not (self.options.overwrite or self.options.dry_run):
                raise UpdnError(
                    f"{job.folder.path} was trained with other {', '.join(changed)}. "
                    "Choose another --output, or pass --overwrite to train such runs again."
                )
        if self.options.dry_run:
            return summary | {
                "planned": [job.label | {"run": job.path.as_posix(), "state": job.state} for job in self.jobs]
            }

        if self.plan.select:
            chosen = self._select([job for job in self.jobs if job.setting])
            self.jobs = [job for job in self.jobs if job in chosen or not job.setting]
        self._train([job for job in self.jobs if not job.model.source], holdout_only=False)
        return on_main(lambda: self._conclude(summary))

    def _check_inputs(self) -> None:
        """Refuse at once what would fail every run, or the writing of the results."""
        check_study_files(self.output, self.plan.name, self.options.overwrite, self.inputs)
        settings = [job.settings for job in self.jobs]
        readers = {source: one for one in settings for source in (one.data, *one.eval_data)}
        for source, one in readers.items():
            run_inputs(one).splits(str(source))
        for path in {one.features for one in settings if one.features}:
            FeatureStore(path)

    def _train(self, jobs: list[Job], holdout_only: bool) -> dict[Job, RunRecord]:
        """The record of each job that succeeds."""
        probes = self.probes and not holdout_only

        def is_done(job: Job) -> bool:
            return job.state == "finished" and bool(not probes or job.folder.read_probes())

        def watched(job: Job, do: Callable[[Job], RunRecord | str]) -> None:
            logger.info("Run %d of %d: %s", left.index(job) + 1, len(left), job)
            try:
                outcome = do(job)
            except BrokenExecutor:
                outcome = "Its process was killed, perhaps for lack of memory."
            if isinstance(outcome, str):
                self._fail(job, outcome)
            else:
                records[job] = outcome

        done = on_main(lambda: list(map(is_done, jobs)))
        records = {job: job.folder.record() for job in compress(jobs, done)}
        left = [job for job in jobs if job not in records]
        # No other process can import a class from the user's script.
        in_script = any(getattr(job.settings.objective, "__module__", "") == "__main__" for job in jobs)
        on_gpus = all(job.settings.device in ("auto", "cuda") for job in jobs)
        work = partial(do_job, render_card=self.render_card, holdout_only=holdout_only, probes=probes)
        share_out(work, left, worker_environments(1 if in_script else self.options.jobs, on_gpus), watched)
        return records

    def _select(self, jobs: list[Job]) -> list[Job]:
        """The jobs of each grid's best setting. One with a failed seed is out, and the first wins a tie."""
        records = self._train(jobs, holdout_only=True)
        chosen = []
        for (data, model), grid in groupby(jobs, lambda job: (job.data, job.model.name)):
            settings = {name: list(seeds) for name, seeds in groupby(grid, lambda job: job.name)}
            holdouts = {
                name: spread([records[job]["splits"][HOLDOUT]["accuracy"] for job in seeds])
                for name, seeds in settings.items()
                if all(job in records for job in seeds)
            }
            best = max(holdouts, key=lambda name: holdouts[name]["mean"], default="")
            chosen += settings.get(best, [])
            for name, holdout in holdouts.items():
                tried = {"data": data, "model": model, "setting": settings[name][0].setting}
                self.selection.append(tried | {"holdout": holdout, "chosen": name == best})
        return chosen

    def _finished_runs(self) -> dict[Job, FinishedRun]:
        """Those that were trained, and then the answers of the models from outside."""
        runs = {}
        for job, changed in zip(self.jobs, find_changes(self.jobs, self.cache), strict=True):
            if changed and not job.outdated:
                self._fail(job, f"Changed meanwhile: {', '.join(changed)}.")
            elif job.folder.finished and not (changed or job.model.source):
                runs[job] = job.reopen(self.cache)
        first = {job.data: run for job, run in reversed(runs.items())}
        for job in self.jobs:
            source = job.model.source
            if source:
                logger.info("Scoring %s on %s", job.name, job.data)
                try:
                    if processes().num_processes > 1 and not is_file(source):
                        raise UpdnError("Run the same study again without `accelerate launch`, to add this row.")
                    runs[job] = answer_outside(
                        source,
                        job.folder.path,
                        run_inputs(job.settings),
                        first.get(job.data),
                        job.settings.device,
                        job.settings.trust_remote_code,
                        job.model.splits,
                        self.probes,
                    )
                except Exception as error:  # Whatever it is, the other rows stand.
                    self._fail(job, described(error))
        return runs

    def _conclude(self, summary: Summary) -> Summary:
        """Compare the finished runs, and write the tables unless failures would take rows from them."""
        runs = self._finished_runs()
        boards = []
        for data, jobs in groupby((job for job in self.jobs if job in runs), lambda job: job.data):
            found = [ModelResults(job.name, [runs[job]], job.model.base or None) for job in jobs]
            boards.append(Leaderboard(data, gather_seeds(found)))
        summary["results"] = [result for board in boards for result in model_summaries(board, self.output)]
        failed = sorted(self.failures, key=lambda job: job.path)
        summary["failures"] = [job.label | {"error": self.failures[job]} for job in failed]
        summary["selection"] = self.selection

        earlier = check_study_files(self.output, self.plan.name, self.options.overwrite, self.inputs)
        listed = [run for result in earlier["results"] for run in result["runs"]] if earlier else []
        if listed and (not boards or any(job.path.as_posix() in listed and job not in runs for job in failed)):
            logger.warning("Runs that the tables list have failed, so the tables stay as they were.")
            return summary
        tables = [*lay_out(boards, self.plan.tables), *selection_tables(self.selection)]
        if self.plan.published:
            tables += published_tables(boards)
        return write_study(summary, boards, tables, self.output)

    def _fail(self, job: Job, error: str) -> None:
        logger.error("%s failed: %s", job, error)
        self.failures.setdefault(job, without_folders(error, [*self.inputs, *vars(job.settings).values()]))
