"""The four recipes: how long to train, with which optimizer, on which answers and words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from updn.configuration.variants import Variant


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    pretrained_rate: float = 1  # The rate of layers from another checkpoint, as a multiple of `learning_rate`.
    optimizer: str = "adamw"
    weight_decay: float = 0.01
    clip: float = 0.25  # The largest gradient norm.
    warmup: float = 0  # Share of the steps over which the rate rises from zero.
    decay: bool = False  # Whether the rate then falls linearly to zero.
    max_answers: int | None = None
    min_answer_count: int = 1
    holdout: float = 0  # Share of the training images held out.
    sampling: str = "independent"  # "by-image" batches an image's questions together.
    frequent_words: int = 0  # Words added from the top of the word-vector file.
    tie_answers: bool = False  # Whether answers that mean similar things share what they learn.
    min_word_images: int = 1  # A word is kept if the questions of this many images have it.
    max_question_length: int | None = None  # In place of the variant's own, which is the papers'.

    def rate_at(self, step: int, steps: int) -> float:
        """The share of the full rate at `step`, counted from 0."""
        rising = math.ceil(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        return (steps - step) / (steps - rising) if self.decay else 1


def named_recipe(name: str, variant: Variant, questions: int, epochs: Mapping[int, int]) -> Recipe:
    """A recipe, for this variant and this many questions. `epochs` has the default recipe's, by number of questions."""
    if name == "encoders-paper":
        return Recipe(30, 128, variant.paper_rate, max_answers=3000)
    if name == "butd":
        return Recipe(30, 512, 2e-3, optimizer="adamax", weight_decay=0, min_answer_count=9)
    if name == "lxmert":
        return Recipe(variant.lxmert_epochs, 32, 5e-5, clip=5, warmup=0.1, decay=True, min_answer_count=9)
    return Recipe(
        epochs=_between(questions, epochs),
        batch_size=_between(questions, {2000: 32, 15_000: 128}),
        learning_rate=variant.rate,
        pretrained_rate=variant.pretrained_rate,
        warmup=0.1,
        decay=True,
        max_answers=3000,
        holdout=0.1,
        sampling="by-image",
        frequent_words=10_000,
        tie_answers=True,
        min_word_images=2,  # A word that only one image has may be a name, and the vocabulary is published.
        max_question_length=256,
    )


def _between(questions: int, values: Mapping[int, int]) -> int:
    """The value for this many questions: on a straight line, in logarithms, between the nearest that are listed."""
    return round(math.exp(np.interp(math.log(questions), np.log(list(values)), np.log(list(values.values())))))
