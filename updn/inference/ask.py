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

Reply = dict[str, Any]


@takes(AskOptions)
def ask(options: AskOptions) -> list[Reply]:
    """For each `question`, its best `answers` with their scores, `calibrated`, `abstain` and `note`."""
    questions = [options.questions] if isinstance(options.questions, str) else list(options.questions)
    for question in questions or [""]:
        if fault := question_fault(question):
            raise UpdnError(fault)
    request = Request(options.top_k, allowed_answers(options.answers), attention=bool(options.plot))
    path = check_plot(options.plot, options.overwrite, [options.photo]) if options.plot else None
    photo = open_photo(options.photo)
    found = answer_photo(open_model(options), photo, questions, request)
    results = replies(questions, found, options.min_confidence)
    if path:
        raw = "" if found.calibrated else ", uncalibrated"
        captions = ["{answer} ({score:.2f}{raw})".format(raw=raw, **reply["answers"][0]) for reply in results]
        views = [attention_overlay(photo, found.attention.get(row)) for row in range(len(questions))]
        write_plot(path, questions, captions, views)
    return results


def answer_photo(answerer: Answerer, photo: Image.Image, questions: Sequence[str], request: Request) -> Predictions:
    table = pa.table({"image_id": ["The photo"] * len(questions), "question": questions})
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


def check_plot(path: str | Path, overwrite: bool, inputs: Sequence[object]) -> Path:
    kind = _format(Path(path))
    require_known("format for --plot", _FORMATS, kind)
    return check_output(path, overwrite=overwrite, inputs=inputs, signs=[_MARK.encode()], option="--plot")


def _format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


def write_plot(path: Path, questions: Sequence[str], captions: Sequence[str], views: Sequence[Image.Image]) -> None:
    from matplotlib.figure import Figure

    columns = min(3, len(views))
    rows = -(-len(views) // columns)
    figure = Figure((4 * columns, rows * (4 * min(1.5, views[0].height / views[0].width) + 0.8)), layout="constrained")
    for place, (question, caption, view) in enumerate(zip(questions, captions, views, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(view)
        axes.set_axis_off()
        axes.set_title(f"{textwrap.fill(question, 45, max_lines=2)}\n{caption}", fontsize=11, parse_math=False)
    with replacing(path) as stream:
        figure.savefig(stream, dpi=120, format=_format(path), **_FORMATS[_format(path)])
