"""The fields of the first paper's 1-D CNN."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import VqaConfig
from updn.errors import UpdnError


@strict
class ConvConfig(VqaConfig):
    """An encoder that can end in the first paper's 1-D CNN."""

    conv: bool = False
    conv_window: int = 3
    conv_activation: str = "leaky_relu"  # Slope 0.2. With "none", sum-pooling hides almost all word order.

    def __post_init__(self, **kwargs: object) -> None:
        self.require_choice("conv_activation", "leaky_relu", "relu", "gelu", "none")
        if self.conv_window % 2 == 0:
            raise UpdnError("conv_window must be odd, so that it can be centred.")
        super().__post_init__(**kwargs)
