"""The record of a run, which becomes `results.json` and the model card. It holds no local path."""

import dataclasses
import json
import platform
import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from updn.data.questions.loading import fingerprint
from updn.data.questions.splits import public_name
from updn.metrics.accuracy import score_table
from updn.metrics.priors import Priors, control_scores
from updn.metrics.references import References
from updn.training.settings import Settings

_PATHS = ("data", "init", "word_vectors", "eval_data", "encoder_name")
_NO_EFFECT = ("output", "overwrite", "workers", "log_with", "features", "images")


def split_entry(table: pa.Table, answers: list[str], priors: Priors | None, coco_pretrained: bool) -> dict[str, Any]:
    """A split's figures, with the controls that belong beside them."""
    references = References.of(table)
    entry = score_table(table, answers, references)
    if priors:
        entry["controls"] = control_scores(table, priors, references)
    return entry | ({"coco_pretrained": True} if coco_pretrained else {})


def data_source(source: str | Path) -> dict[str, Any]:
    return {"name": public_name(source), "hub": "/" in str(source) and not Path(source).expanduser().exists()}


def content_hash(table: pa.Table) -> dict[str, str]:
    return {"hash": fingerprint(table)}


def seen_in_training(table: pa.Table, train: pa.Table) -> int:
    """How many of a split's questions, in the same words and about the same image, the model trained on."""
    pair = ["image_id", "question"]
    return len(table.select(pair).join(train.select(pair), pair, join_type="left semi"))


def public_options(settings: Settings) -> dict[str, Any]:
    """The options that differ from their defaults and affect the result, with paths cut to their last part."""

    def public(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: public(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [public(name, item) for item in value]
        return public_name(value) if name in _PATHS else value

    return {
        option.name: public(option.name, value)
        for option in dataclasses.fields(settings)
        if (value := getattr(settings, option.name)) not in (option.default, [], {}) and option.name not in _NO_EFFECT
    }


def train_command(options: dict[str, Any]) -> str:
    words = ["updn", "train"]
    for name, value in (options | {"features": "features", "output": "run"}).items():
        if isinstance(value, dict):
            value = [f"{key}={item if isinstance(item, str) else json.dumps(item)}" for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", f"./{item}" if str(item).startswith("-") else str(item)]
    return shlex.join(words)


def environment(device: torch.device, processes: int, precision: str) -> dict[str, Any]:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type} ({platform.machine()})"
    versions = {name: version(name) for name in ("updn", "torch", "transformers", "accelerate", "datasets")}
    return {"device": hardware, "processes": processes, "precision": precision, "versions": versions}
