"""Build a variant, open a saved model, and move one to new words and answers."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoTokenizer, PreTrainedConfig

from updn.configuration.base import TextEncoderConfig, WordsConfig
from updn.configuration.origin import Origin
from updn.configuration.variants import VARIANTS, get_variant
from updn.errors import UpdnError, unknown
from updn.modeling.layers import assign_weight
from updn.modeling.pretrained import fetching
from updn.modeling.processor import UpdnProcessor
from updn.modeling.tokenizer import word_tokenizer

# Fields that follow from the data or the checkpoint, and so can't be set.
_DERIVED = {"format_version", "variant", "feature_origin", "visual_feat_dim", "coco_pretrained", "vocab_size"}
_DERIVED |= {"text_config", "normalize_embeddings"} | {field.name for field in dataclasses.fields(PreTrainedConfig)}


def reads_words(config: Any) -> bool:
    """Whether a config, or config class, has a vocabulary of whole words rather than a checkpoint's pieces."""
    return issubclass(config if isinstance(config, type) else type(config), WordsConfig)


def make_config(config_class: Any, base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Any:
    """A config from trusted `base` fields and a user's `overrides`, which are checked by name and type."""
    settable = [field.name for field in dataclasses.fields(config_class) if field.name not in _DERIVED]
    for name in overrides:
        if name not in settable:
            raise unknown(f"{config_class.model_type} field", name, settable)
    try:
        return config_class(**{**base, **overrides})
    except StrictDataclassError as error:
        raise UpdnError(" ".join(str(error).replace("TypeError:", "").split())) from error


def _labels(answers: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(answers)), "label2id": {answer: i for i, answer in enumerate(answers)}}


def create_model(
    variant: str, answers: Sequence[str], feature_origin: Origin, words: Sequence[str] = (), **fields: Any
) -> tuple[Any, UpdnProcessor]:
    """An untrained model and its processor, with any pretrained layers loaded.

    Args:
        answers: The answer vocabulary.
        feature_origin: A feature store's `origin`.
        words: The vocabulary, for encoders that read whole words. Their vectors start out random.
        fields: Config fields to change.
    """
    row = get_variant(variant)
    model_class = row.model_class
    base = row.fields | _labels(answers)
    base |= {"variant": variant, "feature_origin": feature_origin, "visual_feat_dim": feature_origin["width"]}
    config = make_config(model_class.config_class, base, fields)
    if reads_words(config):
        tokenizer = word_tokenizer(words)
        config.vocab_size = len(tokenizer)
    model = model_class.create(config)
    if isinstance(config, TextEncoderConfig):
        with fetching(config.encoder_name):
            tokenizer = AutoTokenizer.from_pretrained(config.encoder_name, trust_remote_code=False)
        if Path(config.encoder_name).exists():  # The config is published, and a path is private.
            config.encoder_name = f"local:{Path(config.encoder_name).resolve().name}"
    return model, UpdnProcessor(tokenizer, config.max_question_length, feature_origin)


@torch.no_grad()
def retarget(
    model: Any, processor: UpdnProcessor, answers: Mapping[str, str | None], words: Sequence[str], **fields: Any
) -> tuple[Any, UpdnProcessor]:
    """A copy of a model for a new data set. New answers and words start as they would in a new model.

    Args:
        answers: Each answer of the new vocabulary, with the model's answer whose weights it keeps, if any.
        words: Words to add to the model's own.
        fields: Config fields to change. They must leave the weights' shapes as they are.
    """
    base, tokenizer = model.config.to_dict() | _labels(list(answers)), processor.tokenizer
    if reads_words(model.config):
        known = tokenizer.get_vocab()
        tokenizer = word_tokenizer([*sorted(known, key=known.get), *words])
        base["vocab_size"] = len(tokenizer)
    discarding = UpdnError(f"Setting {', '.join(fields)} would discard trained weights. Leave it out with --init.")
    new = type(model)(make_config(type(model.config), base, fields))

    old_layer, new_layer = model.answer_layer, new.answer_layer
    if "encoder_name" in fields or old_layer.weight.shape[1] != new_layer.weight.shape[1]:
        raise discarding
    rows = [row for row, old in enumerate(answers.values()) if old is not None]
    old_rows = [model.config.label2id[old] for old in answers.values() if old is not None]
    weight = new_layer.weight.clone()
    weight[rows], new_layer.bias[rows] = old_layer.weight[old_rows], old_layer.bias[old_rows]
    assign_weight(new_layer, weight)

    old_weights, new_weights = dict(model.named_parameters()), dict(new.named_parameters())
    for name in sorted(old_weights.keys() | new_weights.keys()):
        old, target = old_weights.get(name), new_weights.get(name)
        if any(target is weight for weight in new_layer.parameters()):
            continue
        if old is not None and target is not None and target is new.get_input_embeddings().weight:
            target = target[: len(old)]
        if old is None or target is None or old.shape != target.shape:
            raise discarding
        target.copy_(old)
    moved = UpdnProcessor(tokenizer, new.config.max_question_length, processor.feature_origin)
    moved.bundle = processor.bundle
    return new, moved


def describe_variants() -> list[dict[str, Any]]:
    """Each variant with its size and its papers' figures.

    Parameters are counted at the papers' sizes: 2048-d features, 3,000 answers and 20,000 words.
    """
    rows = []
    for variant in VARIANTS.values():
        with torch.device("meta"):
            model = variant.model_class(variant.model_class.config_class(**variant.fields, num_labels=3000))
        encoder = model.encoder if model.separable else model.lxmert
        table = model.get_input_embeddings().weight.numel() if reads_words(model.config) else 0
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
