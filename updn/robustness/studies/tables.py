"""Lay a comparison out as tables of text, for Markdown, LaTeX and HTML alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from updn.metrics.references import ANSWER_TYPES
from updn.robustness.studies.comparison import paired
from updn.robustness.studies.plans import TablePlan
from updn.text import COCO_MARK

CONTROLS = {"prior": "training prior", "inverse_prior": "inverse prior", "coin_toss": "coin toss on yes/no"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    controls: list[list[str]]


class _Column(NamedTuple):
    heading: str
    figure: str
    show: str = "value"  # Or "difference", "gain" or "paper".


def _columns(kind: str, splits: list[str]) -> Iterator[_Column]:
    for split in splits:
        if kind in ("accuracy", "size", "answer_types", "shortcuts"):
            yield _Column(split, split)
            yield _Column(f"{split}, paper", split, "paper")
        if kind in ("accuracy", "size"):
            yield _Column(f"{split} other", f"{split}/other")
            yield _Column(f"Δ {split}", split, "difference")
        elif kind == "answer_types":
            yield from (_Column(f"{split} {name}", f"{split}/{name}") for name in ANSWER_TYPES)
        elif kind == "shortcuts":
            names = {"type only": "type_only_accuracy", "% Acc": "type_only_percent_acc", "Δ Gap": "type_only_gap"}
            yield from (
                _Column(f"{split} {label}", f"{split}/{name}")
                for label, name in (names | {"swapped": "swapped"}).items()
            )
        elif kind == "similarity":
            yield _Column(f"{split} keywords", f"{split}/keyword_similarity")
    if kind == "similarity":
        yield _Column("rephrasings", "rephrasings/similarity")
    if kind == "rephrasings":
        for side in "ori", "rep":
            yield _Column(side.upper(), f"rephrasings/{side}")
            yield _Column(f"{side.upper()} gain, %", f"rephrasings/{side}", "gain")
        yield from (_Column(f"CS({k})", f"rephrasings/cs{k}") for k in range(1, 5))


def _spread(figure: dict[str, Any] | None, form: str) -> str:
    if figure is None:
        return ""
    return f"{figure['mean']:{form}}" + ("" if figure["std"] is None else f" ± {figure['std']:{form.lstrip('+')}}")


def _cell(result: dict[str, Any], base: dict[str, Any] | None, column: _Column) -> str:
    if column.show == "paper":
        return f"{result['paper'][column.figure]:.2f}" if column.figure in result["paper"] else ""
    if column.show == "value":
        return _spread(result["figures"].get(column.figure), ".2f" if "similarity" in column.figure else ".1f")
    difference = paired(result, base, column.figure)
    if column.show == "gain":
        return f"{difference['relative_gain']:+.1f}" if difference and difference["relative_gain"] is not None else ""
    return _spread(difference, "+.1f")


def _control_cell(result: dict[str, Any], control: str, column: _Column) -> str:
    split, _, kind = column.figure.partition("/")
    scores = result["controls"].get(split, {}).get(control) if column.show == "value" else None
    value = scores and (scores["by_answer_type"].get(kind) if kind else scores["accuracy"])
    return "" if value is None else f"{value:.1f}"


def lay_out(results: list[dict[str, Any]], plans: list[TablePlan]) -> list[Table]:
    """Each planned table for each data set, without the columns and tables that would be empty."""
    tables = []
    names = list(dict.fromkeys(result["data"] for result in results))
    for title, models, kind in plans:
        for data in names:
            found = {result["model"]: result for result in results if result["data"] == data}
            shown = [found[model] for model in models or found if model in found]
            for splits in _splits(shown, kind):
                if table := _table(f"{title}: {data}", shown, found, kind, splits):
                    tables.append(table)
    return tables


def _splits(shown: list[dict[str, Any]], kind: str) -> list[list[str]]:
    """The splits of each table of this kind. Figures by answer type take two splits at a time, to fit a page."""
    splits = list(dict.fromkeys(split for result in shown for split in result["counts"]))
    if kind in ("accuracy", "shortcuts") and "test" in splits:  # There, `ori` and `rep` have a table of their own.
        splits = [split for split in splits if split not in ("ori", "rep")]
    size = 2 if kind == "answer_types" else max(len(splits), 1)
    return [splits[start : start + size] for start in range(0, len(splits), size)]


def _table(
    title: str, shown: list[dict[str, Any]], found: dict[str, Any], kind: str, splits: list[str]
) -> Table | None:
    bases = [found.get(result["chosen_base"] or shown[0]["model"]) for result in shown]
    cells = {
        column: [_cell(*pair, column) for pair in zip(shown, bases, strict=True)] for column in _columns(kind, splits)
    }
    columns = [column for column, values in cells.items() if any(values)]
    if not columns:
        return None
    header = ["Model", "Seeds", *["Parameters"] * (kind == "size"), *(column.heading for column in columns)]
    rows = [
        [result["model"] + COCO_MARK * result["coco_pretrained"], str(len(result["seeds"]))]
        + [f"{result['parameters'] / 1e6:.1f}M"] * (kind == "size")
        + [cells[column][place] for column in columns]
        for place, result in enumerate(shown)
    ]
    controls = [
        [label, *[""] * (len(header) - len(columns) - 1), *values]
        for control, label in CONTROLS.items()
        if any(values := [_control_cell(shown[0], control, column) for column in columns])
    ]
    if any(column.show in ("difference", "gain") for column in columns):
        title += f" (against {', '.join(dict.fromkeys(base['model'] for base in bases if base))})"
    return Table(title, header, rows, controls)
