"""The studies that reproduce papers, and the figures that the objectives' authors published."""

from pathlib import Path
from typing import Any, NamedTuple

from updn.configuration.variants import VARIANTS
from updn.errors import UpdnError
from updn.studies.grids import Options
from updn.studies.plans import SEEDS, Entry, Outsider, Plan, TablePlan, parse_plan
from updn.text import slug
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


def read_plan(study: str | Path | dict[str, Any], overrides: Options | None = None) -> Plan:
    if isinstance(study, dict):
        return parse_plan("study", study, "The study", Path(), overrides or {})
    if (path := Path(study).expanduser()).is_file():
        return parse_plan(slug(path.stem), read_yaml(path), str(study), path.parent, overrides or {})
    if study not in BUILT_IN:
        raise UpdnError(f"{study} is not a YAML file or a built-in study ({', '.join(BUILT_IN)}).")
    return _methods() if study == "methods" else _rephrasings() if study == "rephrasings" else _encoders(str(study))


def _encoders(name: str) -> Plan:
    numbers = list(_PAPER_TABLES) if name == "question-encoders" else [int(name.removeprefix("table"))]
    tables: list[TablePlan] = []
    for number in numbers:
        title, kind = _PAPER_TABLES[number]
        rows = sorted(
            (v.name for v in VARIANTS.values() if number in v.tables), key=lambda row: row == "gat" and number != 8
        )
        tables.append((f"Table {number}: {title}", rows, kind))
        if number == 1:
            tables.append(("Table 1: overall", rows, "accuracy"))
    names = dict.fromkeys(row for _, rows, _ in tables for row in rows or ())
    return Plan(name, [Entry(row, {"variant": row, "recipe": "encoders-paper"}, SEEDS) for row in names], {}, tables)


def _rephrasings() -> Plan:
    entries: list[Entry | Outsider] = [
        Entry(v.name, {"variant": v.name, "recipe": recipe}, SEEDS, "lxmert-scratch" if recipe == "lxmert" else "gru")
        for v in VARIANTS.values()
        if v.ori and (recipe := "lxmert" if v.encoder == "lxmert" else "butd")
    ]
    tables: list[TablePlan] = [
        ("Table 1: accuracy by answer type", None, "answer_types"),
        ("Table 1: relative gain and consensus", None, "rephrasings"),
        ("Figure 2 and the keyword experiment", ["gru", "sbert"], "similarity"),
    ]
    return Plan("rephrasings", entries, {}, tables)


def _methods() -> Plan:
    """Each published method on the original UpDn, for its authors' number of epochs, with a holdout."""
    shared = {"variant": "gru", "recipe": "butd", "holdout": 0.1}
    entries: list[Entry | Outsider] = [Entry("updn", shared, SEEDS)]
    entries += [
        Entry(name, shared | {"objective": name, "epochs": one.epochs}, SEEDS) for name, one in PUBLISHED.items()
    ]
    return Plan("methods", entries, published=True)
