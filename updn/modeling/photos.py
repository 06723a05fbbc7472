"""Open a photo as its owner sees it: upright, 8-bit RGB, transparency on white."""

import importlib.util
import io
import os
import threading

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from updn.errors import UpdnError, brief

if importlib.util.find_spec("pillow_heif"):  # Imported by name, or Transformers would demand it of every saved model.
    importlib.import_module("pillow_heif").register_heif_opener()

MAX_PIXELS = 500_000_000
Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
_CAUSES: dict = {FileNotFoundError: "no such file", UnidentifiedImageError: "not a photo that Pillow can read"}
_pillow_limit = threading.Lock()


def open_photo(photo: Photo, label: str | None = None) -> Image.Image:
    """Decode a path, file content, array or PIL image. `label` names it in errors."""
    label = label or (os.fspath(photo) if isinstance(photo, str | os.PathLike) else "The photo")
    try:
        image = _open(photo)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        image = ImageOps.exif_transpose(image)
        image = _eight_bit(np.asarray(image)) if image.mode[0] in "FI" else image  # `convert` would clip these.
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")
    except Exception as error:  # Each decoder raises its own kinds.
        raise UpdnError(f"{label}: {_CAUSES.get(type(error), f'unreadable photo ({brief(error)})')}.") from error


def _open(photo: Photo) -> Image.Image:
    if not isinstance(photo, str | os.PathLike | bytes):
        return photo if isinstance(photo, Image.Image) else _eight_bit(np.asarray(photo))
    with _pillow_limit:  # Pillow's own limit is global, and below what some phones produce.
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(io.BytesIO(photo) if isinstance(photo, bytes) else photo)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _eight_bit(values: np.ndarray) -> Image.Image:
    """Scale from the least usual depth that holds the values or, if they fill little of any, from their own range."""
    if values.dtype != np.uint8:
        finite = values[np.isfinite(values)]
        low, high = float(finite.min()), float(finite.max())
        white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if low >= 0 and high < 2**bits - 1 + 1e-3), 0)
        if white and (high == low or high - low > white / 16):
            low, high = 0, white
        values = np.nan_to_num((values.astype(np.float64) - low) * (255 / (high - low or 1))).round().clip(0, 255)
    return Image.fromarray(values.astype(np.uint8))
