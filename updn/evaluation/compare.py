"""Set any runs or files of predictions against each other, on the same questions."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from updn.data.tables.loading import load_tables, pick_split
from updn.data.tables.prediction_files import load_predictions
from updn.data.tables.rows import has_answers
from updn.data.training_splits import HOLDOUT
from updn.errors import UpdnError, unknown
from updn.evaluation.model_results import Contender, find_contenders, gather_seeds, numbered
from updn.evaluation.pairing import RIGHT, SLICE, Questions
from updn.evaluation.said import Said
from updn.metrics.priors import top_answers
from updn.metrics.results import Difference
from updn.runs.finished_run import FinishedRun, Shelf

Source = str | Path


class Side(TypedDict):
    name: str
    accuracy: float
    seeds: int
    coco_pretrained: bool


class Part(Difference):
    count: int


class Example(TypedDict):
    question_id: int | str
    image_id: str
    question: str
    reference: str
    a: str
    b: str
    right: str  # "a" or "b".


class Pair(Part):
    """`b` minus `a`."""

    a: str
    b: str
    by_answer_type: dict[str, Part]
    slices: dict[str, Part]
    only_a: list[int | str]  # The ids of the questions that `a` gets right and `b` wrong.
    only_b: list[int | str]
    examples: list[Example]


class Comparison(TypedDict):
    split: str
    count: int
    rule: str
    models: list[Side]
    pairs: list[Pair]


class _Answered(NamedTuple):
    side: Side
    answers: list[pa.Array]  # Each seed's.
    scores: np.ndarray  # (seeds, questions)


def compare(
    models: Sequence[Source],
    data: Source | None = None,
    split: str | None = None,
    *,
    slices: Sequence[str] | Mapping[str, str] = (),
    rule: str | None = None,
    columns: Mapping[str, str] | None = None,
    examples: int = 5,
) -> Comparison:
    """Each pair's difference in accuracy, with its paired 95% interval, and the questions that set them apart.

    Args:
        models: Runs, folders of runs, or files of predictions. Runs that differ only in their seed are one model,
            unless that would leave nothing to compare it with.
        data: By default, that of the first run.
        split: By default the test. "holdout" is the runs' own.
        examples: How many of the questions that only one side gets right to spell out, for each side.
    """
    if examples < 0:
        raise UpdnError("--examples must be at least 0.")
    sources = _sources([models] if isinstance(models, str | Path) else list(models))
    runs = [run for one in sources if isinstance(one, Contender) for run in one.runs]
    if data is None or split == HOLDOUT:
        if not runs:
            raise UpdnError("Files of predictions need --data, and have no holdout of their own.")
        tables = FinishedRun(runs[0].folder.path, runs[0].shelf, data=data and str(data), column=columns).splits
        if not tables or (split == HOLDOUT and HOLDOUT not in tables):
            raise unknown(f"split of {runs[0].folder.path}", split, tables)
        tests = {name: table for name, table in tables.items() if name != HOLDOUT} or tables
    else:
        tables = tests = load_tables(data, columns)
    split = split if split in tables else pick_split(tests, split, data or runs[0].folder.path)
    if not has_answers(tables[split]):
        raise UpdnError(f"The {split} split of {data} has no answers to score against.")
    questions = Questions(tables[split], slices, rule)
    if not questions.groups:
        raise UpdnError("The scoring rule leaves out every question of this split. Choose another with --rule.")
    names = numbered([one.name if isinstance(one, Contender) else str(one) for one in sources])
    sides = [_answered(name, source, questions, split) for name, source in zip(names, sources, strict=True)]
    return {
        "split": split,
        "count": len(questions.groups[""]),
        "rule": questions.references.rule,
        "models": [one.side for one in sides],
        "pairs": [_pair(a, b, questions, examples) for a, b in itertools.combinations(sides, 2)],
    }


def _sources(given: list[Source]) -> list[Source | Contender]:
    """The files and models, in the order given. A path that holds just one model is its name."""
    shelf: Shelf = {}
    found: list[Source | Contender] = []
    for path in given:
        if not Path(path).expanduser().exists():
            raise UpdnError(f"{path}: no such run or file of predictions.")
        found += [path] if Path(path).expanduser().is_file() else find_contenders(path, shelf)
    runs = [one for one in found if isinstance(one, Contender)]
    models = gather_seeds(runs)
    if len(models) + len(found) - len(runs) < 2:
        models = [Contender(str(one.runs[0].folder.path), one.runs) for one in runs]
    inside = [[_within(run, path) for model in models for run in model.runs] for path in given]
    named: list[Source | Contender] = []
    for one in found:
        if not isinstance(one, Contender):
            named.append(one)
        elif model := next((model for model in models if model.runs[0] is one.runs[0]), None):
            whole = [run in model.runs for other in models for run in other.runs]
            name = next((str(path) for path, held in zip(given, inside, strict=True) if held == whole), model.name)
            named.append(Contender(name, model.runs))
    if len(named) < 2:
        raise UpdnError("Name two or more runs or files of predictions to compare.")
    return named


def _within(run: FinishedRun, path: Source) -> bool:
    return run.folder.path.is_relative_to(Path(path).expanduser())


def _answered(name: str, source: Source | Contender, questions: Questions, split: str) -> _Answered:
    if isinstance(source, Contender):
        answers = [_saved_answers(run, questions, split) for run in source.runs]
    else:
        answers = [Said.of(load_predictions(source, questions.table, split)).answers]
    scores = np.stack([questions.references.score(one) for one in answers])
    accuracy = 100 * float(scores[:, questions.groups[""]].mean())
    marked = isinstance(source, Contender) and source.record["coco_pretrained"]
    return _Answered(Side(name=name, accuracy=accuracy, seeds=len(answers), coco_pretrained=marked), answers, scores)


def _saved_answers(run: FinishedRun, questions: Questions, split: str) -> pa.Array:
    """Ids alone can't tell that a run answered these questions, since row numbers fit any table of their size."""
    table = questions.table
    for name in run.record["splits"]:
        if run.hashes[name] == questions.hash:
            return run.said(name, table).answers
    for name, own in run.splits.items():
        if questions.asks_as(own):
            return run.said(name, table).answers
    raise UpdnError(
        f"{run.folder.path} was not scored on the questions of the {split} split. "
        "Write its answers to them with `updn evaluate --predictions FILE`, and compare that file."
    )


