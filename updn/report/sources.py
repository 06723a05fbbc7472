"""Turn what a user names into the report's data sets and their models."""

import logging
from dataclasses import replace
from pathlib import Path

from updn.data.split import HOLDOUT
from updn.data.training_splits import TRAIN
from updn.errors import UpdnError
from updn.evaluation.leaderboard import Leaderboard
from updn.evaluation.model_results import ModelResults, find_runs, gather_seeds, numbered
from updn.evaluation.stored_answers import answer_outside, outside_name, probe_run
from updn.options import ReportOptions, Source, each
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.runs.folder import RunFolder, RunInputs
from updn.text import without_folders

logger = logging.getLogger(__name__)


def find_leaderboards(options: ReportOptions, scratch: Path) -> list[tuple[Leaderboard, list[str]]]:
    """One for each data set, with the reasons why some of its models could not be probed."""
    cache: SplitCache = {}
    data = str(options.data or "")
    images = str(options.images or "")
    outside = [source for source in each(options.runs) if _is_outside(source)]
    found = []
    for source in each(options.runs):
        if source not in outside:
            found += find_runs(source, cache, data=data, images=images)
    if not (found or data):
        raise UpdnError("Name at least one run, or with --data what the predictions answer.")
    first = next((model for model in found if model.runs[0].trained), ModelResults("", []))
    like = first.runs[0] if first.runs else None
    for place, source in enumerate(outside):
        inputs = like.inputs if like else RunInputs(data, [], None, images, {}, False)
        how = options.device, options.trust_remote_code
        answered = answer_outside(str(source), scratch / str(place), inputs, like, (), True, *how)
        found.append(replace(first, name=outside_name(source), runs=[answered]))

    groups = _by_data(found)
    names = numbered([group[0].data or group[0].record["data"]["name"] for group in groups])
    boards = []
    for name, group in zip(names, groups, strict=True):
        models = gather_seeds(group)
        base = next((model.base for model in models if model.base), None)
        reasons = {}
        for model in models:
            model.base = model.base or base
            for run in model.runs:
                try:
                    probe_run(run, options.device, options.trust_remote_code)
                except (UpdnError, OSError) as error:
                    if not run.probes:  # They may be made, and only not saved.
                        logger.info("Leaving out the probes of %s: %s", run.folder.path, error)
                        reasons[model.name] = f"{model.name}: {without_folders(str(error), run.paths)}"
        boards.append((Leaderboard(name, models), list(reasons.values())))
    return boards


def _is_outside(source: Source) -> bool:
    """Whether it is a file of predictions, a saved model that is no run, or a name on the Hub."""
    path = Path(source).expanduser()
    if not path.exists():
        if path.is_absolute() or len(path.parts) != 2 or path.parent.exists():
            raise UpdnError(f"{source} holds no finished run: there is no such file or folder.")
        return True
    folder = RunFolder(path)
    return path.is_file() or ((path / "config.json").is_file() and not (folder.finished or folder.private.exists()))


def _by_data(models: list[ModelResults]) -> list[list[ModelResults]]:
    groups: list[list[ModelResults]] = []
    for model in models:
        for group in groups:
            named_apart = model.data and group[0].data and model.data != group[0].data
            if not named_apart and _share_questions(model.runs[0], group[0].runs[0]):
                group.append(model)
                break
        else:
            groups.append([model])
    return groups


def _share_questions(run: FinishedRun, other: FinishedRun) -> bool:
    """Whether two runs were scored on the same questions, in every split that both have but the holdout."""
    shared = (run.hashes.keys() & other.hashes.keys()) - {TRAIN}
    shared = shared - {HOLDOUT} or shared
    return bool(shared or not run.record["splits"]) and all(run.hashes[name] == other.hashes[name] for name in shared)
