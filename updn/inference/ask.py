"""Ask a model about one photo."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import pyarrow as pa
from PIL import Image

from updn.errors import UpdnError
from updn.inference import MIN_CONFIDENCE
from updn.inference.answerer import Answerer, Answers, Request, check_options, question_fault
from updn.inference.attention_plots import check_plot, lit, write_plot
from updn.inference.image_sources import GivenPhotos
from updn.inference.loading import open_model
from updn.modeling.photos import Photo, open_photo


class Scored(TypedDict):
    answer: str
    score: float


class Reply(TypedDict):
    question: str
    answers: list[Scored]  # Best first.
    calibrated: bool  # Whether a score was fitted to estimate how often such an answer is right.
    abstain: bool
    note: str  # What the model could not read, if anything.


def ask(
    model: str | Path,
    photo: Photo,
    questions: str | Sequence[str],
    top_k: int = 5,
    plot: str | Path | None = None,
    *,
    answers: str | Sequence[str] | None = None,
    min_confidence: float = MIN_CONFIDENCE,
    device: str = "auto",
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> list[Reply]:
    """Each question with its best `answers`.

    Args:
        model: A run's folder, or anyone's VQA model by Hub name or folder.
        plot: An image file for the attention over the photo.
        answers: The only answers allowed, as a list or separated by commas.
        min_confidence: `abstain` is true below this.
    """
    questions = [questions] if isinstance(questions, str) else list(questions)
    if fault := next(filter(None, map(question_fault, questions or [""])), None):
        raise UpdnError(fault)
    check_options(min_confidence)
    request = Request.of(top_k, answers, attention=bool(plot))
    path = check_plot(plot, overwrite, [photo]) if plot else None
    image = open_photo(photo)
    found = answer_photo(open_model(model, device, None, trust_remote_code), image, questions, request)
    results = replies(questions, found, min_confidence)
    if path:
        raw = "" if found.calibrated else ", uncalibrated"
        captions = ["{answer} ({score:.2f}{raw})".format(raw=raw, **one["answers"][0]) for one in results]
        write_plot(path, questions, captions, [lit(image, found.attention.get(row)) for row in range(len(results))])
    return results


def answer_photo(answerer: Answerer, photo: Image.Image, questions: Sequence[str], request: Request) -> Answers:
    table = pa.table({"image_id": ["The photo"] * len(questions), "question": questions})
    return answerer.answer(table, GivenPhotos({"The photo": photo}), request)


def replies(questions: Sequence[str], found: Answers, min_confidence: float) -> list[Reply]:
    assert found.scores is not None
    abstain, notes = found.abstain(min_confidence).tolist(), found.notes()
    return [
        {
            "question": question,
            "answers": [{"answer": a, "score": s} for a, s in zip(ranked, scores, strict=True)],
            "calibrated": found.calibrated,
            "abstain": abstain[row],
            "note": notes[row],
        }
        for row, (question, ranked, scores) in enumerate(
            zip(questions, found.ranked.tolist(), found.scores.tolist(), strict=True)
        )
    ]
