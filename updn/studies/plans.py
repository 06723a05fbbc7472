"""What a study trains, as read from YAML."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from updn.configuration.origin import DEFAULT_EXTRACTOR
from updn.configuration.variants import VARIANTS
from updn.data.features.store import FeatureStore
from updn.data.tables.writing import FORMATS
from updn.data.training_splits import public_name
from updn.errors import UpdnError, unknown
from updn.evaluation.outsiders import outsider_name
from updn.factory.plugins import plugin_name
from updn.studies.grids import Options, grid, merged, repeated
from updn.text import slug
from updn.training.arguments import Settings

TablePlan = tuple[str, list[str] | None, str]  # A table's title, its models (None for all) and its kind of columns.

DEFAULT_TABLES: list[TablePlan] = [
    ("Ranking", None, "ranking"),
    ("Accuracy and differences", None, "accuracy"),
    ("Accuracy by answer type", None, "answer_types"),
    ("Accuracy by slice", None, "slices"),
    ("The question type alone, and swapped images", None, "shortcuts"),
    ("Rephrasings", None, "rephrasings"),
    ("Similarity of encoded questions", None, "similarity"),
]
SEEDS = [0, 1, 2]
_OWN_KEYS = ("variants", "objectives", "seeds", "base", "select", "probes", "published")
_NOT_A_STUDYS = {"seed", "output", "data", "overwrite"}


@dataclass(frozen=True)
class Entry:
    """One model of a study, trained once for each data set, seed and setting of its grid."""

    name: str
    options: Options  # A list in place of one value is a sweep.
    seeds: list[int]
    base: str | None = None  # The model to compare it with, if not its table's first.
    constants: frozenset[str] = frozenset()  # Those of `objective_set` that were given for its objective alone.


@dataclass(frozen=True)
class Outsider:
    """A row that the study does not train: a saved model, anyone's on the Hub, or a file of predictions."""

    name: str
    source: str
    splits: list[str] = field(default_factory=list)  # By default, all for a model, and the test for a file.
    data: str | None = None  # The name of the only data set that it answers.
    base: str | None = None
    options: Options = field(default_factory=dict)  # Only those that say where the data and photos are count.


@dataclass(frozen=True)
class Plan:
    name: str
    entries: list[Entry | Outsider]
    data: dict[str, str] = field(default_factory=dict)
    tables: list[TablePlan] = field(default_factory=lambda: DEFAULT_TABLES)
    select: bool = False  # Whether the holdout chooses one setting of each grid.
    probes: bool = True
    published: bool = False  # Whether to add the table of the objectives' published figures.


def parse_plan(name: str, content: Mapping[str, Any], label: str, folder: Path, overrides: Options) -> Plan:
    """Any key that is not the study's own is an option of `updn train`. Files may be named from `folder`."""
    shared = _keys(content)
    variants, objectives = (_listed(shared.pop(key, None)) for key in ("variants", "objectives"))
    seeds, base, data = shared.pop("seeds", SEEDS), shared.pop("base", None), shared.pop("data", None)
    select, probes, published = shared.pop("select", None), shared.pop("probes", True), shared.pop("published", False)
    entries: list[Entry | Outsider] = []
    try:
        if strangers := shared.keys() - {option.name for option in fields(Settings)}:
            raise unknown("key", min(strangers), [*_OWN_KEYS, *(option.name for option in fields(Settings))])
        if select is not None and str(select).lower() != "holdout":
            raise UpdnError(f"`select` can only be holdout, not {select!r}: no setting is chosen by a test.")
        if not (isinstance(probes, bool) and isinstance(published, bool)):
            raise UpdnError("`probes` and `published` are true or false.")
        for item in variants or [{}]:
            own = {"base": base} | (_keys(item) if isinstance(item, Mapping) else {_kind(item, folder): item})
            if own.keys() & {"model", "predictions"}:
                entries.append(_outsider(own, shared, folder))
            else:
                entries += _entries({"seeds": seeds, "objectives": objectives} | own, shared, folder, overrides)
        names = [entry.name for entry in entries]
        if twice := repeated([slug(name).lower() for name in names]):
            raise UpdnError(f"two models have the same name, {names[twice]}. Give one a `name`.")
    except UpdnError as error:
        raise UpdnError(f"{label}: {error}") from None
    return Plan(name, entries, named_data(data or {}), DEFAULT_TABLES, bool(select), probes, published)


