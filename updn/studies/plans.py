"""What a study trains: as read from YAML, or as built in to reproduce the papers."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from updn.configuration.origin import DEFAULT_EXTRACTOR
from updn.configuration.variants import VARIANTS, get_variant
from updn.data.features.store import FeatureStore
from updn.data.predictions import FORMATS
from updn.errors import UpdnError, require_known
from updn.evaluation.comparison_tables import DEFAULT_TABLES, TablePlan
from updn.evaluation.leaderboard import Leaderboard
from updn.evaluation.stored_answers import outside_name
from updn.factory.plugins import is_plugin, plugin_name
from updn.modeling.extractors import extractor_origin
from updn.sources import Source, each, is_file, local_path, public_name
from updn.text import slug
from updn.text_tables import Table
from updn.training.arguments import Settings, checked_options, merge_options, option_name, read_yaml
from updn.training.setups import default_variant

Options = dict[str, Any]  # Of `updn train`, by name.

SEEDS = (0, 1, 2)
_OWN_KEYS = ("variants", "objectives", "seeds", "base", "select", "probes", "published")
_MOST_SETTINGS = 1000  # Of one model's grid.


@dataclass(frozen=True)
class PlannedModel:
    """One model of a study. It is trained once for each data set, seed and setting of its grid."""

    name: str
    options: Options  # A list in place of one value is a sweep.
    seeds: Sequence[int] = SEEDS
    base: str = ""  # The model to compare it with, if not its table's first.
    constants: frozenset[str] = frozenset()  # Those of `objective_set` that were given for its objective alone.
    source: str | None = None  # A saved model, anyone's on the Hub or a file of predictions, which is not trained.
    splits: Sequence[str] = ()  # Those that `source` answers.
    data: str = ""  # The name of the only data set that `source` answers.


@dataclass(frozen=True)
class Plan:
    name: str
    models: list[PlannedModel]
    tables: Sequence[TablePlan] = DEFAULT_TABLES
    data: dict[str, str] = field(default_factory=dict)
    select: bool = False  # Whether the holdout chooses one setting of each grid.
    probes: bool = True
    published: bool = False  # Whether to add the table of the objectives' published figures.


def parse_plan(name: str, content: Mapping[str, Any], folder: Path, overrides: Options) -> Plan:
    """Any key that is not the study's own is an option of `updn train`. Files may be named from `folder`."""
    shared = _keys(content)
    require_known("key", [*_OWN_KEYS, *(option.name for option in fields(Settings))], *shared)
    own = {key: shared.pop(key) for key in (*_OWN_KEYS, "data") if key in shared}
    if str(own.get("select", "holdout")).lower() != "holdout":
        raise UpdnError(f"`select` can only be holdout, not {own['select']!r}: no setting is chosen by a test.")
    switches = {key: own[key] for key in ("probes", "published") if key in own}
    if not all(isinstance(value, bool) for value in switches.values()):
        raise UpdnError("`probes` and `published` are true or false.")

    models: list[PlannedModel] = []
    for item in _listed(own.get("variants")) or [{}]:
        model = {"base": own.get("base", "")} | (
            _keys(item) if isinstance(item, Mapping) else {_kind(item, folder): item}
        )
        if model.keys() & {"model", "predictions"}:
            models.append(_outside_model(model, shared, folder))
        else:
            defaults = {"seeds": own.get("seeds", SEEDS), "objectives": own.get("objectives")}
            models += _trained_models(defaults | model, shared, folder, overrides)
    if twice := _repeated([model.name for model in models]):
        raise UpdnError(f"two models have the same name, {twice}. Give one a `name`.")
    return Plan(name, models, data=named_data(own.get("data", {})), select="select" in own, **switches)


def _kind(item: object, folder: Path) -> str:
    """Whether a bare item of `variants` is one to train, or a model or file that is there already."""
    if not isinstance(item, Source) or item in VARIANTS or re.search(r":\w+$", str(item)):
        return "variant"
    if Path(item).suffix.lower() in FORMATS:
        return "predictions"
    return "model" if "/" in str(item) or local_path(_located(item, folder)) else "variant"


def _outside_model(own: Options, shared: Options, folder: Path) -> PlannedModel:
    kind = "model" if "model" in own else "predictions"
    source = str(_located(own.pop(kind), folder))
    if kind == "predictions" and not is_file(source):
        raise UpdnError(f"{source}: no such file of predictions.")
    name = str(own.get("name") or outside_name(source))
    require_known(f"option of {name}, which is not trained,", ["name", "split", "data", "images", "base"], *own)
    if "images" in own:
        shared = shared | {"images": own["images"]}
    splits = list(map(str, _listed(own.get("split"))))
    return PlannedModel(
        name, shared, base=str(own["base"]), source=source, splits=splits, data=str(own.get("data", ""))
    )


