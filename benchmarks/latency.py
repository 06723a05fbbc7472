"""Figures that have no baseline: latency, loading, scoring and memory."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import shapes
import synthetic
import torch

from updn import FeatureStore
from updn.data.batches import Examples, RegionSource
from updn.data.split import Split
from updn.data.tables.loading import load_splits
from updn.devices import resolve_device, resolve_precision
from updn.factory.creation import create_model
from updn.inference.updn_answerer import rank

TRAIN_QUESTIONS, VALIDATION_QUESTIONS, IMAGES = 443_757, 214_354, 123_287


def _median_seconds(work: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def one_question(folder: Path, _: bool) -> dict[str, float]:
    """From a question's text and an image id to the answer, in fp32 on the CPU."""
    store, figures = FeatureStore(folder / "store"), {}
    for variant in "gru", "gat":
        model, processor = create_model(
            variant, [f"a{n}" for n in range(shapes.ANSWERS)], store.origin, shapes.vocabulary()
        )

        def answer(model: Any = model.eval(), processor: Any = processor) -> int:  # noqa: B008
            with torch.no_grad():
                inputs = processor(text="what color is the w1 w2?", visual_feats=store[7].features)
                return int(model(**inputs).logits.argmax())

        figures[f"{variant}_ms"] = 1000 * _median_seconds(answer, 200)
    command = [sys.executable, "-m", "updn", "--help"]
    return figures | {"help_seconds": _median_seconds(lambda: subprocess.run(command, capture_output=True), 5)}


def loading(folder: Path, _: bool) -> dict[str, float]:
    """A new process loads VQAv2's number of annotations, twice. Then its validation split's number are scored."""
    (data := folder / "official").mkdir()
    synthetic.write_official(data, TRAIN_QUESTIONS)
    os.environ["UPDN_CACHE"] = str(folder / "cache")
    command = [sys.executable, "-c", "import sys, updn; updn.load_questions(sys.argv[1])", data]
    first, again = (_median_seconds(lambda: subprocess.run(command, check=True), repeats) for repeats in (1, 3))
    table = load_splits(data)["train"].table.slice(0, VALIDATION_QUESTIONS)
    answers = pc.list_element(table["answers"], 3).to_pylist()
    scoring = _median_seconds(lambda: Split("validation", table).result(answers), 3)
    return {"first_load_seconds": first, "next_load_seconds": again, "scoring_seconds": scoring}


def memory(folder: Path, full: bool) -> dict[str, float]:
    """Peak anonymous memory of `updn train`, which leaves out the page cache, until it has trained for 20 s."""
    store, data = folder / "store", folder / "few.jsonl"
    synthetic.write_questions(data, 10_000)
    if full:
        store, data = folder / "full-store", folder / "full"
        data.mkdir()
        synthetic.write_store(store, IMAGES)
        synthetic.write_official(data, TRAIN_QUESTIONS, IMAGES)
    figures: dict[str, float] = {"images": len(FeatureStore(store))}
    for workers in 0, 8:
        run = folder / f"run{workers}"
        options = ["--variant", "gru", "--word-vectors", "none", "--workers", str(workers), "--epochs", "1000"]
        command = [sys.executable, "-m", "updn", "train", "--data", data, "--features", store, "--output", run]
        environment = os.environ | {"UPDN_CACHE": str(folder / f"cache{workers}")}  # Reading the questions counts.
        with subprocess.Popen([*command, *options], env=environment, stderr=subprocess.DEVNULL) as process:
            peak, started = 0, time.monotonic()
            while time.monotonic() - started < 20:
                if process.poll() is not None:
                    raise RuntimeError("Training stopped before its memory was measured.")
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.partition("RssAnon:")[2].split()[0]))
                started = started if (run / "private" / "settings.json").exists() else time.monotonic()
                time.sleep(0.1)
            process.kill()
        figures[f"gb_with_{workers}_workers"] = peak * 1024 / 1e9
    return figures


def scoring(folder: Path, _: bool) -> dict[str, float]:
    """From the loaded questions and model to the accuracy. On a GPU, VQAv2's validation split's number of them."""
    store, device = FeatureStore(folder / "store"), resolve_device("auto")
    rows = synthetic.questions(VALIDATION_QUESTIONS if device.type == "cuda" else 20_000)
    lines = (json.dumps(row | {"image_id": row["image_id"] % len(store)}) + "\n" for row in rows)
    (folder / "scored.jsonl").write_text("".join(lines))
    table, regions = load_splits(folder / "scored.jsonl")["train"].table, RegionSource(store, device, boxes=False)
    model, processor = create_model("gru", [f"a{n}" for n in range(shapes.ANSWERS)], store.origin, shapes.vocabulary())
    model, precision = model.to(device), resolve_precision("auto", device)

    def score() -> None:
        Split("validation", table).result(rank(model, Examples(table, processor, regions), precision, 1).answers)

    return {"questions": len(table), "seconds": _median_seconds(score, 3)}


MEASURES = {"scoring": scoring, "one-question": one_question, "loading": loading, "memory": memory}
