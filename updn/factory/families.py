"""How each family of encoders is created, and what each kind of head takes from the training data."""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig, LxmertModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import cached_file

from updn.cache import Cache
from updn.configuration.base import TextEncoderConfig, VqaConfig, WordsConfig
from updn.configuration.encoders import UpdnBertConfig, UpdnLxmertConfig, UpdnSbertConfig
from updn.configuration.origin import BOTTOM_UP, DEFAULT_EXTRACTOR, describe_origin
from updn.errors import UpdnError
from updn.modeling.base import VqaModel
from updn.modeling.encoders.lxmert import SHARED_SIZES
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.processor import word_tokenizer

# Word order reaches these models through one table of positions and nothing else.
_ABSOLUTE_POSITIONS = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
_NO_PREFIX = {r"^(?:lxmert|bert)\.": ""}
_ADVICE = "Pass a Hub name or a folder with --set encoder_name=NAME."


def create_with_tokenizer(model_class: type[VqaModel], config: Any, words: Sequence[str]) -> tuple[VqaModel, Any]:
    """A new model, and its tokenizer. A plug-in belongs to the family of the config class that it derives from."""
    if not isinstance(config, TextEncoderConfig):
        tokenizer = add_words(config, word_tokenizer(words), ())
        return model_class.create(config), tokenizer
    source = config.encoder_name
    if isinstance(config, UpdnSbertConfig):
        config.normalize_embeddings = normalizes_sentences(source)
    if isinstance(config, UpdnBertConfig | UpdnSbertConfig):
        config.coco_pretrained = resolve_text_config(config) == "lxmert"
        model = model_class.create(config)
        model.encoder.text.load_state_dict(text_weights(config, model.encoder.text.state_dict()))
    elif isinstance(config, UpdnLxmertConfig):
        model = create_lxmert(model_class, config)
    else:
        model = model_class.create(config)
    with fetching(source):
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if Path(source).exists():  # The config is published, and a path is private.
        config.encoder_name = f"local:{Path(source).resolve().name}"
    return model, tokenizer


def add_words(config: VqaConfig, tokenizer: Any, words: Sequence[str]) -> Any:
    """The tokenizer of a model that also meets `words`. Only an encoder of whole words has a vocabulary to grow."""
    if isinstance(config, WordsConfig):
        known = tokenizer.get_vocab()
        tokenizer = word_tokenizer([*sorted(known, key=known.get), *words])
        config.vocab_size = len(tokenizer)
    return tokenizer


def base_model(config: VqaConfig) -> str | None:
    """The checkpoint that a new model takes weights from."""
    from_scratch = isinstance(config, UpdnLxmertConfig) and config.initialization == "scratch"
    return config.encoder_name if isinstance(config, TextEncoderConfig) and not from_scratch else None


def create_lxmert(model_class: type[VqaModel], config: UpdnLxmertConfig) -> VqaModel:
    """With as much of the checkpoint as `config.initialization` asks for."""
    pretrained = config.initialization == "pretrained"
    if pretrained and config.feature_origin != {"name": BOTTOM_UP, "width": 2048}:
        raise UpdnError(
            f"Pretrained LXMERT needs the 2048-d bottom-up features that it was trained on, not "
            f"{describe_origin(config.feature_origin)}. Import those with `updn features`, or use lxmert-bert-init."
        )
    found = resolve_text_config(config)
    if found != "lxmert" and (pretrained or found != "bert"):
        wanted = "an LXMERT" if pretrained else "a BERT"
        raise UpdnError(f"This variant needs {wanted} checkpoint; {config.encoder_name} is {found!r}.")
    config.coco_pretrained = found == "lxmert" and config.initialization != "scratch"
    model = model_class.create(config)
    if pretrained:  # Every weight but the task heads.
        saved = load_whole(
            LxmertModel.from_pretrained, config.encoder_name, config=model.lxmert.config, key_mapping=_NO_PREFIX
        )
        model.lxmert.load_state_dict(saved.state_dict())
    elif config.initialization == "language":
        model.lxmert.load_state_dict(text_weights(config, model.language_parameters()), strict=False)
    return model


