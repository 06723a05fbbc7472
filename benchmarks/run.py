"""Time whole updn commands beside a baseline's, on generated data of the papers' sizes.

    python benchmarks/run.py [--only NAME...] [--scale N] [--full-store] [--output results.json]

Both sides of a race have the same precision, batch size and sampling, and start-up counts.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import latency
import synthetic
import torch
from shapes import ANSWERS, QUESTIONS_PER_IMAGE
from tabulate import tabulate

ON_GPU = torch.cuda.device_count() > 0  # This does not start CUDA, which is left to the commands.
IMAGES = 40_000 if ON_GPU else 2000


class Race(NamedTuple):
    work: str
    variant: str
    size: int  # Questions or photos, on a CPU. A GPU gets twenty times as many.
    epochs: int = 1
    batch_size: int = 128
    sampling: str = "by-image"


RACES = {
    "train-gru": Race("train", "gru", 10_000, 4),
    "train-gru-independent": Race("train", "gru", 10_000, 4, sampling="independent"),
    "train-gat": Race("train", "gat", 10_000, 4),
    "train-transformer": Race("train", "transformer", 10_000, 4),
    "train-sbert": Race("train", "sbert", 2000, 4),
    "train-bert": Race("train", "bert", 4000),
    "train-lxmert": Race("train", "lxmert-scratch", 1500, batch_size=32),
    "evaluate-gru": Race("evaluate", "gru", 10_000),
    "extract": Race("extract", "siglip", 300),
}


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def flags(**options: object) -> list[object]:
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


@cache
def checkpoint(folder: Path, name: str) -> Path:
    getattr(synthetic, f"write_{name}")(folder / name)
    return folder / name


def race(name: str, folder: Path, scale: float, precision: str) -> dict[str, object]:
    work, variant, size, epochs, batch_size, sampling = RACES[name]
    size, run, data = (
        min(size * (20 if ON_GPU else 1), IMAGES * QUESTIONS_PER_IMAGE),
        folder / "run",
        folder / "data.jsonl",
    )
    epochs, baseline = max(1, round(epochs * scale)), [Path(__file__).with_name("baselines.py")]
    shutil.rmtree(run, ignore_errors=True)
    own = flags(checkpoint=folder / "checkpoint.pt", precision=precision)
    if work == "extract":
        synthetic.write_photos(photos := folder / "photos", size)
        ours = timed("-m", "updn", "features", photos, *flags(extractor=checkpoint(folder, "siglip"), output=run))[0]
        theirs = timed(*baseline, work, *own, *flags(data=photos, encoder=checkpoint(folder, "siglip")))[0]
        return {"race": name, "items": size, "updn, s": ours, "baseline, s": theirs, "ratio": theirs / ours}

    synthetic.write_questions(data, size if work == "train" else ANSWERS)
    inputs = flags(data=data, features=folder / "store")
    both = [*inputs, *flags(variant=variant, epochs=epochs, batch_size=batch_size, sampling=sampling)]
    paper = flags(recipe="encoders-paper", word_vectors="none", precision=precision, output=run)
    if "bert" in variant or "lxmert" in variant:
        paper += flags(set=f"encoder_name={checkpoint(folder, 'bert')}")
        own += flags(encoder=checkpoint(folder, "bert"))
    ours = timed("-m", "updn", "train", *both, *paper)[0]
    own += flags(answers=json.loads((run / "results.json").read_text())["answers"])
    theirs, last_epoch = timed(*baseline, "train", *both, *own)
    steady = {
        "updn, last epoch, /s": size / json.loads((run / "private" / "curve.json").read_text())[-1]["seconds"],
        "baseline, last epoch, /s": size / float(last_epoch),
    }
    if work == "evaluate":  # The store is gone through six times, five questions to an image.
        size *= 6
        records = [row | {"image_id": row["image_id"] % IMAGES} for row in synthetic.questions(size)]
        data.write_text("".join(json.dumps(row) + "\n" for row in records))
        ours = timed("-m", "updn", "evaluate", run, *inputs, *flags(precision=precision))[0]
        theirs, steady, epochs = timed(*baseline, work, *both, *own, *flags(batch_size=1024))[0], {}, 1
    return {
        "race": name,
        "items": size * epochs,
        "updn, s": ours,
        "baseline, s": theirs,
        "ratio": theirs / ours,
    } | steady


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*RACES, *latency.MEASURES], default=[*RACES, *latency.MEASURES])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the epochs")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--full-store", action="store_true", help="measure memory on 123,287 images (18 GB of disk)")
    parser.add_argument("--output", type=Path, help="also write the figures as JSON")
    arguments = parser.parse_args()

    races, figures = [], {}
    with tempfile.TemporaryDirectory() as temporary:
        synthetic.write_store((folder := Path(temporary)) / "store", IMAGES)
        os.environ["UPDN_CACHE"] = str(folder / "cache")
        for name in arguments.only:
            if name in RACES:
                races.append(found := race(name, folder, arguments.scale, arguments.precision))
            else:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    figures[name] = found = pool.submit(latency.MEASURES[name], folder, arguments.full_store).result()
            print(name, json.dumps(found), flush=True)
    print(tabulate(races, "keys", floatfmt=",.2f", intfmt=","))
    if arguments.output:
        results = {"gpu": ON_GPU, "torch": torch.__version__, "races": races} | figures
        arguments.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
