"""Make a `PreTrainedModel` and its config from a plug-in, as a module that is saved with the model."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import nn
from transformers.utils import cached_file

import updn
from updn.configuration.base import VqaConfig
from updn.configuration.variants import Variant, get_variant
from updn.errors import UpdnError
from updn.factory.plugin_source import standalone_source
from updn.factory.plugins import Plugin, Spec, is_plugin, load_plugin, run_module
from updn.modeling.base import VqaModel
from updn.modeling.shipping import IMPORT, flat

PLUGIN_TYPE = "updn-plugin"  # The start of each such model's `model_type`, which no installed class has.

_ENCODER = """
from typing import Any

from huggingface_hub.dataclasses import strict
from updn.configuration.base import UpdnConfig, WordsConfig
from updn.modeling.base import UpdnModel


@strict
class UpdnPluginConfig(WordsConfig, UpdnConfig):
    model_type = "MODEL_TYPE"
{fields}

class UpdnPluginModel(UpdnModel):
    config: UpdnPluginConfig

    def __init__(self, config):
        encoder = {name}(config{arguments})
        for module in encoder.modules():  # It keeps its own first weights, and its buffers are saved.
            module._is_hf_initialized = True
            module._non_persistent_buffers_set.clear()
        super().__init__(config, encoder)
"""
_SUBCLASS = """
from huggingface_hub.dataclasses import strict


@strict
class UpdnPluginConfig({name}.config_class):
    model_type = "MODEL_TYPE"


class UpdnPluginModel({name}):
    config: UpdnPluginConfig
"""
_SCORER = """
    def scorer_class(self, name):
        return {name} if name == "{name}" else super().scorer_class(name)
"""


def resolve_variant(spec: Spec) -> Variant:
    """A row of the variant table, or the row that a plug-in would have."""
    if not is_plugin(spec):
        return get_variant(str(spec))
    plugin = load_plugin(spec)
    if issubclass(plugin.cls, VqaModel):
        wrapper = _SUBCLASS.format(name=plugin.cls.__name__)
    elif issubclass(plugin.cls, nn.Module) and not hasattr(plugin.cls, "estimates_accuracy"):
        wrapper = _encoder_wrapper(plugin)
    else:
        raise plugin.error("must be an encoder (a torch.nn.Module) or a subclass of updn.modeling.VqaModel.")
    model_class = _model_class(standalone_source(plugin.cls), wrapper, plugin.cls)
    return Variant(plugin.name, "plugin", f"{plugin.cls.__name__}, a plug-in", built=model_class)


def _fields(plugin: Plugin) -> dict[str, object]:
    """Each argument of an encoder's constructor, after the config, becomes a field of the config."""
    _, *parameters = inspect.signature(plugin.cls.__init__).parameters.values()  # type: ignore[misc]
    if not parameters or parameters[0].kind == inspect.Parameter.VAR_POSITIONAL:
        raise plugin.error("needs a constructor whose first argument is the config.")
    return {one.name: one.default for one in parameters[1:] if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def _encoder_wrapper(plugin: Plugin) -> str:
    fields = _fields(plugin)
    kinds = {bool: "bool", int: "int", float: "float | int", str: "str", type(None): "Any", tuple: "Any"}
    for name, default in fields.items():
        if type(default) not in kinds:
            raise plugin.error(f"needs a default for {name} that is a number, text, a tuple, true, false or None.")
    return _ENCODER.format(
        name=plugin.cls.__name__,
        fields="".join(f"    {name}: {kinds[type(default)]} = {default!r}\n" for name, default in fields.items()),
        arguments="".join(f", {name}=config.{name}" for name in fields),
    )


def _model_class(source: str, wrapper: str, *classes: type) -> type[VqaModel]:
    """The wrapper runs on the user's own `classes`, and is saved after their `source`."""
    digest = xxhash.xxh3_64_hexdigest((source + wrapper).encode())
    wrapper = wrapper.replace("MODEL_TYPE", f"{PLUGIN_TYPE}-{digest}")
    names = {cls.__name__: cls for cls in classes}
    return run_module(f"updn.plugin_{digest}", wrapper, __source__=f"{source}\n\n{wrapper}", **names).UpdnPluginModel


def carry_scorer(model: VqaModel) -> None:
    """If a plug-in has added a scoring head of its own, make the model one that is saved with that head's code."""
    scorer, base = type(getattr(model, "scorer", None)), type(model)
    if model.config.scorer and not scorer.__module__.startswith("updn.modeling."):
        imported = f"from {base.__module__} import {base.__name__}"
        source = f"{getattr(sys.modules[base.__module__], '__source__', imported)}\n\n\n{standalone_source(scorer)}"
        wrapper = _SUBCLASS.format(name=base.__name__) + _SCORER.format(name=scorer.__name__)
        model.__class__ = _model_class(source, wrapper, base, scorer)
        model.config.__class__ = model.config_class


def saved_plugin_class(source: str, fields: dict[str, Any]) -> type[VqaModel]:
    """Run the plug-in of a saved model, on this package's code in place of the copy saved beside it."""
    name = fields["auto_map"]["AutoModelForVisualQuestionAnswering"].partition(".")[0]
    root = Path(updn.__file__).parent
    modules = (".".join(path.relative_to(root.parent).with_suffix("").parts) for path in root.rglob("*.py"))
    ours = {f".{flat(module)}": module for module in modules}
    saved = Path(cached_file(source, f"{name}.py")).read_text("utf-8")
    code = IMPORT.sub(lambda found: f"{found[1]}from {ours.get(found[2], found[2])} {found[3]}", saved)
    return run_module(f"updn.{name}", code, __source__=code).UpdnPluginModel


def check_encoder(spec: Spec, config: VqaConfig) -> None:
    """Refuse a plug-in encoder that does not give what the head needs, before the head fails on it."""
    if is_plugin(spec) and not issubclass((plugin := load_plugin(spec)).cls, VqaModel):
        arguments = {name: getattr(config, name) for name in _fields(plugin)}
        for name, value in arguments.items():
            if isinstance(value, str) and Path(value).is_absolute():
                raise UpdnError(
                    f"{name} is saved in the model's config, which may be published. Make it a relative path."
                )
        build: Callable[..., nn.Module] = plugin.cls
        encoder = build(config, **arguments).eval()
        if not isinstance(size := getattr(encoder, "output_size", None), int):
            raise plugin.error("must set `self.output_size`, the width of what it returns.")
        if not plugin.accepts("forward", "input_ids", "attention_mask"):
            raise plugin.error("needs `forward(self, input_ids, attention_mask)`.")
        ids = torch.ones(2, 3, dtype=torch.long)
        if (shape := tuple(getattr(encoder(ids, ids), "shape", ()))) != (2, size):
            raise plugin.error(f"must return a tensor of (batch, output_size), here (2, {size}), not {shape}.")