def _pair(a: _Answered, b: _Answered, questions: Questions, examples: int) -> Pair:
    parts = {
        group: Part(**questions.difference(a.scores, b.scores, group), count=len(rows))
        for group, rows in questions.groups.items()
    }
    table, rows, overall = questions.table, questions.groups[""], parts.pop("")
    right = {key: side.scores.mean(0)[rows] >= RIGHT for key, side in (("a", a), ("b", b))}
    only = {"a": rows[right["a"] & ~right["b"]], "b": rows[right["b"] & ~right["a"]]}
    shown, truth = [], top_answers(questions.references) if examples else []
    for winner, found in only.items():
        for row in np.sort(np.random.default_rng(0).permutation(found)[:examples]).tolist():
            # Of several seeds, the best answer on the right side and the worst on the wrong one.
            said = {
                key: side.answers[(np.argmax if key == winner else np.argmin)(side.scores[:, row])][row].as_py()
                for key, side in (("a", a), ("b", b))
            }
            asked = {name: table[name][row].as_py() for name in ("question_id", "image_id", "question")}
            shown.append(Example(**asked, reference=truth[row], **said, right=winner))  # type: ignore[typeddict-item]
    return {
        "a": a.side["name"],
        "b": b.side["name"],
        **overall,
        "by_answer_type": {name: part for name, part in parts.items() if not name.startswith(SLICE)},
        "slices": {name.removeprefix(SLICE): part for name, part in parts.items() if name.startswith(SLICE)},
        "only_a": table["question_id"].take(only["a"]).to_pylist(),
        "only_b": table["question_id"].take(only["b"]).to_pylist(),
        "examples": shown,
    }
