"""Read BERT-like and LXMERT checkpoints. Every rule about their layouts is in this file."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AutoConfig, AutoModel, BertConfig, LxmertModel, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import cached_file

from updn.configuration.base import TextEncoderConfig
from updn.configuration.encoders import UpdnLxmertConfig, UpdnSbertConfig
from updn.configuration.origin import BOTTOM_UP, describe_origin
from updn.errors import UpdnError
from updn.modeling.base import VqaModel
from updn.modeling.encoders.lxmert import SHARED_SIZES
from updn.modeling.pretrained import fetching, load_whole

# Word order reaches these models through one table of positions and nothing else.
_ABSOLUTE_POSITIONS = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
_NO_PREFIX = {r"^(?:lxmert|bert)\.": ""}
_ADVICE = "Pass a Hub name or a folder with --set encoder_name=NAME."


def with_text_encoder(model_class: type[VqaModel], config: TextEncoderConfig) -> VqaModel:
    """A BERT, MMT or SBERT model, with its encoder's weights from `config.encoder_name`."""
    config.coco_pretrained = resolve_text_config(config).model_type == "lxmert"
    if isinstance(config, UpdnSbertConfig):
        config.normalize_embeddings = normalizes_sentences(config.encoder_name)
    model, weights = model_class.create(config), text_weights(config)
    model.encoder.text.load_state_dict({name: weights[name] for name in model.encoder.text.state_dict()})
    return model


def with_lxmert(model_class: type[VqaModel], config: UpdnLxmertConfig) -> VqaModel:
    """An LXMERT model, with as much of `config.encoder_name` as `config.initialization` asks for."""
    pretrained, origin = config.initialization == "pretrained", config.feature_origin
    if pretrained and origin is not None and origin != {"name": BOTTOM_UP, "width": 2048}:
        raise UpdnError(
            f"Pretrained LXMERT needs the 2048-d bottom-up features that it was trained on, not "
            f"{describe_origin(origin)}. Import those with `updn features`, or use lxmert-bert-init."
        )
    found = resolve_text_config(config)
    if found.model_type not in (("lxmert",) if pretrained else ("bert", "lxmert")):
        wanted = "an LXMERT" if pretrained else "a BERT"
        raise UpdnError(f"This variant needs {wanted} checkpoint; {config.encoder_name} is {found.model_type!r}.")
    config.coco_pretrained = found.model_type == "lxmert" and config.initialization != "scratch"
    model = model_class.create(config)
    if pretrained:  # Every weight but the task heads.
        options = {"config": model.lxmert.config, "key_mapping": _NO_PREFIX}
        model.lxmert.load_state_dict(
            load_whole(LxmertModel.from_pretrained, config.encoder_name, **options).state_dict()
        )
    elif config.initialization == "language":
        weights = text_weights(config)
        model.lxmert.load_state_dict({name: weights[name] for name in model.language_parameters()}, strict=False)
    return model


def resolve_text_config(config: TextEncoderConfig) -> PreTrainedConfig:
    """Fill `config.text_config` from `config.encoder_name`, and return the checkpoint's own config."""
    source = config.encoder_name
    with fetching(source, _ADVICE):
        found = AutoConfig.from_pretrained(source, trust_remote_code=False)
    if found.model_type not in (*MODEL_FOR_MASKED_LM_MAPPING_NAMES, "lxmert") or found.is_encoder_decoder:
        raise UpdnError(f"{source} is a {found.model_type!r} model, not a text encoder like BERT.")
    if found.model_type == "lxmert":
        text = BertConfig(num_hidden_layers=found.l_layers, **{name: getattr(found, name) for name in SHARED_SIZES})
    else:
        text = type(found).from_dict(found.to_dict() | {"_name_or_path": "", "dtype": "float32"})
    if (config.num_layers or 0) > text.num_hidden_layers:
        raise UpdnError(
            f"{source} has {text.num_hidden_layers} layers, but this variant keeps {config.num_layers}. "
            "Choose a deeper encoder, or --set num_layers."
        )
    if not getattr(config, "position_embeddings", True) and text.model_type not in _ABSOLUTE_POSITIONS:
        raise UpdnError(
            f"Positions can't be removed from {source}, a {text.model_type!r} model. "
            f"That ablation applies to: {', '.join(_ABSOLUTE_POSITIONS)}."
        )
    positions = text.max_position_embeddings - (text.pad_token_id or 0) * 2
    config.max_question_length = min(config.max_question_length, positions)
    text.num_hidden_layers = config.num_layers or text.num_hidden_layers
    config.text_config = text
    return found


def text_weights(config: Any) -> dict[str, Tensor]:
    """The weights of `config.encoder_name`, cut to the shape of `config.text_config`."""
    shape = type(config.text_config).from_dict(config.text_config.to_dict())
    mapping = _NO_PREFIX if shape.model_type == "bert" else None
    model = load_whole(AutoModel.from_pretrained, config.encoder_name, "pooler", config=shape, key_mapping=mapping)
    return model.state_dict()


def normalizes_sentences(source: str) -> bool:
    """Whether a sentence-transformers checkpoint scales its mean-pooled embedding to length 1."""

    def read(name: str) -> Any:
        with fetching(source, _ADVICE):
            path = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
            return json.loads(Path(path).read_bytes()) if path else []

    # A plain checkpoint lists no modules, and sentence-transformers mean-pools it.
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json")}
    unsupported = sorted(set(modules) - {"Transformer", "Pooling", "Normalize"})
    if "Pooling" in modules:
        pooling = read(f"{modules['Pooling']}/config.json")
        modes = {value if key == "pooling_mode" else key for key, value in pooling.items() if "mode" in key and value}
        unsupported += sorted(modes - {"mean", "pooling_mode_mean_tokens"})
    if unsupported:
        raise UpdnError(f"sbert takes mean-pooled sentence encoders, but {source} uses {', '.join(unsupported)}.")
    return "Normalize" in modules
