"""The processes of `accelerate launch`, and work that only one of them should do."""

import atexit
import gc
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from functools import cache
from typing import TypeVar, cast

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from updn.errors import UpdnError, attempt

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
