"""Record a training step as one CUDA graph, so that the GPU never waits for Python."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


@contextmanager
def undone(tensors: Callable[[], list[Tensor]]) -> Iterator[None]:
    """Put `tensors` back as they were, in place. Those that are new, as an optimizer's are at first, become zero."""
    before = {tensor: tensor.detach().to("cpu", copy=True) for tensor in tensors()}
    try:
        yield
    finally:
        with torch.no_grad():
            for tensor in tensors():
                tensor.copy_(before[tensor]) if tensor in before else tensor.zero_()


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A function that replays `work` and returns its result. Warming up really runs `work`, which the caller undoes."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_STEPS):
                work()
            with _no_waiting():  # A step that reads a value fails here, which is safer than inside a capture.
                work()
    finally:
        main.wait_stream(side)

    graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[torch.cuda.current_device()]
    random_state = generator.clone_state()
    try:
        with torch.cuda.graph(graph):
            result = work()
    except Exception:  # A capture that breaks off leaves its stream current, and the generator unusable.
        torch.cuda.set_stream(main)
        generator.graphsafe_set_state(random_state)
        raise

    def replay() -> Tensor:
        graph.replay()
        return result.clone()

    return replay


@contextmanager
def _no_waiting() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # It calls itself a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
