"""Render the package's HTML templates, with users' text escaped and images inside the page."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


def photo_uri(image: Image.Image, quality: int = 85) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, comment=b"")  # Pillow would pass the file's own comment on.
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("updn"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["photo_uri"] = photo_uri
    return environment.get_template(template).render(**values)
