"""A varied sample of questions for the error browser, with their photos and each model's answer."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypedDict

import numpy as np

from updn.data.photos import PhotoFile, Photos
from updn.data.rephrasings import leaders
from updn.errors import UpdnError
from updn.evaluation.pairing import RIGHT, SLICE, Questions
from updn.pages import photo_uri
from updn.studies.comparison import Board

MOST_QUESTIONS, MOST_BYTES = 400, 6_000_000  # For the whole page. The bytes are the photos'.
_SIDE, _MOST_LETTERS, _MOST_SLICES = 256, 300, 40
_FLIPS = "rewording flips the answer"


class Item(TypedDict):
    photo: int
    question: str
    original: str  # The question that this one rewords, if any.
    references: list[tuple[str, int]]
    type: str
    slices: list[str]
    answers: list[tuple[str, float, float | None]]  # Each model's, with its score and its confidence.


class Sample(TypedDict):
    split: str
    total: int
    right: float
    models: list[str]
    calibrated: list[bool]
    types: list[str]
    slices: list[str]
    photos: list[str]
    items: list[Item]


def sample(board: Board, photos: Photos, share: float) -> Sample:
    """`share` is this data set's part of the page. The answers are those of each model's first seed."""
    if not board.ranked_by:
        raise UpdnError("No split was scored.")
    split = board.ranked_by[-1]
    questions, models = board.answering(split)
    runs, table = [board.contenders[name].runs[0] for name in models], questions.table
    scores, said = np.stack([run.scores(split) for run in runs]), [run.said(split) for run in runs]
    right, original = scores >= RIGHT, leaders(table)
    slices = {name.removeprefix(SLICE): rows for name, rows in questions.groups.items() if name.startswith(SLICE)}
    slices = dict(itertools.islice(slices.items(), _MOST_SLICES))
    slices |= {_FLIPS: flips} if len(flips := np.flatnonzero((right[:, original] & ~right).any(0))) else {}

    names = table["image_id"].unique().to_pylist()
    files = dict(zip(names, photos.find(names), strict=True))
    has_photo = np.array([isinstance(file, PhotoFile) for file in files.values()])[questions.images]
    rows = _varied(questions, right, list(slices.values()), has_photo)[: max(int(MOST_QUESTIONS * share), 1)]
    records = table.take(rows).select(["image_id", "question", "answers", "answer_type"]).to_pylist()
    wanted = list(dict.fromkeys(record["image_id"] for record in records))
    with ThreadPoolExecutor(4) as threads:
        made = {
            name: uri for name, uri in zip(wanted, threads.map(_thumbnail, map(files.get, wanted)), strict=True) if uri
        }
    fitting = int((np.cumsum([len(uri) for uri in made.values()]) <= MOST_BYTES * share).sum())
    places = {name: place for place, name in enumerate(list(made)[:fitting])}
    if not places:
        raise UpdnError(f"None of the photos of the {split} split could be read in {photos.label}.")

    member = {name: np.isin(rows, found) for name, found in slices.items()}
    items = [
        Item(
            photo=places[record["image_id"]],
            question=_short(record["question"]),
            original=_short(table["question"][int(original[row])].as_py()) if original[row] != row else "",
            references=Counter(map(_short, record["answers"])).most_common(6),
            type=record["answer_type"],
            slices=[name for name in member if member[name][place]],
            answers=[
                (_short(one.answers[row].as_py(), 80), round(float(score), 2), one.confidence_in(row))
                for one, score in zip(said, scores[:, row], strict=True)
            ],
        )
        for place, (row, record) in enumerate(zip(rows, records, strict=True))
        if record["image_id"] in places
    ]
    return {
        "split": split,
        "total": len(questions.groups[""]),
        "right": RIGHT,
        "models": [board.marked(name) for name in models],
        "calibrated": [one.calibrated for one in said],
        "types": [name for name in questions.groups if any(item["type"] == name for item in items)],
        "slices": [name for name in slices if any(name in item["slices"] for item in items)],
        "photos": [made[name] for name in places],
        "items": items,
    }


def _varied(questions: Questions, right: np.ndarray, slices: list[np.ndarray], usable: np.ndarray) -> list[int]:
    """Rows drawn in turn from each answer type and outcome, and from each slice. Repeats of a text or photo go last."""
    random, outcome = np.random.default_rng(0), right.any(0).astype(int) + right.all(0)
    types = [rows for name, rows in questions.groups.items() if name and not name.startswith(SLICE)]
    pools = [rows[outcome[rows] == kind] for rows in types for kind in (1, 0, 2)] + slices
    drawn = [random.permutation(rows[usable[rows]])[: 3 * MOST_QUESTIONS].tolist() for rows in pools]
    rows = list(dict.fromkeys(row for turn in itertools.zip_longest(*drawn) for row in turn if row is not None))
    texts = questions.table["question"].take(np.array(rows, np.int64)).to_pylist()
    waiting = {row: (text.casefold(), questions.images[row]) for row, text in zip(rows, texts, strict=True)}
    seen, chosen, allowed = Counter[object](), list[int](), 1
    while waiting and len(chosen) < MOST_QUESTIONS:
        for row, keys in list(waiting.items()):
            if all(seen[key] < allowed for key in keys):
                seen.update(waiting.pop(row))
                chosen.append(row)
        allowed *= 2
    return chosen


def _thumbnail(file: PhotoFile | UpdnError | None) -> str | None:
    from updn.modeling.photos import open_photo

    with suppress(UpdnError):
        if isinstance(file, PhotoFile):
            photo = open_photo(file.read(), file.where)
            photo.thumbnail((_SIDE, _SIDE))
            return photo_uri(photo, quality=65)
    return None


def _short(text: str, most: int = _MOST_LETTERS) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
