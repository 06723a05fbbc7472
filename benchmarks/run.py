"""Time updn and its baselines in turn, on generated data of the papers' sizes.

    python benchmarks/run.py [--only NAME...] [--full-store] [--output results.json]

Each contestant gets a process of its own, so none inherits another's allocator settings or warm caches.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import baselines
import latency
import product
import synthetic
import torch
from tabulate import tabulate
from torch.utils.flop_counter import FlopCounterMode

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

# name: (work, variant, batch size, updn's contestants as (label, bf16, options))
RACES: dict[str, tuple[str, str, int, list[tuple[str, bool, dict[str, Any]]]]] = {
    "train-gru": ("train", "gru", 128, [
        ("independent", True, {}), ("by image", True, {"by_image": True}),
        ("independent, fp32", False, {}), ("by image, fp32", False, {"by_image": True}),
    ]),
    "evaluate-gru": ("evaluate", "gru", 128, [("bf16", True, {}), ("fp32", False, {})]),
    "train-gat": ("train", "gat", 128, [("independent", True, {}), ("by image", True, {"by_image": True})]),
    "train-bert": ("train", "bert", 128, [("by image", True, {"by_image": True})]),
    "train-sbert": ("train", "sbert", 128, [("by image", True, {"by_image": True})]),
    "train-lxmert": ("train", "lxmert-scratch", 32, [("by image", True, {"by_image": True})]),
}  # fmt: skip


def _now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def rate(work: Callable[..., Any], seconds: float, *arguments: Any, **options: Any) -> float:
    """Questions a second: the median of three windows, after one more that warms up."""
    steps, rates = work(*arguments, **options), []
    next(steps)
    for _ in range(4):
        start, done = _now(), 0
        while time.perf_counter() - start < seconds:
            done += next(steps)
        rates.append(done / (_now() - start))
    return statistics.median(rates[1:])


def flops(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    """Operations for each question in the matrix products that a contestant really does."""
    steps = work(*arguments, **options)
    next(steps)
    with FlopCounterMode(display=False) as counter:
        done = next(steps)
    return counter.get_total_flops() / done


def peak(bf16: bool) -> float:
    """The machine's matrix-product rate, in operations a second."""
    from updn.modeling.layers import linear

    left, right = torch.randn(2, 2048, 2048, dtype=torch.bfloat16 if bf16 else torch.float32, device=DEVICE)
    times = []
    for _ in range(20):
        start = _now()
        linear(left, right)
        times.append(_now() - start)
    return 2 * 2048**3 / min(times)


def apart(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments, **options).result()


def race(name: str, folder: Path, seconds: float, peaks: dict[str, float]) -> list[dict[str, Any]]:
    work, variant, batch_size, contestants = RACES[name]
    plain = {
        bf16: apart(rate, getattr(baselines, work), seconds, variant, folder, DEVICE, bf16, batch_size)
        for bf16 in (False, True)
    }
    rows = []
    for label, bf16, options in contestants:
        ours = apart(rate, getattr(product, work), seconds, variant, folder, DEVICE, bf16, batch_size, **options)
        # Counted in bf16, where every product is visible to the counter. fp32 does the same ones.
        needed = apart(flops, getattr(product, work), variant, folder, DEVICE, True, batch_size, **options)
        rows.append(
            {
                "work": f"{name}, {label}",
                "updn, questions/s": ours,
                "baseline": plain[False],
                "with autocast": plain[True],
                "× baseline": ours / plain[False],
                "× autocast": ours / plain[True],
                "% of peak": 100 * ours * needed / peaks["bf16" if bf16 else "fp32"],
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*RACES, *latency.MEASURES], default=[*RACES, *latency.MEASURES])
    parser.add_argument("--seconds", type=float, default=2, help="the length of each timed window")
    parser.add_argument("--full-store", action="store_true", help="measure memory on 123,287 images (18 GB of disk)")
    parser.add_argument("--output", type=Path, help="also write the figures as JSON")
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["baselines", "product", "latency"])

    peaks = {"bf16": apart(peak, True), "fp32": apart(peak, False)}
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    results: dict[str, Any] = {"device": device, "torch": torch.__version__, "peak_flops": peaks, "races": []}
    print(f"{device}: {peaks['bf16'] / 1e9:,.0f} GFLOP/s in bf16, {peaks['fp32'] / 1e9:,.0f} in fp32", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder, images = Path(temporary), 20_000 if DEVICE.type == "cuda" else 2000
        synthetic.write_store(folder / "store", images)
        synthetic.write_questions(folder / "train.jsonl", images * synthetic.QUESTIONS_PER_IMAGE)
        for name in arguments.only:
            if name in RACES:
                rows = race(name, folder, arguments.seconds, peaks)
                results["races"] += rows
                print(tabulate(rows, "keys", floatfmt=",.1f"), flush=True)
            else:
                results[name] = apart(latency.MEASURES[name], folder, arguments.full_store)
                print(name, json.dumps(results[name]), flush=True)
    if arguments.output:
        arguments.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
