"""Turn what a user names into the report's data sets and their models."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from updn.data.training_splits import HOLDOUT
from updn.errors import UpdnError
from updn.evaluation.messages import without_folders
from updn.evaluation.model_results import Contender, find_contenders, gather_seeds, numbered
from updn.evaluation.outsiders import answer_outside, outsider_name
from updn.runs.finished_run import TRAIN, FinishedRun, Inputs, Shelf
from updn.runs.folder import RunFolder
from updn.studies.comparison import Board

logger = logging.getLogger(__name__)

Source = str | Path


def find_boards(
    given: Sequence[Source], scratch: Path, data: Source | None, images: Source | None, device: str, trusted: bool
) -> tuple[list[Board], dict[str, list[str]]]:
    """One board for each data set, and by its name why some of its runs could not be probed."""
    shelf: Shelf = {}
    where = {"data": data and str(data), "images": images and str(images)}
    outsiders = [source for source in given if _is_outsider(source)]
    rows = [one for source in given if source not in outsiders for one in find_contenders(source, shelf, **where)]
    like = next((one for one in rows if one.runs[0].trained), None)
    if not (rows or data):
        raise UpdnError("Name at least one run, or with --data what the predictions answer.")
    for place, source in enumerate(outsiders):
        run = like.runs[0] if like else None
        inputs = run.inputs if run else Inputs(str(data), [], None, str(images) if images else None, {})
        answered = answer_outside(str(source), scratch / str(place), inputs, run, (), True, device, trusted)
        rows.append(Contender(outsider_name(source), [answered], *((like.base, like.data) if like else ())))

    groups = _by_data(rows)
    names = numbered([group[0].data or group[0].record["data"]["name"] for group in groups])
    boards, unprobed = [], {}
    for name, group in zip(names, groups, strict=True):
        models, reasons = gather_seeds(group), dict[str, str]()
        for model in models:
            for run in model.runs:
                try:
                    run.probe(device=device, trust_remote_code=trusted)
                except (UpdnError, OSError) as error:
                    if not run.probes:  # They may be made, and only not saved.
                        logger.info("Leaving out the probes of %s: %s", run.folder.path, error)
                        reasons[model.name] = f"{model.name}: {without_folders(str(error), run.paths)}"
        base = next((model.base for model in models if model.base), None)
        boards.append(Board(name, [replace(model, base=model.base or base) for model in models]))
        unprobed[name] = list(reasons.values())
    return boards, unprobed


def _is_outsider(source: Source) -> bool:
    """Whether it is a file of predictions, a saved model that is no run, or a name on the Hub."""
    path = Path(source).expanduser()
    if not path.exists():
        if path.is_absolute() or len(path.parts) != 2 or path.parent.exists():
            raise UpdnError(f"{source} holds no finished run: there is no such file or folder.")
        return True
    folder = RunFolder(path)
    return path.is_file() or ((path / "config.json").is_file() and not (folder.finished or folder.private.exists()))


def _by_data(rows: list[Contender]) -> list[list[Contender]]:
    """Runs share a table if they were scored on the same questions, in every split that both have but the holdout."""

    def fits(run: FinishedRun, other: FinishedRun) -> bool:
        shared = (run.hashes.keys() & other.hashes.keys()) - {TRAIN}
        shared = shared - {HOLDOUT} or shared
        return bool(shared or not run.record["splits"]) and all(run.hashes[one] == other.hashes[one] for one in shared)

    groups: list[list[Contender]] = []
    for row in rows:
        for group in groups:
            named_apart = row.data and group[0].data and row.data != group[0].data
            if not named_apart and fits(row.runs[0], group[0].runs[0]):
                group.append(row)
                break
        else:
            groups.append([row])
    return groups
