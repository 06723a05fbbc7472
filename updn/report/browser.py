"""A varied sample of questions for the error browser, with their photos and each model's answer."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from updn.data.photos import PhotoFile, Photos
from updn.data.predictions import Predictions
from updn.data.split import HOLDOUT, SLICE_GROUP
from updn.errors import UpdnError
from updn.evaluation.leaderboard import Leaderboard
from updn.metrics.results import ANSWER_TYPES, RIGHT
from updn.pages import photo_uri

MOST_QUESTIONS = 400  # For the whole page,
MOST_BYTES = 6_000_000  # as are the photos' bytes.
_SIDE = 256
_MOST_SLICES = 40
_FLIPS = "rewording flips the answer"


def sample_questions(board: Leaderboard, photos: Photos, share: float) -> dict[str, Any]:
    """What `report.js` shows. `share` is this data set's part of the page. The answers are of first seeds."""
    whole, models = board.answering(board.test or HOLDOUT)
    split = whole.scored
    scores = np.stack([model.scores(whole)[0] for model in models])
    predictions = [model.predictions(whole)[0].take(whole.counted) for model in models]
    right = scores >= RIGHT
    originals = split.leaders
    groups = [name for name in whole.groups if name.startswith(SLICE_GROUP)][:_MOST_SLICES]
    slices = {name.removeprefix(SLICE_GROUP): whole.groups[name] for name in groups}
    slices[_FLIPS] = np.flatnonzero((right[:, originals] & ~right).any(0))
    by_type = [whole.groups[name] for name in ANSWER_TYPES if name in whole.groups]
    outcomes = right.any(0).astype(int) + right.all(0)  # No model is right, some are, or all.
    pools = [rows[outcomes[rows] == outcome] for rows in by_type for outcome in (1, 0, 2)] + list(slices.values())

    questions = split.values("question")
    images = split.images.tolist()
    files = photos.find(split.image_ids)
    has_photo = np.array([not file.missing for file in files])[split.images]
    rows = _varied(questions, images, [pool[has_photo[pool]] for pool in pools])[: max(int(MOST_QUESTIONS * share), 1)]
    thumbnails = _thumbnails({images[row]: files[images[row]] for row in rows}, MOST_BYTES * share)
    if not thumbnails:
        raise UpdnError(f"None of the photos of the {split.name} split could be read in {photos.label}.")

    members = {name: np.intersect1d(rows, found) for name, found in slices.items()}
    items = [
        {
            "photo": images[row],
            "question": _short(questions[row]),
            "original": _short(questions[originals[row]]) if originals[row] != row else "",
            "references": Counter(map(_short, split.table["answers"][row].as_py())).most_common(6),
            "type": split.table["answer_type"][row].as_py(),
            "slices": [name for name in members if row in members[name]],
            "answers": [_answer(one, row, score) for one, score in zip(predictions, scores[:, row], strict=True)],
        }
        for row in rows
        if images[row] in thumbnails
    ]
    return {
        "split": split.name,
        "total": len(split),
        "right": RIGHT,
        "models": [model.marked for model in models],
        "calibrated": [one.calibrated for one in predictions],
        "types": [name for name in ANSWER_TYPES if any(item["type"] == name for item in items)],
        "slices": [name for name in slices if any(name in item["slices"] for item in items)],
        "photos": thumbnails,
        "items": items,
    }


def _answer(predictions: Predictions, row: int, score: float) -> tuple[str, float, float | None]:
    """A model's answer, with its score and its confidence."""
    confidence = np.nan if predictions.scores is None else float(predictions.scores[row, 0])
    return (
        _short(predictions.ranked[row, 0], 80),
        round(score, 2),
        None if np.isnan(confidence) else round(confidence, 2),
    )


def _varied(questions: list[str], images: list[int], pools: list[np.ndarray]) -> list[int]:
    """Rows drawn from each pool in turn. Repeats of a text or of a photo go last."""
    random = np.random.default_rng(0)
    drawn = [random.permutation(pool)[: 3 * MOST_QUESTIONS].tolist() for pool in pools]
    turns = itertools.zip_longest(*drawn)
    waiting = {row: (questions[row].casefold(), images[row]) for turn in turns for row in turn if row is not None}
    seen: Counter[object] = Counter()
    chosen: list[int] = []
    allowed = 1
    while waiting and len(chosen) < MOST_QUESTIONS:
        for row, keys in list(waiting.items()):
            if all(seen[key] < allowed for key in keys):
                seen.update(waiting.pop(row))
                chosen.append(row)
        allowed *= 2
    return chosen


def _thumbnails(files: dict[int, PhotoFile], room: float) -> dict[int, str]:
    """Those of the first photos that can be read, up to `room` bytes in all."""
    thumbnails = {}
    with ThreadPoolExecutor(4) as threads:
        for image, uri in zip(files, threads.map(_thumbnail, files.values()), strict=True):
            room -= len(uri)
            if uri and room >= 0:
                thumbnails[image] = uri
    return thumbnails


def _thumbnail(file: PhotoFile) -> str:
    from updn.modeling.photos import open_photo

    try:
        photo = open_photo(file.read(), file.where)
    except UpdnError:
        return ""
    photo.thumbnail((_SIDE, _SIDE))
    return photo_uri(photo, quality=65)


def _short(text: str, most: int = 300) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
