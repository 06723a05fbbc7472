"""What each of the report's charts shows, or why it can't be drawn."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from updn.data.question_types import NO_TYPE
from updn.data.split import HOLDOUT
from updn.errors import UpdnError
from updn.evaluation.leaderboard import Leaderboard
from updn.metrics.accuracy import categories
from updn.metrics.priors import Priors
from updn.metrics.results import BASELINES, shown_count
from updn.outputs import read_json
from updn.report.panels import Colours, Panel, Point, lines_panel, points_panel, shares_panel

_MOST_TYPES = 6
_FEWEST_OF_A_TYPE = 5


class Chart(NamedTuple):
    panels: list[Panel]
    legend: Colours = {}


def _chart(panels: list[Panel], reason: str, legend: Colours | None = None) -> Chart:
    """`reason` is why there are no panels, if there are none."""
    if not panels:
        raise UpdnError(reason)
    return Chart(panels, legend or {})


def _headline_figures(board: Leaderboard) -> dict[str, str]:
    titles = {split: f"{split} (training priors)" if split == HOLDOUT else split for split in board.ranked_by}
    if titles:
        titles[f"{board.ranked_by[-1]}/other"] = f"{board.ranked_by[-1]}, other answers"
    return {figure: title + shown_count(board.count(figure)) for figure, title in titles.items() if board.count(figure)}


def accuracy(board: Leaderboard, colours: Colours) -> Chart:
    panels = []
    for figure, title in _headline_figures(board).items():
        name, _, group = figure.partition("/")
        points = []
        for model in (board.models[ranked] for ranked in board.ranking if figure in board.figures[ranked]):
            bounds = []
            with suppress(UpdnError):  # Without the data, there is only the dot.
                split = model.runs[0].split(name)
                bounds = split.interval(model.scores(split), group) if group in split.groups else []
            points.append(Point(model.marked, board.mean(model.name, figure), *bounds))
        baselines = {label: board.baseline(baseline, figure) for baseline, label in BASELINES.items()}
        points += [Point(label, value) for label, value in baselines.items() if value is not None]
        panels.append(points_panel(title, "accuracy, %", points, colours))
    return _chart(panels, "No split was scored.")


def differences(board: Leaderboard, colours: Colours) -> Chart:
    if len(board.models) < 2:
        raise UpdnError("There is only one model.")
    bases = set(map(board.base, board.models))
    axis = f"points above {bases.pop()[:24] if len(bases) == 1 else 'its base'}"
    panels = []
    for figure, title in _headline_figures(board).items():
        found = {board.models[name].marked: board.difference(name, board.base(name), figure) for name in board.ranking}
        points = [Point(label, one["difference"], one["low"], one["high"]) for label, one in found.items() if one]
        if points:
            panels.append(points_panel(title, axis, points, colours, zero=True))
    return _chart(panels, "Pairing needs the data, and the models' answers to the same questions.")


def priors(board: Leaderboard, colours: Colours) -> Chart:
    if board.test is None:
        raise UpdnError("There is no test split.")
    split, models = board.answering(board.test)
    types, codes = categories(split.scored.table["question_type"])
    common = Counter(dict(zip(types, np.bincount(codes).tolist(), strict=True))).most_common()
    kinds = [kind for kind, count in common if kind != NO_TYPE and count >= _FEWEST_OF_A_TYPE][:_MOST_TYPES]
    normal = cache(split.scored.references.normalize)

    def merged(shares: Iterable[tuple[str, float]]) -> dict[str, float]:
        """One share for all spellings of an answer."""
        total: dict[str, float] = {}
        for answer, share in shares:
            total[normal(answer)] = total.get(normal(answer), 0) + share
        return total

    def shares(answers: np.ndarray) -> Priors:
        """Of (seeds, questions) answers."""
        counts = {kind: Counter(answers[:, codes == types.index(kind)].flat) for kind in kinds}
        return {kind: merged((text, n / given.total()) for text, n in given.items()) for kind, given in counts.items()}

    truth = split.scored.references.top_answers
    bars = {"training": {kind: merged(split.priors.get(kind, {}).items()) for kind in kinds}} if split.priors else {}
    bars[f"{board.test} (truth)"] = shares(truth[None])
    for model in models:
        bars[model.marked] = shares(np.stack([seed.ranked[split.counted, 0] for seed in model.predictions(split)]))
    # An answer that only one image has may be private, such as a name.
    seen = Counter(answer for answer, _ in set(zip(map(normal, truth), split.scored.images.tolist(), strict=True)))
    named = {answer for answer, images in seen.items() if images > 1}
    return _chart([shares_panel(kind, bars, named) for kind in kinds], "No type of question is frequent enough.")


def similarity(board: Leaderboard, colours: Colours) -> Chart:
    histograms: dict[str, dict[str, list[Any]]] = {"keywords": {}, "rephrasings": {}}  # By model, each seed's.
    for model in board.models.values():
        for run in model.runs:
            keywords = run.probes.get("splits", {}).get(board.test or HOLDOUT, {}).get("keyword_similarity")
            rephrasings = run.probes.get("rephrasings", {}).get("similarity")
            for by_model, found in zip(histograms.values(), (keywords, rephrasings), strict=True):
                if found and found["count"]:
                    by_model.setdefault(model.marked, []).append(found["histogram"])
    panels = []
    for other, by_model in histograms.items():
        counts = {name: np.array(seeds) for name, seeds in by_model.items()}
        if counts:
            used = np.vstack(list(counts.values())).sum(0)
            edges = np.linspace(-1, 1, len(used) + 1)
            first = min(int(np.argmax(used > 0)), len(used) // 2)
            middles = ((edges[1:] + edges[:-1])[first:] / 2).tolist()
            lines = {name: (middles, 100 * one[:, first:] / one.sum(1)[:, None]) for name, one in counts.items()}
            panels.append(
                lines_panel(f"a question and its {other}", ("cosine similarity", "questions, %"), lines, colours)
            )
    legend = {name: colours[name] for by_model in histograms.values() for name in by_model}
    return _chart(panels, "No model was probed, or none has an encoder for questions alone.", legend)


def lengths(board: Leaderboard, colours: Colours) -> Chart:
    probed = [run.probes for run in board.runs if run.probes]
    found = next((probes["rephrasings"] for probes in probed if "rephrasings" in probes), None)
    if not found:
        raise UpdnError("The scored splits have no rephrasings." if probed else "No model was probed.")
    sides = {"originals": found["ori"]["lengths"], "rephrasings": found["rep"]["lengths"]}
    words = range(1, max(int(length) for counts in sides.values() for length in counts) + 2)
    lines = {
        name: (words, np.array([[100 * counts.get(str(n), 0) / sum(counts.values()) for n in words]]))
        for name, counts in sides.items()
    }
    greys = {"originals": "#6f6f6f", "rephrasings": "#b9b09a"}
    return Chart([lines_panel("length of a question", ("words", "questions, %"), lines, greys)], greys)


def curves(board: Leaderboard, colours: Colours) -> Chart:
    by_model = {
        model.marked: [read_json(run.folder.curve) for run in model.runs]
        for model in board.models.values()
        if all(run.folder.curve.is_file() for run in model.runs)
    }
    panels = []
    for key, title, axis in ("loss", "training loss", "loss"), ("holdout_accuracy", HOLDOUT, "accuracy, %"):
        lines = {
            name: (range(1, len(seeds[0]) + 1), np.array([[point[key] for point in seed] for seed in seeds]))
            for name, seeds in by_model.items()
            if all(key in point for seed in seeds for point in seed)
        }
        if lines:
            panels.append(lines_panel(title, ("epoch", axis), lines, colours))
    return _chart(panels, "No model here has a record of its training.", {name: colours[name] for name in by_model})


CHARTS = {draw.__name__: draw for draw in (accuracy, differences, priors, similarity, lengths, curves)}
