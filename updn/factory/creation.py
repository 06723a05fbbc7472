"""Build an untrained model of a variant."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoTokenizer, PreTrainedConfig

from updn.configuration.base import TextEncoderConfig, VqaConfig, WordsConfig
from updn.configuration.encoders import UpdnBertConfig, UpdnLxmertConfig, UpdnSbertConfig
from updn.configuration.origin import Origin
from updn.configuration.variants import VARIANTS
from updn.errors import UpdnError, unknown
from updn.factory.grounding import Store, centre_regions, ground_texts, require_shared_space
from updn.factory.plugin_models import check_encoder, resolve_variant
from updn.factory.plugins import Spec, blaming_plugins
from updn.factory.text_encoders import with_lxmert, with_text_encoder
from updn.modeling.base import VqaModel
from updn.modeling.grounded_processor import GroundedProcessor
from updn.modeling.pretrained import fetching
from updn.modeling.processor import UpdnProcessor, word_tokenizer

MAX_QUESTION_LENGTH = 512

# Fields that follow from the data or the checkpoint, and so can't be set.
_DERIVED = {"format_version", "variant", "feature_origin", "visual_feat_dim", "coco_pretrained", "vocab_size"}
_DERIVED |= {"text_config", "normalize_embeddings", "scorer", "estimates_accuracy", "calibration", "rare_answers"}
_DERIVED |= {field.name for field in dataclasses.fields(PreTrainedConfig)}


def reads_words(config: VqaConfig | type) -> bool:
    """Whether a config, or config class, has a vocabulary of whole words rather than a checkpoint's pieces."""
    return issubclass(config if isinstance(config, type) else type(config), WordsConfig)


def make_config(
    config_class: type[VqaConfig], base: Mapping[str, object], overrides: Mapping[str, object]
) -> VqaConfig:
    """A config from trusted `base` fields and a user's `overrides`, which are checked by name and type."""
    settable = [field.name for field in dataclasses.fields(config_class) if field.name not in _DERIVED]
    for name, value in overrides.items():
        if isinstance(value, int | float):
            _check_range(name, value)
        if name not in settable:
            raise unknown(f"{re.sub('-[0-9a-f]{16}$', '', config_class.model_type)} field", name, settable)
    try:
        return config_class(**{**base, **overrides})
    except StrictDataclassError as error:
        raise UpdnError(" ".join(str(error).replace("TypeError:", "").split())) from error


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
    store: Store | None = None,
    images: Sequence[int] | None = None,
    grounded_words: Sequence[str] | None = None,
    **fields: object,
) -> tuple[VqaModel, UpdnProcessor]:
    """An untrained model and its processor, with any pretrained layers loaded.

    Args:
        answers: The answer vocabulary.
        feature_origin: A feature store's `origin`.
        words: The vocabulary, for encoders that read whole words. Their vectors start out random.
        store, images: That store, and the rows of the training images in it. A grounded model is centred on them.
        grounded_words: The words whose embeddings a grounded model keeps, if not `words`.
        fields: Config fields to change.
    """
    row = resolve_variant(variant)
    base = row.fields | labels(answers)
    base |= {"variant": row.name, "feature_origin": feature_origin, "visual_feat_dim": feature_origin["width"]}
    config = make_config(row.model_class.config_class, base, fields)
    require_shared_space(config)
    tokenizer = word_tokenizer(words)
    if reads_words(config):
        config.vocab_size = len(tokenizer)
    with blaming_plugins():
        check_encoder(variant, config)
        if isinstance(config, UpdnLxmertConfig):
            model = with_lxmert(row.model_class, config)
        elif isinstance(config, UpdnBertConfig | UpdnSbertConfig):
            model = with_text_encoder(row.model_class, config)
        else:
            model = row.model_class.create(config)
    if isinstance(config, TextEncoderConfig):
        with fetching(config.encoder_name):
            tokenizer = AutoTokenizer.from_pretrained(config.encoder_name, trust_remote_code=False)
        if Path(config.encoder_name).exists():  # The config is published, and a path is private.
            config.encoder_name = f"local:{Path(config.encoder_name).resolve().name}"
    processor = model.processor_class(tokenizer, config.max_question_length, feature_origin)
    if store is not None and feature_origin.get("bundled"):
        processor.bundle = (str(store.path), {})
    if isinstance(processor, GroundedProcessor):
        centre_regions(model, store, images)
        ground_texts(model, processor, words if grounded_words is None else grounded_words)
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
        table = words.weight.numel() if words and reads_words(model.config) else 0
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
