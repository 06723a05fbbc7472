"""Where and in what precision to compute."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from updn.choices import DEVICES, PRECISIONS
from updn.errors import UpdnError, unknown
from updn.modeling.hardware import has_bf16
from updn.processes import processes


def resolve_device(name: str = "auto") -> torch.device:
    """The device that `--device` names. Under `accelerate launch`, each process gets its own GPU."""
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    if name == "auto":
        return processes().device
    if name != "cpu" and not torch.get_device_module(name).is_available():
        raise UpdnError(f"PyTorch finds no {name} device on this machine. Pass --device cpu, or leave it out.")
    return torch.device(name)


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    return precision if precision != "auto" else "bf16" if has_bf16(device) else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. By default it hands each large tensor back, and pays page faults each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 1 << 28)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn running out of GPU memory into a message that names the option that helps."""
    try:
        yield
    except RuntimeError as error:  # MPS raises no class of its own.
        if "out of memory" not in str(error):
            raise
        raise UpdnError(f"The GPU ran out of memory. {advice}") from error
