"""What the device at hand computes fastest."""

import torch


def has_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bf16 natively. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The dtype in which a matrix product with `tensor` would run."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype
