"""Set any runs or files of predictions against each other, on the same questions."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from updn.data.predictions import read_predictions
from updn.data.split import HOLDOUT, SLICE_GROUP, Split
from updn.errors import UpdnError
from updn.evaluation.grouping import find_runs, gather_seeds
from updn.evaluation.leaderboard import ModelResults
from updn.evaluation.scoring import read_splits, split_to_score, under_rule
from updn.metrics.results import ANSWER_TYPES, RIGHT, percent
from updn.options import CompareOptions, takes
from updn.runs.finished_run import FinishedRun, SplitCache
from updn.sources import Source, each, is_file, local_path


@takes(CompareOptions)
def compare(options: CompareOptions) -> dict[str, Any]:
    """Each pair's difference in accuracy, with its paired 95% interval, and the questions that set them apart.

    Runs that differ only in their seed are one model, unless that would leave nothing to compare it with.
    """
    paths = each(options.models)
    models = _find_models(paths)
    split = _choose_split([run for model in models for run in model.runs], options)
    for model in models:
        if not model.runs:
            model.from_file = read_predictions(model.name, split)
    models = _named(models, paths)
    return {
        "split": split.name,
        "count": len(split.scored),
        "rule": split.scored.references.rule,
        "models": [
            {
                "name": model.name,
                "accuracy": percent(model.scores(split)),
                "seeds": len(model.scores(split)),
                "coco_pretrained": model.coco_pretrained,
            }
            for model in models
        ],
        "pairs": [_pair(split, {"a": a, "b": b}, options.examples) for a, b in itertools.combinations(models, 2)],
    }


def _find_models(paths: list[Source]) -> list[ModelResults]:
    """One for each file and each run, in the order given."""
    cache: SplitCache = {}
    found = []
    for path in paths:
        if not local_path(path):
            raise UpdnError(f"{path}: no such run or file of predictions.")
        found += [ModelResults(str(path), [])] if is_file(path) else find_runs(path, cache)
    if len(found) < 2:
        raise UpdnError("Name two or more runs or files of predictions to compare.")
    return found


def _named(found: list[ModelResults], paths: list[Source]) -> list[ModelResults]:
    """With their seeds gathered. A path that holds just one model is its name."""
    models = gather_seeds(found)
    if len(models) < 2:
        return [replace(one, name=str(one.first_run.folder.path)) for one in found]
    for path in reversed(paths):
        inside = [
            run for model in models for run in model.runs if run.folder.path.is_relative_to(Path(path).expanduser())
        ]
        for model in models:
            if inside and model.runs == inside:
                model.name = str(path)
    return models


def _choose_split(runs: list[FinishedRun], options: CompareOptions) -> Split:
    if options.data is not None and options.split != HOLDOUT:
        return split_to_score(read_splits(options.data, options), options.split, options.data, options)
    if not runs:
        raise UpdnError("Files of predictions need --data, and have no holdout of their own.")
    data = str(options.data or "")
    run = FinishedRun(runs[0].folder.path, runs[0].cache, data=data, column=options.columns, skip_bad=options.skip_bad)
    return split_to_score(under_rule(run.splits, options.rule), options.split, run.folder.path, options)


def _pair(split: Split, sides: dict[str, ModelResults], examples: int) -> dict[str, Any]:
    """The model under "b" minus the one under "a"."""
    table = split.scored.table
    scores = {side: model.scores(split) for side, model in sides.items()}
    parts = {
        group: {**split.difference(scores["a"], scores["b"], group), "count": len(rows)}
        for group, rows in split.groups.items()
    }
    pair: dict[str, Any] = {side: model.name for side, model in sides.items()} | parts.pop("")
    pair["by_answer_type"] = {name: parts[name] for name in parts if name in ANSWER_TYPES}
    pair["slices"] = {name.removeprefix(SLICE_GROUP): parts[name] for name in parts if name.startswith(SLICE_GROUP)}
    truth = split.scored.references.top_answers
    shown = []
    for winner, loser in ("a", "b"), ("b", "a"):
        rows = np.flatnonzero((scores[winner].mean(0) >= RIGHT) & (scores[loser].mean(0) < RIGHT))
        pair[f"only_{winner}"] = table["question_id"].take(rows).to_pylist()
        for row in sorted(np.random.default_rng(0).permutation(rows)[:examples].tolist()):
            example = {name: table[name][row].as_py() for name in ("question_id", "image_id", "question")}
            # Of several seeds, the best answer on the right side and the worst on the wrong one.
            seeds = {winner: scores[winner][:, row].argmax(), loser: scores[loser][:, row].argmin()}
            for side, model in sides.items():
                example[side] = model.predictions(split)[seeds[side]].ranked[split.counted[row], 0]
            shown.append(example | {"reference": truth[row], "right": winner})
    return pair | {"examples": shown}
