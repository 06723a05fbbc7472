"""Lay a comparison out as tables of text, for Markdown, LaTeX and HTML alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from updn.data.training_splits import HOLDOUT
from updn.evaluation.pairing import SLICE, difference_text, shown_count
from updn.metrics.results import ANSWER_TYPES, CONTROLS, FEW
from updn.studies.built_in import PUBLISHED
from updn.studies.comparison import BENCHMARK, WORSE, Board
from updn.studies.grids import setting_name
from updn.studies.plans import TablePlan
from updn.studies.results import Candidate, Spread

# What each kind of column means, by the term that a reader looks up.
TERMS = {
    "Seeds": "How many times the model was trained. Figures are the mean ± standard deviation over them.",
    "worse": "The lower of holdout and test. It ranks the models: guessing can't lift it past a coin toss.",
    "holdout": "Accuracy on training images that were held out, so with the answer priors of training.",
    "test": "Accuracy on the test split, whose answer priors may differ from those of training.",
    "other splits": "A column named after a split is the accuracy on all of its questions.",
    "yes/no": "Only the questions whose answer is yes or no. A model can gain here just by leaning one way.",
    "number": "Only the questions whose answer is a number.",
    "other": "Only the questions with any other answer. These are the hardest to guess without the photo.",
    "head": "Questions whose answer is a usual one for their kind of question.",
    "tail": "Questions whose answer is unusual for their kind of question, so that guessing fails.",
    "Slices": "Each column is a figure of the data's own benchmark, or the accuracy on one of its largest slices.",
    "Δ": "The model minus its base, in points, with the paired 95% interval. If that excludes 0, it is beyond noise.",
    "paper": "The figure that the model's paper gives for this data.",
    "type only": "Accuracy when the model gets only the question's opening words, such as “what color is”.",
    "% Acc": "That accuracy as a share of the full one. Near 100, the rest of the question adds nothing.",
    "Δ Gap": "Full accuracy minus accuracy from the opening words alone.",
    "swapped": "Accuracy when each photo is replaced by another. Near the full accuracy, the photo is not used.",
    "keywords": "The mean cosine between the encoded question and its encoded keywords. At 1, only keywords count.",
    "rephrasings": "The mean cosine between the encoded question and its encoded rephrasings.",
    "ORI": "Accuracy on the original questions that have rephrasings.",
    "REP": "Accuracy on their rephrasings.",
    "gain": "The accuracy's relative gain over the base model's.",
    "Base": "The model that this row is compared with.",
    "(n=…)": f"The number of questions behind a figure, shown where it is below {FEW}.",
    CONTROLS["prior"]: "A control with no model: it gives the usual training answer for the question's opening words.",
    CONTROLS["inverse_prior"]: "A control that says the opposite. Where it scores well, so does merely leaning.",
    CONTROLS["coin_toss"]: "A control that tosses a coin between yes and no, and otherwise follows the prior.",
    "CS(k)": "The chance that k phrasings of one question are all answered right.",
}
_MOST_SLICES, _SMALLEST_SLICE = (
    10,
    5,
)  # Columns of one table, and questions of one. The JSON and CSV files have them all.
_SHORTCUTS = {"type only": "type_only_accuracy", "% Acc": "type_only_percent_acc", "Δ Gap": "type_only_gap"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    controls: list[list[str]] = []
    kind: str = ""
    terms: list[str] = []  # For each heading, its key in `TERMS`.
    note: str = ""


class _Column(NamedTuple):
    heading: str
    figure: str
    term: str = ""
    show: str = "value"  # Or "difference", "gain" or "paper".


def lay_out(boards: Sequence[Board], plans: Sequence[TablePlan]) -> list[Table]:
    """Each planned table for each data set, without the columns and tables that would be empty."""
    tables = []
    for title, models, kind in plans:
        for board in boards:
            shown = [name for name in models or board.results if name in board.results]
            parts = _splits(board, kind) if shown else []
            for splits in parts:
                full = f"{title}: {board.data}" + f", {' and '.join(splits)}" * (len(parts) > 1)
                if table := _table(full, board, shown, kind, splits):
                    tables.append(table)
    return tables


def selection_tables(candidates: Sequence[Candidate]) -> list[Table]:
    note = "Only the setting with the best mean on the holdout was scored on any other split."
    return [
        Table(
            f"Settings tried: {data}",
            ["Model", "Setting", HOLDOUT, "Chosen"],
            [
                [one["model"], setting_name(one["setting"]), _spread(one["holdout"], ".1f"), "yes" * one["chosen"]]
                for one in candidates
                if one["data"] == data
            ],
            kind="selection",
            note=note,
        )
        for data in dict.fromkeys(one["data"] for one in candidates)
    ]


def published_tables(boards: Sequence[Board]) -> list[Table]:
    used = {result["objective"] for board in boards for result in board.results.values()}
    rows = [[name, *one[:4]] for name, one in PUBLISHED.items() if name in used]
    note = (
        "The authors' own figures, from their own models, features and full data sets, often with the checkpoint that "
        "did best on the test. They can't be compared with the tables above. A ? marks what is unconfirmed."
    )
    header = ["Objective", "Base model", "VQA-CP v2 test", "VQAv2 validation", "Checkpoint"]
    return [Table("Published figures, not comparable", header, rows, kind="published", note=note)] if rows else []


def _splits(board: Board, kind: str) -> list[list[str]]:
    """The splits of each table of this kind. Kinds with many columns take few splits at a time, to fit a page."""
    splits = board.ranked_by if kind == "ranking" else board.splits
    if (
        kind in ("accuracy", "shortcuts", "slices") and "test" in splits
    ):  # There, `ori` and `rep` have a table of their own.
        splits = [split for split in splits if split not in ("ori", "rep")]
    if kind == "slices":
        splits = [split for split in splits if split != HOLDOUT] or splits
    size = {"answer_types": 2, "shortcuts": 1, "slices": 1}.get(kind, len(splits) or 1)
    return [splits[start : start + size] for start in range(0, len(splits), size)]


def _slice_columns(board: Board, split: str) -> list[_Column]:
    """The benchmark's own figures, head and tail, and then the largest slices."""
    known = {name: figure for result in board.results.values() for name, figure in result["figures"].items()}
    own, parts = (
        {name.removeprefix(start): name for name in known if name.startswith(start)}
        for start in (f"{split}/{BENCHMARK}", f"{split}/{SLICE}")
    )
    counts = {name: known[figure]["count"] for name, figure in parts.items()}
    largest = sorted((name for name in parts if counts[name] >= _SMALLEST_SLICE), key=lambda name: -counts[name])
    shown = dict.fromkeys([*own, *(name for name in ("head", "tail") if name in parts), *largest])
    return [
        _Column(name.replace("=", ": "), (parts | own)[name], name if name in ("head", "tail") else "Slices")
        for name in list(shown)[:_MOST_SLICES]
    ]


