"""The training loop: epochs, checkpoints, and stopping safely."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from tqdm.auto import tqdm

from updn.devices import on_main, prefetched
from updn.errors import UpdnError, brief
from updn.runs.folder import RunFolder
from updn.training.step import Step

logger = logging.getLogger(__name__)

MOST_TOGETHER = 8  # VQAv2 has images with hundreds of questions, and one of them must not fill a batch.
CHECKPOINT_SECONDS = 600  # Within an epoch.
_GRAPH_CHECKPOINT_SECONDS = 30  # An epoch ends with a checkpoint, but a graph's can be shorter than saving one.
_REPLAYS_UNWATCHED = 32  # Looking at the loss makes the host wait for the GPU.

Curve = list[dict[str, float]]  # One point for each epoch.


@dataclass
class _Progress:
    step: int = 0
    loss: float = 0.0  # The sum over this epoch's questions so far,
    seconds: float = 0.0  # and the time that they took.
    curve: Curve = field(default_factory=list)


def epoch_order(seed: int, epoch: int, images: np.ndarray, by_image: bool) -> np.ndarray:
    """Every question once. With `by_image`, an image's questions stay side by side."""
    random = np.random.default_rng([seed, epoch])
    rank = random.permutation(len(images))
    if not by_image:
        return np.argsort(rank)
    order = np.lexsort((rank, images))
    start = np.searchsorted(images[order], images[order])  # Where each question's image begins.
    cluster = start + (np.arange(len(order)) - start) // MOST_TOGETHER
    return order[np.argsort(random.permutation(len(order))[cluster], kind="stable")]


def fit(step: Step, run: RunFolder, workers: int, measure: Callable[[], dict[str, float]]) -> Curve:
    """Train from the run's checkpoint, if it has one, to the end."""
    accelerator = step.accelerator
    recipe = step.recipe
    feed = step.feed
    count = len(feed.examples)
    progress = _resume(step, run)

    def checkpoint() -> float:
        if not torch.nn.utils.get_total_norm(step.updater.weights).isfinite():
            raise _not_finite(progress.step)
        on_main(lambda: run.save_checkpoint(step.updater.state_dict() | {"progress": vars(progress)}))
        return time.monotonic()

    hidden = None if accelerator.is_main_process else True
    bar = tqdm(desc="training", total=step.count, initial=progress.step, unit=" steps", leave=False, disable=hidden)
    with bar, step.running(), _stop_requests() as stop:
        saved = time.monotonic()
        for epoch in range(progress.step // step.per_epoch, recipe.epochs):
            order = epoch_order(step.seed, epoch, feed.examples.image, recipe.sampling == "by-image")
            batches = np.split(order, range(recipe.batch_size, count, recipe.batch_size))
            parts = prefetched(
                partial(feed.part, batch_size=recipe.batch_size), batches[progress.step % step.per_epoch :], workers
            )
            losses, sizes, watched = [], [], time.monotonic()
            for part in parts:
                losses.append(step(part, progress.step))
                sizes.append(part.whole)
                progress.step += 1
                epoch_over = progress.step % step.per_epoch == 0
                if step.graphed and len(losses) < _REPLAYS_UNWATCHED and not epoch_over and not stop.is_set():
                    continue

                # One exchange tells every process the losses, and whether any of them has a reason to save.
                reasons = torch.tensor([stop.is_set(), time.monotonic() - saved > CHECKPOINT_SECONDS])
                shared = torch.cat([torch.stack(losses), reasons.to(losses[0])])
                *means, stopping, due = accelerator.reduce(shared, "mean").tolist()
                for number, mean in enumerate(means, progress.step - len(means) + 1):
                    if not math.isfinite(mean):
                        raise _not_finite(number)
                bar.update(len(means))
                progress.loss += float(np.dot(means, sizes))
                progress.seconds += time.monotonic() - watched
                if epoch_over:
                    point = {"loss": progress.loss / count, "seconds": progress.seconds} | measure()
                    progress.curve.append({"epoch": epoch + 1} | point)
                    progress.loss = progress.seconds = 0.0
                    accelerator.log(point, step=progress.step)
                    figures = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in point.items())
                    logger.info("Epoch %d of %d: %s", epoch + 1, recipe.epochs, figures)
                too_soon = step.graphed and time.monotonic() - saved < _GRAPH_CHECKPOINT_SECONDS
                if (epoch_over and not too_soon) or stopping or due or progress.step == step.count:
                    saved = checkpoint()
                if stopping:
                    raise KeyboardInterrupt(
                        f"Stopped after step {progress.step} of {step.count}. Run the same command to resume."
                    )
                losses, sizes, watched = [], [], time.monotonic()
    if stop.is_set() and accelerator.num_processes == 1:
        raise KeyboardInterrupt("Stopped after the last step. Run the same command to finish.")
    return progress.curve


def _resume(step: Step, run: RunFolder) -> _Progress:
    state = run.load_checkpoint()
    if not state:
        return _Progress()
    try:
        step.updater.load_state_dict(state)
    except RuntimeError as error:
        raise UpdnError(
            f"{run.checkpoint} does not fit this run ({brief(error)}). Delete it to start afresh."
        ) from error
    logger.info("Resuming from step %d of %d.", state["progress"]["step"], step.count)
    return _Progress(**state["progress"])


def _not_finite(step: int) -> UpdnError:
    return UpdnError(
        f"The loss or its gradient is not finite by step {step}, so training stopped. The last good checkpoint, "
        "if any, is kept. Try a lower --learning-rate or --precision fp32, in a new --output."
    )


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the step can finish and a checkpoint be saved."""
    requested = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                before = signal.signal(number, lambda *_: requested.set())
                stack.callback(signal.signal, number, before)
        yield requested
