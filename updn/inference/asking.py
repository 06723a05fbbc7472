"""Ask a model about a photo, and show where it looked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter

from updn.checkpoints.loading import load_model
from updn.errors import UpdnError, brief
from updn.modeling.pipeline import require_question, top_answers
from updn.modeling.vision.photos import Photo, open_photo

_SHOWN_SIZE = 480


def ask(
    model: str | Path, photo: Photo, questions: str | Sequence[str], top_k: int = 5, plot: str | Path | None = None
) -> list[dict[str, Any]]:
    """Each question with its best `answers`. `plot` names an image file for the attention over the photo."""
    questions = [require_question(one) for one in ([questions] if isinstance(questions, str) else questions)]
    if plot and isinstance(photo, str | Path) and Path(plot).resolve() == Path(photo).resolve():
        raise UpdnError("--plot would overwrite the photo. Choose another file.")
    image = open_photo(photo)
    loaded, processor = load_model(model)
    results, views = answer_and_attend(loaded, image, processor(text=questions, images=image), questions, top_k)
    if plot:
        _plot(results, views, Path(plot))
    return results


def answer_and_attend(
    model: Any, image: Image.Image, inputs: Any, questions: Sequence[str], top_k: int
) -> tuple[list[dict[str, Any]], list[Image.Image]]:
    """The answers to questions about one image, and for each the image lit by its attention."""
    with torch.no_grad():
        output = model(**inputs.to(model.device), output_attentions=True)
    answers = top_answers(output.logits, model.config.id2label, top_k)
    small = image.copy()
    small.thumbnail((_SHOWN_SIZE, _SHOWN_SIZE))
    boxes = inputs["visual_pos"][0].cpu().numpy()
    return (
        [{"question": question, "answers": best} for question, best in zip(questions, answers, strict=True)],
        [_lit(small, boxes, weights) for weights in output.attentions.cpu().numpy()],
    )


def _lit(image: Image.Image, boxes: np.ndarray, weights: np.ndarray) -> Image.Image:
    """The image, dimmed where attention is low, with a frame around the region that gets most."""
    corners = np.rint(boxes * np.tile(image.size, 2)).astype(int)
    light = np.zeros(image.size[::-1])
    for (left, top, right, bottom), weight in zip(corners, weights, strict=True):
        light[top:bottom, left:right] = np.maximum(light[top:bottom, left:right], weight / weights.max())
    mask = Image.fromarray((255 * (0.25 + 0.75 * light)).astype(np.uint8))
    mask = mask.filter(ImageFilter.GaussianBlur(max(image.size) / 60))
    lit = Image.composite(image, Image.new("RGB", image.size), mask)
    best = np.sort(corners[weights.argmax()].reshape(2, 2), axis=0).flatten().tolist()
    ImageDraw.Draw(lit).rectangle(best, outline="#ffb000", width=max(1, max(image.size) // 160))
    return lit


def _plot(results: list[dict[str, Any]], views: list[Image.Image], path: Path) -> None:
    import textwrap

    from matplotlib.figure import Figure

    columns = min(3, len(views))
    rows = -(-len(views) // columns)
    figure = Figure((4 * columns, rows * (4 * min(1.5, views[0].height / views[0].width) + 0.8)), layout="constrained")
    for place, (result, view) in enumerate(zip(results, views, strict=True), 1):
        axes, best = figure.add_subplot(rows, columns, place), result["answers"][0]
        axes.imshow(view)
        axes.set_axis_off()
        question = textwrap.fill(result["question"], 45, max_lines=2)
        axes.set_title(f"{question}\n{best['answer']} ({best['score']:.2f})", fontsize=11, parse_math=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise UpdnError(f"Could not write {path} ({brief(error)}).") from error