def _kind(item: object, folder: Path) -> str:
    """Whether a bare item of `variants` is one to train, or a model or file that is there already."""
    if not isinstance(item, str | Path) or item in VARIANTS or re.search(r":\w+$", str(item)):
        return "variant"
    if Path(item).suffix.lower() in FORMATS:
        return "predictions"
    return "model" if "/" in str(item) or Path(_located(item, folder)).expanduser().exists() else "variant"


def _outsider(own: Options, shared: Options, folder: Path) -> Outsider:
    source = _located(own.pop(kind := "model" if "model" in own else "predictions"), folder)
    if kind == "predictions" and not Path(str(source)).expanduser().is_file():
        raise UpdnError(f"{source}: no such file of predictions.")
    name = own.pop("name", None) or outsider_name(source)
    splits, data, base = _listed(own.pop("split", None)), own.pop("data", None), own.pop("base")
    shared = shared | ({"images": own.pop("images")} if "images" in own else {})
    if own:
        raise unknown(f"option of {name}, which is not trained,", min(own), ["name", "split", "data", "images", "base"])
    return Outsider(str(name), str(source), list(map(str, splits)), _text(data), _text(base), shared)


def _entries(own: Options, shared: Options, folder: Path, overrides: Options) -> Iterator[Entry]:
    """One item of `variants`, crossed with its objectives."""
    title, base, seeds = own.pop("name", None), _text(own.pop("base")), checked_seeds(own.pop("seeds"))
    objectives = [
        _keys(one) if isinstance(one, Mapping) else {"objective": one} for one in _listed(own.pop("objectives"))
    ]
    for item in objectives or [{}]:
        suffix, options = item.pop("name", None), merged(shared, own, item)
        options |= {key: value for key, value in overrides.items() if key in ("variant", "objective", "seed")}
        if options.keys() & _NOT_A_STUDYS:
            raise UpdnError("a study sets each run's seed, data and output itself. List seeds under `seeds`.")
        options |= {key: _located(options[key], folder) for key in ("variant", "objective") if key in options}
        if not options.keys() & {"variant", "init"}:
            options["variant"] = _default_variant(grid(merged(options, overrides))[0][1])
        variant, objective = options.get("variant") or options["init"], options.get("objective", "bce")
        named = plugin_name if "variant" in options else public_name
        name = str(title) if title is not None else "model" if isinstance(variant, list) else named(variant)
        if suffix or (objective != "bce" and not isinstance(objective, list)):
            name += f"+{suffix or plugin_name(objective)}"
        yield Entry(name, options, seeds, base, frozenset(item.get("objective_set", ())))


def _default_variant(options: Options) -> str:
    """The one that `updn train` would take for these features."""
    from updn.factory.extractors import extractor_origin
    from updn.training.setups import default_variant

    if "features" in options:
        return default_variant(FeatureStore(options["features"]).origin)
    return default_variant(extractor_origin(options.get("extractor", DEFAULT_EXTRACTOR)))


def checked_seeds(seeds: object) -> list[int]:
    numbers = [int(seed) if isinstance(seed, str) and seed.isdecimal() else seed for seed in _listed(seeds)]
    if not numbers or not all(type(seed) is int for seed in numbers):
        raise UpdnError("`seeds` must be a list of whole numbers, such as [0, 1, 2].")
    return list(dict.fromkeys(numbers))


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
    if repeated([slug(name).lower() for name, _ in pairs]):
        raise UpdnError("Two data sets have the same name. Name them with --data NAME=DATA.")
    return dict(pairs)


def _keys(content: Mapping[Any, Any]) -> Options:
    return {str(key).strip().lower().replace("-", "_"): value for key, value in content.items() if value is not None}


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _located(name: Any, folder: Path) -> Any:
    """A file, or a plug-in's `FILE.py:CLASS`, that is beside the study if it is not in the working folder."""
    if isinstance(name, list):
        return [_located(one, folder) for one in name]
    if isinstance(name, type) or not Path(file := re.sub(r":\w+$", "", name := str(name))).suffix:
        return name
    return str(folder / name) if not Path(file).expanduser().exists() and (folder / file).is_file() else name
