"""The kinds of panel that the report's charts are made of, drawn once for the page and for a paper.

A chart is a set of panels, each as wide as a phone's screen. The page lays them out side by side where there is room.
"""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import altair as alt
import vl_convert
from PIL import ImageColor

from updn.metrics.priors import Priors

Panel = alt.LayerChart | alt.FacetChart  # What `alt.layer` gives.
Colours = Mapping[str, str]  # By model.

_WIDTH = 350
_LABEL_LETTERS = 21
_LINE = 13
_GREY = "#888888"
# Each stands out on white and on black.
_PALETTE = [
    "#3f7fd0", "#e8820c", "#2fa05a", "#d6454b", "#9467d6", "#17a5b5", "#d863b0", "#a47148", "#9aa519", "#6b7f99",
    "#72b3f0", "#d9ae1a", "#72c98a", "#f08f80", "#bba0ee", "#0d8571", "#b8327c", "#b85a12", "#5f8418", "#5f5fe8",
]  # fmt: skip
_PALE = "#d9d2ec", "#d3e8c9", "#f3cfd2", "#ece9b9", "#bfe5dd", "#e3d3c6"
_YES_NO = {"yes": "#c3dcf0", "no": "#f6dab2"}


class Point(NamedTuple):
    label: str
    value: float
    low: float | None = None
    high: float | None = None


def model_colours(names: Iterable[str]) -> dict[str, str]:
    """Beyond the palette, each hue is far from the last."""
    return {
        name: _PALETTE[place] if place < len(_PALETTE) else f"hsl({place * 137 % 360}, 55%, 50%)"
        for place, name in enumerate(dict.fromkeys(names))
    }


def page_svg(panel: Panel) -> str:
    """Text and lines take the colour of the page's text, so one drawing serves light and dark."""
    config = _config("currentColor") | {"legend": {"disable": True}}  # The page has one for all panels.
    spec = panel.to_dict(validate=False) | {"config": config, "background": None, "width": _WIDTH}
    spec["autosize"] = {"type": "fit-x", "contains": "padding"}
    return vl_convert.vegalite_to_svg(spec)


def paper_files(panels: Sequence[Panel]) -> dict[str, bytes]:
    """The whole chart, by suffix."""
    whole = alt.concat(*(panel.properties(width=220) for panel in panels), columns=3 if len(panels) % 3 == 0 else 2)
    svg = vl_convert.vegalite_to_svg(whole.to_dict(validate=False) | {"config": _config("#111111")})
    return {"svg": svg.encode(), "pdf": vl_convert.svg_to_pdf(svg)}


def _config(ink: str) -> dict[str, Any]:
    text = {"labelColor": ink, "titleColor": ink, "labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal"}
    lines = {"gridColor": _GREY, "gridOpacity": 0.2, "domainColor": _GREY, "tickColor": _GREY}
    return {
        "font": "Liberation Sans, Arial, Helvetica, sans-serif",
        "view": {"stroke": None},
        "axis": text | lines | {"labelLimit": 0, "tickCount": 5},
        "legend": text | {"orient": "bottom", "columns": 4, "labelLimit": 0, "symbolLimit": 0, "symbolOpacity": 1},
        "title": {"color": ink, "fontSize": 13, "anchor": "start", "limit": _WIDTH - 10},
        "mark": {"aria": False},  # The tables hold the same figures.
    }


def _data(rows: Iterable[Mapping[str, Any]]) -> alt.Chart:
    return alt.Chart({"values": list(rows)})


