"""Load someone else's checkpoint whole, or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.utils import logging as transformers_logging

from updn.errors import UpdnError, brief


@contextmanager
def fetching(source: str, advice: str = "") -> Iterator[None]:
    """Turn a failure to fetch or parse the model `source` into one message."""
    try:
        yield
    except UpdnError:
        raise
    except Exception as error:  # The Hub client, JSON and safetensors each raise their own kinds.
        raise UpdnError(f"Could not load {source} ({brief(error)}). {advice}".strip()) from error


def load_whole(load: Callable[..., Any], source: str, optional: str | None = None, **options: Any) -> Any:
    """Call a `from_pretrained`, and raise where it would leave a weight random.

    Weights whose name contains `optional` may be missing. Those that the model has no use for are
    expected, so Transformers' report on them is held back.
    """
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        with fetching(source):
            model, report = load(source, output_loading_info=True, **{"dtype": torch.float32} | options)
    finally:
        transformers_logging.set_verbosity(verbosity)
    missing = sorted(key for key in report["missing_keys"] if not (optional and optional in key))
    if missing:
        raise UpdnError(f"{source} lacks {len(missing)} of the model's weights, such as {missing[0]}.")
    return model
