"""What a user can choose about a run. One declaration serves Python, the command line and YAML."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from updn.configuration.origin import DEFAULT_EXTRACTOR
from updn.errors import UpdnError, unknown
from updn.options import DATA, PRECISIONS, DeviceOptions, option, switch
from updn.sources import each
from updn.training.objectives import OBJECTIVES

RECIPES = ("default", "encoders-paper", "butd", "lxmert")
FIELD_OPTIONS = ("set", "objective_set", "column")  # Each maps fields to values.


@dataclass
class Settings(DeviceOptions):
    variant: str | type | None = option(
        "one of `updn variants`, or FILE.py:CLASS (default: the best that fits)", "NAME"
    )
    data: str | None = option(DATA, "DATA")
    features: str | None = option("a store made by `updn features`", "STORE")
    images: str | None = option("photos in place of --features, extracted once into a cache", "DIR")
    extractor: str | None = option(f"the vision model for photos (default: {DEFAULT_EXTRACTOR})", "MODEL")
    output: str | None = option("the run's folder", "RUN")
    init: str | None = option("fine-tune this saved model, in place of --variant", "MODEL")
    recipe: str = option("optimizer and schedule", default="default", choices=RECIPES)
    objective: str | type = option(f"the loss: {', '.join(OBJECTIVES)} or FILE.py:CLASS", "NAME", "bce")
    objective_set: dict[str, Any] = option("change a constant of the objective; repeatable", "NAME=VALUE", {})
    epochs: int | None = option("passes over the data (default: the recipe's)", "N")
    batch_size: int | None = option("questions in a step, shared by all processes (default: the recipe's)", "N")
    learning_rate: float | None = option("the peak rate (default: the recipe's)", "RATE")
    holdout: float | None = option("share of training images to hold out (default: the recipe's)", "SHARE")
    sampling: str | None = option("how batches are drawn (default: the recipe's)", choices=("by-image", "independent"))
    seed: int = option("seed of the weights, the order and dropout", "N", 0)
    word_vectors: str | None = option("a GloVe text file, or none (default: GloVe 6B 300-d from the Hub)", "FILE|none")
    eval_data: list[str] = option("more data to score at the end; repeatable", "DATA", [], action="append")
    set: dict[str, Any] = option("change a field of the model's config; repeatable", "FIELD=VALUE", {})
    column: dict[str, str] = option("the column that holds a field of the data; repeatable", "FIELD=NAME", {})
    precision: str = option(
        "auto is bf16 where the hardware has it, and fp16 on other GPUs", default="auto", choices=PRECISIONS
    )
    workers: int | None = option("threads that gather batches ahead (default: 2 if the store is streamed, else 0)", "N")
    log_with: list[str] = option(
        "an Accelerate tracker, such as tensorboard or wandb; repeatable", "TRACKER", [], action="append"
    )
    skip_bad: bool = switch("leave out and list the rows and photos that can't be read")
    trust_remote_code: bool = switch("run the plug-in that comes with the --init model")
    overwrite: bool = switch("replace an earlier run in the same folder, once the new one is whole")

    def __post_init__(self) -> None:
        for name in "data", "output":
            if not getattr(self, name):
                raise UpdnError(f"--{name} is required.")
        super().__post_init__()


def make_settings(config: str | Path | None = None, **options: Any) -> Settings:
    """Settings from a YAML file, if there is one, and from `options`, which take precedence."""
    from_file = checked_options(read_yaml(config), f"{config}: ") if config else {}
    return Settings(**merge_options(from_file, checked_options(options)))


def merge_options(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers take precedence, field by field within `set`, `objective_set` and `column`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if name not in FIELD_OPTIONS:
                merged[name] = value
            elif isinstance(value, Mapping):
                merged[name] = merged.get(name, {}) | dict(value)
            else:
                raise UpdnError(
                    f"`{name}` takes fields and their values, such as {name}: {{field: value}}, not {value!r}."
                )
    return merged


def option_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def checked_options(options: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """`options` under their Python names and converted to their types. YAML reads 2e-4 as text, for one."""
    import msgspec

    types = get_type_hints(Settings)
    checked = {}
    for key, value in options.items():
        name = option_name(key)
        if name not in types:
            raise UpdnError(f"{where}{unknown('option', key, types)}")
        if value is None:
            continue
        if name in ("variant", "objective"):
            if isinstance(value, type):
                checked[name] = value
                continue
            types[name] = str
        elif types[name] == list[str]:
            value = list(map(str, each(value)))
        elif types[name] == (str | None) and isinstance(value, Path | int) and not isinstance(value, bool):
            value = str(value)
        try:
            checked[name] = msgspec.convert(value, types[name], strict=False)
        except msgspec.ValidationError as error:
            raise UpdnError(f"{where}{key} can't be {value!r}: {error}.") from None
    return checked


def read_yaml(path: str | Path) -> dict[str, Any]:
    import yaml

    try:
        content = yaml.safe_load(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise UpdnError(f"{path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise UpdnError(
            f"{path}{place}: broken YAML ({getattr(error, 'problem', None) or 'not UTF-8 text'})."
        ) from None
    if not isinstance(content, dict):
        raise UpdnError(f"{path}: expected `option: value` lines.")
    return content
