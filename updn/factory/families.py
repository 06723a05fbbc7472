"""How each family of encoders is created, and what each kind of head takes from the training data."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig, LxmertModel, PreTrainedConfig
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


class Family:
    """Encoders that have no vocabulary of their own, and the base of the others."""

    takes_word_vectors = False

    def add_words(self, config: Any, tokenizer: Any, words: Sequence[str]) -> Any:
        """The tokenizer of a model that also meets `words`."""
        return tokenizer

    def create(self, model_class: type[VqaModel], config: Any, words: Sequence[str]) -> tuple[VqaModel, Any]:
        """A new model, and its tokenizer."""
        tokenizer = self.add_words(config, word_tokenizer(words), ())
        return model_class.create(config), tokenizer

    def base_model(self, config: Any) -> str | None:
        """The checkpoint that a new model takes weights from."""
        return None


class WordsFamily(Family):
    """Encoders of whole words."""

    takes_word_vectors = True

    def add_words(self, config: Any, tokenizer: Any, words: Sequence[str]) -> Any:
        known = tokenizer.get_vocab()
        tokenizer = word_tokenizer([*sorted(known, key=known.get), *words])
        config.vocab_size = len(tokenizer)
        return tokenizer


class PiecesFamily(Family):
    """Encoders of the word pieces of the checkpoint `config.encoder_name`."""

    def create(self, model_class: type[VqaModel], config: Any, words: Sequence[str]) -> tuple[VqaModel, Any]:
        model = self.load(model_class, config)
        with fetching(config.encoder_name):
            tokenizer = AutoTokenizer.from_pretrained(config.encoder_name, trust_remote_code=False)
        if Path(config.encoder_name).exists():  # The config is published, and a path is private.
            config.encoder_name = f"local:{Path(config.encoder_name).resolve().name}"
        return model, tokenizer

    def load(self, model_class: type[VqaModel], config: Any) -> VqaModel:
        """A new model, with its weights from the checkpoint."""
        return model_class.create(config)

    def base_model(self, config: Any) -> str | None:
        return config.encoder_name


class BertFamily(PiecesFamily):
    def load(self, model_class: type[VqaModel], config: Any) -> VqaModel:
        config.coco_pretrained = resolve_text_config(config).model_type == "lxmert"
        model = model_class.create(config)
        weights = text_weights(config)
        model.encoder.text.load_state_dict({name: weights[name] for name in model.encoder.text.state_dict()})
        return model


class SbertFamily(BertFamily):
    def load(self, model_class: type[VqaModel], config: Any) -> VqaModel:
        config.normalize_embeddings = normalizes_sentences(config.encoder_name)
        return super().load(model_class, config)


class LxmertFamily(PiecesFamily):
    def load(self, model_class: type[VqaModel], config: Any) -> VqaModel:
        """With as much of the checkpoint as `config.initialization` asks for."""
        pretrained = config.initialization == "pretrained"
        if pretrained and config.feature_origin != {"name": BOTTOM_UP, "width": 2048}:
            raise UpdnError(
                f"Pretrained LXMERT needs the 2048-d bottom-up features that it was trained on, not "
                f"{describe_origin(config.feature_origin)}. Import those with `updn features`, or use lxmert-bert-init."
            )
        found = resolve_text_config(config).model_type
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
            weights = text_weights(config)
            model.lxmert.load_state_dict({name: weights[name] for name in model.language_parameters()}, strict=False)
        return model

    def base_model(self, config: Any) -> str | None:
        return None if config.initialization == "scratch" else config.encoder_name


_FAMILIES = {
    VqaConfig: Family,
    WordsConfig: WordsFamily,
    TextEncoderConfig: PiecesFamily,
    UpdnBertConfig: BertFamily,
    UpdnSbertConfig: SbertFamily,
    UpdnLxmertConfig: LxmertFamily,
}


def family_of(config: VqaConfig) -> Family:
    """A plug-in belongs to the family of the config class that it derives from."""
    return next(_FAMILIES[cls] for cls in type(config).__mro__ if cls in _FAMILIES)()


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
