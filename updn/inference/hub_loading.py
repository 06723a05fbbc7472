"""Load someone else's model, and tell how it answers."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForImageTextToText, AutoModelForVisualQuestionAnswering, AutoProcessor
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING_NAMES,
)
from transformers.utils import cached_file

from updn.devices import resolve_precision
from updn.errors import UpdnError
from updn.inference.generation import Blip, Chat, Generator
from updn.inference.hub_answerer import Classifier, HubAnswerer
from updn.inference.shortcuts import DTYPES
from updn.modeling.pretrained import fetching, load_whole

_AUTO_CLASSES = {
    AutoModelForVisualQuestionAnswering: MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING_NAMES,
    AutoModelForImageTextToText: MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}


def open_hub_model(
    source: str, config: dict[str, Any], device: torch.device, precision: str | None, trust_remote_code: bool
) -> HubAnswerer:
    precision = resolve_precision(precision or "auto", device)
    with fetching(source):
        model_type = config.get("model_type")
        code = config.get("auto_map", {})
        auto = next((one for one, types in _AUTO_CLASSES.items() if model_type in types or one.__name__ in code), None)
        if auto is None:
            raise UpdnError(f"{source} is a {model_type!r} model, which does not answer questions about photos.")
        if model_type not in _AUTO_CLASSES[auto] and not trust_remote_code:
            raise UpdnError(f"{source} comes with code of its own. If you trust it, pass --trust-remote-code.")
        processor = AutoProcessor.from_pretrained(source, trust_remote_code=trust_remote_code)
        folder = Path(cached_file(source, "config.json")).parent
    dtype = DTYPES[precision]

    def load(name: str, **options: object) -> object:
        return auto.from_pretrained(name, **options | {"dtype": dtype})

    model = load_whole(load, source, trust_remote_code=trust_remote_code).to(device)
    kind: type[HubAnswerer]
    if not hasattr(model, "generate"):
        kind = Classifier
    elif model_type == "blip":
        kind = Blip
    else:
        kind = Chat if getattr(processor, "chat_template", None) else Generator
    if Path(source).is_dir():
        files = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.iterdir())
        name, content = folder.resolve().name, repr(files)
    else:
        name, content = source, folder.name  # A Hub snapshot's folder is named by its commit.
    return kind(name, f"{content} {device.type} {precision} {transformers.__version__}", model, processor)
