"""Where and in what precision to compute."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from updn.errors import UpdnError, require_known
from updn.modeling.extractors import has_bf16
from updn.options import DEVICES, PRECISIONS
from updn.processes import processes


def resolve_device(name: str = "auto") -> torch.device:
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
