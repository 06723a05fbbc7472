"""What each of the report's charts shows, or why it can't be drawn."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from updn.data.question_types import NO_TYPE
from updn.data.split import HOLDOUT
from updn.errors import UpdnError
from updn.evaluation.leaderboard import Leaderboard
from updn.metrics.accuracy import rows_by_label
from updn.metrics.priors import Priors
from updn.metrics.results import BASELINES, shown_count
from updn.outputs import read_json
from updn.report.panels import Colours, Panel, Point, lines_panel, points_panel, shares_panel

_MOST_TYPES = 6
_FEWEST_OF_A_TYPE = 5


class Chart(NamedTuple):
    panels: list[Panel]
    why_empty: str = ""  # What the page says if there are no panels.
    legend: Colours = {}


def _headline_figures(board: Leaderboard) -> dict[str, str]:
    last = board.test or HOLDOUT
    titles = {HOLDOUT: "holdout (training priors)", board.test: board.test, f"{last}/other": f"{last}, other answers"}
    return {figure: title + shown_count(board.count(figure)) for figure, title in titles.items() if board.count(figure)}


def accuracy(board: Leaderboard, colours: Colours) -> Chart:
    panels = []
    for figure, title in _headline_figures(board).items():
        name, _, group = figure.partition("/")
        points = []
        for model in board.ranking:
            if figure not in model.figures:
                continue
            bounds = []
            with suppress(UpdnError):  # Without the data, there is only the dot.
                split = model.first_run.split(name)
                bounds = split.interval(model.scores(split), group) if group in split.groups else []
            points.append(Point(model.marked, model.mean(figure), *bounds))
        baselines = {label: board.baseline(baseline, figure) for baseline, label in BASELINES.items()}
        points += [Point(label, value) for label, value in baselines.items() if value is not None]
        panels.append(points_panel(title, "accuracy, %", points, colours))
    return Chart(panels, "No split was scored.")


def differences(board: Leaderboard, colours: Colours) -> Chart:
    if len(board.models) < 2:
        raise UpdnError("There is only one model.")
    bases = set(map(board.base, board.models))
    axis = f"points above {bases.pop().name[:24] if len(bases) == 1 else 'its base'}"
    panels = []
    for figure, title in _headline_figures(board).items():
        found = {model.marked: model.difference(board.base(model), figure) for model in board.ranking}
        points = [Point(label, one["difference"], one["low"], one["high"]) for label, one in found.items() if one]
        if points:
            panels.append(points_panel(title, axis, points, colours, zero=True))
    return Chart(panels, "Pairing needs the data, and the models' answers to the same questions.")


def priors(board: Leaderboard, colours: Colours) -> Chart:
    if not board.test:
        raise UpdnError("There is no test split.")
    split, models = board.answering(board.test)
    rows = rows_by_label(split.scored.table["question_type"])
    common = [kind for kind in rows if kind != NO_TYPE and len(rows[kind]) >= _FEWEST_OF_A_TYPE]
    kinds = sorted(common, key=lambda kind: -len(rows[kind]))[:_MOST_TYPES]
    normal = cache(split.scored.references.normalize)

    def merged(counts: Mapping[str, float], total: int = 1) -> dict[str, float]:
        """One share for all spellings of an answer."""
        shares: dict[str, float] = defaultdict(float)
        for answer, count in counts.items():
            shares[normal(answer)] += count / total
        return shares

    def shares(answers: np.ndarray) -> Priors:
        """Of (seeds, questions) answers."""
        return {kind: merged(Counter(answers[:, rows[kind]].flat), len(answers) * len(rows[kind])) for kind in kinds}

    truth = split.scored.references.top_answers
    bars = {"training": {kind: merged(split.priors.get(kind, {})) for kind in kinds}} if split.priors else {}
    bars[f"{board.test} (truth)"] = shares(truth[None])
    for model in models:
        bars[model.marked] = shares(np.stack([seed.ranked[split.counted, 0] for seed in model.predictions(split)]))
    # An answer that only one image has may be private, such as a name.
    seen = Counter(answer for answer, _ in set(zip(map(normal, truth), split.scored.images.tolist(), strict=True)))
    named = {answer for answer, images in seen.items() if images > 1}
    return Chart([shares_panel(kind, bars, named) for kind in kinds], "No type of question is frequent enough.")


def similarity(board: Leaderboard, colours: Colours) -> Chart:
    histograms: dict[str, dict[str, list[np.ndarray]]] = {"keywords": {}, "rephrasings": {}}  # By model, each seed's.
    for model in board.models:
        for run in model.runs:
            keywords = run.probes.get("splits", {}).get(board.test or HOLDOUT, {}).get("keyword_similarity")
            rephrasings = run.probes.get("rephrasings", {}).get("similarity")
            for by_model, found in zip(histograms.values(), (keywords, rephrasings), strict=True):
                if found and found["count"]:
                    by_model.setdefault(model.marked, []).append(100 * np.array(found["histogram"]) / found["count"])
    panels = []
    for other, by_model in histograms.items():
        if by_model:
            used = np.vstack(list(by_model.values())).sum(0)
            first = min(int(np.argmax(used > 0)), len(used) // 2)
            middles = [(2 * place + 1) / len(used) - 1 for place in range(first, len(used))]
            lines = {name: [seed[first:] for seed in seeds] for name, seeds in by_model.items()}
            axes = "cosine similarity", "questions, %"
            panels.append(lines_panel(f"a question and its {other}", axes, lines, colours, middles))
    legend = {name: colours[name] for by_model in histograms.values() for name in by_model}
    return Chart(panels, "No model was probed, or none has an encoder for questions alone.", legend)


def lengths(board: Leaderboard, colours: Colours) -> Chart:
    probed = [run.probes for run in board.runs if run.probes]
    found = next((probes["rephrasings"] for probes in probed if "rephrasings" in probes), None)
    if not found:
        raise UpdnError("The scored splits have no rephrasings." if probed else "No model was probed.")
    sides = {"originals": found["ori"]["lengths"], "rephrasings": found["rep"]["lengths"]}
    words = range(1, max(int(length) for counts in sides.values() for length in counts) + 2)
    lines = {
        name: [[100 * counts.get(str(n), 0) / sum(counts.values()) for n in words]] for name, counts in sides.items()
    }
    greys = {"originals": "#6f6f6f", "rephrasings": "#b9b09a"}
    return Chart([lines_panel("length of a question", ("words", "questions, %"), lines, greys)], legend=greys)


def curves(board: Leaderboard, colours: Colours) -> Chart:
    by_model = {
        model.marked: [read_json(run.folder.curve) for run in model.runs]
        for model in board.models
        if all(run.folder.curve.is_file() for run in model.runs)
    }
    panels = []
    for key, title, axis in ("loss", "training loss", "loss"), ("holdout_accuracy", HOLDOUT, "accuracy, %"):
        lines = {
            name: [[point[key] for point in seed] for seed in seeds]
            for name, seeds in by_model.items()
            if all(key in point for seed in seeds for point in seed)
        }
        if lines:
            panels.append(lines_panel(title, ("epoch", axis), lines, colours))
    return Chart(panels, "No model here has a record of its training.", {name: colours[name] for name in by_model})


CHARTS = {draw.__name__: draw for draw in (accuracy, differences, priors, similarity, lengths, curves)}
