"""The record of what made a set of region features."""

from typing import TypedDict


class Origin(TypedDict, total=False):
    """Imported features have only `name` and `width`."""

    name: str
    width: int
    kind: str
    revision: str
    size: int  # Of the square that a photo is resized to.
    regions: int
    layers: str  # Those of a patch model that are kept.
    shared: int  # How many of each region's last numbers lie in a space shared with texts.
    bundled: bool  # Whether the extractor came from a folder, and travels as a copy.


DEFAULT_EXTRACTOR = "google/siglip2-base-patch16-224"
BOTTOM_UP = "bottom-up"
EXTRACTOR_FOLDER = "extractor"
WORDS_FILE = "words.safetensors"  # The embeddings that a grounded model's processor keeps.
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


def extractor_files(origin: Origin) -> list[str]:
    """What a copy of the extractor holds."""
    tokenizer = TOKENIZER_FILES if "shared" in origin else ()
    return ["config.json", "preprocessor_config.json", "model.safetensors", *tokenizer]


def is_extracted(origin: Origin | None) -> bool:
    """Whether the same features can be made from a new photo."""
    return origin is not None and "kind" in origin


def describe_origin(origin: Origin) -> str:
    if not is_extracted(origin):
        return f"imported {origin['name']!r} features ({origin['width']}-d)"
    return (
        f"{origin['name']} features (revision {origin['revision'][:10]}, {origin['size']} px, "
        f"{origin['regions']} regions, {origin['width']}-d)"
    )
