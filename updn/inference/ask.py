"""Ask a model about one photo, and show where it looked."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFilter

from updn.data.inputs import GivenPhotos
from updn.data.predictions import Attention, Predictions
from updn.errors import UpdnError, require_known
from updn.inference.answerer import Answerer, Request, allowed_answers, question_fault
from updn.inference.loading import open_model
from updn.modeling.photos import open_photo
from updn.options import AskOptions, takes
from updn.outputs import check_output, replacing
from updn.sources import each

Reply = dict[str, Any]


@takes(AskOptions)
def ask(options: AskOptions) -> list[Reply]:
    """For each `question`, its best `answers` with their scores, `calibrated`, `abstain` and `note`."""
    questions = each(options.questions)
    for question in questions or [""]:
        if fault := question_fault(question):
            raise UpdnError(fault)
    request = Request(options.top_k, allowed_answers(options.answers), attention=bool(options.plot))
    if options.plot:
        require_known("format for --plot", _FORMATS, _format(options.plot))
        path = check_output(
            options.plot, overwrite=options.overwrite, inputs=[options.photo], signs=[_MARK.encode()], option="--plot"
        )
    photo = open_photo(options.photo)
    found = answer_photo(open_model(options), photo, questions, request)
    if options.plot:
        _write_plot(path, photo, questions, found)
    return replies(questions, found, options.min_confidence)


def answer_photo(answerer: Answerer, photo: Image.Image, questions: Sequence[str], request: Request) -> Predictions:
    table = pa.table({"image_id": pa.repeat("The photo", len(questions)), "question": questions})
    return answerer.answer(table, GivenPhotos({"The photo": lambda: photo}), request)


def replies(questions: Sequence[str], found: Predictions, min_confidence: float) -> list[Reply]:
    assert found.scores is not None
    abstain = found.abstain(min_confidence).tolist()
    results = []
    for row, note in enumerate(found.notes()):
        ranked = zip(found.ranked[row], found.scores[row].tolist(), strict=True)
        results.append(
            {
                "question": questions[row],
                "answers": [{"answer": answer, "score": score} for answer, score in ranked],
                "calibrated": found.calibrated,
                "abstain": abstain[row],
                "note": note,
            }
        )
    return results


_SHOWN_SIZE = 480
_MARK = "Attention drawn by updn ask"  # A file that starts with it may be drawn again without --overwrite.
_FORMATS: dict[str, dict] = {
    "png": {"metadata": {"Software": _MARK}},
    "svg": {"metadata": {"Creator": _MARK}},
    **{name: {"pil_kwargs": {"comment": _MARK}} for name in ("jpg", "jpeg")},
    **{name: {} for name in ("pdf", "eps", "tif", "tiff", "webp")},
}


def attention_overlay(photo: Image.Image, attention: Attention | None) -> Image.Image:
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


def _format(path: str | Path) -> str:
    return Path(path).suffix[1:].lower() or "png"


def _write_plot(path: Path, photo: Image.Image, questions: Sequence[str], found: Predictions) -> None:
    from matplotlib.figure import Figure

    columns = min(3, len(questions))
    rows = -(-len(questions) // columns)
    figure = Figure((4 * columns, rows * (4 * min(1.5, photo.height / photo.width) + 0.8)), layout="constrained")
    raw = "" if found.calibrated else ", uncalibrated"
    assert found.scores is not None
    for row, question in enumerate(questions):
        axes = figure.add_subplot(rows, columns, row + 1)
        axes.imshow(attention_overlay(photo, found.attention.get(row)))
        axes.set_axis_off()
        caption = f"{found.answers[row]} ({found.scores[row, 0]:.2f}{raw})"
        axes.set_title(f"{textwrap.fill(question, 45, max_lines=2)}\n{caption}", fontsize=11, parse_math=False)
    with replacing(path) as stream:
        figure.savefig(stream, dpi=120, format=_format(path), **_FORMATS[_format(path)])
