"""The four recipes: how long to train, with which optimizer, on which answers."""

import math
from dataclasses import dataclass, replace

from updn.configuration.variants import Variant
from updn.training.settings import Settings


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

    def rate_at(self, step: int, steps: int) -> float:
        """The share of the full rate at `step`, counted from 0."""
        rising = math.ceil(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        return (steps - step) / (steps - rising) if self.decay else 1


def resolve_recipe(settings: Settings, variant: Variant, questions: int) -> Recipe:
    """The recipe that `settings` names, for this variant and this many questions, with the user's changes."""
    if settings.recipe == "encoders-paper":
        rate = 2e-5 if variant.encoder in ("bert", "mmt", "lxmert") else 2e-4
        recipe = Recipe(30, 128, rate, max_answers=3000)
    elif settings.recipe == "butd":
        recipe = Recipe(30, 512, 2e-3, optimizer="adamax", weight_decay=0, min_answer_count=9)
    elif settings.recipe == "lxmert":
        epochs = {"lxmert-scratch": 17, "lxmert-bert-init": 10}.get(variant.name, 4)
        recipe = Recipe(epochs, 32, 5e-5, clip=5, warmup=0.1, decay=True, min_answer_count=9)
    else:
        recipe = _default(variant, questions)
    changes = {
        name: getattr(settings, name) for name in ("epochs", "batch_size", "learning_rate", "holdout", "sampling")
    }
    return replace(recipe, **{name: value for name, value in changes.items() if value is not None})


def _default(variant: Variant, questions: int) -> Recipe:
    epochs, batch_size = (20, 32) if questions < 4000 else (6, 128) if questions < 50_000 else (12, 128)
    rate, pretrained_rate = (1e-4, 0.5) if variant.encoder == "lxmert" else (1e-3, 0.05)
    return Recipe(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=rate,
        pretrained_rate=pretrained_rate,
        warmup=0.1,
        decay=True,
        max_answers=3000,
        holdout=0.1,
        sampling="by-image",
        frequent_words=10_000,
        tie_answers=True,
    )
