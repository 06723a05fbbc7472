"""What each of the report's charts shows, or why it can't be drawn."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from updn.data.question_types import NO_TYPE
from updn.data.training_splits import HOLDOUT
from updn.errors import UpdnError
from updn.evaluation.pairing import shown_count
from updn.metrics.priors import Priors, top_answers
from updn.metrics.references import categories
from updn.metrics.results import CONTROLS
from updn.outputs import read_json
from updn.report.charts import Colours, Panel, Point, lines_panel, points_panel, shares_panel
from updn.studies.comparison import Board
from updn.studies.tables import control_figure

_MOST_TYPES, _FEWEST_OF_A_TYPE = 6, 5
_NO_PROBES = "No model was probed, or none has an encoder for questions alone."


class Drawn(NamedTuple):
    panels: list[Panel]
    legend: Colours = {}


def accuracy(board: Board, colours: Colours) -> Drawn:
    panels = []
    for figure, title in _headline_figures(board).items():
        points, (split, _, group) = [], figure.partition("/")
        for name in board.ranking:
            if found := board.results[name]["figures"].get(figure):
                bounds, contender = [], board.contenders[name]
                with suppress(UpdnError, KeyError):  # Without the data, there is only the dot.
                    bounds = contender.runs[0].questions[split].interval(contender.scores(split), group)
                points.append(Point(board.marked(name), found["mean"], *bounds))
        controls = {label: control_figure(board, control, figure) for control, label in CONTROLS.items()}
        points += [Point(label, value) for label, value in controls.items() if value is not None]
        panels.append(points_panel(title, "accuracy, %", points, colours))
    if not panels:
        raise UpdnError("No split was scored.")
    return Drawn(panels)


def differences(board: Board, colours: Colours) -> Drawn:
    if len(board.results) < 2:
        raise UpdnError("There is only one model.")
    panels, bases = [], {result["base"] for result in board.results.values()}
    axis = f"points above {next(iter(bases))[:24] if len(bases) == 1 else 'its base'}"
    for figure, title in _headline_figures(board).items():
        found = {name: board.paired(name, board.results[name]["base"], figure) for name in board.ranking}
        if points := [
            Point(board.marked(name), one["difference"], one["low"], one["high"]) for name, one in found.items() if one
        ]:
            panels.append(points_panel(title, axis, points, colours, zero=True))
    if not panels:
        raise UpdnError("Pairing needs the data, and the models' answers to the same questions.")
    return Drawn(panels)


def _headline_figures(board: Board) -> dict[str, str]:
    titles = {split: f"{split} (training priors)" if split == HOLDOUT else split for split in board.ranked_by}
    titles |= {f"{split}/other": f"{split}, other answers" for split in board.ranked_by[-1:]}
    known = {name: figure for result in board.results.values() for name, figure in result["figures"].items()}
    return {name: title + shown_count(known[name].get("count")) for name, title in titles.items() if name in known}


def priors(board: Board, colours: Colours) -> Drawn:
    if board.test is None:
        raise UpdnError("There is no test split.")
    questions, models = board.answering(board.test)
    (types, codes), truth = categories(questions.table["question_type"]), top_answers(questions.references)
    common = Counter(dict(zip(types, np.bincount(codes).tolist(), strict=True))).most_common()
    kinds = [kind for kind, count in common if kind != NO_TYPE and count >= _FEWEST_OF_A_TYPE][:_MOST_TYPES]
    if not kinds:
        raise UpdnError("No type of question is frequent enough.")
    normal = cache(questions.references.normalize)
    rows = {kind: np.flatnonzero(codes == types.index(kind)) for kind in kinds}

    def shares(seeds: list[pa.Array]) -> Priors:
        found = {}
        for kind in kinds:
            given = pa.chunked_array([answers.take(rows[kind]).cast(pa.string()) for answers in seeds])
            texts, counts = (column.to_pylist() for column in given.value_counts().flatten())
            found[kind] = {text: count / len(given) for text, count in zip(texts, counts, strict=True)}
        return found

    training = read_json(board.contenders[models[0]].runs[0].folder.priors)
    bars = ({"training": training} if training else {}) | {f"{board.test} (truth)": shares([pa.array(truth)])}
    for name in models:
        bars[board.marked(name)] = shares([run.said(board.test).answers for run in board.contenders[name].runs])
    bars = {label: {kind: _merged(one.get(kind, {}), normal) for kind in kinds} for label, one in bars.items()}
    # An answer that only one image has may be private, such as a name.
    seen = Counter(answer for answer, _ in set(zip(map(normal, truth), questions.images.tolist(), strict=True)))
    named = {answer for answer, images in seen.items() if images > 1}
    return Drawn([shares_panel(kind, bars, named) for kind in kinds])


def _merged(shares: Mapping[str, float], normal: Callable[[str], str]) -> dict[str, float]:
    """One share for all spellings of an answer."""
    merged: dict[str, float] = {}
    for answer, share in shares.items():
        merged[normal(answer)] = merged.get(normal(answer), 0) + share
    return merged


def similarity(board: Board, colours: Colours) -> Drawn:
    sources: dict[str, Callable[[Mapping[str, Any]], Any]] = {
        "a question and its keywords": lambda one: (
            one.get("splits", {}).get(board.test or HOLDOUT, {}).get("keyword_similarity")
        ),
        "a question and its rephrasings": lambda one: one.get("rephrasings", {}).get("similarity"),
    }
    panels, legend = [], dict[str, str]()
    for title, source in sources.items():
        counts = {
            board.marked(name): np.array(found)
            for name, contender in board.contenders.items()
            if (found := [one["histogram"] for run in contender.runs if (one := source(run.probes)) and one["count"]])
        }
        if counts:
            used = np.vstack(list(counts.values())).sum(0)
            edges, first = np.linspace(-1, 1, len(used) + 1), min(int(np.argmax(used > 0)), len(used) // 2)
            middles = ((edges[1:] + edges[:-1])[first:] / 2).tolist()
            lines = {name: (middles, 100 * one[:, first:] / one.sum(1)[:, None]) for name, one in counts.items()}
            panels.append(lines_panel(title, ("cosine similarity", "questions, %"), lines, colours))
            legend |= {name: colours[name] for name in lines}
    if not panels:
        raise UpdnError(_NO_PROBES)
    return Drawn(panels, legend)


def lengths(board: Board, colours: Colours) -> Drawn:
    probed = [run.probes for one in board.contenders.values() for run in one.runs if run.probes]
    if not (found := next((one["rephrasings"] for one in probed if "rephrasings" in one), None)):
        raise UpdnError("The scored splits have no rephrasings." if probed else "No model was probed.")
    sides = {"originals": found["ori"]["lengths"], "rephrasings": found["rep"]["lengths"]}
    words = range(1, max(int(length) for counts in sides.values() for length in counts) + 2)
    lines = {
        name: (words, np.array([[100 * counts.get(str(n), 0) / sum(counts.values()) for n in words]]))
        for name, counts in sides.items()
    }
    greys = {"originals": "#6f6f6f", "rephrasings": "#b9b09a"}
    return Drawn([lines_panel("length of a question", ("words", "questions, %"), lines, greys)], greys)


def curves(board: Board, colours: Colours) -> Drawn:
    runs = {
        board.marked(name): [read_json(run.folder.curve) for run in one.runs]
        for name, one in board.contenders.items()
        if all(run.folder.curve.is_file() for run in one.runs)
    }
    panels = []
    for key, title, axis in ("loss", "training loss", "loss"), ("holdout_accuracy", HOLDOUT, "accuracy, %"):
        lines = {}
        for name, seeds in runs.items():
            if epochs := [n for n, points in enumerate(zip(*seeds, strict=False)) if all(key in one for one in points)]:
                lines[name] = [n + 1 for n in epochs], np.array([[seed[n][key] for n in epochs] for seed in seeds])
        panels += [lines_panel(title, ("epoch", axis), lines, colours)] if lines else []
    if not panels:
        raise UpdnError("No model here has a record of its training.")
    return Drawn(panels, {name: colours[name] for name in runs})
