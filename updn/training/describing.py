"""Describe a run: for its public record, which holds no local path, and for telling it from another run."""

import dataclasses
import json
import logging
import platform
import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
import xxhash

from updn.configuration.variants import Variant
from updn.data.batches import Examples
from updn.data.split import fingerprint
from updn.data.training_splits import public_name
from updn.factory.plugins import is_plugin, load_plugin, plugin_hashes
from updn.metrics.results import DataSource
from updn.processes import processes
from updn.runs.record import RUN_VERSION, Environment, RunRecord
from updn.training.arguments import Settings
from updn.training.recipes import Recipe
from updn.training.setups import Saved, StartingPoint

logger = logging.getLogger(__name__)

_PATHS = ("data", "init", "word_vectors", "eval_data", "encoder_name", "extractor")
_NO_EFFECT = ("output", "overwrite", "workers", "log_with", "features", "images", "device", "trust_remote_code")


def describe(
    settings: Settings, variant: Variant, start: StartingPoint, train: Examples, recipe: Recipe, precision: str
) -> RunRecord:
    """The record of a run that is about to train."""
    model, options = start.model, public_options(settings)
    config, store, cut = model.config, train.regions.store, int((train.cut > 0).sum())
    if cut:
        logger.info(
            "%s of the %s training questions are cut to %d tokens (--set max_question_length changes that).",
            *(f"{cut:,}", f"{len(train):,}", config.max_question_length),
        )
    sizes: DataSource = {"questions": len(train), "images": len(train.table["image_id"].unique()), "cut": cut}
    command = ({} if settings.init else {"variant": variant.name}) | options
    return {
        "format_version": RUN_VERSION,
        "variant": variant.name,
        "description": variant.description,
        "model_type": config.model_type,
        "parameters": model.num_parameters(),
        "objective": options.get("objective", settings.objective),
        "plugins": plugin_hashes(settings.variant, settings.objective),
        "seed": settings.seed,
        "recipe": {"name": settings.recipe} | dataclasses.asdict(recipe),
        "options": options,
        "command": train_command({name: value for name, value in command.items() if name != "extractor"}),
        "base_model": data_source(start.base_model) if start.base_model else None,
        "coco_pretrained": config.coco_pretrained,
        "data": data_source(str(settings.data), train.table) | sizes,
        "answers": config.num_labels,
        "max_question_length": config.max_question_length,
        "features": store.origin,
        "store": store.digest,
        "word_vectors": start.word_vectors,
        "environment": environment(train.device, processes().num_processes, precision),
        "training_seconds": 0.0,
        "calibrated": False,
        "verdict": None,
        "splits": {},
    }


def identity(settings: Settings, record: RunRecord, saved: Saved | None) -> dict[str, object]:
    """All that a resumed run must share with the one that it goes on from."""
    weights = xxhash.xxh3_64()
    for weight in saved[0].parameters() if saved else ():
        weights.update(weight.detach().contiguous().numpy().data)
    return {
        "variant": record["options"].get("variant"),
        "recipe": settings.recipe,
        "objective": record["objective"],
        **{name: getattr(settings, name) for name in ("objective_set", "seed", "set")},
        **{name: value for name, value in record["recipe"].items() if name != "name"},
        **{f"the {role}'s plug-in": {"hash": digest} for role, digest in record["plugins"].items()},
        "precision": record["environment"]["precision"],
        "data": {"hash": record["data"]["hash"]},
        "features": {"hash": record["store"]},
        "word_vectors": record["word_vectors"],
        "init": saved and {"hash": weights.hexdigest()},
    }


def data_source(source: str | Path, content: pa.Table | None = None) -> DataSource:
    found: DataSource = {
        "name": public_name(source),
        "hub": "/" in str(source) and not Path(source).expanduser().exists(),
    }
    return found if content is None else found | {"hash": fingerprint(content)}


def public_options(settings: Settings) -> dict[str, Any]:
    """The options that differ from their defaults and affect the result, with paths cut to their last part."""

    def public(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: public(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [public(name, item) for item in value]
        if name in ("variant", "objective") and is_plugin(value):
            return load_plugin(value).name
        value = public_name(value) if name in _PATHS else value
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return {
        option.name: public(option.name, value)
        for option in dataclasses.fields(settings)
        if (value := getattr(settings, option.name)) not in (option.default, [], {}) and option.name not in _NO_EFFECT
    }


def train_command(options: dict[str, Any]) -> str:
    words = ["updn", "train"]
    for name, value in (options | {"features": "features", "output": "run"}).items():
        if value is True:
            words, value = [*words, f"--{name.replace('_', '-')}"], []
        if isinstance(value, dict):
            value = [f"{key}={item if isinstance(item, str) else json.dumps(item)}" for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", f"./{item}" if str(item).startswith("-") else str(item)]
    return shlex.join(words)


def environment(device: torch.device, processes: int, precision: str) -> Environment:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type} ({platform.machine()})"
    versions = {name: version(name) for name in ("updn", "torch", "transformers", "accelerate", "datasets")}
    return {"device": hardware, "processes": processes, "precision": precision, "versions": versions}
