"""A slow model's answers, kept as they come, so that an interrupted job goes on where it stopped."""

import json
import sqlite3
from collections.abc import Iterable
from typing import Self

import xxhash
from PIL import Image

from updn.errors import UpdnError, brief
from updn.outputs import cache_folder

MEMORY_VERSION = 1

Ranked = list[tuple[str, float]]


class Memory:
    """Answers by the hash of their photo's pixels and their question. With no `job`, nothing goes to disk.

    Args:
        job: Everything else that the answers depend on, as JSON.
    """

    def __init__(self, job: object):
        self.recalled, self._photo, self._path = 0, b"", ":memory:"
        if job is not None:
            folder = cache_folder() / "answers"
            folder.mkdir(parents=True, exist_ok=True)
            self._path = str(folder / f"{xxhash.xxh3_128_hexdigest(json.dumps([MEMORY_VERSION, job]).encode())}.db")

    def __enter__(self) -> Self:
        try:
            self._database = sqlite3.connect(self._path, timeout=60)
            self._database.execute("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, ranked TEXT)")
        except sqlite3.Error as error:
            raise self._error(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.Error):
            raise self._error(error) from error

    def _error(self, error: sqlite3.Error) -> UpdnError:
        return UpdnError(f"Could not use the saved answers in {self._path} ({brief(error)}). It is safe to delete.")

    def _key(self, question: str) -> bytes:
        return xxhash.xxh3_128_digest(self._photo + question.encode())

    def recall(self, photo: Image.Image, questions: Iterable[str]) -> dict[str, Ranked]:
        """Turn to a photo, and give the answers that it has already."""
        self._photo = xxhash.xxh3_128_digest(photo.tobytes(), seed=photo.width)
        query = "SELECT ranked FROM answers WHERE key = ?"
        rows = {text: self._database.execute(query, [self._key(text)]).fetchone() for text in questions}
        known = {text: json.loads(row[0]) for text, row in rows.items() if row}
        self.recalled += len(known)
        return known

    def keep(self, answers: dict[str, Ranked]) -> dict[str, Ranked]:
        """Save answers about the photo of the last `recall`."""
        with self._database:
            rows = [(self._key(text), json.dumps(ranked)) for text, ranked in answers.items()]
            self._database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)
        return answers