def _trained_models(own: Options, shared: Options, folder: Path, overrides: Options) -> Iterator[PlannedModel]:
    """One item of `variants`, crossed with its objectives."""
    title = str(own.pop("name", ""))
    base = str(own.pop("base"))
    seeds = checked_seeds(own.pop("seeds"))
    for listed in _listed(own.pop("objectives")) or [{}]:
        item = _keys(listed) if isinstance(listed, Mapping) else {"objective": listed}
        suffix = item.pop("name", None)
        options = merge_options(shared, own, item, overrides)
        if options.keys() & {"seed", "output", "data", "overwrite"}:
            raise UpdnError("a study sets each run's seed, data and output itself. List seeds under `seeds`.")
        options |= {key: _located(options[key], folder) for key in ("variant", "objective") if key in options}
        if not options.keys() & {"variant", "init"}:
            options["variant"] = _default_variant(grid(options)[0][1])
        start = options.get("variant") or options["init"]
        name = title or ("model" if isinstance(start, list) else _public(start))
        objective = options.get("objective", "bce")
        if suffix or (objective != "bce" and not isinstance(objective, list)):
            name += f"+{suffix or plugin_name(objective)}"
        yield PlannedModel(name, options, seeds, base, frozenset(item.get("objective_set", ())))


def _default_variant(options: Options) -> str:
    """The one that `updn train` would take for these features."""
    if "features" in options:
        return default_variant(FeatureStore(options["features"]).origin)
    return default_variant(extractor_origin(options.get("extractor", DEFAULT_EXTRACTOR)))


def grid(options: Options) -> list[tuple[dict[str, Any], Options]]:
    """Each setting of the sweeps in `options`: what sets it apart from the others, and all its options, checked."""
    axes: dict[tuple[str, str | None], Sequence[Any]] = {}  # By option, and by field within `set` or `objective_set`.
    for name, value in options.items():
        if name in ("set", "objective_set"):
            axes |= {(name, key): values for key, values in value.items() if isinstance(values, list | tuple)}
        elif isinstance(value, list | tuple) and name not in ("eval_data", "log_with"):
            axes[name, None] = value
    for (name, key), values in axes.items():
        if not values:
            raise UpdnError(f"The list of values for {key or name} is empty.")
    if math.prod(map(len, axes.values())) > _MOST_SETTINGS:
        raise UpdnError(f"A model's grid may have up to {_MOST_SETTINGS:,} settings.")
    labels = [key or name for name, key in axes]
    settings = []
    for point in itertools.product(*axes.values()):
        layers = [{name: {key: value} if key else value} for (name, key), value in zip(axes, point, strict=True)]
        checked = checked_options(merge_options(options, *layers))
        if "variant" in checked and not is_plugin(checked["variant"]):
            get_variant(checked["variant"])
        setting = {}
        for name, key in axes:  # An encoder and an objective may each have a `width`.
            label = f"{name}.{key}" if key and labels.count(key) > 1 else key or name
            setting[label] = _public(checked[name][key] if key else checked.get(name))
        settings.append((setting, checked))
    return settings


def setting_name(setting: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in setting.items()
    )


def _public(value: Any) -> Any:
    if isinstance(value, type) or (isinstance(value, str) and re.search(r":\w+$", value)):
        return plugin_name(value)
    return public_name(value) if isinstance(value, Source) and value not in VARIANTS else value


def _repeated(names: list[str]) -> str | None:
    """The first name that would share its folder with an earlier one."""
    folders = [slug(name).lower() for name in names]
    return next((name for place, name in enumerate(names) if folders[place] in folders[:place]), None)


def checked_seeds(seeds: object) -> list[int]:
    texts = list(map(str, _listed(seeds)))
    if not (texts and all(map(str.isdecimal, texts))):
        raise UpdnError("`seeds` must be a list of whole numbers, such as [0, 1, 2].")
    return list(dict.fromkeys(map(int, texts)))


def named_data(data: Any) -> dict[str, str]:
    """Data sets by name, from a mapping or from `[NAME=]DATA` items."""
    if isinstance(data, dict):
        pairs = [(str(name), str(source)) for name, source in data.items()]
    else:
        pairs = []
        for item in map(str, each(data)):
            name, _, source = item.partition("=")
            plain = local_path(item) or not source
            pairs.append((Path(item).resolve().name.partition(".")[0], item) if plain else (name, source))
    if _repeated([name for name, _ in pairs]):
        raise UpdnError("Two data sets have the same name. Name them with --data NAME=DATA.")
    return dict(pairs)


def _keys(content: Mapping[Any, Any]) -> Options:
    return {option_name(key): value for key, value in content.items() if value is not None}


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [] if value is None else each(value)


def _located(name: Any, folder: Path) -> Any:
    """A file, or a plug-in's `FILE.py:CLASS`, that is beside the study if it is not in the working folder."""
    if isinstance(name, list):
        return [_located(one, folder) for one in name]
    if isinstance(name, type):
        return name
    file = Path(re.sub(r":\w+$", "", str(name)))
    beside = file.suffix and not local_path(file) and (folder / file).is_file()
    return str(folder / name if beside else name)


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


def read_plan(study: Source | dict[str, Any], overrides: Options) -> Plan:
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
            recipe, base = ("lxmert", "lxmert-scratch") if variant.encoder == "lxmert" else ("butd", "gru")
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
    used = {model.record["objective"] for board in boards for model in board.models}
    rows = [[name, *one[:4]] for name, one in PUBLISHED.items() if name in used]
    note = (
        "The authors' own figures, from their own models, features and full data sets, often with the checkpoint that "
        "did best on the test. They can't be compared with the tables above. A ? marks what is unconfirmed."
    )
    header = ["Objective", "Base model", "VQA-CP v2 test", "VQAv2 validation", "Checkpoint"]
    return [Table(header, rows, "Published figures, not comparable", note=note)] if rows else []
