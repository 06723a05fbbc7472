"""What each kind of head takes from the training data. The grounded one is centred on it, and embeds its texts."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from updn.cache import Cache
from updn.configuration.base import VqaConfig
from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin
from updn.errors import UpdnError
from updn.modeling.base import VqaModel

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
        answers = list(model.config.id2label.values())
        new = [word for word in dict.fromkeys(words) if word not in known.words]
        vectors = processor.from_tower([*new, *answers])
        processor.words = {word: row for row, word in enumerate([*known.words, *new])}
        processor.vectors = torch.cat([known.vectors, vectors[: len(new)]])
        processor.centre = before.centre if before else vectors.float().mean(0)
        model.head.answer_vectors.copy_(processor.embed(answers))


def head_setup(config: VqaConfig) -> HeadSetup:
    return GroundedSetup() if getattr(config, "grounded", False) else HeadSetup()
