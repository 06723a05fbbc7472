"""Render the package's HTML templates, with users' text escaped and images inside the page."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def photo_uri(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return data_uri(content.getvalue(), "jpeg")


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("updn"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["photo_uri"] = photo_uri
    return environment.get_template(template).render(**values)
