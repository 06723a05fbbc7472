"""What identifies an image."""

import re

PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif .jp2 .ppm .pgm .heic .heif .dcm".split()  # noqa: SIM905
)


_NUMBERED = re.compile(r"(?:coco_[a-z-]+\d{4}_)?0*(\d+)", re.IGNORECASE | re.ASCII)


def image_key(name: str | int) -> str:
    """What identifies an image: its file's stem, or its number if that is a COCO name or all digits."""
    stem = str(name).strip().replace("\\", "/").rpartition("/")[2]
    base, dot, suffix = stem.rpartition(".")
    if dot + suffix.lower() in PHOTO_SUFFIXES:
        stem = base
    numbered = _NUMBERED.fullmatch(stem)
    return numbered[1] if numbered else stem
