"""Create a model of a variant or of a plug-in, or load a saved one."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedConfig
from transformers.utils import cached_file

from updn.cache import Cache
from updn.compat import OLD_PLUGIN_CLASS, old_plugin_file, upgrade_plugin_code
from updn.configuration.base import PLUGIN_TYPE, VqaConfig, WordsConfig
from updn.configuration.origin import Origin
from updn.configuration.variants import VARIANTS, Variant, get_variant
from updn.errors import UpdnError, require_known
from updn.factory.families import EMBEDDINGS_CACHE, create_with_tokenizer, head_setup
from updn.factory.plugins import Spec, accepts, blaming_plugins, class_error, is_plugin, load_plugin, plugin_name
from updn.modeling import MODEL_CLASSES
from updn.modeling.base import UpdnPluginModel, VqaModel, plugin_encoder
from updn.modeling.plugins import Code, class_code, plugin_class, require_trust
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.processor import UpdnProcessor

MAX_QUESTION_LENGTH = 512

# Fields that follow from the data or the checkpoint, and so can't be set.
_DERIVED = {
    "format_version", "variant", "feature_origin", "visual_feat_dim", "coco_pretrained", "vocab_size", "text_config",
    "normalize_embeddings", "plugin", "scorer", "estimates_accuracy", "calibration", "rare_answers",
    *(field.name for field in dataclasses.fields(PreTrainedConfig)),
}  # fmt: skip


def resolve_variant(spec: Spec) -> Variant:
    """A row of the variant table, or the row that a plug-in would have. Its class is that of the files to be saved."""
    if not is_plugin(spec):
        return get_variant(str(spec))
    plugin = load_plugin(spec)
    with blaming_plugins():
        saved = (plugin.code or class_code(plugin.cls)).save_class(plugin_name(spec))
    model_class = plugin_class(saved)
    fields: dict[str, Any] = {}
    if not issubclass(model_class, VqaModel):
        fields = _encoder_arguments(model_class)
        saved["arguments"] = list(fields)
        model_class = UpdnPluginModel
    return Variant(plugin.name, "plugin", f"{saved['name']}, a plug-in", fields | {"plugin": saved}, built=model_class)


def _encoder_arguments(cls: type) -> dict[str, object]:
    """Each argument of an encoder's constructor after the config, with its default."""
    if not issubclass(cls, torch.nn.Module) or hasattr(cls, "estimates_accuracy"):
        raise class_error(cls, "must be an encoder (a torch.nn.Module) or a subclass of updn.modeling.VqaModel.")
    if not accepts(cls, "forward", "input_ids", "attention_mask"):
        raise class_error(cls, "needs `forward(self, input_ids, attention_mask)`.")
    parameters = inspect.signature(cls.__init__).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if len(named) < 2:
        raise class_error(cls, "needs a constructor whose first argument is the config.")
    for one in named[2:]:
        if not isinstance(one.default, int | float | str | tuple | None):
            raise class_error(
                cls, f"needs a default for {one.name} that is a number, text, a tuple, true, false or None."
            )
    return {one.name: one.default for one in named[2:]}


def _check_encoder(config: VqaConfig) -> None:
    """Refuse a plug-in encoder that does not give what the head needs, before the head fails on it."""
    encoder = plugin_encoder(config).eval()
    size = getattr(encoder, "output_size", None)
    if not isinstance(size, int):
        raise class_error(type(encoder), "must set `self.output_size`, the width of what it returns.")
    ids = torch.ones(2, 3, dtype=torch.long)
    shape = tuple(getattr(encoder(ids, ids), "shape", ()))
    if shape != (2, size):
        raise class_error(
            type(encoder), f"must return a tensor of (batch, output_size), here (2, {size}), not {shape}."
        )


def make_config(config_class: Any, base: Mapping[str, Any], overrides: Mapping[str, object]) -> VqaConfig:
    """A config from trusted `base` fields and a user's `overrides`, which are checked by name and type."""
    fields = {**base, **overrides}
    arguments = (base.get("plugin") or {}).get("arguments", [])
    settable = [field.name for field in dataclasses.fields(config_class) if field.name not in _DERIVED] + arguments
    for name, value in overrides.items():
        require_known(f"{config_class.model_type or PLUGIN_TYPE} field", settable, name)
        if isinstance(value, int | float):
            _check_range(name, value)
    for name in arguments:
        _check_argument(name, fields[name], base[name])
    try:
        return config_class(**fields)
    except StrictDataclassError as error:
        raise UpdnError(str(error.__cause__)) from error


def _check_argument(name: str, value: object, default: object) -> None:
    kind = float | int if isinstance(default, float) else type(default)
    if isinstance(default, int | float | str) and not isinstance(value, kind):
        raise UpdnError(f"{name} must be of the type {type(default).__name__}, not {value!r}.")
    if isinstance(value, str) and Path(value).is_absolute():
        raise UpdnError(f"{name} is saved in the model's config, which may be published. Make it a relative path.")


