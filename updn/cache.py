"""The cache on disk: where it is, and the values that are slow to compute."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import xxhash
from tqdm.auto import tqdm

from updn.errors import brief

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Where downloads and derived files are kept: `UPDN_CACHE`, or `updn` in the Hugging Face cache."""
    from huggingface_hub.constants import HF_HOME

    return Path(os.environ.get("UPDN_CACHE") or Path(HF_HOME) / "updn").expanduser()


class Cache:
    """Values that are computed from texts, in `NAME.sqlite`. A text is kept only as a hash.

    A cache that has no name, or can't be used, keeps nothing.
    """

    def __init__(self, name: str | None):
        self.name = name
        self.reused = 0  # How many values were not computed again.

    def values(
        self,
        scope: str,
        texts: Sequence[str],
        compute: Callable[[list[str]], Iterable[bytes]],
        batch_size: int,
        progress: str | None = None,
    ) -> list[bytes]:
        """Each text's value. New ones are saved batch by batch, so an interrupted command loses no work.

        Args:
            scope: All that the values depend on, besides their texts.
            progress: The label of a progress bar.
        """
        keys = {text: xxhash.xxh3_128_digest(f"{scope}\0{text}".encode(errors="replace")) for text in texts}
        rows = self._execute("SELECT value FROM cache WHERE key = ?", [[key] for key in keys.values()])
        found = {text: row[0] for text, row in zip(keys, rows, strict=False) if row}
        self.reused += len(found)
        new = [text for text in keys if text not in found]
        hidden = None if progress and len(new) > batch_size else True
        with tqdm(desc=progress, total=len(new), leave=False, disable=hidden) as bar:
            for start in range(0, len(new), batch_size):
                batch = new[start : start + batch_size]
                found.update(zip(batch, compute(batch), strict=True))
                self._execute("REPLACE INTO cache VALUES (?, ?)", [[keys[text], found[text]] for text in batch])
                bar.update(len(batch))
        return [found[text] for text in texts]

    def _execute(self, statement: str, arguments: list[list[bytes]]) -> list[tuple[bytes] | None]:
        if self.name is None:
            return []
        path = cache_folder() / f"{self.name}.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB)")
                return [database.execute(statement, one).fetchone() for one in arguments]
        except (OSError, sqlite3.Error) as error:
            logger.warning("Working without the cache %s (%s). It is safe to delete.", path, brief(error))
            self.name = None
            return []
