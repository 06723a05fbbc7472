"""Keep the text tower's embeddings on disk, so that each is computed once."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
import xxhash
from torch import Tensor
from tqdm.auto import tqdm

from updn.errors import brief
from updn.modeling.grounding.processor import Embed
from updn.modeling.grounding.text_tower import BATCH_SIZE, PROMPT
from updn.outputs import cache_folder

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
