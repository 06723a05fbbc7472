"""Work that only one of several processes should do."""

from collections.abc import Callable
from typing import TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from updn.errors import UpdnError

T = TypeVar("T")


def on_main(work: Callable[[], T]) -> T:
    """Run `work` on the first process. Every process gets its result, or its `UpdnError`."""
    state = PartialState()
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
