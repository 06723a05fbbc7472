"""The record of what made a set of region features.

An origin is a JSON object. Imported features have `name` and `width`. Extracted ones also have `kind`,
`revision`, `size` and `regions`; `layers` for a patch model; and `bundled` if the extractor came from a folder
and travels as a copy.
"""

from typing import Any

from updn.errors import UpdnError

Origin = dict[str, Any]

DEFAULT_EXTRACTOR = "facebook/dinov2-small"
BOTTOM_UP = "bottom-up"
EXTRACTOR_FOLDER = "extractor"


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


def require_origin(expected: Origin | None, found: Origin) -> None:
    """Refuse features other than those that a model was trained on."""
    if expected is not None and expected != found:
        raise UpdnError(
            f"The model was trained on {describe_origin(expected)}, but the store holds {describe_origin(found)}."
        )
