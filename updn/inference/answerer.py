"""The one interface to whatever answers: photos and questions in, ranked answers with confidence out."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from updn.data.inputs import Images
from updn.data.predictions import Predictions
from updn.data.split import Split
from updn.data.tables.rows import MAX_TEXT
from updn.errors import UpdnError
from updn.metrics.normalization import fold_answer

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """What is wanted of each answer."""

    top_k: int = 5  # A model that writes its answers gives one.
    among: Sequence[str] | None = None  # The only answers allowed.
    attention: bool = False  # Also where the model looked, if it can tell.
    progress: str | None = None  # Marks a long job, which shows a bar with this label and can be resumed.


def allowed_answers(answers: str | Sequence[str] | None) -> list[str] | None:
    """From `--answers`: a list, or text with commas, quoted as in CSV where an answer holds a comma."""
    if answers is None:
        return None
    if isinstance(answers, str):
        answers = next(csv.reader([" ".join(answers.splitlines())], skipinitialspace=True))
    allowed = [str(answer).strip() for answer in answers if str(answer).strip()]
    if not allowed:
        raise UpdnError("--answers names no answer. Pass some, such as --answers yes,no.")
    return list(dict.fromkeys(allowed))


def question_fault(question: object) -> str | None:
    """Why this can't be asked, if it can't."""
    if not isinstance(question, str) or not any(map(str.isalnum, question)):
        return 'The question is empty: it has no words. Ask something such as "What color is the bus?".'
    if len(question) > MAX_TEXT:
        return f"The question is over the limit of {MAX_TEXT:,} characters."
    if re.search("[\ud800-\udfff]", question):
        return "The question is not valid Unicode text."
    return None


class Answerer(ABC):
    """One of our models, someone else's, or a file of predictions. `open_answerer` picks the kind."""

    name: str  # As a person would call it. It holds no local path.
    parameters: int | None = None
    coco_pretrained = False
    live = True  # Whether it answers new questions, which a file can't.

    @property
    def description(self) -> str:
        """A sentence that tells a person which model this is."""
        return f"Answers come from {self.name}."

    @abstractmethod
    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Predictions:
        """Answer each row's `question` about its `image_id`.

        A photo that is missing or unreadable is an error or, with `images.skip_bad`, a fault of its rows.
        """

    def answer_split(self, split: Split, images: Images, limit: int | None = None) -> Predictions:
        """The best answer to each of a split's first `limit` questions."""
        return self.answer(split.table[:limit], images, Request(top_k=1, progress=split.name))

    def embed(self, texts: Sequence[str]) -> np.ndarray | None:
        """The encoded texts, (texts, width), if the model has an encoder for questions alone."""
        return None

    def reachable(self) -> list[str] | None:
        """Every answer that it can give, if there is such a list."""
        return None


def usable(
    found: Iterable[T | UpdnError],
    rows: dict[str, np.ndarray],
    images: Images,
    faults: dict[int, str],
    label: str | None,
) -> Iterator[tuple[T, np.ndarray]]:
    """What was `found` for each image of `rows`, with its rows, under a progress bar. Errors become `faults`."""
    total = sum(map(len, rows.values()))
    with tqdm(desc=label, total=total, unit=" questions", leave=False, disable=None if label else True) as bar:
        for content, its_rows in zip(found, rows.values(), strict=True):
            if not isinstance(content, UpdnError):
                yield content, its_rows
            elif images.skip_bad:
                faults.update(dict.fromkeys(its_rows, str(content)))
            else:
                raise UpdnError(f"{content} Fix that, or pass --skip-bad.") if label else content
            bar.update(len(its_rows))


def label_places(labels: Sequence[str], among: Sequence[str] | None) -> dict[int, str]:
    """Each allowed answer by its place in a model's list, whatever its case or the spelling of its numbers."""
    if among is None:
        return dict(enumerate(labels))
    places = {fold_answer(label): place for place, label in reversed(list(enumerate(labels)))}
    places |= {label: place for place, label in enumerate(labels)}
    found: dict[int, str] = {}
    for answer in among:
        place = places.get(answer, places.get(fold_answer(answer)))
        if place is None:
            raise UpdnError(f"This model can only give answers that it was trained on, and {answer!r} is not one.")
        if found.setdefault(place, answer) != answer:
            raise UpdnError(f"To this model, {found[place]!r} and {answer!r} are the same answer. Pass one of them.")
    return found
