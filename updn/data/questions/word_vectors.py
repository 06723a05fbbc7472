"""Read word vectors in GloVe's text format."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np

from updn.data.files import SourceFile, list_files
from updn.errors import UpdnError, brief

GLOVE = "glove.6B.300d"
_GLOVE_REPO, _GLOVE_ARCHIVE = "stanfordnlp/glove", "glove.6B.zip"


def find_vectors(source: str | Path | None) -> SourceFile:
    """The file at `source`, or GloVe 6B 300-d from the Hub. Of a zip with several files, the 300-d one."""
    if source is None:
        from huggingface_hub import hf_hub_download

        try:
            source = hf_hub_download(_GLOVE_REPO, _GLOVE_ARCHIVE)
        except Exception as error:  # HTTP, connection and cache errors share no base.
            raise UpdnError(
                f"Could not fetch the default word vectors, {_GLOVE_ARCHIVE} of {_GLOVE_REPO} ({brief(error)}). "
                "Pass --word-vectors FILE with a GloVe text file, or --word-vectors none to start from random ones."
            ) from error
    files = list_files(source)
    wide = files if len(files) == 1 else [file for file in files if file.path.name.endswith("300d.txt")]
    if len(wide) != 1:
        raise UpdnError(f"{source} holds {len(files)} files. Pass one GloVe text file as --word-vectors.")
    return wide[0]


def read_vectors(file: SourceFile, wanted: Collection[str], frequent: int = 0) -> tuple[dict[str, np.ndarray], int]:
    """The vectors of the `wanted` words and of the file's first `frequent` words, and their width.

    Words are put in lower case; the first spelling in the file, which is the most frequent, counts.
    """
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with file.open() as stream:
        try:
            for number, line in enumerate(io.TextIOWrapper(stream, encoding="utf-8-sig"), 1):
                head = line.split(maxsplit=1)
                if not head or (not width and len(line.split()) == 2 and head[0].isdigit()):
                    continue  # An empty line, or word2vec's header.
                word = head[0].lower()
                if not width or (word not in vectors and (word in wanted or number <= frequent)):
                    cells = line.split()[1:]
                    width = width or len(cells)
                    if len(cells) <= width or _is_number(cells[0]):  # Otherwise, a phrase with spaces.
                        vectors[word] = _vector(cells, width, f"{file.label}, line {number}")
        except UnicodeDecodeError:
            raise UpdnError(f"{file.label}: not UTF-8 text. Pass word vectors in GloVe's text format.") from None
    if not vectors.keys() & wanted:
        raise UpdnError(f"{file.label} has no vector for any word of the training questions.")
    return vectors, width


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1)[:1].isdigit()


def _vector(cells: list[str], width: int, where: str) -> np.ndarray:
    try:
        vector = np.array(cells, dtype=np.float32)
    except ValueError:
        raise UpdnError(f"{where}: expected a word and then numbers, as in a GloVe text file.") from None
    if not width or len(vector) != width or not np.isfinite(vector).all():
        raise UpdnError(f"{where}: expected a word and {width or 'some'} finite numbers.")
    return vector
