"""Read BERT-like and LXMERT checkpoints. Every rule about their layouts is in this file."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModel, BertConfig, LxmertConfig, LxmertModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import cached_file

from updn.errors import UpdnError
from updn.modeling.pretrained import fetching, load_whole

# Word order reaches these models through one table of positions and nothing else.
_ABSOLUTE_POSITIONS = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
_SHARED_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "max_position_embeddings",
    "type_vocab_size",
)
_NO_PREFIX = {r"^(?:lxmert|bert)\.": ""}
_ADVICE = "Pass a Hub name or a folder with --set encoder_name=NAME."


def resolve_text_config(config: Any) -> Any:
    """Fill `config.text_config` from `config.encoder_name`, and return the checkpoint's own config."""
    source = config.encoder_name
    with fetching(source, _ADVICE):
        found = AutoConfig.from_pretrained(source, trust_remote_code=False)
    if found.model_type not in (*MODEL_FOR_MASKED_LM_MAPPING_NAMES, "lxmert") or found.is_encoder_decoder:
        raise UpdnError(f"{source} is a {found.model_type!r} model, not a text encoder like BERT.")
    if found.model_type == "lxmert":
        text = BertConfig(num_hidden_layers=found.l_layers, **{name: getattr(found, name) for name in _SHARED_SIZES})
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
    if config.max_question_length > text.max_position_embeddings - (text.pad_token_id or 0) * 2:
        raise UpdnError(f"max_question_length is more than {source} has positions for.")
    text.num_hidden_layers = config.num_layers or text.num_hidden_layers
    config.text_config = text
    return found


def text_weights(config: Any) -> dict[str, Any]:
    """The weights of `config.encoder_name`, cut to the shape of `config.text_config`."""
    shape = type(config.text_config).from_dict(config.text_config.to_dict())
    mapping = _NO_PREFIX if shape.model_type == "bert" else None
    model = load_whole(AutoModel.from_pretrained, config.encoder_name, "pooler", config=shape, key_mapping=mapping)
    return model.state_dict()


def lxmert_config(config: Any) -> Any:
    """The Transformers config for the layers of one of our LXMERT models."""
    return LxmertConfig(
        l_layers=config.text_config.num_hidden_layers,
        r_layers=config.vision_layers,
        x_layers=config.cross_layers,
        visual_feat_dim=config.visual_feat_dim,
        **{name: getattr(config.text_config, name) for name in _SHARED_SIZES},
    )


def lxmert_weights(config: Any) -> dict[str, Any]:
    """Every weight of an LXMERT checkpoint but its task heads."""
    options = {"config": lxmert_config(config), "key_mapping": _NO_PREFIX}
    return load_whole(LxmertModel.from_pretrained, config.encoder_name, **options).state_dict()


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
