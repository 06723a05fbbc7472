"""Train `gru` and `gat` on drawn shapes, whose usual answers change from training to test, and compare them."""

import json
import logging
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image, ImageDraw

from updn.api import run_study
from updn.data.features.building import build_features
from updn.data.features.store import MANIFEST
from updn.data.split import Split
from updn.errors import UpdnError
from updn.metrics.priors import answer_priors
from updn.metrics.results import percent
from updn.options import DemoOptions, takes
from updn.outputs import check_folder
from updn.report.page import write_report
from updn.runs.finished_run import FinishedRun

T = TypeVar("T")

COLORS = {"red": "#d92b2b", "green": "#2a9d3f", "blue": "#2456d9", "yellow": "#f2cb1d"}
SHAPES = ("circle", "square", "triangle")
COUNTS = (1, 2, 3)
_SIZE = 224
_USUAL = 0.55  # How often a scene takes the usual value outright. Otherwise any value is as likely.

# The first wording is the original. Training sees the second less often than the test does.
_WORDINGS = {
    "color": ("What color is the {shape}?", "Which color was this {shape} painted in?"),
    "shape": ("What shape is the {color} object?", "The {color} object has which shape?"),
    "count": ("How many shapes are there?", "What is the number of shapes?"),
    "exists": ("Is there a {asked}?", "Can you see a {asked} here?"),
}


def _leaning(rng: random.Random, values: Sequence[T], usual: int) -> T:
    return values[usual % len(values)] if rng.random() < _USUAL else rng.choice(values)


def _draw(rng: random.Random, shape: str, color: str, count: int) -> Image.Image:
    grey = rng.randint(215, 250)
    image = Image.new("RGB", (2 * _SIZE, 2 * _SIZE), (grey, grey, grey))
    draw = ImageDraw.Draw(image)
    for cell in rng.sample(range(4), count):
        x, y = ((0.5 + place) * _SIZE + rng.uniform(-20, 20) for place in divmod(cell, 2))
        radius = rng.uniform(60, 88)
        if shape == "circle":
            draw.circle((x, y), radius, fill=COLORS[color])
        else:
            draw.regular_polygon(
                (x, y, radius), 4 if shape == "square" else 3, rng.uniform(-15, 15), fill=COLORS[color]
            )
    return image.reduce(2)


def _scene(rng: random.Random, name: str, shifted: bool, folder: Path) -> Iterator[dict[str, Any]]:
    shape = rng.choice(SHAPES)
    color = _leaning(rng, list(COLORS), SHAPES.index(shape) + shifted)
    count = _leaning(rng, COUNTS, 1 + shifted)
    present = _leaning(rng, (True, False), shifted)
    asked = shape if present else rng.choice([other for other in SHAPES if other != shape])
    _draw(rng, shape, color, count).save(folder / f"{name}.png")
    answers = {"color": color, "shape": shape, "count": str(count), "exists": "yes" if present else "no"}
    for topic, wordings in _WORDINGS.items():
        for wording in wordings if shifted or rng.random() < 0.15 else wordings[:1]:
            yield {
                "image_id": name,
                "question": wording.format(shape=shape, color=color, asked=asked),
                "answer": answers[topic],
                "group": f"{name}-{topic}",
                "is_rephrasing": wording != wordings[0],
            }


def write_scenes(folder: Path, train: int = 600, test: int = 150) -> None:
    """Write `images/`, `train.jsonl` and `test.jsonl`. They are the same every time."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for split, scenes in ("train", train), ("test", test):
        rows = (row for n in range(scenes) for row in _scene(rng, f"{split}-{n}", split == "test", folder / "images"))
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


logger = logging.getLogger(__name__)

NOTE = "The data is generated: drawn shapes with planted answer priors. These figures say nothing about real photos."
_EXTRACTOR = "facebook/dinov2-small"  # A seventeenth of the default one to download.
_DATA = "generated-scenes"
_STUDY = {
    "variants": ["gru", "gat"],
    "seeds": [0],
    "word_vectors": "none",
    "epochs": 4,
    "batch_size": 64,
    "set": {"hidden_size": 256, "encoder_size": 256, "embedding_size": 64},
}


@takes(DemoOptions)
def run_demo(options: DemoOptions) -> dict[str, Any]:
    """Returns each row's holdout and test accuracy, the report's path and the runs' paths.

    Run again on the same folder, it resumes from what is already there.
    """
    output = Path(options.output).expanduser()
    data = output / _DATA
    store = output / "features"
    check_folder(output, "demo", "study.json", overwrite=data.is_dir(), begun=data.is_dir())
    if not (store / MANIFEST).is_file():
        logger.info("Drawing scenes into %s, and extracting their features.", data)
        write_scenes(data)
        build_features(data / "images", store, _EXTRACTOR)
    study = run_study(_STUDY, output, {_DATA: data}, features=store)
    if study["failures"]:
        raise UpdnError(study["failures"][0]["error"])
    runs = {result["model"]: output / result["runs"][0] for result in study["results"]}
    run = FinishedRun(runs["gru"], data=str(data))
    rows = {
        result["model"]: {split: result["figures"][split]["mean"] for split in ("holdout", "test")}
        for result in study["results"]
    }
    rows["question alone"] = {
        name: _question_alone(run.split("train"), run.split(name)) for name in ("holdout", "test")
    }
    report = write_report(list(runs.values()), output / "report.html", data / "images", NOTE)
    return {"accuracy": rows, "note": NOTE, "report": report, "runs": runs, "images": data / "images"}


def _question_alone(train: Split, split: Split) -> float:
    """The accuracy of giving each exact question its most frequent training answer."""
    usual = answer_priors(train.table["question"], train.references.top_answers)
    guesses = [next(iter(usual.get(question, [""]))) for question in split.values("question")]
    return percent(split.score(guesses))
