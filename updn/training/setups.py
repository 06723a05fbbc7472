"""The words that a model knows, and their first vectors."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash
from accelerate import Accelerator
from accelerate.utils import set_seed

from updn.configuration.origin import Origin
from updn.configuration.variants import VARIANTS, Variant
from updn.data.batches import Examples, image_rows
from updn.data.features.store import FeatureStore
from updn.data.split import Split
from updn.data.vocabulary import (
    GLOVE,
    SoftTargets,
    answer_vocabulary,
    find_vectors,
    is_public,
    rare_answers,
    read_vectors,
    word_vocabulary,
)
from updn.devices import resolve_precision
from updn.errors import UpdnError, unknown
from updn.factory.creation import create_model, reads_words
from updn.factory.fine_tuning import retarget
from updn.factory.grounding import is_grounded
from updn.factory.loading import load_model
from updn.factory.plugin_models import carry_scorer, resolve_variant
from updn.factory.plugins import Spec
from updn.metrics.references import References
from updn.modeling.base import VqaModel
from updn.modeling.processor import UpdnProcessor, split_words
from updn.processes import on_main
from updn.runs.folder import RunFolder
from updn.runs.record import WordVectors
from updn.training.answer_tie import AnswerTie
from updn.training.arguments import Settings
from updn.training.feed import Feed
from updn.training.loop import Curve, fit
from updn.training.objectives.base import Objective
from updn.training.objectives.choosing import make_objective
from updn.training.recipes import Recipe, named_recipe
from updn.training.step import Loss, Step

logger = logging.getLogger(__name__)


@dataclass
class Words:
    words: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)  # Those of them that come from the training questions.
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # Of those words that the file has.
    answer_vectors: np.ndarray | None = None  # The mean of each answer's words' vectors.
    width: int = 0
    record: WordVectors | None = None


def training_words(train: pa.Table, min_images: int) -> list[str]:
    """The words that the questions of at least `min_images` images have, most frequent first."""
    split, questions = cache(split_words), train["question"].to_pylist()
    images: dict[str, set[str]] = defaultdict(set)
    for question, image in zip(questions, train["image_id"].to_pylist(), strict=True):
        for word in split(question):
            if len(images[word]) < min_images:
                images[word].add(image)
    return [word for word in word_vocabulary(questions, split) if len(images[word]) >= min_images]


def with_vectors(words: list[str], source: str | None, answers: list[str], frequent_words: int) -> Words:
    """`words` and the most frequent words of the file `source`, with the vectors that it has. None is GloVe."""
    if (source or GLOVE).lower() == "none":
        return Words(words, words, record={"name": "none"})
    file, wanted = find_vectors(source), set(words)
    vectors, width = read_vectors(file, wanted.union(*map(split_words, answers)), frequent_words)
    meanings = [[vectors[word] for word in split_words(answer) if word in vectors] for answer in answers]
    answer_vectors = np.stack([np.mean(found or [np.zeros(width, np.float32)], 0) for found in meanings])
    # Entries such as "," would never come out of the tokenizer. Answers' words are not the model's.
    frequent = {word for word in list(vectors)[:frequent_words] if split_words(word) == [word]}
    kept = {word: vector for word, vector in vectors.items() if word in wanted or word in frequent}
    found = sum(word in kept for word in words)
    logger.info("%s of the %s training words have a vector.", f"{found:,}", f"{len(words):,}")
    record: WordVectors = {"name": GLOVE if source is None else file.path.name, "width": width, "found": found}
    record |= {"words": len(words), "hash": xxhash.xxh3_64_hexdigest(np.stack(list(vectors.values())).data)}
    return Words(list(dict.fromkeys([*words, *kept])), words, kept, answer_vectors, width, record)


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


def fixed_shapes(device: torch.device) -> bool:
    """Whether to run the plain step, without the CPU's shortcuts."""
    return device.type != "cpu"


@dataclass
class StartingPoint:
    """A model that is ready to be fitted."""

    model: VqaModel
    processor: UpdnProcessor
    targets: SoftTargets
    answer_vectors: torch.Tensor | None
    word_vectors: WordVectors | None
    base_model: str | None  # The Hub name or path of the checkpoint that it starts from.


