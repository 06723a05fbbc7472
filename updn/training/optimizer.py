"""Turn a loss into a change of weights, without reading any value on the host."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from updn.training.recipes import Recipe

_FIRST_SCALE, _SCALE_GROWTH = 2.0**10, 2 ** (1 / 1000)  # Of the loss in fp16: it doubles in 1,000 good steps.


class Updater:
    """The optimizer, with its schedule, clipping and, in fp16, loss scaling."""

    def __init__(
        self,
        weights: list[Tensor],
        pretrained: Iterable[Tensor],
        unclipped: Iterable[Tensor],
        recipe: Recipe,
        fp16: bool,
    ):
        self.weights, self.clip, self.fp16, device = weights, recipe.clip, fp16, weights[0].device
        self._unclipped, slow = set(unclipped), set(pretrained)
        self.scale = torch.tensor(_FIRST_SCALE if fp16 else 1.0, device=device)
        on_gpu = device.type == "cuda"
        groups = [
            {"params": members, "full_rate": recipe.learning_rate * share}
            | {"lr": torch.zeros((), device=device) if on_gpu else 0.0}  # A graph reads the rate from the device.
            for is_slow, share in ((False, 1), (True, recipe.pretrained_rate))
            if (members := [weight for weight in weights if (weight in slow) == is_slow])
        ]
        options: dict[str, Any] = {"weight_decay": recipe.weight_decay, "capturable": on_gpu}
        self.fused = recipe.optimizer == "adamw" and device.type in ("cpu", "cuda")
        kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adamax  # PyTorch has no fused Adamax.
        options["fused" if self.fused else "foreach"] = device.type != "mps"
        self.optimizer: Any = kind(groups, **options)

    def set_rate(self, share: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["full_rate"] * share)
            else:
                group["lr"] = group["full_rate"] * share

    def __call__(self, loss: Tensor) -> Tensor:
        """Update the weights. Returns the loss, made NaN if training can't go on."""
        (loss * self.scale).backward()
        grads = {weight: weight.grad for weight in self.weights if weight.grad is not None}
        norm = nn.utils.get_total_norm([grad for weight, grad in grads.items() if weight not in self._unclipped])
        excess = ((norm / self.scale + 1e-6) / self.clip).clamp(min=1)
        for weight in self._unclipped & grads.keys():
            grads[weight].mul_(excess)
        overflowed = ~norm.isfinite()
        if self.fused:  # The kernel divides as it goes, and changes nothing in a step that overflowed.
            self.optimizer.grad_scale, self.optimizer.found_inf = excess * self.scale, overflowed.float()
        else:
            for grad in grads.values():
                grad.div_(excess * self.scale).nan_to_num_(0, 0, 0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.fp16:  # An overflow only lowers the scale, for as long as that can help.
            self.scale.copy_(torch.where(overflowed, self.scale / 2, self.scale * _SCALE_GROWTH))
            overflowed = self.scale < 2.0**-10
        return loss.detach().masked_fill(overflowed, torch.nan)

    def tensors(self) -> list[Tensor]:
        """All that a step changes besides the weights."""
        return [self.scale, *(value for state in self.optimizer.state.values() for value in state.values())]

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": {"state": self.optimizer.state_dict()["state"]}, "scale": self.scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]["state"]})
        self.scale.copy_(state.get("scale", self.scale))
