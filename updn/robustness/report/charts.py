"""The report's figures."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import CSS4_COLORS, to_rgb
from matplotlib.figure import Figure

from updn.metrics.priors import Priors
from updn.pages import data_uri
from updn.robustness.studies.tables import CONTROLS

_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # A "$" in an answer is a dollar sign.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "updn",
}
_WIDTH = 9.5
_GREY = "#8a8a8a"


def style() -> Any:
    """The context in which to draw and save a figure."""
    return rc_context(_STYLE)


def svg_uri(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return data_uri(content.getvalue(), "svg+xml")


def _colour(place: int) -> Any:
    return colormaps["tab20"]((2 * place + place // 10) % 20)


def _answer_colour(answer: str, place: int) -> Any:
    """A pale colour. An answer that names one gets that one, so that "red" is never drawn in green."""
    if answer in CSS4_COLORS:
        return 0.4 * np.array(to_rgb(answer)) + 0.56
    return colormaps["Set3"]((0, 2, 5, 1, 7, 4, 6)[place])


def _panels(count: int, columns: int, height: float) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((_WIDTH, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _legend(figure: Figure, axes: Any) -> None:
    lines = axes.get_legend_handles_labels()
    if lines[0]:
        figure.legend(*lines, loc="outside right upper")


def accuracy_chart(
    panels: Mapping[str, Mapping[str, tuple[float, float, float]]], controls: Mapping[str, Mapping[str, float]]
) -> Figure:
    """One panel for each figure, and in it each model's (value, low, high) over the controls' values."""
    models = list(dict.fromkeys(model for points in panels.values() for model in points))
    figure, axes = _panels(len(panels), len(panels), 1.1 + 0.26 * (len(models) + len(CONTROLS)))
    for panel, (title, points) in zip(axes, panels.items(), strict=True):
        for model, (value, low, high) in points.items():
            row = models.index(model)
            reach = [[max(value - low, 0)], [max(high - value, 0)]]
            panel.errorbar(value, row, xerr=reach, fmt="o", color=_colour(row), capsize=2, markersize=5)
        for row, control in enumerate(CONTROLS, len(models)):
            if control in controls[title]:
                panel.plot(controls[title][control], row, "D", color=_GREY, markersize=4.5)
        panel.axhline(len(models) - 0.5, color="#cccccc", linewidth=0.8)
        labels = [*models, *CONTROLS.values()]
        panel.set_yticks(range(len(labels)), labels if panel is axes[0] else [""] * len(labels))
        panel.set(title=title, xlabel="accuracy, %", ylim=(len(labels) - 0.4, -0.6))
        panel.grid(color="#eeeeee")
        panel.set_axisbelow(True)
    return figure


def priors_chart(kinds: Sequence[str], bars: Mapping[str, Priors]) -> Figure:
    """For each question type, a stacked bar of answers for training, the test and each model."""
    figure, axes = _panels(len(kinds), 2, 0.75 + 0.2 * len(bars))
    for panel, kind in zip(axes, kinds, strict=True):
        shares = [priors.get(kind, {}) for priors in bars.values()]
        peak = {answer: max(one.get(answer, 0) for one in shares) for one in shares for answer in one}
        left = np.zeros(len(bars))
        for place, answer in enumerate(sorted(sorted(peak), key=lambda answer: -peak[answer])[:7]):
            widths = np.array([100 * one.get(answer, 0) for one in shares])
            drawn = panel.barh(
                range(len(bars)), widths, 0.86, left, color=_answer_colour(answer, place), edgecolor="white"
            )
            labels = [answer[:14] if width > 1.9 * min(len(answer), 14) + 2 else "" for width in widths]
            panel.bar_label(drawn, labels, label_type="center", fontsize=7.5)
            left += widths
        panel.barh(
            range(len(bars)), (100 - left).clip(min=0), 0.86, left, color="none", edgecolor="#cccccc", linewidth=0.5
        )
        panel.set_yticks(range(len(bars)), list(bars), fontsize=8)
        panel.set(title=f"“{kind} …”", xlim=(0, 100), ylim=(len(bars) - 0.5, -0.5), xticks=[])
        panel.spines[:].set_visible(False)
        panel.tick_params(length=0)
    return figure


def similarity_chart(panels: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """Histograms of cosines, each given as counts in equal bins from -1 to 1."""
    figure, axes = _panels(len(panels), 2, 3.2)
    for panel, (title, histograms) in zip(axes, panels.items(), strict=True):
        edges = np.linspace(-1, 1, len(next(iter(histograms.values()))) + 1)
        for place, (model, counts) in enumerate(histograms.items()):
            panel.stairs(100 * counts / max(counts.sum(), 1), edges, label=model, color=_colour(place), linewidth=1.4)
        lowest = edges[np.argmax(sum(histograms.values()) > 0)]
        panel.set(title=title, xlabel="cosine similarity", ylabel="questions, %", xlim=(min(lowest, 0), 1.01))
    _legend(figure, axes[0])
    return figure


def lengths_chart(lengths: Mapping[str, Mapping[str, int]]) -> Figure:
    figure, (panel,) = _panels(1, 1, 2.2)
    for place, (name, counts) in enumerate(lengths.items()):
        shares = 100 * np.array(list(counts.values())) / sum(counts.values())
        panel.bar(np.array(list(counts), dtype=int) + 0.4 * place - 0.2, shares, 0.4, label=name, color=_colour(place))
    panel.set(xlabel="words", ylabel="questions, %")
    panel.locator_params(axis="x", integer=True)
    _legend(figure, panel)
    return figure


def curves_chart(curves: Mapping[str, Sequence[Sequence[Mapping[str, float]]]]) -> Figure:
    """Each model's learning curves: their mean, in a band from the lowest seed to the highest."""
    titles = {"loss": "training loss", "holdout_accuracy": "holdout accuracy, %"}
    shown = [name for name in titles if any(name in runs[0][0] for runs in curves.values())]
    figure, axes = _panels(len(shown), 2, 3.2)
    for panel, name in zip(axes, shown, strict=True):
        for place, (model, runs) in enumerate(curves.items()):
            if name in runs[0][0]:
                values = np.array([[point[name] for point in run] for run in runs])
                epochs = np.arange(1, values.shape[1] + 1)
                panel.plot(epochs, values.mean(0), ".-", label=model, color=_colour(place), linewidth=1.2, markersize=3)
                panel.fill_between(epochs, values.min(0), values.max(0), color=_colour(place), alpha=0.15, linewidth=0)
        panel.set(xlabel="epoch", title=titles[name])
        panel.locator_params(axis="x", integer=True)
    _legend(figure, axes[0])
    return figure
