"""The kinds of table that studies and reports show, and their cells from a leaderboard."""

from collections.abc import Sequence
from typing import NamedTuple

from updn.data.split import HOLDOUT, SLICE_GROUP
from updn.evaluation.leaderboard import BENCHMARK, WORSE, Figure, Leaderboard, ModelResults
from updn.metrics.results import ANSWER_TYPES, BASELINES, FEW, shown_count
from updn.text import COCO_MARK, COCO_NOTE
from updn.text_tables import Table, cells

METHOD = (
    "VQA accuracy in percent, as mean ± standard deviation over seeds. Models are ranked by the worse of holdout and "
    "test. Δ is the difference from the base model, with its paired 95% interval over images and seeds. "
    "The prior and coin-toss rows use no model and no image."
)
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
    BASELINES[
        "prior"
    ]: "A baseline with no model: it gives the usual training answer for the question's opening words.",
    BASELINES["inverse_prior"]: "A baseline that says the opposite. Where it scores well, so does merely leaning.",
    BASELINES["coin_toss"]: "A baseline that tosses a coin between yes and no, and otherwise follows the prior.",
    "CS(k)": "The chance that k phrasings of one question are all answered right.",
}
_MOST_SLICES = 10  # Columns of one table. The JSON and CSV files have them all.
_SMALLEST_SLICE = 5  # Questions.


class Column(NamedTuple):
    """In `heading` and `figure`, {split} stands for each of the table's splits and {last} for the last."""

    heading: str
    figure: str
    term: str = ""  # Its key in `TERMS`. By default, the split's.
    show: str = "value"  # Or "difference", "gain" or "paper".


def _of_split(heading: str, figure: str | None = None) -> Column:
    return Column(f"{{split}} {heading}", f"{{split}}/{figure or heading}", heading)


_ACCURACY = Column("{split}", "{split}")
_PAPER = Column("{split}, paper", "{split}", "paper", "paper")
_DIFFERENCES = [
    [_ACCURACY, _PAPER, Column("Δ {split}", "{split}", "Δ", "difference")],
    [Column("{last} other", "{last}/other", "other"), Column("Δ {last} other", "{last}/other", "Δ", "difference")],
]
_SHORTCUTS = {"type only": "type_only_accuracy", "% Acc": "type_only_percent_acc", "Δ Gap": "type_only_gap"}
# For each kind of table, its groups of columns. A group is repeated for each split before the next begins.
_COLUMNS = {
    "ranking": [[Column(WORSE, WORSE, WORSE), _ACCURACY], [_of_split("yes/no")], [_of_split("other")]],
    "accuracy": _DIFFERENCES,
    "size": _DIFFERENCES,
    "answer_types": [[_ACCURACY, _PAPER, *map(_of_split, ANSWER_TYPES)]],
    "slices": [[_ACCURACY]],
    "shortcuts": [[_ACCURACY, _PAPER, *map(_of_split, _SHORTCUTS, _SHORTCUTS.values()), _of_split("swapped")]],
    "similarity": [
        [_of_split("keywords", "keyword_similarity")],
        [Column("rephrasings", "rephrasings/similarity", "rephrasings")],
    ],
    "rephrasings": [
        [Column("ORI", "rephrasings/ori", "ORI"), Column("ORI gain, %", "rephrasings/ori", "gain", "gain")],
        [Column("REP", "rephrasings/rep", "REP"), Column("REP gain, %", "rephrasings/rep", "gain", "gain")],
        [Column(f"CS({k})", f"rephrasings/cs{k}", "CS(k)") for k in range(1, 5)],
    ],
}
_SPLITS_IN_A_TABLE = {"answer_types": 2, "shortcuts": 1, "slices": 1}  # So that those with many columns fit a page.


class TablePlan(NamedTuple):
    title: str
    kind: str
    models: Sequence[str] = ()  # By default, all.


DEFAULT_TABLES = (
    TablePlan("Ranking", "ranking"),
    TablePlan("Accuracy and differences", "accuracy"),
    TablePlan("Accuracy by answer type", "answer_types"),
    TablePlan("Accuracy by slice", "slices"),
    TablePlan("The question type alone, and swapped images", "shortcuts"),
    TablePlan("Rephrasings", "rephrasings"),
    TablePlan("Similarity of encoded questions", "similarity"),
)


def lay_out(boards: Sequence[Leaderboard], plans: Sequence[TablePlan] = DEFAULT_TABLES) -> list[Table]:
    """Each planned table for each data set, without the columns and tables that would be empty."""
    tables = []
    for title, kind, names in plans:
        for board in boards:
            planned = [model for name in names for model in board.models if model.name == name]
            models = planned if names else board.models
            parts = _splits(board, kind) if models else []
            for splits in parts:
                about = f"{board.data}, {' and '.join(splits)}" if len(parts) > 1 else board.data
                tables.append(_table(f"{title}: {about}", board, models, kind, splits))
    return list(filter(None, tables))


