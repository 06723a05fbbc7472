"""Bring what older releases stored up to date, as plain dicts. No other module knows their formats.

Release 0.1.0 wrote format version 1, and release 0.2.0 version 2.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from updn.outputs import hashed

Json = dict[str, Any]

REPORT_SIGN = b"<title>Robustness of VQA models</title>"  # Of a report of 0.1.0.
# How a study's files start. Release 0.1.0 did not keep their hashes.
_STUDY_SIGNS = {"csv": b"data,model,figure,seeds,mean,std,base", "md": b"### ", "tex": b"\\centering\\scriptsize\n"}
_IDENTIFYING_OPTIONS = (
    "init", "recipe", "objective", "objective_set", "set", "epochs", "batch_size", "learning_rate", "holdout",
    "sampling", "precision", "word_vectors", "extractor", "column", "skip_bad",
)  # fmt: skip


def run_settings(settings: Json) -> Json:
    """A run's `settings.json`. What an old identity does not tell is left out, and so is never compared."""
    if settings["format_version"] >= 3 or "identity" not in settings:
        return settings
    old = dict(settings["identity"])
    plugins = {role: old.pop(f"the {role}'s plug-in", None) for role in ("variant", "objective")}
    identity = {name: old.pop(name, None) or None for name in ("recipe", "objective", "objective_set", "set")}
    identity = {name: None if value in ("default", "bce") else value for name, value in identity.items()}
    identity |= {
        "seed": old.pop("seed"),
        "data": old.pop("data"),
        "store": old.pop("features"),
        "init weights": old.pop("init", None),
        "word vectors": hashed((old.pop("word_vectors", None) or {}).get("hash")),
        "plug-in code": hashed({role: found["hash"] for role, found in plugins.items() if found}),
    }
    if variant := old.pop("variant", None):
        identity["variant"] = variant
    if old.pop("consistency", None):  # A loss of 0.1.0 that no longer exists.
        identity["objective version"] = 1
    old.pop("precision", None)
    return settings | {"identity": identity | {f"recipe {name}": value for name, value in old.items()}}


def run_record(record: Json, begun: Json) -> Json:
    """A run's `results.json`, given the identity in its settings, or nothing if those are gone."""
    if record["format_version"] >= 3:
        return record
    store = (begun.get("store") or {}).get("hash")
    record = {"description": "", "store": store, "plugins": {}, "calibrated": False, "verdict": None} | record
    changed_loss = record["format_version"] == 1 and (
        record["objective"] != "bce" or "consistency" in record["options"]
    )
    identity = {"variant": record["variant"]} | {name: record["options"].get(name) for name in _IDENTIFYING_OPTIONS}
    identity |= {
        "features": (record["features"] or {}).get("name"),
        "store": hashed(record["store"]),
        "word vectors": hashed((record["word_vectors"] or {}).get("hash")),
        "plug-in code": hashed(record["plugins"]),
        "objective version": 1 if changed_loss else 2,
    }
    if begun.get("init weights"):
        identity["init weights"] = begun["init weights"]
    identity |= {f"recipe {name}": value for name, value in record["recipe"].items() if name != "name"}
    if _left_questions_out(record):
        record["verdict"] = None
        for split in record["splits"].values():
            split.pop("swapped_images", None)
    return record | {"identity": identity}


def run_probes(probes: Json, record: Mapping[str, Any]) -> Json:
    """A run's `probes.json`, or nothing if it has to be probed again."""
    return {} if probes["format_version"] < 3 and _left_questions_out(record) else probes


def _left_questions_out(record: Mapping[str, Any]) -> bool:
    """Verdicts and probes before version 3 counted the questions that a scoring rule leaves out."""
    return any("left_out" in split for split in record["splits"].values())


def has_first_readers(record: Mapping[str, Any]) -> bool:
    """Whether a run's data was read by 0.1.0, which knew an image by its name without folders."""
    return record["format_version"] == 1


def column_readings(record: Mapping[str, Any]) -> list[dict[str, str]]:
    """The ways in which a run may have read its columns, today's first. Release 0.1.0 went by their names alone."""
    if not has_first_readers(record):
        return [{}]
    groups = [{}, {"group": "group"}, {"group": "group_id"}]
    return [group | image for image in ({}, {"image_id": "image_id"}) for group in groups]


def is_same_data(
    record: Mapping[str, Any],
    results: Path,
    sources: Iterable[str],
    sizes: Mapping[str, int],
    accuracy: Callable[[str], float],
) -> bool:
    """Whether data has another hash than a run of 0.1.0 recorded only because the readers have changed.

    So it is if each split has its size, and the files are older than the run or its answers score as they did.
    """
    counts = {name: split["count"] for name, split in record["splits"].items()} | {"train": record["data"]["questions"]}
    if not has_first_readers(record) or any(sizes[name] != count for name, count in counts.items()):
        return False
    paths = [Path(source).expanduser() for source in sources]
    files = [file for path in paths for file in (path, *path.glob("*")) if file.is_file()]
    if all(file.stat().st_mtime <= results.stat().st_mtime for file in files):
        return True
    return all(abs(accuracy(name) - split["accuracy"]) <= 0.1 for name, split in record["splits"].items())


def study_summary(summary: Json) -> Json:
    """A study's JSON file. Under "files", each of its tables has a sign for `updn.outputs.is_ours`."""
    signs = _STUDY_SIGNS if summary["results"] else dict.fromkeys(_STUDY_SIGNS, b"")
    return {"files": signs} | summary | {"results": [{"trained": True} | result for result in summary["results"]]}


def study_folders(summary: Json) -> dict[tuple[str, str], Path]:
    """By data set and model, the folders that 0.1.0 named without their letters other than ASCII."""
    return {
        (result["data"], result["model"]): Path(result["runs"][0]).parent
        for result in summary["results"]
        if result["runs"][0].isascii() and not (result["data"] + result["model"]).isascii()
    }


# A plug-in model of 0.2.0 has one file, in which this class is a whole model.
OLD_PLUGIN_CLASS = "UpdnPluginModel"

# That file imports flat copies of updn's modules. The first pattern that fits a copy's name gives the module's today.
_MODULES = {
    "configuration_(base|origin)": r"configuration.\1",
    "configuration_.*": "configuration.encoders",
    "modeling_encoders_self_attention": "modeling.layers",
    "modeling_encoders_(.*)": r"modeling.encoders.\1",
    "modeling_grounding_(head|space)": "modeling.head",
    "modeling_(grounding_.*|tokenizer)": "modeling.processor",
    "modeling_scorers_.*": "modeling.scorers",
    "modeling_vision_photos": "modeling.photos",
    "modeling_vision_.*": "modeling.extractors",
    "modeling_(.*)": r"modeling.\1",
    "(.*)": r"\1",
}


def old_plugin_file(fields: dict[str, Any]) -> str | None:
    """That file's name, if these are the config's fields of such a model."""
    if not str(fields.get("model_type")).startswith("updn-plugin-"):
        return None
    return fields["auto_map"]["AutoModelForVisualQuestionAnswering"].partition(".")[0] + ".py"


def upgrade_plugin_code(text: str) -> str:
    """That file's text, importing the installed package in place of the copies."""

    def upgrade(found: re.Match[str]) -> str:
        pattern = next(pattern for pattern in _MODULES if re.fullmatch(pattern, found[2]))
        return f"{found[1]}from updn.{re.sub(f'^{pattern}$', _MODULES[pattern], found[2])} "

    return re.sub(r"(?m)^( *)from \.(\w+) ", upgrade, text)