def _rows(labels: Sequence[str], least: int) -> tuple[list[str], alt.Y, int]:
    """Labels broken into lines, the axis that lists them in order, and the height that they need."""
    broken = ["\n".join(textwrap.wrap(label, _LABEL_LETTERS)) for label in labels]
    y = (
        alt.Y("row:N")
        .scale(domain=broken)
        .axis(
            title=None,
            ticks=False,
            domain=False,
            labelPadding=6,
            labelExpr="split(datum.label, '\\n')",
            labelOffset={"expr": f"-{_LINE / 2} * (length(split(datum.label, '\\n')) - 1)"},
        )
    )
    lines = [label.count("\n") + 1 for label in broken]
    step = max([least, *(_LINE * (upper + lower) // 2 + 4 for upper, lower in pairwise(lines))])
    return broken, y, len(labels) * step


def points_panel(title: str, axis: str, points: Sequence[Point], colours: Colours, zero: bool = False) -> Panel:
    """A dot and its interval for each model. Any other label is a baseline, drawn as a grey diamond."""
    labels, y, height = _rows([point.label for point in points], 20)
    base = _data(
        point._asdict()
        | {"row": row, "colour": colours.get(point.label, _GREY)}
        | {"shape": "circle" if point.label in colours else "diamond"}
        for row, point in zip(labels, points, strict=True)
    ).encode(y=y, color=alt.Color("colour:N", scale=None))
    x = alt.X("low:Q", title=axis).scale(zero=zero, padding=8)
    layers = [
        base.mark_rule(strokeWidth=2).encode(x=x, x2="high:Q"),
        base.mark_point(filled=True, size=70, opacity=1).encode(x="value:Q", shape=alt.Shape("shape:N", scale=None)),
    ]
    line = _data([{"zero": 0}]).mark_rule(color=_GREY, strokeDash=[4, 3]).encode(x="zero:Q")
    return alt.layer(*([line, *layers] if zero else layers), title=title, height=height)


def shares_panel(kind: str, bars: Mapping[str, Priors], named: set[str]) -> Panel:
    """For one question type, each bar's most frequent answers among those that may be `named`."""
    shares = [priors.get(kind, {}) for priors in bars.values()]
    peak = {answer: max(one.get(answer, 0) for one in shares) for one in shares for answer in one if answer in named}
    answers = sorted(peak, key=lambda answer: (-peak[answer], answer))[: len(_PALE)]
    labels, y, height = _rows(list(bars), 19)
    parts = []
    for row, one in zip(labels, shares, strict=True):
        start = 0.0
        for place, answer in enumerate(answers):
            width = 100 * one.get(answer, 0)
            text = answer if width > 3 * len(answer) + 2 else ""
            drawn = {"start": start, "end": start + width, "middle": start + width / 2, "text": text}
            parts.append(drawn | {"row": row, "colour": _answer_colour(answer, place)})
            start += width
    base = _data(parts).encode(y=y)
    x = alt.X("start:Q", axis=None).scale(domain=[0, 100])
    whole = _data({"row": row, "start": 0, "end": 100} for row in labels).encode(y=y, x=x, x2="end:Q")
    return alt.layer(
        whole.mark_bar(color=_GREY, opacity=0.18),
        base.mark_bar().encode(color=alt.Color("colour:N", scale=None), x=x, x2="end:Q"),
        base.mark_text(fontSize=11, color="#111111").encode(x="middle:Q", text="text:N"),
        title=f"“{kind} …”",
        height=height,
    )


def _answer_colour(answer: str, place: int) -> str:
    """A pale colour, unlike any model's. An answer that names one gets that one, so that "red" is never green."""
    if answer not in ImageColor.colormap:
        return _YES_NO.get(answer, _PALE[place])
    return "#" + bytes(int(0.35 * part + 160) for part in ImageColor.getrgb(answer)[:3]).hex()


def lines_panel(
    title: str,
    axes: tuple[str, str],
    lines: Mapping[str, Sequence[Iterable[float]]],
    colours: Colours,
    xs: Sequence[float] = (),
) -> Panel:
    """For each name, the mean of its seeds' values, in a band from lowest to highest. They are at `xs`, or 1, 2, ..."""
    points = {name: list(zip(*seeds, strict=True)) for name, seeds in lines.items()}
    lengths = list(map(len, points.values()))
    steps = xs or list(range(1, max(lengths) + 1))
    ticks = {} if xs else {"values": steps[:: len(steps) // 8 + 1], "format": "d"}
    base = _data(
        {"name": name, "x": steps[place], "y": fmean(ys), "low": min(ys), "high": max(ys)}
        for name in points
        for place, ys in enumerate(points[name])
    ).encode(
        x=alt.X("x:Q", title=axes[0], axis=ticks).scale(zero=False, nice=False),
        color=alt.Color("name:N", title=None).scale(domain=list(lines), range=[colours[name] for name in lines]),
    )
    y = alt.Y("low:Q", title=axes[1]).scale(zero=False)
    band = base.mark_area(opacity=0.15).encode(y=y, y2="high:Q")
    mean = base.mark_line(strokeWidth=1.8, point=1 in lengths).encode(y="y:Q")
    return alt.layer(band, mean, title=title, height=190)
