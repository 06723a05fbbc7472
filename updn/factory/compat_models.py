"""What opens the plug-in models of release 0.2.0. Each has one file, whose class `UpdnPluginModel` is a whole model."""

import re
from typing import Any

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
