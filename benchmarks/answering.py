"""Time a trained model beside BLIP and SmolVLM, from a photo's file to its answers, and score all three.

    python benchmarks/answering.py RUN --data DATA --images DIR [--photos 48] [--output results.json]

All get the same photos and questions, at one precision, and take turns. Each encodes a photo once and answers its
questions as one batch. Loading is not timed, and nothing is cached. Choose a split that RUN was not trained on.
"""

import argparse
import json
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from tabulate import tabulate

from updn.data.inputs import GivenPhotos
from updn.data.photos import Photos
from updn.data.tables.loading import load_splits
from updn.data.training_splits import pick_split
from updn.devices import resolve_device, resolve_precision
from updn.inference.answerer import Request
from updn.inference.loading import open_answerer
from updn.metrics.accuracy import References, categories, rows_by_label
from updn.metrics.intervals import accuracy_interval
from updn.text import COCO_MARK, COCO_NOTE

OTHERS = ["Salesforce/blip-vqa-base", "HuggingFaceTB/SmolVLM-256M-Instruct"]
MANY, TURN = 5, 16  # Questions about each photo, and photos in each turn.


def sample(table: pa.Table, count: int) -> pa.Table:
    """Five questions for each of the photos that have most. One with fewer borrows some, which are not `scored`."""
    rows = rows_by_label(table["image_id"])
    chosen = sorted(rows, key=lambda image: -min(len(rows[image]), MANY))[:count]
    spare = iter(np.random.default_rng(0).integers(len(table), size=MANY * count).tolist())
    places = [(image, rows[image][n] if n < len(rows[image]) else None) for image in chosen for n in range(MANY)]
    taken = table.take([next(spare) if row is None else row for _, row in places]).drop_columns("image_id")
    taken = taken.append_column("image_id", [[image for image, _ in places]])
    return taken.append_column("scored", [[row is not None for _, row in places]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    for name in "--data", "--images":
        parser.add_argument(name, required=True)
    parser.add_argument("--split")
    parser.add_argument("--photos", type=int, default=48)
    parser.add_argument("--others", nargs="+", default=OTHERS)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()

    split = pick_split(load_splits(options.data), options.split, options.data)
    table = sample(split.table, options.photos)
    ids, codes = categories(table["image_id"])
    files = Photos(options.images).find(ids, skip_bad=False)
    photos = GivenPhotos({photo.key: partial(bytes, photo.read()) for photo in files})  # Read before the timing.
    precision = resolve_precision(options.precision, resolve_device(options.device))
    answerers = [open_answerer(name, options.device, precision) for name in (options.run, *options.others)]

    seconds: dict[tuple[int, int], float] = defaultdict(float)
    answers: list[list[str]] = [[] for _ in answerers]
    for answerer in answerers:
        answerer.answer(table[: MANY + 1], photos, Request(top_k=1))  # A warm-up.
    for start in range(0, len(table), MANY * TURN):
        turn = table[start : start + MANY * TURN]
        for place, answerer in enumerate(answerers):
            for each, asked in (1, turn[::MANY]), (MANY, turn):
                began = time.perf_counter()
                given = answerer.answer(asked, photos, Request(top_k=1)).answers
                seconds[place, each] += time.perf_counter() - began
            answers[place] += given

    scored, results = table["scored"].to_numpy(), []
    for place, answerer in enumerate(answerers):
        scores = References(table["answers"], table["scores"], split.rule).score(answers[place])[scored]
        results.append(
            {
                "model": answerer.name + COCO_MARK * answerer.coco_pretrained,
                "questions/s, 1 a photo": len(ids) / seconds[place, 1],
                "questions/s, 5 a photo": len(table) / seconds[place, MANY],
                "accuracy": 100 * float(scores.mean()),
                "95% interval": "{:.1f} to {:.1f}".format(*accuracy_interval(codes[scored], scores)),
            }
        )
    one, many = (min(seconds[place, each] for place in range(1, len(answerers))) for each in (1, MANY))
    print(f"{len(ids)} photos, {scored.sum()} scored questions, {precision}")
    print(tabulate(results, "keys", "github", floatfmt=".1f"))
    print(f"Times as fast as the faster other: {one / seconds[0, 1]:.1f} with one question a photo, and")
    print(f"{many / seconds[0, MANY]:.1f} with five ({MANY * one / seconds[0, MANY]:.1f} if it takes them one by one).")
    print(COCO_MARK, COCO_NOTE)
    if options.output:
        options.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
