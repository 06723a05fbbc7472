"""Training as users call it: a run, with its card."""

from pathlib import Path
from typing import Any

from updn.hub_cards.card import render_card
from updn.training.run import run_training
from updn.training.settings import make_settings


def train(config: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Train and score a model, and return what is written to its `results.json`.

    Args:
        config: A YAML file of options.
        options: The fields of `updn.training.Settings`, which are `updn train`'s options.
    """
    return run_training(make_settings(config, **options), render_card)
