"""Describe a run from its settings: its public options, its command and its identity. None holds a local path."""

import dataclasses
import json
import platform
import shlex
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import xxhash

from updn.data.files import list_files
from updn.devices import processes
from updn.errors import UpdnError
from updn.factory.plugins import is_plugin, load_plugin, plugin_hashes
from updn.metrics.results import DataSource
from updn.modeling.base import VqaModel
from updn.outputs import hashed
from updn.runs.record import RunIdentity
from updn.sources import Source, each, local_path, public_name
from updn.training.arguments import Settings

_PATHS = ("data", "init", "word_vectors", "eval_data", "encoder_name", "extractor")
_NO_EFFECT = ("output", "overwrite", "workers", "log_with", "features", "images", "device", "trust_remote_code")


def public_options(settings: Settings) -> dict[str, Any]:
    """The options that differ from their defaults and affect the result, with paths cut to their last part."""
    options = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if value not in (field.default, [], {}) and field.name not in _NO_EFFECT:
            options[field.name] = _public(field.name, value)
    return options


def _public(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(name, item) for item in value]
    if name in ("variant", "objective") and is_plugin(value):
        return load_plugin(value).name
    if name in _PATHS:
        value = public_name(value)
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def planned_identity(settings: Settings, init: VqaModel | None) -> RunIdentity:
    """The part of a run's identity that is known without its data. `init` is the model that it fine-tunes."""
    options = public_options(settings)
    passed_over = (*_NO_EFFECT, "seed", "data", "eval_data", "variant")
    identity = RunIdentity({name: options.get(name) for name in vars(settings) if name not in passed_over})
    if "variant" in options:
        identity["variant"] = options["variant"]
    identity["plug-in code"] = hashed(plugin_hashes(settings.variant, settings.objective))
    if not settings.init:
        identity["init weights"] = None
    elif init is not None:
        weights = xxhash.xxh3_64()
        for weight in init.parameters():
            weights.update(weight.detach().contiguous().numpy().data)
        identity["init weights"] = hashed(weights.hexdigest())
    for name, path in ("word vectors file", settings.word_vectors), ("encoder", settings.set.get("encoder_name")):
        with suppress(UpdnError):  # It is a Hub name, or it is gone.
            files = [file for file in list_files(str(path)) if file.suffix != ".md"] if path else []
            identity[name] = hashed([file.version() for file in files])
    return identity


def data_source(source: Source) -> DataSource:
    return {"name": public_name(source), "hub": "/" in str(source) and not local_path(source)}


def train_command(options: dict[str, Any]) -> str:
    """The command that repeats a run, once its features are in the store `features`."""
    words = ["updn", "train"]
    for name, value in (options | {"features": "features", "output": "run"}).items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            value = [f"{key}={item if isinstance(item, str) else json.dumps(item)}" for key, item in value.items()]
        if value is True:
            words.append(flag)
        elif name != "extractor":
            for item in each(value):
                words += [flag, f"./{item}" if str(item).startswith("-") else str(item)]
    return shlex.join(words)


def environment(device: torch.device, precision: str) -> dict[str, Any]:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type} ({platform.machine()})"
    versions = {name: version(name) for name in ("updn", "torch", "transformers", "accelerate", "datasets")}
    return {"device": hardware, "processes": processes().num_processes, "precision": precision, "versions": versions}
