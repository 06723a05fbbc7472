"""Keep users' text from being read as markup, a formula or a terminal command."""

import html
import re
import unicodedata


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


COCO_MARK = "†"
COCO_NOTE = (
    "Is, or starts from, a public model that was trained on COCO's validation images or on questions about them. "
    "Its results on COCO questions are not clean test results."
)
