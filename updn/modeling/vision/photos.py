"""Open a photo as its owner sees it: upright, 8-bit RGB, transparency on white."""

import io
import os
import threading

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from updn.errors import UpdnError, brief

MAX_PIXELS = 500_000_000

Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

_pillow_limit = threading.Lock()


def open_photo(photo: Photo, label: str | None = None) -> Image.Image:
    """Decode a path, file content, array or PIL image. `label` names it in errors."""
    label = label or (os.fspath(photo) if isinstance(photo, str | os.PathLike) else "The photo")
    try:
        image = _open(photo)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
        return _to_rgb(ImageOps.exif_transpose(image))
    except FileNotFoundError:
        raise UpdnError(f"{label}: no such file.") from None
    except UnidentifiedImageError:
        raise UpdnError(f"{label}: not a photo that Pillow can read. Save it as JPEG or PNG.") from None
    except (OSError, ValueError, SyntaxError, TypeError, Image.DecompressionBombError) as error:
        raise UpdnError(f"{label}: unreadable photo ({brief(error)}).") from error


def _open(photo: Photo) -> Image.Image:
    if isinstance(photo, Image.Image):
        return photo
    if not isinstance(photo, str | os.PathLike | bytes):
        return Image.fromarray(np.asarray(photo))
    # Pillow's own limit is global, and below what some phones produce.
    with _pillow_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(io.BytesIO(photo) if isinstance(photo, bytes) else photo)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # `convert` would clip these at 255 rather than scale them.
        values = np.asarray(image, dtype=np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