def resolve_text_config(config: TextEncoderConfig) -> str:
    """Fill `config.text_config` from `config.encoder_name`, and return the checkpoint's own model type."""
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
    return found.model_type


def text_weights(config: Any, names: Iterable[str]) -> dict[str, Tensor]:
    """Some weights of `config.encoder_name`, cut to the shape of `config.text_config`."""
    shape = config.text_config
    mapping = _NO_PREFIX if shape.model_type == "bert" else None
    model = load_whole(AutoModel.from_pretrained, config.encoder_name, "pooler", config=shape, key_mapping=mapping)
    weights = model.state_dict()
    return {name: weights[name] for name in names}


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


logger = logging.getLogger(__name__)

EMBEDDINGS_CACHE = "text-embeddings-2"
_PHOTOS = 2000  # Enough for a mean.


class HeadSetup:
    """For a head that learns everything by gradients, as UpDn's and LXMERT's do."""

    epochs = {2000: 20, 15_000: 6, 400_000: 12}  # Of the default recipe, by the number of questions.
    # Whether it scores an answer by its text. It then takes new answers, needs no tie to their word vectors, and
    # starts them all at one bias, so that a rare one can win by its look.
    embeds_answers = False

    def read_photos(self, model: VqaModel, store: Any, images: Sequence[int] | None) -> None:
        """Prepare a new model from the photos at the rows `images` of a feature store, or from all."""

    def read_texts(self, model: VqaModel, processor: Any, words: Sequence[str], before: Any = None) -> None:
        """Prepare the model's answers and the words to keep. `before` is the processor that it was trained with."""


class GroundedSetup(HeadSetup):
    epochs = {250: 20, 1000: 13, 2000: 20, 15_000: 8, 400_000: 12}
    embeds_answers = True

    def read_photos(self, model: VqaModel, store: Any, images: Sequence[int] | None) -> None:
        """Measure what photos have in common."""
        origin = model.config.feature_origin
        if "shared" not in origin:
            raise UpdnError(
                f"A grounded model needs regions in a shared image-text space, which {describe_origin(origin)} lack. "
                "Choose another --variant, or make a store with "
                f"`updn features PHOTOS --extractor {DEFAULT_EXTRACTOR}`."
            )
        if store is None:
            if origin.get("bundled"):
                raise UpdnError(
                    "Pass `store` too: this extractor came from a folder, and the store has the copy of it."
                )
            logger.warning("A grounded model learns better if `create_model` is also given its `store`.")
            return
        centres = model.head.shared.centres
        rows = range(len(store)) if images is None else images
        rows = rows[:: math.ceil(len(rows) / _PHOTOS)]
        total = torch.from_numpy(
            np.stack([store.at(row)[0][:, -centres.shape[1] :] for row in rows]).sum(0, np.float32)
        )
        # Shrunk towards zero, or nothing would be left of a lone photo.
        centres.copy_(torch.stack([total[0], total[1:].mean(0)]) / (len(rows) + 0.5))

    def read_texts(self, model: VqaModel, processor: Any, words: Sequence[str], before: Any = None) -> None:
        """Embed them. The words and the centre of `before` stay."""
        processor.cache = Cache(EMBEDDINGS_CACHE)
        known = before or processor
        answers = model.config.answer_list
        new = [word for word in dict.fromkeys(words) if word not in known.words]
        vectors = processor.from_tower([*new, *answers])
        processor.words = {word: row for row, word in enumerate([*known.words, *new])}
        processor.vectors = torch.cat([known.vectors, vectors[: len(new)]])
        processor.centre = before.centre if before else vectors.float().mean(0)
        model.head.answer_vectors.copy_(processor.embed(answers))


def head_setup(config: VqaConfig) -> HeadSetup:
    return GroundedSetup() if getattr(config, "grounded", False) else HeadSetup()