def _check_range(name: str, value: float) -> None:
    if name == "max_question_length" and not 3 <= value <= MAX_QUESTION_LENGTH:
        raise UpdnError(f"max_question_length must be from 3 to {MAX_QUESTION_LENGTH}.")
    if name.endswith(("_size", "_heads", "_layers", "_window")) and value < 1:
        raise UpdnError(f"{name} must be at least 1, not {value}.")
    if name.endswith("dropout") and not 0 <= value < 1:
        raise UpdnError(f"{name} must be at least 0 and below 1, not {value}.")


def labels(answers: Sequence[str]) -> dict[str, object]:
    return {"id2label": dict(enumerate(answers)), "label2id": {answer: i for i, answer in enumerate(answers)}}


def create_model(
    variant: Spec,
    answers: Sequence[str],
    feature_origin: Origin,
    words: Sequence[str] = (),
    *,
    store: Any = None,
    images: Sequence[int] | None = None,
    **fields: object,
) -> tuple[VqaModel, UpdnProcessor]:
    """An untrained model and its processor, with any pretrained layers loaded.

    Args:
        answers: The answer vocabulary.
        feature_origin: A feature store's `origin`.
        words: The vocabulary, for encoders that read whole words. Their vectors start out random.
        store, images: That store, and the rows of the training images in it. A grounded model is centred on them.
        fields: Config fields to change.
    """
    model, processor = new_model(resolve_variant(variant), answers, feature_origin, words, fields, store, images)
    head_setup(model.config).read_texts(model, processor, words)
    return model, processor


def new_model(
    variant: Variant,
    answers: Sequence[str],
    origin: Origin,
    words: Sequence[str],
    fields: Mapping[str, object],
    store: Any,
    images: Sequence[int] | None,
) -> tuple[VqaModel, UpdnProcessor]:
    """`create_model`, before the head has read its texts."""
    derived = {"variant": variant.name, "feature_origin": origin, "visual_feat_dim": origin["width"]}
    config = make_config(variant.model_class.config_class, variant.fields | labels(answers) | derived, fields)
    with blaming_plugins():
        if variant.model_class is UpdnPluginModel:
            _check_encoder(config)
        model, tokenizer = create_with_tokenizer(variant.model_class, config, words)
    processor = model.processor_class(tokenizer, config.max_question_length, origin)
    if store is not None:
        processor.bundle = (str(store.path), {})
    head_setup(config).read_photos(model, store, images)
    return model, processor


def describe_variants() -> list[dict[str, Any]]:
    """Each variant with its size and its papers' figures.

    Parameters are counted at the papers' sizes: 2048-d features, 3,000 answers and 20,000 words.
    """
    rows = []
    for variant in VARIANTS.values():
        with torch.device("meta"):
            model = variant.model_class(variant.model_class.config_class(**variant.fields, num_labels=3000))
        encoder = model.encoder if model.separable else model.lxmert
        words = model.get_input_embeddings()
        table = words.weight.numel() if words and isinstance(model.config, WordsConfig) else 0
        rows.append(
            {
                "name": variant.name,
                "description": variant.description,
                "model_type": model.config.model_type,
                "parameters": model.num_parameters(),
                "encoder_parameters": sum(weight.numel() for weight in encoder.parameters()) - table,
                "paper_tables": variant.paper_tables,
                "paper_figures": variant.paper_figures,
                "coco_pretrained": "lxmert" in getattr(model.config, "encoder_name", ""),
            }
        )
    return rows


def load_model(name: str | Path, trust_remote_code: bool = False) -> tuple[VqaModel, UpdnProcessor]:
    """A saved model and its processor, from a folder or the Hub.

    None of the code saved with it is run, but for a plug-in's, which needs `trust_remote_code`.
    """
    folder = Path(name).expanduser()
    source = str(folder) if folder.exists() else str(name)
    unfinished = (folder / "private").is_dir() and not (folder / "results.json").is_file()
    if unfinished or (folder.exists() and not (folder / "config.json").is_file()):
        raise UpdnError(f"{name} is not a saved model. If its training was interrupted, run that command again.")
    with fetching(source, "Pass a run's folder or a Hub name."):
        fields = PreTrainedConfig.get_config_dict(source)[0]
        old_file = old_plugin_file(fields)
        if old_file:
            require_trust(name, trust_remote_code)
            path = Path(cached_file(source, old_file))
            code = Code(path.stem, {old_file: upgrade_plugin_code(path.read_text("utf-8"))}, "", path.parent)
            plugin = code.save_class(OLD_PLUGIN_CLASS)
            model_class = plugin_class(plugin)
            config = model_class.config_class.from_dict(fields | {"plugin": plugin})
            model = load_whole(model_class.from_pretrained, source, config=config)
        elif fields.get("model_type") in MODEL_CLASSES:
            model_class = MODEL_CLASSES[fields["model_type"]]
            model = load_whole(model_class.from_pretrained, source, trust_remote_code=trust_remote_code)
        else:
            raise UpdnError(f"{name} is not an updn model, or is from a newer updn.")
        processor = model.processor_class.from_pretrained(source, trust_remote_code=False)
    processor.cache = Cache(EMBEDDINGS_CACHE)
    return model, processor
