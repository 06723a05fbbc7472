"""Where and in what precision to compute."""

import ctypes
import platform
from functools import cache

import torch

from updn.errors import unknown
from updn.modeling.hardware import has_bf16
from updn.training.settings import PRECISIONS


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
