"""The model that a run starts from: its variant, its answers and its first weights."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from updn.checkpoints.building import create_model, reads_words
from updn.checkpoints.grounding import is_grounded
from updn.checkpoints.plugin_models import resolve_variant
from updn.checkpoints.plugins import Spec
from updn.checkpoints.retargeting import retarget
from updn.choices import unknown
from updn.configuration.origin import Origin
from updn.configuration.variants import VARIANTS, Variant
from updn.data.features.store import FeatureStore
from updn.data.questions.vocabulary import SoftTargets
from updn.errors import UpdnError
from updn.metrics.references import References
from updn.modeling.base import VqaModel
from updn.modeling.processor import UpdnProcessor
from updn.training.words import Words

logger = logging.getLogger(__name__)

Saved = tuple[VqaModel, UpdnProcessor]
Kept = dict[str, str | None]  # Each answer, with the answer of the fine-tuned model whose weights it keeps, if any.


def default_variant(origin: Origin) -> str:
    if "shared" in origin:
        return "grounded"
    logger.info("Training sbert, the best variant for features that have no shared image-text space.")
    return "sbert"


def saved_variant(model: VqaModel, asked: Spec | None) -> Variant:
    """The variant of a model to fine-tune."""
    name = str(model.config.variant)
    if asked is not None and (other := resolve_variant(asked).name) != name:
        raise UpdnError(f"--init names a {name} model, so --variant can't be {other}.")
    return VARIANTS.get(name) or Variant(name, "plugin", f"{name.rpartition(':')[2]}, a plug-in", built=type(model))


def with_saved_answers(answers: list[str], saved: Saved | None, references: References) -> Kept:
    """The data's answers, and then all others of the saved model."""
    old = list(saved[0].config.id2label.values()) if saved else []
    known = {references.normalize(answer): answer for answer in reversed(old)}
    kept = {answer: answer if answer in old else known.get(references.normalize(answer)) for answer in answers}
    taken = set(kept.values())
    return kept | {answer: answer for answer in old if answer not in taken}


@torch.no_grad()
def starting_model(
    start: Spec | Saved,
    store: FeatureStore,
    images: Sequence[int],
    answers: Kept,
    words: Words,
    fields: Mapping[str, object],
    max_question_length: int | None,
) -> Saved:
    """A new model of a variant, or a saved one moved to these answers and words."""
    length: dict[str, Any] = {"max_question_length": max_question_length} if max_question_length else {}
    chosen: dict[str, Any] = {"grounded_words": words.own, **fields}
    if isinstance(start, tuple):
        if getattr(getattr(start[0], "encoder", None), "positions", None) is None:  # A table of them can't grow.
            chosen = length | chosen
        known_words = set(start[1].tokenizer.get_vocab())
        model, processor = retarget(start[0], start[1], answers, words.words, **chosen)
    else:
        known_words, width = set(), {"embedding_size": words.width} if words.width else {}
        chosen = {**length, **width, **chosen, "store": store, "images": images}
        model, processor = create_model(start, list(answers), store.origin, words.words, **chosen)
    if store.origin.get("bundled"):
        processor.bundle = (str(store.path), {})
    if model.uses_boxes and not store.has_boxes:
        raise UpdnError(f"This model needs the regions' boxes, and {store.path} was imported without them.")
    if new_words := [word for word in words.vectors if word not in known_words]:
        _load_vectors(model, processor, {word: words.vectors[word] for word in new_words}, not known_words)
    return model, processor


def _load_vectors(model: VqaModel, processor: UpdnProcessor, vectors: dict[str, np.ndarray], is_new: bool) -> None:
    embedding, matrix = model.get_input_embeddings(), torch.from_numpy(np.stack(list(vectors.values())))
    if embedding is None:
        raise UpdnError("The encoder has no embedding called `words` for the word vectors. Pass --word-vectors none.")
    if matrix.shape[1] != embedding.embedding_dim:
        raise UpdnError(
            f"The word vectors are {matrix.shape[1]}-d, but the model's embedding_size is {embedding.embedding_dim}. "
            "Pass --word-vectors with a file of that width, or none."
        )
    embedding.weight[processor.tokenizer.convert_tokens_to_ids(list(vectors))] = matrix
    if is_new:  # A word that the model has never met is most like an average word.
        embedding.weight[processor.tokenizer.unk_token_id] = matrix.mean(0)


@torch.no_grad()
def start_bias(model: VqaModel, choice: str, targets: SoftTargets, answers: Kept) -> None:
    """Start each new answer at its log-odds, or all at their mean's, which a model would spend epochs learning."""
    if choice not in (choices := ("prior", "flat", "zero")):
        raise unknown("starting_bias", choice, choices)
    mean = torch.from_numpy(targets.mean_by(np.zeros(targets.shape[0], np.int64))[0])
    if choice == "flat" or is_grounded(model.config):  # There, a rare answer's look must be able to win.
        mean = mean.mean().expand_as(mean)
    new = torch.tensor([old is None and choice != "zero" for old in answers.values()])
    model.answer_layer.bias[new] = mean.logit(eps=0.1 / targets.shape[0])[new]


@torch.no_grad()
def answer_vectors(model: VqaModel, processor: UpdnProcessor, words: Words) -> torch.Tensor | None:
    """What each answer means, as the mean of its words' vectors or of its word pieces' embeddings."""
    if is_grounded(model.config):  # It has a tie of its own.
        return None
    if reads_words(model.config):
        return None if words.answer_vectors is None else torch.from_numpy(words.answer_vectors)
    embedding = model.get_input_embeddings()
    if embedding is None or not (list(model.pretrained_parameters()) or model.frozen_encoder):
        return None
    pieces = processor.tokenizer(list(model.config.id2label.values()), add_special_tokens=False).input_ids
    return torch.stack([embedding.weight[ids].sum(0) / max(len(ids), 1) for ids in pieces])
