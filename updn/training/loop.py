"""The training loop: epochs, checkpoints, and stopping safely."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from updn.errors import UpdnError
from updn.inference.batches import prefetched
from updn.processes import on_main
from updn.runs.folder import RunFolder
from updn.training.learner import Learner
from updn.training.sampling import epoch_order

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 600  # Within an epoch. Every epoch also ends with a checkpoint.
_GPU_STEPS_UNWATCHED = 50  # Looking at the loss makes the host wait for a GPU.


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""


def fit(
    learner: Learner, run: RunFolder, seed: int, workers: int, measure: Callable[[], dict[str, float]]
) -> list[dict[str, float]]:
    """Train from the run's checkpoint, if it has one, to the end. Returns one point of the curve per epoch."""
    accelerator, recipe, count = learner.accelerator, learner.recipe, len(learner.examples)
    per_epoch = math.ceil(count / recipe.batch_size)
    steps = per_epoch * recipe.epochs
    watch_every = 1 if accelerator.device.type == "cpu" else _GPU_STEPS_UNWATCHED
    progress: dict[str, Any] = {"step": 0, "loss": 0.0, "seconds": 0.0, "curve": []}  # Sums are of this epoch.
    if state := run.load_checkpoint():
        learner.load_state_dict(state)
        progress = state["progress"]
        logger.info("Going on from step %d of %d.", progress["step"], steps)
    del state

    def checkpoint() -> float:
        if not all(weight.isfinite().all() for weight in learner.parameters):
            raise _not_finite(progress["step"])
        on_main(lambda: run.save_checkpoint(learner.state_dict() | {"progress": progress}))
        return time.monotonic()

    hidden = None if accelerator.is_main_process else True
    bar = tqdm(desc="training", total=steps, initial=progress["step"], unit=" steps", leave=False, disable=hidden)
    with bar, _stop_requests() as stop:
        saved = time.monotonic()
        for epoch in range(progress["step"] // per_epoch, recipe.epochs):
            order = epoch_order(seed, epoch, learner.examples.image, learner.families, recipe.sampling == "by-image")
            batches = np.split(order, range(recipe.batch_size, count, recipe.batch_size))[
                progress["step"] % per_epoch :
            ]
            unwatched, watched = torch.zeros((), device=accelerator.device), time.monotonic()
            for questions, (inputs, weight) in zip(batches, prefetched(learner.batch, batches, workers), strict=True):
                _seed_dropout(accelerator.device, seed, progress["step"], accelerator.process_index)
                unwatched += learner.step(inputs, weight, recipe.rate_at(progress["step"], steps)) * len(questions)
                progress["step"] += 1
                bar.update()
                epoch_over = progress["step"] % per_epoch == 0
                if progress["step"] % watch_every and not epoch_over:
                    continue

                # One exchange tells every process the loss, and whether any of them has a reason to save.
                reasons = torch.tensor([stop.is_set(), time.monotonic() - saved > CHECKPOINT_SECONDS])
                loss, stopping, due = accelerator.reduce(
                    torch.cat([unwatched[None], reasons.to(unwatched)]), "sum"
                ).tolist()
                if not math.isfinite(loss):
                    raise _not_finite(progress["step"])
                progress["loss"] += loss / accelerator.num_processes
                progress["seconds"] += time.monotonic() - watched
                if epoch_over:
                    point = {"loss": progress["loss"] / count, "seconds": progress["seconds"]} | measure()
                    progress |= {
                        "loss": 0.0,
                        "seconds": 0.0,
                        "curve": [*progress["curve"], {"epoch": epoch + 1} | point],
                    }
                    accelerator.log(point, step=progress["step"])
                    figures = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in point.items())
                    logger.info("Epoch %d of %d: %s", epoch + 1, recipe.epochs, figures)
                if epoch_over or stopping or due:
                    saved = checkpoint()
                if stopping:
                    raise Interrupted(
                        f"Stopped after step {progress['step']} of {steps}. Run the same command to go on."
                    )
                unwatched, watched = torch.zeros_like(unwatched), time.monotonic()
    if stop.is_set() and accelerator.num_processes == 1:
        raise Interrupted("Stopped after the last step. Run the same command to finish.")
    return progress["curve"]


def _seed_dropout(device: torch.device, *key: int) -> None:
    """Dropout depends on the step alone, so a resumed run draws what an unbroken one would."""
    value = int(np.random.SeedSequence(key).generate_state(1)[0])
    (torch.default_generator if device.type == "cpu" else torch.get_device_module(device)).manual_seed(value)


def _not_finite(step: int) -> UpdnError:
    return UpdnError(
        f"The loss or its gradient is not finite by step {step}, so training stopped. The last good checkpoint, "
        "if any, is kept. Try a lower --learning-rate or --precision fp32, in a new --output."
    )


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the step can finish and a checkpoint be saved."""
    requested = threading.Event()
    can_listen = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if can_listen else ()
    before = {number: signal.signal(number, lambda *_: requested.set()) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
