"""Options that hold sweeps, and the settings that they stand for."""

import dataclasses
import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from updn.configuration.variants import get_variant
from updn.data.training_splits import public_name
from updn.errors import UpdnError, unknown
from updn.factory.plugins import is_plugin, plugin_name
from updn.training.arguments import Settings, checked_options, merge_options

Options = dict[str, Any]  # Of `updn train`, by name.

_MOST_SETTINGS = 1000  # Of one model's grid.
_TAKE_LISTS = {option.name for option in dataclasses.fields(Settings) if option.type == list[str]}
_SWEPT_WITHIN = ("set", "objective_set")


def merged(*layers: Options) -> Options:
    """`merge_options`, for options that may still hold sweeps."""
    for name, value in (pair for layer in layers for pair in layer.items()):
        if name in (*_SWEPT_WITHIN, "column") and not isinstance(value, Mapping):
            raise UpdnError(f"`{name}` takes fields and their values, such as {name}: {{field: value}}, not {value!r}.")
    return merge_options(*layers)


def grid(options: Options) -> list[tuple[dict[str, Any], Options]]:
    """Each setting of the sweeps in `options`: what sets it apart from the others, and all its options, checked."""
    axes: dict[tuple[str, str | None], list[Any]] = {}
    for name, value in options.items():
        if name in _SWEPT_WITHIN:
            axes |= {(name, key): list(one) for key, one in value.items() if isinstance(one, list | tuple)}
        elif isinstance(value, list | tuple) and name not in _TAKE_LISTS:
            axes[name, None] = list(value)
    if empty := [key or name for (name, key), values in axes.items() if not values]:
        raise UpdnError(f"The list of values for {empty[0]} is empty.")
    points = list(itertools.islice(itertools.product(*axes.values()), _MOST_SETTINGS + 1))
    if len(points) > _MOST_SETTINGS:
        raise UpdnError(f"A model's grid may have up to {_MOST_SETTINGS:,} settings.")
    settings = []
    for point in points:
        layers = [{name: {key: value} if key else value} for (name, key), value in zip(axes, point, strict=True)]
        checked = checked_options(merge_options(options, *layers))
        if (variant := checked.get("variant")) and not is_plugin(variant):
            get_variant(variant)
        setting = {key or name: _public(checked[name][key] if key else checked.get(name)) for name, key in axes}
        settings.append((setting, checked))
    if twice := repeated([setting_name(setting).lower() for setting, _ in settings]):
        raise UpdnError(f"Two settings of a grid are both called {setting_name(settings[twice][0])}.")
    return settings


def setting_name(setting: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in setting.items()
    )


def share_constants(runs: list[Options], own: list[frozenset[str]]) -> None:
    """Leave in each run's `objective_set` the constants that its objective has, and those that are its `own`."""
    from updn.training.objectives.choosing import objective_fields

    known: set[str] = set()
    asked = {name for options in runs for name in options.get("objective_set", {})}
    for options, kept in zip(runs, own, strict=True) if asked else []:
        objectives = given if isinstance(given := options.get("objective", "bce"), list | tuple) else [given]
        fields = {name for one in objectives for name in objective_fields(one)}
        options["objective_set"] = {
            k: value for k, value in options.get("objective_set", {}).items() if k in fields | kept
        }
        known |= fields
    if strangers := asked - known:
        raise unknown("constant of the study's objectives", min(strangers), sorted(known))


def repeated(names: list[str]) -> int | None:
    """The place of the first name that came before."""
    return next((place for place, name in enumerate(names) if name in names[:place]), None)


def _public(value: Any) -> Any:
    if isinstance(value, type) or (isinstance(value, str) and re.search(r":\w+$", value)):
        return plugin_name(value)
    return public_name(value) if isinstance(value, str) else value
