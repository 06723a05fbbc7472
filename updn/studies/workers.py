"""Share independent runs out over GPUs, or over the CPU's threads."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from typing import Any

import torch
from loky import ProcessPoolExecutor  # Unlike the standard one, it does not run the user's script again.
from tqdm import tqdm

from updn.devices import processes
from updn.errors import UpdnError

Environment = dict[str, str]


def worker_environments(jobs: int | None, on_gpus: bool) -> list[Environment]:
    """The variables that give each worker its GPU and its threads. By default there is one worker for each GPU."""
    if processes().num_processes > 1:
        if (jobs or 1) > 1:
            raise UpdnError("`accelerate launch` spreads each run over its processes, so leave --jobs out.")
        return [{}]
    gpus = [str(number) for number in range(torch.cuda.device_count() if on_gpus else 0)]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        gpus = visible.split(",")[: len(gpus)]
    jobs = jobs or max(len(gpus), 1)
    threads = str(max(torch.get_num_threads() // jobs, 1))
    shared = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "TQDM_DISABLE": "1"}
    return [shared | ({"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} if gpus else {}) for n in range(jobs)]


def share_out(
    work: Callable[[Any], Any], tasks: Sequence[Any], environments: Sequence[Environment], around: Callable[..., Any]
) -> list[Any]:
    """Each task's outcome, from `around(task, do)`. If its worker dies, `do` raises `BrokenExecutor`.

    Each environment has a process, which starts when it is first needed. With one environment, this process works.
    """
    if len(environments) == 1 or len(tasks) <= 1:
        return [around(task, work) for task in tasks]

    def new_worker(place: int) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),), env=environments[place])

    def hand_over(task: object) -> object:
        place = free.pop(0)  # There are as many places as threads, so one is always free.
        try:
            return workers[place].submit(work, task).result()
        except BrokenExecutor:
            workers[place] = new_worker(place)
            raise
        finally:
            free.append(place)

    free = list(range(len(environments)))
    workers = list(map(new_worker, free))
    threads = ThreadPoolExecutor(len(workers))
    try:
        return list(threads.map(lambda task: around(task, hand_over), tasks))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    """Keep off stdout, and end with the study: a worker that lived on would keep its run locked."""
    sys.stdout = sys.stderr
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a killed process would leak.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The study hears it too, and ends its workers.

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
