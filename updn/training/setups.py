"""A variant's setup: how its model is created from the training data, its recipe, and how it is fitted.

What differs between variants comes from the variant's row, its config's class and its `HeadSetup`.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from accelerate import Accelerator
from accelerate.utils import set_seed

from updn.configuration.base import WordsConfig
from updn.configuration.origin import Origin
from updn.configuration.variants import VARIANTS, Variant
from updn.data.batches import Examples, image_rows
from updn.data.features.store import FeatureStore
from updn.data.split import Split
from updn.data.tables.finding import is_public
from updn.data.vocabulary import (
    GLOVE,
    SoftTargets,
    answer_vocabulary,
    find_vectors,
    rare_answers,
    read_vectors,
    word_vocabulary,
)
from updn.devices import on_main
from updn.errors import UpdnError, require_known
from updn.factory.creation import load_model, make_config, new_model, resolve_variant
from updn.factory.families import base_model, head_setup
from updn.factory.fine_tuning import retarget
from updn.modeling.base import VqaModel
from updn.modeling.processor import UpdnProcessor, split_words
from updn.runs.folder import RunFolder
from updn.runs.record import WordVectors
from updn.training.arguments import Settings
from updn.training.feed import Feed
from updn.training.loop import Curve, fit
from updn.training.objectives.base import make_objective
from updn.training.recipes import Recipe, named_recipe
from updn.training.step import AnswerTie, Loss, Step

logger = logging.getLogger(__name__)

Kept = dict[str, str | None]  # Each answer, with the answer of the fine-tuned model whose weights it keeps, if any.
STARTING_BIASES = ("prior", "flat", "zero")


@dataclass
class Vectors:
    """What a file of word vectors gives a model."""

    words: dict[str, np.ndarray]  # Of its training words, and of the file's most frequent ones.
    answers: torch.Tensor | None = None  # The mean of each answer's words' vectors.
    record: WordVectors | None = None


def word_vectors(source: str | None, words: list[str], answers: list[str], frequent_words: int) -> Vectors:
    """Read the file `source`. None is GloVe."""
    if source and source.lower() == "none":
        return Vectors({}, record={"name": "none"})
    file = find_vectors(source)
    vectors, width = read_vectors(file, set(words).union(*map(split_words, answers)), frequent_words)
    meanings = [[vectors[word] for word in split_words(answer) if word in vectors] for answer in answers]
    answer_vectors = np.stack([np.mean(found or [np.zeros(width, np.float32)], 0) for found in meanings])
    # Entries such as "," would never come out of the tokenizer. Answers' words are not the model's.
    wanted = {*words, *(word for word in list(vectors)[:frequent_words] if split_words(word) == [word])}
    found = sum(word in vectors for word in words)
    logger.info(f"{found:,} of the {len(words):,} training words have a vector.")
    record: WordVectors = {
        "name": GLOVE if source is None else file.path.name,
        "width": width,
        "found": found,
        "words": len(words),
        "hash": xxhash.xxh3_64_hexdigest(np.stack(list(vectors.values())).data),
    }
    return Vectors(
        {word: vectors[word] for word in vectors if word in wanted}, torch.from_numpy(answer_vectors), record
    )


class Setup:
    """For the variants that are fitted by gradients. A mistake in the settings shows before any data is read."""

    saved: VqaModel | None = None  # The model to fine-tune,
    saved_processor: UpdnProcessor | None = None  # and its processor.

    def __init__(self, settings: Settings):
        self.settings = settings
        self.objective = make_objective(settings.objective, settings.objective_set)
        variant = resolve_variant(settings.variant) if settings.variant else None
        if settings.init:
            if Path(settings.init).expanduser().resolve() == Path(str(settings.output)).expanduser().resolve():
                raise UpdnError("--output must not be the model that --init fine-tunes.")
            self.saved, self.saved_processor = load_model(settings.init, settings.trust_remote_code)
            name = str(self.saved.config.variant)
            if variant and variant.name != name:
                raise UpdnError(f"--init names a {name} model, so --variant can't be {variant.name}.")
            plugin = Variant(name, "plugin", f"{name.rpartition(':')[2]}, a plug-in", built=type(self.saved))
            variant = VARIANTS.get(name, plugin)
        if variant:
            self._choose(variant)

    def use_store(self, store: FeatureStore) -> None:
        """Its features decide the variant, if the settings name none."""
        self.store = store
        if not (self.settings.variant or self.saved):
            self._choose(VARIANTS[default_variant(store.origin)])

    def _choose(self, variant: Variant) -> None:
        self.variant = variant
        base = self.saved.config.to_dict() if self.saved else variant.fields
        # The config before it has met the data.
        self.config = make_config(variant.model_class.config_class, base, self.settings.set)
        self.head = head_setup(self.config)
        # The Hub name or path of the checkpoint that it starts from.
        self.base_model = self.settings.init or base_model(self.config)

    def recipe(self, questions: int) -> Recipe:
        """The recipe that the settings name, for this many questions, without the user's changes."""
        return named_recipe(self.settings.recipe, self.variant, questions, self.head.epochs)

    @torch.no_grad()
    def prepare(self, train: Split, recipe: Recipe) -> None:
        """Make `model` and `processor`, ready to be fitted."""
        own_answers = answer_vocabulary(train.references, recipe.max_answers, recipe.min_answer_count)
        answers = self._with_saved_answers(own_answers, train)
        words = word_vocabulary(train, recipe.min_word_images)
        self.vectors = Vectors({})
        if isinstance(self.config, WordsConfig):
            source = self.settings.word_vectors
            self.vectors = on_main(lambda: word_vectors(source, words, list(answers), recipe.frequent_words))
        self.targets = SoftTargets(train.references, list(answers))

        set_seed(self.settings.seed)
        self.model, self.processor = self._model(train, recipe, answers, [*words, *self.vectors.words])
        self.processor.bundle = (str(self.store.path), {})
        if self.model.uses_boxes and not self.store.has_boxes:
            raise UpdnError(f"This model needs the regions' boxes, and {self.store.path} was imported without them.")
        self.head.read_texts(self.model, self.processor, words, self.saved_processor)
        self._load_vectors()
        self._start_bias(answers)
        self.model.config.estimates_accuracy = self.objective.estimates_accuracy
        self.model.config.rare_answers = rare_answers(train, list(answers), self._safe_answers(own_answers, answers))

    def fit(
        self,
        train: Examples,
        recipe: Recipe,
        precision: str,
        accelerator: Accelerator,
        folder: RunFolder,
        measure: Callable[[], dict[str, float]],
    ) -> Curve:
        """Train `model` in place, from the folder's checkpoint if it has one. It ends as an ordinary model."""
        model = self.model
        feed = Feed(model, train, self.targets, precision, fixed=train.device.type != "cpu")
        self.objective.setup(model, feed.training_set)
        tie = self._answer_tie() if recipe.tie_answers and not self.head.embeds_answers else None
        step = Step(accelerator, Loss(model, self.objective, tie), feed, recipe, precision, self.settings.seed)
        curve = fit(step, folder, train.workers(self.settings.workers), measure)
        if tie is not None:
            tie.fold(model.answer_layer)
        return curve

    def _with_saved_answers(self, answers: list[str], train: Split) -> Kept:
        """The data's answers, and then all others of the saved model."""
        old = self.config.answer_list if self.saved else []
        normalize = train.references.normalize
        known = {normalize(answer): answer for answer in reversed(old)}
        kept = {answer: answer if answer in old else known.get(normalize(answer)) for answer in answers}
        taken = set(kept.values())
        return kept | {answer: answer for answer in old if answer not in taken}

    def _model(self, train: Split, recipe: Recipe, answers: Kept, words: list[str]) -> tuple[VqaModel, UpdnProcessor]:
        """A new model of the variant, or the saved one moved to these answers and words."""
        fields: dict[str, Any] = dict(self.settings.set)
        encoder = getattr(self.saved, "encoder", None)
        if recipe.max_question_length and getattr(encoder, "positions", None) is None:  # A table of them can't grow.
            fields.setdefault("max_question_length", recipe.max_question_length)
        if self.saved and self.saved_processor:
            return retarget(self.saved, self.saved_processor, answers, words, fields)
        if self.vectors.answers is not None:
            fields.setdefault("embedding_size", self.vectors.answers.shape[1])
        images = np.unique(image_rows(train.table, self.store)).tolist()
        return new_model(self.variant, list(answers), self.store.origin, words, fields, self.store, images)

    def _load_vectors(self) -> None:
        tokenizer = self.processor.tokenizer
        known = self.saved_processor.tokenizer.get_vocab() if self.saved_processor else {}
        new = [word for word in self.vectors.words if word not in known]
        if not new:
            return
        embedding = self.model.get_input_embeddings()
        matrix = torch.from_numpy(np.stack([self.vectors.words[word] for word in new]))
        if embedding is None:
            raise UpdnError(
                "The encoder has no embedding called `words` for the word vectors. Pass --word-vectors none."
            )
        if matrix.shape[1] != embedding.embedding_dim:
            raise UpdnError(
                f"The word vectors are {matrix.shape[1]}-d, but embedding_size is {embedding.embedding_dim}. "
                "Pass --word-vectors with a file of that width, or none."
            )
        embedding.weight[tokenizer.convert_tokens_to_ids(new)] = matrix
        if not self.saved:  # A word that the model has never met is most like an average word.
            embedding.weight[tokenizer.unk_token_id] = matrix.mean(0)

    def _start_bias(self, answers: Kept) -> None:
        """Start each new answer at its log-odds, or all at their mean's, which a model would spend epochs learning."""
        choice = self.objective.starting_bias
        require_known("starting_bias", STARTING_BIASES, choice)
        questions = self.targets.shape[0]
        mean = torch.from_numpy(self.targets.mean_by(np.zeros(questions, np.int64))[0])
        if choice == "flat" or self.head.embeds_answers:
            mean = mean.mean().expand_as(mean)
        if choice != "zero":
            new = torch.tensor([old is None for old in answers.values()])
            self.model.answer_layer.bias[new] = mean.logit(eps=0.1 / questions)[new]

    def _safe_answers(self, own: list[str], answers: Kept) -> set[str]:
        """An answer is safe to publish if it is a public set's, or if the fine-tuned model knows it to be common."""
        safe = set(own) if is_public(str(self.settings.data)) else set()
        if self.config.rare_answers is not None:
            rare = {self.config.id2label[place] for place in self.config.rare_answers}
            safe |= {answer for answer, old in answers.items() if old is not None and old not in rare}
        return safe

    @torch.no_grad()
    def _answer_tie(self) -> AnswerTie | None:
        """An answer means the mean of its words' vectors or, to a pretrained encoder, of its pieces' embeddings."""
        model = self.model
        meanings = self.vectors.answers
        embedding = model.get_input_embeddings()
        pretrained = list(model.pretrained_parameters()) or model.frozen_encoder
        if embedding and pretrained and not isinstance(self.config, WordsConfig):
            pieces = self.processor.tokenizer(model.config.answer_list, add_special_tokens=False).input_ids
            meanings = torch.stack([embedding.weight[ids].sum(0) / max(len(ids), 1) for ids in pieces])
        return None if meanings is None else AnswerTie(model.answer_layer, meanings.cpu())


def default_variant(origin: Origin) -> str:
    if "shared" in origin:
        return "grounded"
    logger.info("Training sbert, the best variant for features that have no shared image-text space.")
    return "sbert"