def method_notes(boards: Sequence[Leaderboard]) -> list[str]:
    if any(model.coco_pretrained for board in boards for model in board.models):
        return [METHOD, f"{COCO_MARK} {COCO_NOTE}"]
    return [METHOD]


def spread_text(figure: Figure, form: str = ".1f") -> str:
    return f"{figure['mean']:z{form}}" + ("" if figure["std"] is None else f" ± {figure['std']:{form}}")


def _splits(board: Leaderboard, kind: str) -> list[list[str]]:
    """The splits of each table of this kind."""
    splits = board.ranked_by if kind == "ranking" else board.splits
    if kind in ("accuracy", "shortcuts", "slices") and "test" in splits:  # `ori` and `rep` have a table of their own.
        splits = [split for split in splits if split not in ("ori", "rep")]
    if kind == "slices":
        splits = [split for split in splits if split != HOLDOUT] or splits
    size = _SPLITS_IN_A_TABLE.get(kind, len(splits) or 1)
    return [splits[start : start + size] for start in range(0, len(splits), size)]


def _columns(board: Leaderboard, kind: str, splits: list[str]) -> list[Column]:
    columns = []
    for group in _COLUMNS[kind]:
        for split in splits:
            names = {"split": split, "last": splits[-1]}
            for heading, figure, term, show in group:
                term = term or (split if split in (HOLDOUT, "test") else "other splits")
                if figure != WORSE or len(splits) > 1:
                    columns.append(Column(heading.format_map(names), figure.format_map(names), term, show))
    return columns + _slice_columns(board, splits[0]) if kind == "slices" else columns


def _slice_columns(board: Leaderboard, split: str) -> list[Column]:
    """The benchmark's own figures, head and tail, and then the largest slices."""

    def named(start: str) -> dict[str, str]:
        return {
            name.removeprefix(start): name for model in board.models for name in model.figures if name.startswith(start)
        }

    reported = named(f"{split}/{BENCHMARK}")
    slices = named(f"{split}/{SLICE_GROUP}")
    counts = {name: board.count(figure) or 0 for name, figure in slices.items()}
    largest = sorted((name for name in slices if counts[name] >= _SMALLEST_SLICE), key=lambda name: -counts[name])
    ends = [name for name in ("head", "tail") if name in slices]
    shown = list(dict.fromkeys([*reported, *ends, *largest]))[:_MOST_SLICES]
    return [
        Column(name.replace("=", ": "), (slices | reported)[name], name if name in ends else "Slices") for name in shown
    ]


def _cell(model: ModelResults, base: ModelResults, column: Column) -> str:
    if column.show == "paper":
        return cells(model.paper_figures.get(column.figure), digits=2)[0]
    if column.show == "value":
        figure = model.figures.get(column.figure)
        return spread_text(figure, ".2f" if "similarity" in column.figure else ".1f") if figure else ""
    gain = model.gain(base, column.figure)
    if gain is None:
        return ""
    if column.show == "gain":
        return "" if gain["relative_gain"] is None else f"{gain['relative_gain']:+.1f}"
    return ("{mean:+.1f} [{low:+.1f}, {high:+.1f}]" if "low" in gain else "{mean:+.1f}").format(**gain)


def _table(
    title: str, board: Leaderboard, models: Sequence[ModelResults], kind: str, splits: list[str]
) -> Table | None:
    bases = {model: board.base(model, models[0]) for model in models}
    if kind == "ranking":
        models = [model for model in board.ranking if model in models]
    filled = {}
    for column in _columns(board, kind, splits):
        values = [_cell(model, bases[model], column) for model in models]
        if any(values):
            filled[column] = values
    if not filled or (kind in ("shortcuts", "slices") and all(column.figure in splits for column in filled)):
        return None

    facts = {"Model": [model.marked for model in models]}
    if any(model.first_run.trained for model in models):
        facts["Seeds"] = [str(len(model.runs)) if model.first_run.trained else "" for model in models]
    if kind == "size":
        facts["Parameters"] = [f"{model.record['parameters'] / 1e6:.1f}M" for model in models]
    if any(column.show in ("difference", "gain") for column in filled):
        names = [bases[model].name for model in models]
        if len(set(names)) > 1:
            facts["Base"] = names
        else:
            title += f" (against {names[0]})"
    baselines = []
    for baseline, label in BASELINES.items():
        scores = cells(*(board.baseline(baseline, one.figure) if one.show == "value" else None for one in filled))
        if kind != "slices" and any(scores):
            baselines.append([label, *[""] * (len(facts) - 1), *scores])
    headings = [one.heading + (shown_count(board.count(one.figure)) if one.show == "value" else "") for one in filled]
    rows = list(zip(*facts.values(), *filled.values(), strict=True))
    return Table([*facts, *headings], rows, title, baselines, kind=kind, terms=[*facts, *(one.term for one in filled)])
