"""Where to compute: the processes of `accelerate launch`, the device of each, and its precision."""

import atexit
import gc
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TypeVar, cast

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from updn.errors import UpdnError, attempt, require_known
from updn.options import DEVICES, PRECISIONS

T = TypeVar("T")
Job = TypeVar("Job")


def processes() -> PartialState:
    """This process's place among the others. On its own, `PartialState` would miss a launch on CPUs."""
    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))


@cache
def _patient_group() -> "torch.distributed.ProcessGroup":
    """A group in which to wait for hours. NCCL gives up after ten minutes."""
    return torch.distributed.new_group(backend="gloo", timeout=timedelta(days=7))


@atexit.register
def _leave() -> None:
    """End the process group. Left open, its threads can abort a process that has finished its work."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _patient_group.cache_clear()
        gc.unfreeze()
        gc.collect()  # A model wrapped for several processes holds on to the group.
        torch.distributed.destroy_process_group()


def gathered(value: T) -> list[T]:
    """Each process's `value`, in their order, however long the slowest takes."""
    values = [value] * processes().num_processes
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value, group=_patient_group())
    return values


def on_main(work: Callable[[], T]) -> T:
    """Run `work` on the first process. Every process gets its result, or its `UpdnError`."""
    state = processes()
    if state.num_processes == 1:
        return work()
    group = _patient_group()
    outcome = [attempt(work) if state.is_main_process else None]
    torch.distributed.broadcast_object_list(outcome, group=group)
    if isinstance(outcome[0], UpdnError):
        raise outcome[0]
    return cast(T, outcome[0])


def prefetched(
    make: Callable[[Job], T],
    jobs: Iterable[Job],
    workers: int,
    depth: int | None = None,
    initializer: Callable[[], object] | None = None,
) -> Generator[T, None, None]:
    """`map` in threads, which begin at most `depth` jobs beyond the one that is awaited: by default one each."""
    if not workers:
        yield from map(make, jobs)
        return
    pool = ThreadPoolExecutor(workers, initializer=initializer)
    waiting: deque[Future[T]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(make, job))
            if len(waiting) > (depth or workers):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def resolve_device(name: str) -> torch.device:
    """The device that `--device` names. Under `accelerate launch`, each process gets its own GPU."""
    require_known("device", DEVICES, name)
    if name not in ("auto", "cpu") and not torch.get_device_module(name).is_available():
        raise UpdnError(f"PyTorch finds no {name} device on this machine. Pass --device cpu, or leave it out.")
    state = processes()
    if name in ("auto", state.device.type):
        return state.device
    if state.num_processes > 1:
        raise UpdnError(f"These processes were launched on {state.device.type}, so --device can't be {name}.")
    return torch.device(name)


def resolve_precision(precision: str, device: torch.device) -> str:
    """ "auto" is bf16 where the hardware has it, fp16 on other CUDA GPUs, and fp32 elsewhere."""
    from updn.modeling.extractors import has_bf16

    require_known("precision", PRECISIONS, precision)
    if precision != "auto":
        return precision
    if has_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn running out of GPU memory into a message that names the option that helps."""
    try:
        yield
    except RuntimeError as error:  # MPS raises no class of its own.
        if "out of memory" not in str(error):
            raise
        raise UpdnError(f"The GPU ran out of memory. {advice}") from error
