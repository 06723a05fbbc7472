"""Share independent runs out over GPUs, or over the CPU's threads."""

import os
import queue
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

from updn.errors import UpdnError
from updn.processes import processes

Environment = dict[str, str]


def worker_environments(jobs: int | None, on_gpus: bool) -> list[Environment]:
    """The variables that give each worker its GPU and its threads. By default there is one worker for each GPU."""
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise UpdnError("--jobs must be a whole number, at least 1.")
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


class Workers:
    """One process for each environment, started when first needed. With one environment, this process works."""

    def __init__(self, environments: Sequence[Environment]):
        self._environments = environments
        self._processes: dict[int, ProcessPoolExecutor] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        for process in list(self._processes.values()):
            process.shutdown(kill_workers=True)

    def map(self, work: Callable[[Any], Any], tasks: Sequence[Any], around: Callable[..., Any]) -> list[Any]:
        """Each task's outcome, from `around(task, do)`. If its worker dies, `do` raises `BrokenExecutor`."""
        if len(self._environments) == 1 or len(tasks) == 1:
            return [around(task, work) for task in tasks]
        free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for place in range(len(self._environments)):
            free.put(place)

        def hand_over(task: object) -> object:
            place = free.get()
            try:
                if place not in self._processes:
                    self._processes[place] = ProcessPoolExecutor(
                        1, initializer=_serve, initargs=(os.getpid(),), env=self._environments[place]
                    )
                return self._processes[place].submit(work, task).result()
            except BrokenExecutor:
                del self._processes[place]  # The next task gets a new one.
                raise
            finally:
                free.put(place)

        threads = ThreadPoolExecutor(len(self._environments))
        try:
            return list(threads.map(lambda task: around(task, hand_over), tasks))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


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
