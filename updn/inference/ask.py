"""Ask a model about one photo."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from PIL import Image

from updn.data.predictions import Predictions
from updn.errors import UpdnError
from updn.inference.answerer import Answerer, Request, allowed_answers, question_fault
from updn.inference.attention_plots import attention_overlay, check_plot, write_plot
from updn.inference.image_sources import GivenPhotos
from updn.inference.loading import open_model
from updn.modeling.photos import open_photo
from updn.options import AskOptions, takes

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
    return answerer.answer(table, GivenPhotos({"The photo": photo}), request)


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