class Setup:
    """How one variant is created, what it prepares from the training data, its recipe, and how it is fitted."""

    def __init__(self, settings: Settings, objective: Objective, saved: Saved | None, store: FeatureStore):
        self.settings, self.objective, self.saved, self.store = settings, objective, saved, store
        self.start = start = saved or settings.variant or default_variant(store.origin)
        self.variant = saved_variant(start[0], settings.variant) if isinstance(start, tuple) else resolve_variant(start)

    def recipe(self, questions: int) -> Recipe:
        """The recipe that the settings name, for this many questions, without the user's changes."""
        saved, settings = self.saved, self.settings
        grounded = (
            is_grounded(saved[0].config) if saved else self.variant.name == "grounded" or settings.set.get("grounded")
        )
        return named_recipe(settings.recipe, self.variant, questions, bool(grounded))

    def prepare(self, train: Split, recipe: Recipe) -> StartingPoint:
        settings, references = self.settings, train.references
        answers = answer_vocabulary(references, recipe.max_answers, recipe.min_answer_count)
        kept, known = (
            with_saved_answers(answers, self.saved, references),
            training_words(train.table, recipe.min_word_images),
        )
        words = Words(own=known)
        if reads_words(self.variant.model_class.config_class):
            source = settings.word_vectors or self.variant.word_vectors
            words = on_main(lambda: with_vectors(known, source, list(kept), recipe.frequent_words))
        targets = SoftTargets(references, list(kept))
        set_seed(settings.seed)
        images = sorted(set(image_rows(train.table, self.store).tolist()))
        model, processor = starting_model(
            self.start, self.store, images, kept, words, settings.set, recipe.max_question_length
        )
        model.config.estimates_accuracy = self.objective.estimates_accuracy
        model.config.rare_answers = self._rare_answers(train, kept, answers)
        start_bias(model, self.objective.starting_bias, targets, kept)
        meanings = answer_vectors(model, processor, words) if recipe.tie_answers else None
        base = settings.init or settings.set.get("encoder_name") or getattr(model.config, "encoder_name", None)
        from_scratch = not settings.init and getattr(model.config, "initialization", None) == "scratch"
        return StartingPoint(model, processor, targets, meanings, words.record, None if from_scratch else base)

    def fit(
        self,
        start: StartingPoint,
        train: Examples,
        recipe: Recipe,
        accelerator: Accelerator,
        folder: RunFolder,
        measure: Callable[[], dict[str, float]],
    ) -> Curve:
        """Train `start.model` in place, from the folder's checkpoint if it has one. It ends as an ordinary model."""
        model, precision = start.model, resolve_precision(self.settings.precision, train.device)
        feed = Feed(model, train, start.targets, precision, fixed_shapes(train.device))
        self.objective.setup(model, feed.summary(model, precision))
        carry_scorer(model)
        tie = None if start.answer_vectors is None else AnswerTie(model.answer_layer, start.answer_vectors)
        step = Step(accelerator, Loss(model, self.objective, tie), feed, recipe, precision, self.settings.seed)
        curve = fit(step, folder, train.workers(self.settings.workers), measure)
        if tie is not None:
            tie.fold(model.answer_layer)
        return curve

    def _rare_answers(self, train: Split, kept: dict[str, str | None], own: list[str]) -> list[int]:
        """An answer is safe if it is a public set's, or if the fine-tuned model knows it to be common."""
        safe = set(own) if is_public(str(self.settings.data)) else set()
        if self.saved and (before := self.saved[0].config.rare_answers) is not None:
            rare = {self.saved[0].config.id2label[place] for place in before}
            safe |= {answer for answer, old in kept.items() if old is not None and old not in rare}
        return rare_answers(train.table, list(kept), safe=safe)


def choose_setup(settings: Settings, open_store: Callable[[UpdnProcessor | None], FeatureStore]) -> Setup:
    """`open_store` gets the processor of the model to fine-tune. A mistake in the settings shows before that."""
    objective = make_objective(settings.objective, settings.objective_set)
    if (
        settings.init
        and Path(settings.init).expanduser().resolve() == Path(str(settings.output)).expanduser().resolve()
    ):
        raise UpdnError("--output must not be the model that --init fine-tunes.")
    saved = load_model(settings.init, settings.trust_remote_code) if settings.init else None
    if settings.variant and not saved:
        resolve_variant(settings.variant)
    return Setup(settings, objective, saved, open_store(saved and saved[1]))
