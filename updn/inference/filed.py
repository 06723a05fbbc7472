"""The Answerer for a file of predictions."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.questions.predictions import align_predictions, read_predictions
from updn.inference.answerer import Answerer, Answers, Request
from updn.inference.images import Images


class FileAnswerer(Answerer):
    """It must hold exactly the questions that it is asked, and needs no images."""

    live = False

    def __init__(self, path: Path):
        self.path, self.name = path, path.name
        self._read = read_predictions(path)

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:  # noqa: B008
        answers = align_predictions(self._read, questions, self.path, request.progress or "scored")
        nothing = np.zeros(len(questions))
        return Answers(np.array(answers, dtype=object)[:, None], cut=nothing, unknown=nothing)
