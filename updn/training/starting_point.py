"""The model that a run starts from: its answers, its words and their first weights."""

import logging
from typing import Any

import numpy as np
import torch
import xxhash

from updn.checkpoints.building import create_model, reads_words, retarget
from updn.configuration.variants import Variant
from updn.data.features.store import FeatureStore
from updn.data.questions.vocabulary import SoftTargets, word_vocabulary
from updn.data.questions.word_vectors import GLOVE, find_vectors, read_vectors
from updn.errors import UpdnError
from updn.metrics.normalization import normalize_answer
from updn.modeling.tokenizer import split_words
from updn.training.objectives import OBJECTIVE_CLASSES
from updn.training.recipes import Recipe
from updn.training.settings import Settings

logger = logging.getLogger(__name__)


class Words:
    """The training questions' words and the file's most frequent ones, with the vectors that the file has."""

    def __init__(self, settings: Settings, variant: Variant, recipe: Recipe, questions: list[str], answers: list[str]):
        self.words: list[str] = []
        self.vectors: dict[str, np.ndarray] = {}
        self.answer_vectors: np.ndarray | None = None
        self.width = 0
        self.record: dict[str, Any] | None = None
        if not reads_words(variant.model_class.config_class):
            return
        self.words = word_vocabulary(questions, split_words)
        self.record = {"name": "none"}
        if (settings.word_vectors or GLOVE).lower() != "none":
            file = find_vectors(settings.word_vectors)
            wanted = set(self.words)
            vectors, self.width = read_vectors(file, wanted.union(*map(split_words, answers)), recipe.frequent_words)
            self.answer_vectors = np.stack([_mean(vectors, split_words(answer), self.width) for answer in answers])
            # Entries such as "," would never come out of the tokenizer. Answers' words are not the model's.
            frequent = {word for word in list(vectors)[: recipe.frequent_words] if split_words(word) == [word]}
            self.vectors = {word: vector for word, vector in vectors.items() if word in wanted or word in frequent}
            found = sum(word in self.vectors for word in self.words)
            logger.info("%s of the %s training words have a vector.", f"{found:,}", f"{len(self.words):,}")
            digest = xxhash.xxh3_64_hexdigest(np.stack(list(vectors.values())).data)
            name = GLOVE if settings.word_vectors is None else file.path.name
            self.record = {"name": name, "width": self.width, "found": found, "words": len(self.words), "hash": digest}
            self.words = list(dict.fromkeys([*self.words, *self.vectors]))


def _mean(vectors: dict[str, np.ndarray], words: list[str], width: int) -> np.ndarray:
    return np.mean([vectors[word] for word in words if word in vectors] or [np.zeros(width, np.float32)], 0)


@torch.no_grad()
def answer_vectors(model: Any, processor: Any, words: Words) -> torch.Tensor | None:
    """What each answer means, as the mean of its words' vectors or of its word pieces' embeddings."""
    if reads_words(model.config):
        return None if words.answer_vectors is None else torch.from_numpy(words.answer_vectors)
    if not list(model.pretrained_parameters()) and not model.frozen_encoder:
        return None
    table = model.get_input_embeddings().weight
    pieces = processor.tokenizer(list(model.config.id2label.values()), add_special_tokens=False).input_ids
    return torch.stack([table[ids].sum(0) / max(len(ids), 1) for ids in pieces])


@torch.no_grad()
def starting_model(
    settings: Settings,
    saved: tuple[Any, Any] | None,
    store: FeatureStore,
    answers: list[str],
    targets: SoftTargets,
    words: Words,
) -> tuple[Any, Any]:
    """A new model, or the `saved` one moved to these answers and words."""
    fields, kept, known_words = dict(settings.set), dict.fromkeys(answers), set()
    if saved is None:
        if words.width:
            fields.setdefault("embedding_size", words.width)
        model, processor = create_model(str(settings.variant), answers, store.origin, words.words, **fields)
    else:
        known = {normalize_answer(answer): answer for answer in saved[0].config.id2label.values()}
        kept = {answer: known.get(normalize_answer(answer)) for answer in answers}
        known_words = set(saved[1].tokenizer.get_vocab())
        model, processor = retarget(*saved, kept, words.words, **fields)
    if store.origin.get("bundled"):
        processor.bundle = (str(store.path), {})
    if model.uses_boxes and not store.has_boxes:
        raise UpdnError(f"LXMERT needs the regions' boxes, and {store.path} was imported without them.")

    if words.width and words.width != model.config.embedding_size:
        raise UpdnError(
            f"The word vectors are {words.width}-d, but the model's embedding_size is {model.config.embedding_size}. "
            "Pass --word-vectors with a file of that width, or none."
        )
    if new_words := [word for word in words.vectors if word not in known_words]:
        table, vectors = (model.get_input_embeddings().weight, np.stack([words.vectors[word] for word in new_words]))
        table[processor.tokenizer.convert_tokens_to_ids(new_words)] = torch.from_numpy(vectors)
        if saved is None:  # A word that the model has never met is most like an average word.
            table[processor.tokenizer.unk_token_id] = torch.from_numpy(vectors.mean(0))

    if OBJECTIVE_CLASSES[settings.objective].starts_at_prior:
        # Each new answer starts at its log-odds, which a model would otherwise spend epochs learning.
        mean = torch.from_numpy(targets.mean_by(np.zeros(targets.shape[0], np.int64))[0])
        new = torch.tensor([old is None for old in kept.values()])
        model.answer_layer.bias[new] = mean.logit(eps=0.1 / targets.shape[0])[new]
    return model, processor
