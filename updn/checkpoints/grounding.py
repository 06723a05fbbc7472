"""Give a grounded model what comes from the text tower and from the training photos."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from updn.checkpoints.text_cache import TextCache
from updn.configuration.base import VqaConfig
from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin
from updn.errors import UpdnError
from updn.modeling.base import VqaModel
from updn.modeling.grounding.processor import GroundedProcessor
from updn.modeling.processor import UpdnProcessor

logger = logging.getLogger(__name__)

_PHOTOS = 2000  # Enough for a mean.


class Store(Protocol):
    """What a new model takes from a feature store."""

    path: Path

    def __len__(self) -> int: ...

    def at(self, row: int) -> tuple[np.ndarray, np.ndarray | None]: ...


def is_grounded(config: VqaConfig) -> bool:
    return getattr(config, "grounded", False)


def require_shared_space(config: VqaConfig) -> None:
    if is_grounded(config) and "shared" not in config.feature_origin:
        raise UpdnError(
            "A grounded model needs regions in a shared image-text space, which "
            f"{describe_origin(config.feature_origin)} lack. Choose another --variant, or make a store with "
            f"`updn features PHOTOS --extractor {DEFAULT_EXTRACTOR}`."
        )


def cache_embeddings(processor: UpdnProcessor) -> UpdnProcessor:
    """Make a grounded processor look in the cache on disk before it loads the text tower."""
    if isinstance(processor, GroundedProcessor) and processor.feature_origin:
        processor.cache = TextCache(processor.feature_origin["revision"])
    return processor


@torch.no_grad()
def ground_texts(
    model: VqaModel, processor: GroundedProcessor, words: Sequence[str], before: GroundedProcessor | None = None
) -> None:
    """Embed the model's answers, and keep the embeddings of `words` in the processor.

    Args:
        before: The processor that the model was trained with. Its words and its centre stay.
    """
    cache_embeddings(processor)
    known, answers = before or processor, list(model.config.id2label.values())
    new = [word for word in dict.fromkeys(words) if word not in known.words]
    vectors = processor.from_tower([*new, *answers])
    processor.words = {word: row for row, word in enumerate([*known.words, *new])}
    processor.vectors = torch.cat([known.vectors, vectors[: len(new)]])
    processor.centre = before.centre if before else vectors.float().mean(0)
    model.head.answer_vectors.copy_(processor.embed(answers))


@torch.no_grad()
def centre_regions(model: VqaModel, store: Store | None, images: Sequence[int] | None = None) -> None:
    """Measure what photos have in common, on those at the rows `images` of a store, or on all."""
    if store is None:
        if model.config.feature_origin.get("bundled"):
            raise UpdnError("Pass `store` too: this extractor came from a folder, and the store has the copy of it.")
        logger.warning("A grounded model learns better if `create_model` is also given its `store`.")
        return
    rows, centres = range(len(store)) if images is None else images, model.head.shared.centres
    rows = rows[:: -(-len(rows) // _PHOTOS)]
    total = torch.from_numpy(np.stack([store.at(row)[0][:, -centres.shape[1] :] for row in rows]).sum(0, np.float32))
    # Shrunk towards zero, or nothing would be left of a lone photo.
    centres.copy_(torch.stack([total[0], total[1:].mean(0)]) / (len(rows) + 0.5))
