"""What a user can choose about a run. One declaration serves Python, the command line and YAML."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from updn.configuration.origin import DEFAULT_EXTRACTOR
from updn.errors import UpdnError, unknown
from updn.options import DEVICES, PRECISIONS
from updn.training.objectives import OBJECTIVES

RECIPES = ("default", "encoders-paper", "butd", "lxmert")


def _option(help: str, metavar: str | None = None, default: Any = None, **extra: Any) -> Any:
    metadata = {"help": help, "metavar": metavar, **extra}
    if isinstance(default, list | dict):
        return field(default_factory=type(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    variant: str | type | None = _option(
        "one of `updn variants`, or FILE.py:CLASS (default: the best that fits)", "NAME"
    )
    data: str | None = _option("a file, a folder, a Hub data set, vqav2 or vqa-cp-v2", "DATA")
    features: str | None = _option("a store made by `updn features`", "STORE")
    images: str | None = _option("photos in place of --features, extracted once into a cache", "DIR")
    extractor: str | None = _option(f"the vision model for photos (default: {DEFAULT_EXTRACTOR})", "MODEL")
    output: str | None = _option("the run's folder", "RUN")
    init: str | None = _option("fine-tune this saved model, in place of --variant", "MODEL")
    recipe: str = _option("optimizer and schedule", default="default", choices=RECIPES)
    objective: str | type = _option(f"the loss: {', '.join(OBJECTIVES)} or FILE.py:CLASS", "NAME", "bce")
    objective_set: dict[str, Any] = _option("change a constant of the objective; repeatable", "NAME=VALUE", {})
    epochs: int | None = _option("in place of the recipe's", "N")
    batch_size: int | None = _option("in place of the recipe's; shared by all processes", "N")
    learning_rate: float | None = _option("in place of the recipe's", "RATE")
    holdout: float | None = _option("share of training images to hold out, in place of the recipe's", "SHARE")
    sampling: str | None = _option("in place of the recipe's", choices=("by-image", "independent"))
    seed: int = _option("seed of the weights, the order and dropout", "N", 0)
    word_vectors: str | None = _option("a GloVe text file, or none (default: GloVe 6B 300-d from the Hub)", "FILE|none")
    eval_data: list[str] = _option("more data to score at the end; repeatable", "DATA", [])
    set: dict[str, Any] = _option("change a field of the model's config; repeatable", "FIELD=VALUE", {})
    column: dict[str, str] = _option("the column that holds a field of the data; repeatable", "FIELD=NAME", {})
    device: str = _option("auto is a GPU if there is one", default="auto", choices=DEVICES)
    precision: str = _option(
        "auto is bf16 where the hardware has it, and fp16 on other GPUs", default="auto", choices=PRECISIONS
    )
    workers: int | None = _option(
        "threads that gather batches ahead (default: 2 if the store is streamed, else 0)", "N"
    )
    log_with: list[str] = _option("an Accelerate tracker, such as tensorboard or wandb; repeatable", "TRACKER", [])
    skip_bad: bool = _option("leave out and list the rows and photos that can't be read", default=False)
    trust_remote_code: bool = _option("run the plug-in that comes with the --init model", default=False)
    overwrite: bool = _option("replace an earlier run in the same folder, once the new one is whole", default=False)

    def __post_init__(self) -> None:
        for name in "data", "output":
            if not getattr(self, name):
                raise UpdnError(f"--{name} is required.")
        if self.features and self.images:
            raise UpdnError("Pass --features or --images, not both.")
        for option in dataclasses.fields(self):
            value, choices = getattr(self, option.name), option.metadata.get("choices")
            if choices and value is not None and value not in choices:
                raise unknown(option.name, value, choices)
        valid = {
            "--epochs must be at least 1": self.epochs is None or self.epochs >= 1,
            "--batch-size must be at least 1": self.batch_size is None or self.batch_size >= 1,
            "--learning-rate must be above 0": self.learning_rate is None or self.learning_rate > 0,
            "--holdout must be at least 0 and below 1": 0 <= (self.holdout or 0) < 1,
            "--seed must be from 0 to 4294967295": 0 <= self.seed < 2**32,
            "--workers must be at least 0": (self.workers or 0) >= 0,
        }
        for rule, holds in valid.items():
            if not holds:
                raise UpdnError(f"{rule}.")


def make_settings(config: str | Path | None = None, **options: Any) -> Settings:
    """Settings from a YAML file, if there is one, and from `options`, which take precedence."""
    from_file = checked_options(read_yaml(config), f"{config}: ") if config else {}
    given = checked_options({name: value for name, value in options.items() if value is not None})
    return Settings(**merge_options(from_file, given))


def merge_options(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers take precedence, field by field within `set`, `objective_set` and `column`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= layer | {name: merged.get(name, {}) | layer[name] for name in layer if isinstance(layer[name], dict)}
    return merged


def checked_options(options: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """`options` under their Python names and converted to their types. YAML reads 2e-4 as text, for one."""
    import msgspec

    types = {option.name: option.type for option in dataclasses.fields(Settings)}
    checked = {}
    for key, value in options.items():
        name = str(key).strip().lower().replace("-", "_")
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
            value = [str(item) for item in (value if isinstance(value, list | tuple) else [value])]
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
