"""The one interface to whatever answers: photos and questions in, ranked answers with confidence out."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from updn.data.tables.prediction_files import Predictions
from updn.data.tables.rows import MAX_TEXT
from updn.errors import UpdnError
from updn.inference import MIN_CONFIDENCE
from updn.inference.image_sources import Images
from updn.metrics.normalization import fold_answer

T = TypeVar("T")

_MOST = 0.5  # A model that misses more than this share of a question abstains.


class Attention(NamedTuple):
    """Where a model looked: boxes (regions, 4) from 0 to 1, and the weight of each."""

    boxes: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Request:
    """What is wanted of each answer."""

    top_k: int = 5  # A model that writes its answers gives one.
    among: Sequence[str] | None = None  # The only answers allowed.
    attention: bool = False  # Also where the model looked, if it can tell.
    progress: str | None = None  # Marks a long job, which shows a bar with this label and can be resumed.

    def __post_init__(self) -> None:
        if isinstance(self.top_k, bool) or not isinstance(self.top_k, int | np.integer) or self.top_k < 1:
            raise UpdnError(f"top_k must be a whole number of at least 1, not {self.top_k!r}.")

    @classmethod
    def of(
        cls, top_k: int, answers: str | Sequence[str] | None, attention: bool = False, progress: str | None = None
    ) -> Self:
        """With `answers` as users give them: a list, or text with commas, quoted as in CSV where one holds a comma."""
        if answers is None:
            return cls(top_k, None, attention, progress)
        if isinstance(answers, str):
            answers = next(csv.reader([" ".join(answers.splitlines())], skipinitialspace=True))
        if not (among := list(dict.fromkeys(filter(None, (str(answer).strip() for answer in answers))))):
            raise UpdnError("--answers names no answer. Pass some, such as --answers yes,no.")
        return cls(top_k, among, attention, progress)


@dataclass(frozen=True, kw_only=True)
class Answers(Predictions):
    """Predictions, with what the model could not read."""

    cut: np.ndarray = field()  # For each question, the share of it that is past the model's limit,
    unknown: np.ndarray = field()  # and the share of its words that the model does not know.
    faults: dict[int, str] = field(default_factory=dict)  # Why a row has no answer. Its text is then empty.
    attention: dict[int, Attention] = field(default_factory=dict)

    @classmethod
    def blank(cls, count: int, top_k: int, calibrated: bool = False) -> Self:
        """Rows to fill in."""
        ranked, scores = np.full((count, top_k), "", dtype=object), np.full((count, top_k), np.nan)
        return cls(ranked, scores, calibrated, cut=np.zeros(count), unknown=np.zeros(count))

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            ranked=self.ranked[rows],
            scores=None if self.scores is None else self.scores[rows],
            cut=self.cut[rows],
            unknown=self.unknown[rows],
            faults={new: self.faults[old] for new, old in enumerate(rows.tolist()) if old in self.faults},
            attention={new: self.attention[old] for new, old in enumerate(rows.tolist()) if old in self.attention},
        )

    def abstain(self, min_confidence: float = MIN_CONFIDENCE) -> np.ndarray:
        """For each row, whether its best answer is not to be relied on."""
        unread = (1 - self.cut) * (1 - self.unknown) < 1 - _MOST
        return unread if self.scores is None else unread | ~(self.scores[:, 0] >= min_confidence)

    def notes(self) -> list[str]:
        """For each row, what the model could not read; empty if it read everything."""
        from updn.modeling.processor import reading_note

        notes = map(reading_note, self.cut.tolist(), self.unknown.tolist())
        return [self.faults.get(row, note) for row, note in enumerate(notes)]


def question_fault(question: object) -> str | None:
    """Why this can't be asked, if it can't."""
    if not isinstance(question, str) or not any(map(str.isalnum, question)):
        return 'The question is empty: it has no words. Ask something such as "What color is the bus?".'
    if len(question) > MAX_TEXT:
        return f"The question is over the limit of {MAX_TEXT:,} characters."
    if re.search("[\ud800-\udfff]", question):
        return "The question is not valid Unicode text."
    return None


def check_options(
    min_confidence: float, limit: int | None = None, features: object = None, images: object = None
) -> None:
    """Refuse, before any work, bad values of the options that the commands share."""
    if not isinstance(min_confidence, int | float | np.number) or not 0 <= min_confidence <= 1:
        raise UpdnError(f"--min-confidence must be from 0 to 1, not {min_confidence!r}.")
    if limit is not None and limit < 1:
        raise UpdnError("--limit must be at least 1.")
    if features and images:
        raise UpdnError("Pass --features or --images, not both.")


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
    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:
        """Answer each row's `question` about its `image_id`.

        A photo that is missing or unreadable is an error or, with `images.skip_bad`, a fault of its rows.
        """

    def embed(self, texts: Sequence[str]) -> np.ndarray | None:
        """The encoded texts, (texts, width), if the model has an encoder for questions alone."""
        return None

    def reachable(self) -> list[str] | None:
        """Every answer that it can give, if there is such a list."""
        return None


def rows_by_image(questions: pa.Table) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, image in enumerate(questions["image_id"].to_pylist()):
        rows.setdefault(image, []).append(row)
    return rows


def usable(
    found: Iterable[T | UpdnError], rows: dict[str, list[int]], images: Images, answers: Answers, request: Request
) -> Iterator[tuple[T, list[int]]]:
    """What was `found` for each image of `rows`, with its rows, under a progress bar. Errors become faults."""
    hidden = None if request.progress else True
    with tqdm(desc=request.progress, total=len(answers.ranked), unit=" questions", leave=False, disable=hidden) as bar:
        for content, its_rows in zip(found, rows.values(), strict=True):
            if not isinstance(content, UpdnError):
                yield content, its_rows
            elif images.skip_bad:
                answers.faults.update(dict.fromkeys(its_rows, str(content)))
            else:
                raise UpdnError(f"{content} Fix that, or pass --skip-bad.") if request.progress else content
            bar.update(len(its_rows))


def label_places(labels: Sequence[str], among: Sequence[str] | None) -> list[int]:
    """Where each allowed answer is in a model's list, whatever its case or the spelling of its numbers."""
    if among is None:
        return list(range(len(labels)))
    places = {fold_answer(label): place for place, label in reversed(list(enumerate(labels)))}
    places |= {label: place for place, label in enumerate(labels)}
    found: dict[int, str] = {}
    for answer in among:
        if (place := places.get(answer, places.get(fold_answer(answer)))) is None:
            raise UpdnError(f"This model can only give answers that it was trained on, and {answer!r} is not one.")
        if found.setdefault(place, answer) != answer:
            raise UpdnError(f"To this model, {found[place]!r} and {answer!r} are the same answer. Pass one of them.")
    return list(found)
