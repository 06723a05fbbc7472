"""What a study trains: read from YAML, or built in from the variant table."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from updn.configuration.variants import VARIANTS, get_variant
from updn.errors import UpdnError, unknown
from updn.text import slug
from updn.training.settings import OBJECTIVES, checked_options, merge_options, read_yaml

# A table to show: its title, its models (None for all) and its kind of columns.
TablePlan = tuple[str, list[str] | None, str]

DEFAULT_TABLES: list[TablePlan] = [
    ("Accuracy", None, "accuracy"),
    ("Accuracy by answer type", None, "answer_types"),
    ("The question type alone, and swapped images", None, "shortcuts"),
    ("Rephrasings", None, "rephrasings"),
    ("Similarity of encoded questions", None, "similarity"),
]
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
BUILT_IN = ("question-encoders", *(f"table{number}" for number in _PAPER_TABLES), "rephrasings")


@dataclass(frozen=True)
class Entry:
    """One model of a study, trained once for each data set and seed."""

    name: str
    options: dict[str, Any]
    seeds: list[int]
    base: str | None = None  # The model to compare it with, if not its table's first.


@dataclass(frozen=True)
class Plan:
    name: str
    entries: list[Entry]
    data: dict[str, str] = field(default_factory=dict)
    tables: list[TablePlan] = field(default_factory=lambda: DEFAULT_TABLES)


def read_plan(study: str | Path | dict[str, Any]) -> Plan:
    if isinstance(study, dict):
        return _plan("study", study, "The study")
    if Path(study).expanduser().is_file():
        return _plan(slug(Path(study).stem), read_yaml(study), str(study))
    if study not in BUILT_IN:
        raise UpdnError(f"{study} is not a YAML file or a built-in study ({', '.join(BUILT_IN)}).")
    return _rephrasings() if study == "rephrasings" else _question_encoders(str(study))


def _question_encoders(name: str) -> Plan:
    numbers = list(_PAPER_TABLES) if name == "question-encoders" else [int(name.removeprefix("table"))]
    tables: list[TablePlan] = []
    for number in numbers:
        title, kind = _PAPER_TABLES[number]
        rows = sorted(
            (v.name for v in VARIANTS.values() if number in v.tables), key=lambda row: row == "gat" and number != 8
        )
        tables.append((f"Table {number}: {title}", rows, kind))
        if kind != "accuracy" and number == 1:
            tables.append(("Table 1: overall", rows, "accuracy"))
    names = dict.fromkeys(row for _, rows, _ in tables for row in rows or ())
    return Plan(
        name, [Entry(row, {"variant": row, "recipe": "encoders-paper"}, [0, 1, 2]) for row in names], {}, tables
    )


def _rephrasings() -> Plan:
    entries = [
        Entry(
            v.name, {"variant": v.name, "recipe": recipe}, [0, 1, 2], "lxmert-scratch" if recipe == "lxmert" else "gru"
        )
        for v in VARIANTS.values()
        if v.ori and (recipe := "lxmert" if v.encoder == "lxmert" else "butd")
    ]
    tables: list[TablePlan] = [
        ("Table 1: accuracy by answer type", None, "answer_types"),
        ("Table 1: relative gain and consensus", None, "rephrasings"),
        ("Figure 2 and the keyword experiment", ["gru", "sbert"], "similarity"),
    ]
    return Plan("rephrasings", entries, {}, tables)


def _plan(name: str, content: dict[str, Any], label: str) -> Plan:
    """Any key that is not the study's own is an option of `updn train`."""
    content = {str(key).strip().lower().replace("-", "_"): value for key, value in content.items()}
    variants, objectives = (_listed(content.pop(key, None)) for key in ("variants", "objectives"))
    seeds, base, data = (_listed(content.pop("seeds", [0, 1, 2])), content.pop("base", None), content.pop("data", None))
    if not variants:
        raise UpdnError(f"{label}: list the models under `variants`, such as `variants: [gru, gat]`.")
    shared, entries = checked_options(content, f"{label}: "), []
    for item in variants:
        own = dict(item) if isinstance(item, dict) else {"variant": item}
        title, own_seeds = own.pop("name", None), _listed(own.pop("seeds", seeds))
        own_objectives = _listed(own.pop("objectives", objectives))
        options = merge_options(shared, checked_options(own, f"{label}: "))
        if options.keys() & {"seed", "output", "data", "overwrite"}:
            raise UpdnError(f"{label}: a study sets each run's seed, data and output itself. List seeds under `seeds`.")
        if not own_seeds or not all(type(seed) is int for seed in own_seeds):
            raise UpdnError(f"{label}: `seeds` must be a list of whole numbers, such as [0, 1, 2].")
        variant = get_variant(str(options.get("variant"))).name
        for objective in own_objectives or [options.get("objective", "bce")]:
            if objective not in OBJECTIVES:
                raise unknown("objective", objective, OBJECTIVES)
            full = str(title or variant) + (f"+{objective}" if objective != "bce" else "")
            entries.append(Entry(full, options | {"objective": objective}, list(dict.fromkeys(own_seeds)), base))
    if len({slug(entry.name).lower() for entry in entries}) < len(entries):
        raise UpdnError(f"{label}: two models have the same name. Give one a `name`.")
    if base is not None and base not in [entry.name for entry in entries]:
        raise unknown("base model", base, [entry.name for entry in entries])
    return Plan(name, entries, named_data(data or {}))


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [] if value is None else value if isinstance(value, list) else [value]


def named_data(data: Any) -> dict[str, str]:
    """Data sets by name, from a mapping or from `[NAME=]DATA` items."""
    if isinstance(data, dict):
        pairs = [(str(name), str(source)) for name, source in data.items()]
    else:
        pairs = []
        for item in map(str, data if isinstance(data, list | tuple) else [data]):
            name, _, source = item.partition("=")
            plain = Path(item).expanduser().exists() or not source
            pairs.append((Path(item).resolve().name.partition(".")[0], item) if plain else (name, source))
    if len({slug(name).lower() for name, _ in pairs}) < len(pairs):
        raise UpdnError("Two data sets have the same name. Name them with --data NAME=DATA.")
    return dict(pairs)
