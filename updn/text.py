"""Keep users' text from being read as markup, a formula or a terminal command."""

import html
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path


def markdown(text: object) -> str:
    line = html.escape(" ".join(str(text).split()), quote=False)
    return re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)  # Inside a word, "_" is plain.


def spreadsheet(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def terminal(text: object) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def slug(text: object) -> str:
    """A name that is safe in a path. Letters of any script stay, with their marks."""
    kept = (one if one == "_" or unicodedata.category(one)[0] in "LMN" else "-" for one in str(text))
    return unicodedata.normalize("NFC", re.sub("-+", "-", "".join(kept)).strip("-")) or "data"


def without_folders(message: str, known: Iterable[object]) -> str:
    """For a file that is shared, cut each absolute path to its last part.

    The folders of `known` paths are cut even if they hold spaces.
    """
    paths = [Path(one).expanduser().absolute() for one in [".", "~", *known] if isinstance(one, str | Path)]
    folders = {str(folder) for path in paths for folder in (path, *path.parents) if re.search("[ ']", str(folder))}
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder, re.sub("[ ']", "_", folder))
    return re.sub(r"(?<![\w.:/\\~-])(?:~|[A-Za-z]:)?(?:[/\\][^\s/\\'\"]+)*[/\\](?=[^\s/\\])", "", message)


COCO_MARK = "†"
COCO_NOTE = (
    "Is, or starts from, a public model that was trained on COCO's validation images or on questions about them. "
    "Its results on COCO questions are not clean test results."
)