def _columns(board: Board, kind: str, splits: list[str]) -> Iterator[_Column]:
    if kind == "ranking" and len(splits) > 1:
        yield _Column(WORSE, WORSE, WORSE)
    for split in splits:
        if kind not in ("similarity", "rephrasings"):
            yield _Column(split, split, split if split in (HOLDOUT, "test") else "other splits")
        if kind in ("accuracy", "size", "answer_types", "shortcuts"):
            yield _Column(f"{split}, paper", split, "paper", "paper")
        if kind in ("accuracy", "size"):
            yield _Column(f"Δ {split}", split, "Δ", "difference")
        elif kind == "answer_types":
            yield from (_Column(f"{split} {name}", f"{split}/{name}", name) for name in ANSWER_TYPES)
        elif kind == "slices":
            yield from _slice_columns(board, split)
        elif kind == "shortcuts":
            for label, name in (_SHORTCUTS | {"swapped": "swapped"}).items():
                yield _Column(f"{split} {label}", f"{split}/{name}", label)
        elif kind == "similarity":
            yield _Column(f"{split} keywords", f"{split}/keyword_similarity", "keywords")
    if kind == "ranking":
        for name in "yes/no", "other":
            yield from (_Column(f"{split} {name}", f"{split}/{name}", name) for split in splits)
    elif kind in ("accuracy", "size"):
        yield _Column(f"{splits[-1]} other", f"{splits[-1]}/other", "other")
        yield _Column(f"Δ {splits[-1]} other", f"{splits[-1]}/other", "Δ", "difference")
    elif kind == "similarity":
        yield _Column("rephrasings", "rephrasings/similarity", "rephrasings")
    elif kind == "rephrasings":
        for side in "ori", "rep":
            yield _Column(side.upper(), f"rephrasings/{side}", side.upper())
            yield _Column(f"{side.upper()} gain, %", f"rephrasings/{side}", "gain", "gain")
        yield from (_Column(f"CS({k})", f"rephrasings/cs{k}", "CS(k)") for k in range(1, 5))


