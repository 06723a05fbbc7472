"""Keep the text tower's embeddings on disk, so that each is computed once."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
import xxhash
from torch import Tensor
from tqdm.auto import tqdm

from updn.cache import cache_folder
from updn.configuration.base import VqaConfig
from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin
from updn.errors import UpdnError, brief
from updn.modeling.base import VqaModel
from updn.modeling.grounded_processor import BATCH_SIZE, PROMPT, Embed, GroundedProcessor
from updn.modeling.processor import UpdnProcessor

logger = logging.getLogger(__name__)

CACHE_FILE = "text-embeddings-1.sqlite"


@dataclass(frozen=True)
class TextCache:
    """A text is kept only as a hash. Each batch is written at once, so an interrupted command loses no work."""

    revision: str  # Of the tower.

    def __call__(self, texts: Sequence[str], embed: Embed) -> Tensor:
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(cache_folder() / CACHE_FILE, timeout=60)) as database:
                return self._through(database, texts, embed)
        except (OSError, sqlite3.Error) as error:
            logger.warning(
                "Embeddings are not cached: %s can't be used (%s).", cache_folder() / CACHE_FILE, brief(error)
            )
            return embed(texts)

    def _through(self, database: sqlite3.Connection, texts: Sequence[str], embed: Embed) -> Tensor:
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        keys = {text: self._key(text) for text in texts}
        query = "SELECT vector FROM vectors WHERE key = ?"
        found = {text: row[0] for text, key in keys.items() if (row := database.execute(query, [key]).fetchone())}
        new = [text for text in keys if text not in found]
        hidden = None if len(new) > BATCH_SIZE else True
        with tqdm(desc="embedding words", total=len(new), unit=" words", leave=False, disable=hidden) as bar:
            for start in range(0, len(new), BATCH_SIZE):
                batch = new[start : start + BATCH_SIZE]
                found |= zip(batch, (vector.tobytes() for vector in embed(batch).numpy()), strict=True)
                with database:
                    database.executemany(
                        "REPLACE INTO vectors VALUES (?, ?)", [(keys[one], found[one]) for one in batch]
                    )
                bar.update(len(batch))
        return torch.from_numpy(np.stack([np.frombuffer(found[text], np.float16) for text in texts]))

    def _key(self, text: str) -> bytes:
        return xxhash.xxh3_128_digest(f"{self.revision} {PROMPT.format(text.lower())}".encode(errors="replace"))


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
