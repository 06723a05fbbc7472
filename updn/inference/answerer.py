"""The one interface to whatever answers: photos and questions in, ranked answers with confidence out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from updn.data.questions.predictions import Predictions
from updn.errors import UpdnError
from updn.inference import MIN_CONFIDENCE
from updn.inference.images import Images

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


@dataclass(frozen=True, kw_only=True)
class Answers(Predictions):
    """Predictions, with what the model could not read."""

    cut: np.ndarray  # For each question, the share of it that is past the model's limit,
    unknown: np.ndarray  # and the share of its words that the model does not know.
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
        notes = [""] * len(self.ranked)
        for row in np.flatnonzero(self.cut + self.unknown).tolist():
            remarks = {
                "The question is too long for the model, which did not read {} of it.": self.cut[row],
                "The model does not know {} of the question's words.": self.unknown[row],
            }
            notes[row] = " ".join(text.format(f"{max(share, 0.01):.0%}") for text, share in remarks.items() if share)
        return [self.faults.get(row, note) for row, note in enumerate(notes)]


def check_min_confidence(value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not 0 <= value <= 1:
        raise UpdnError(f"--min-confidence must be from 0 to 1, not {value!r}.")


class Answerer(ABC):
    """One of our models, someone else's, or a file of predictions. `open_answerer` picks the kind."""

    name: str  # As a person would call it. It holds no local path.
    parameters: int | None = None
    coco_pretrained = False
    live = True  # Whether it answers new questions, which a file can't.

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
    found: Iterator[tuple[str, object]], questions: pa.Table, images: Images, answers: Answers, request: Request
) -> Iterator:
    """Each image that was `found` with its rows, under a progress bar. The errors among them become faults."""
    rows, hidden = rows_by_image(questions), None if request.progress else True
    with tqdm(desc=request.progress, total=len(questions), unit=" questions", leave=False, disable=hidden) as bar:
        for image, content in found:
            if not isinstance(content, UpdnError):
                yield content, rows[image]
            elif images.skip_bad:
                answers.faults.update(dict.fromkeys(rows[image], str(content)))
            elif "where" in questions.column_names:
                where = questions["where"][rows[image][0]].as_py()
                raise UpdnError(f"{where}: {content} Fix it, or pass --skip-bad.")
            else:
                raise content
            bar.update(len(rows[image]))


def label_places(labels: Sequence[str], among: Sequence[str] | None) -> list[int]:
    """Where the allowed answers are in a model's list, whatever their case or the spelling of their numbers."""
    from updn.metrics.normalization import normalize_answer

    if among is None:
        return list(range(len(labels)))
    places = {normalize_answer(label): place for place, label in reversed(list(enumerate(labels)))}
    places |= {label: place for place, label in enumerate(labels)}
    found = [places.get(answer, places.get(normalize_answer(answer))) for answer in among]
    if missing := [answer for answer, place in zip(among, found, strict=True) if place is None]:
        raise UpdnError(f"The model can only give answers that it was trained on, and {missing[0]!r} is not one.")
    return [place for place in found if place is not None]