def _spread(figure: Spread, form: str) -> str:
    return f"{figure['mean']:z{form}}" + ("" if figure["std"] is None else f" ± {figure['std']:{form}}")


def _cell(board: Board, model: str, base: str, column: _Column) -> str:
    result = board.results[model]
    if column.show == "paper":
        return f"{result['paper'][column.figure]:.2f}" if column.figure in result["paper"] else ""
    if (figure := result["figures"].get(column.figure)) is None:
        return ""
    if column.show == "value":
        return _spread(figure, ".2f" if "similarity" in column.figure else ".1f")
    if (gain := board.gain(model, base, column.figure)) is None:
        return ""
    if column.show == "gain":
        return "" if gain["relative_gain"] is None else f"{gain['relative_gain']:+.1f}"
    return difference_text({"difference": gain["mean"], **gain}) if "low" in gain else f"{gain['mean']:+.1f}"


def _heading(board: Board, shown: list[str], column: _Column) -> str:
    figures = [board.results[name]["figures"].get(column.figure) for name in shown if column.show == "value"]
    return column.heading + shown_count(min((one["count"] for one in figures if one and "count" in one), default=None))


def control_figure(board: Board, control: str, figure: str) -> float | None:
    """What a control scores on one of the accuracies."""
    if figure == WORSE:
        values = [value for split in board.ranked_by if (value := control_figure(board, control, split)) is not None]
        return min(values) if len(values) == len(board.ranked_by) else None
    split, _, kind = figure.partition("/")
    known = (result["controls"].get(split, {}).get(control) for result in board.results.values())
    scores = next(filter(None, known), None)
    return None if scores is None else scores["by_answer_type"].get(kind) if kind else scores["accuracy"]


def _control_cell(board: Board, control: str, column: _Column) -> str:
    value = control_figure(board, control, column.figure) if column.show == "value" else None
    return "" if value is None else f"{value:.1f}"


def _table(title: str, board: Board, shown: list[str], kind: str, splits: list[str]) -> Table | None:
    bases = {name: board.results[name]["chosen_base"] or shown[0] for name in shown}
    shown = [name for name in board.ranking if name in shown] if kind == "ranking" else shown
    planned = _columns(board, kind, splits)
    cells = {column: [_cell(board, name, bases[name], column) for name in shown] for column in planned}
    columns = [column for column, values in cells.items() if any(values)]
    if not columns or (kind in ("shortcuts", "slices") and all(column.figure in splits for column in columns)):
        return None
    against = list(dict.fromkeys(bases.values())) if any(c.show in ("difference", "gain") for c in columns) else []
    facts = {"Seeds": [str(len(board.results[name]["seeds"])) * board.results[name]["trained"] for name in shown]}
    facts = facts if any(facts["Seeds"]) else {}
    if kind == "size":
        facts["Parameters"] = [f"{board.results[name]['parameters'] / 1e6:.1f}M" for name in shown]
    if len(against) > 1:
        facts["Base"] = [bases[name] for name in shown]
    elif against:
        title += f" (against {against[0]})"
    names = map(board.marked, shown)
    rows = [list(row) for row in zip(names, *facts.values(), *(cells[column] for column in columns), strict=True)]
    controls = [
        [label, *[""] * len(facts), *values]
        for control, label in CONTROLS.items()
        if kind != "slices" and any(values := [_control_cell(board, control, column) for column in columns])
    ]
    terms = ["Model", *facts, *(column.term for column in columns)]
    header = ["Model", *facts, *(_heading(board, shown, column) for column in columns)]
    return Table(title, header, rows, controls, kind, terms)
