"""The Answerer for a file of predictions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.questions.predictions import load_predictions
from updn.inference.answerer import Answerer, Answers, Request
from updn.inference.images import Images


class FileAnswerer(Answerer):
    """It must hold every question that it is asked, and needs no images. `request.progress` names the split."""

    live = False

    def __init__(self, path: Path, columns: Mapping[str, str] | None = None):
        self.path, self.name, self.columns = path, path.name, columns

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:  # noqa: B008
        found = load_predictions(self.path, questions, request.progress or "", self.columns)
        scores, nothing = found.scores, np.zeros(len(questions))
        if scores is not None and not ((scores >= 0) & (scores <= 1)).all():  # Logits, say, are no confidence.
            scores = None
        return Answers(found.ranked, scores, found.calibrated, cut=nothing, unknown=nothing)
