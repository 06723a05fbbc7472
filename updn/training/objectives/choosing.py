"""Turn `--objective` and `--objective-set` into an objective."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import msgspec

from updn.errors import UpdnError, unknown
from updn.factory.plugins import Spec, accepts, blaming_plugins, class_error, is_plugin, load_plugin, plugin_name
from updn.training.objectives import OBJECTIVES
from updn.training.objectives.base import Objective

Constant = bool | int | float | str


def objective_class(spec: Spec) -> type[Objective]:
    if is_plugin(spec):
        cls = load_plugin(spec).cls if isinstance(spec, str) else spec
        if not issubclass(cls, Objective):
            raise class_error(cls, "must be a subclass of updn.Objective.")
        if not accepts(cls, "forward", "model", "batch") or not accepts(cls, "__init__"):
            raise class_error(
                cls, "needs `forward(self, model, batch)`, and makes its layers in `setup`, not `__init__`."
            )
        return cls
    if spec not in OBJECTIVES:
        raise unknown("objective", spec, [*OBJECTIVES, "FILE.py:CLASS"])
    module, _, name = OBJECTIVES[str(spec)].partition(":")
    return getattr(import_module(f"updn.training.objectives.{module}"), name)


def objective_fields(spec: Spec) -> dict[str, Constant]:
    """An objective's constants, with their defaults."""
    owners = [cls for cls in reversed(objective_class(spec).__mro__) if issubclass(cls, Objective)]
    members = {name: value for cls in owners for name, value in vars(cls).items() if not name.startswith("_")}
    return {name: value for name, value in members.items() if isinstance(value, Constant)}


def make_objective(spec: Spec, constants: Mapping[str, object]) -> Objective:
    cls = objective_class(spec)
    defaults = objective_fields(spec)
    hints = {name: hint for owner in cls.__mro__[::-1] for name, hint in vars(owner).get("__annotations__", {}).items()}
    objective = cls.__new__(cls)
    for name, value in constants.items():
        if name not in defaults:
            raise unknown(f"constant of {plugin_name(spec)}", name, defaults)
        kind: Any = type(defaults[name])
        if kind is int and hints.get(name) not in (int, "int"):  # As in `power: float = 2`.
            kind = int | float
        try:
            vars(objective)[name] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise UpdnError(f"{name} of {plugin_name(spec)} can't be {value!r}: {error}.") from None
    with blaming_plugins():
        objective.__init__()  # type: ignore[misc]  # After the constants, which a constructor may read.
    return objective
