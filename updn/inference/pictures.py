"""Show where a model looked."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from updn.inference.answerer import Attention

_SHOWN_SIZE = 480


def lit(photo: Image.Image, attention: Attention | None) -> Image.Image:
    """A small copy of the photo, dimmed where attention is low, with a frame around the region that gets most."""
    image = photo.copy()
    image.thumbnail((_SHOWN_SIZE, _SHOWN_SIZE))
    if attention is None:
        return image
    boxes, weights = attention
    corners = np.rint(boxes * np.tile(image.size, 2)).astype(int)
    light = np.zeros(image.size[::-1])
    for (left, top, right, bottom), weight in zip(corners, weights, strict=True):
        light[top:bottom, left:right] = np.maximum(light[top:bottom, left:right], weight / weights.max())
    mask = Image.fromarray((255 * (0.25 + 0.75 * light)).astype(np.uint8))
    mask = mask.filter(ImageFilter.GaussianBlur(max(image.size) / 60))
    shown = Image.composite(image, Image.new("RGB", image.size), mask)
    best = np.sort(corners[weights.argmax()].reshape(2, 2), axis=0).flatten().tolist()
    ImageDraw.Draw(shown).rectangle(best, outline="#ffb000", width=max(1, max(image.size) // 160))
    return shown
