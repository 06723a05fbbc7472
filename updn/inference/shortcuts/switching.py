"""Run a model in a precision, and in the way that suits its device."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from updn.inference.shortcuts.layers import OneDnnLinear, grouped_product, normed_in_one_pass
from updn.inference.shortcuts.packing import Lxmert, packed_forward, packed_language_states
from updn.inference.shortcuts.prefixes import run_on_prefixes
from updn.modeling.encoders.gru import GruEncoder
from updn.modeling.encoders.self_attention import SelfAttentionEncoder
from updn.modeling.layers import FullyConnected, ImageProduct, NormedLinear

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# What stands in for a method of the plain model on a CPU. A subclass that has its own method keeps it.
CPU_SHORTCUTS: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    GruEncoder.run: run_on_prefixes,
    SelfAttentionEncoder.forward: packed_forward,
    Lxmert.language_states: packed_language_states,
    ImageProduct.forward: grouped_product,
    NormedLinear.forward: normed_in_one_pass,
    FullyConnected.forward: normed_in_one_pass,
}


def _gru_outside_autocast(gru: nn.GRU, inputs: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Autocast would run cuDNN's GRU in fp16, whatever precision it was asked for."""
    with torch.autocast("cuda", enabled=False):
        return nn.GRU.forward(gru, inputs.float(), hx)


@contextmanager
def replaced(module: nn.Module, name: str, method: Callable[..., object]) -> Iterator[None]:
    """Give one module another method for a while."""
    before = {name: vars(module)[name]} if name in vars(module) else {}
    vars(module)[name] = method
    try:
        yield
    finally:
        del vars(module)[name]
        vars(module).update(before)


@contextmanager
def suited(model: nn.Module, device: torch.device, shortcuts: bool = True) -> Iterator[None]:
    """Switch in the CPU's shortcuts, or TF32 and a full-precision GRU on a GPU. The model is plain again afterwards."""
    with ExitStack() as stack:
        stand_ins = CPU_SHORTCUTS if shortcuts and device.type == "cpu" else {}
        if device.type == "cuda":
            stand_ins = {nn.GRU.forward: _gru_outside_autocast}  # type: ignore[dict-item]
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")
        for module in model.modules():
            for plain, fast in stand_ins.items():
                if getattr(type(module), plain.__name__, None) is plain and getattr(module, "takes_segments", True):
                    stack.enter_context(replaced(module, plain.__name__, partial(fast, module)))
        yield


@contextmanager
def computing(device: torch.device, precision: str, shortcuts: bool = True) -> Iterator[None]:
    """The context of a forward pass."""
    with ExitStack() as stack:
        if precision != "fp32":  # A CUDA graph can't hold casts that outlive it.
            stack.enter_context(torch.autocast(device.type, DTYPES[precision], cache_enabled=device.type != "cuda"))
        elif shortcuts and device.type == "cpu" and torch.backends.mkldnn.is_available():
            stack.enter_context(OneDnnLinear())
        yield
