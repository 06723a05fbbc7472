"""The processes of `accelerate launch`, and work that only one of them should do."""

import atexit
import gc
from collections.abc import Callable
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, parse_flag_from_env

from updn.errors import UpdnError

T = TypeVar("T")


def processes() -> PartialState:
    """This process's place among the others. On its own, `PartialState` would miss a launch on CPUs."""
    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))


@atexit.register
def _leave() -> None:
    """End the process group. Left open, its threads can abort a process that has finished its work."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        gc.collect()  # A model wrapped for several processes holds on to the group.
        torch.distributed.destroy_process_group()


def on_main(work: Callable[[], T]) -> T:
    """Run `work` on the first process. Every process gets its result, or its `UpdnError`."""
    state = processes()
    if state.num_processes == 1:
        return work()
    outcome = None
    if state.is_main_process:
        try:
            outcome = work()
        except UpdnError as error:
            outcome = error  # type: ignore[assignment]
    (shared,) = broadcast_object_list([outcome])
    if isinstance(shared, UpdnError):
        raise shared
    return shared
