"""The studies that reproduce papers, and the figures that the objectives' authors published."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from updn.configuration.variants import VARIANTS
from updn.errors import UpdnError
from updn.evaluation.comparison_tables import TablePlan
from updn.evaluation.leaderboard import Leaderboard
from updn.studies.plans import Options, Plan, PlannedModel, parse_plan
from updn.text import slug
from updn.text_tables import Table
from updn.training.arguments import read_yaml


class Published(NamedTuple):
    """A method's accuracy as its authors give it. A "?" marks what could not be confirmed."""

    base: str
    vqa_cp: str
    vqav2: str
    checkpoint: str
    epochs: int | None = None  # In the authors' code, where known.


_EITHER = "last or best on test"
PUBLISHED = {
    "rubi": Published("S-MRL", "47.11", "61.16?", _EITHER),
    "lmh": Published("UpDn", "52.05", "56.35", "last"),
    "lpf": Published("UpDn", "55.34?", "55.01?", _EITHER, 27),
    "gge": Published("UpDn", "57.32", "59.11?", _EITHER, 25),
    "ssl": Published("UpDn+", "57.59", "63.73?", "best on test", 40),
    "cf-vqa": Published("UpDn", "53.55?", "63.54?", _EITHER, 22),
    "rmlvqa": Published("UpDn", "60.41", "59.99?", "last", 30),
    "d-vqa": Published("UpDn+", "61.91", "64.96?", "best on test", 25),
}
_PAPER_TABLES = {
    1: ("question encoders", "answer_types"),
    2: ("pooling and direction in the GRU", "accuracy"),
    3: ("position encodings and the 1-D CNN", "accuracy"),
    4: ("the question type alone", "shortcuts"),
    5: ("vision-language pretraining", "accuracy"),
    6: ("the number of layers", "size"),
    7: ("Transformer against GAT", "accuracy"),
    8: ("GAT's attention", "accuracy"),
}
BUILT_IN = ("question-encoders", *(f"table{number}" for number in _PAPER_TABLES), "rephrasings", "methods")


def read_plan(study: str | Path | dict[str, Any], overrides: Options) -> Plan:
    if isinstance(study, dict):
        return parse_plan("study", study, Path(), overrides)
    path = Path(study).expanduser()
    if path.is_file():
        content = read_yaml(path)
        try:
            return parse_plan(slug(path.stem), content, path.parent, overrides)
        except UpdnError as error:
            raise UpdnError(f"{study}: {error}") from None
    if study not in BUILT_IN:
        raise UpdnError(f"{study} is not a YAML file or a built-in study ({', '.join(BUILT_IN)}).")
    if study == "methods":
        return _methods()
    return _rephrasings() if study == "rephrasings" else _encoders(str(study))


def _encoders(name: str) -> Plan:
    tables = []
    for number, (title, kind) in _PAPER_TABLES.items():
        if name in ("question-encoders", f"table{number}"):
            rows = [variant.name for variant in VARIANTS.values() if number in variant.tables]
            rows.sort(key=lambda row: row == "gat" and number != 8)
            tables.append(TablePlan(f"Table {number}: {title}", kind, rows))
            if number == 1:
                tables.append(TablePlan("Table 1: overall", "accuracy", rows))
    names = dict.fromkeys(row for table in tables for row in table.models)
    return Plan(name, [PlannedModel(row, {"variant": row, "recipe": "encoders-paper"}) for row in names], tables)


def _rephrasings() -> Plan:
    models = []
    for name, variant in VARIANTS.items():
        if variant.ori:
            recipe, base = ("lxmert", "lxmert-scratch") if name.startswith("lxmert") else ("butd", "gru")
            models.append(PlannedModel(name, {"variant": name, "recipe": recipe}, base=base))
    tables = [
        TablePlan("Table 1: accuracy by answer type", "answer_types"),
        TablePlan("Table 1: relative gain and consensus", "rephrasings"),
        TablePlan("Figure 2 and the keyword experiment", "similarity", ["gru", "sbert"]),
    ]
    return Plan("rephrasings", models, tables)


def _methods() -> Plan:
    """Each published method on the original UpDn, for its authors' number of epochs, with a holdout."""
    shared = {"variant": "gru", "recipe": "butd", "holdout": 0.1}
    methods = [
        PlannedModel(name, shared | {"objective": name, "epochs": one.epochs}) for name, one in PUBLISHED.items()
    ]
    return Plan("methods", [PlannedModel("updn", shared), *methods], published=True)


def published_tables(boards: Sequence[Leaderboard]) -> list[Table]:
    used = {model.record["objective"] for board in boards for model in board.models.values()}
    rows = [[name, *one[:4]] for name, one in PUBLISHED.items() if name in used]
    note = (
        "The authors' own figures, from their own models, features and full data sets, often with the checkpoint that "
        "did best on the test. They can't be compared with the tables above. A ? marks what is unconfirmed."
    )
    header = ["Objective", "Base model", "VQA-CP v2 test", "VQAv2 validation", "Checkpoint"]
    return [Table(header, rows, "Published figures, not comparable", note=note)] if rows else []
