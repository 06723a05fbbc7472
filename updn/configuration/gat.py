"""Config of the graph attention encoder."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import UpdnConfig, WordsConfig
from updn.configuration.conv import ConvConfig
from updn.errors import UpdnError


@strict
class UpdnGatConfig(ConvConfig, WordsConfig, UpdnConfig):
    model_type = "updn-gat"

    encoder_size: int = 512
    num_heads: int = 2
    # "gat" is Equation 1. "sdpa" scores by scaled dot products, with heads copied and averaged as in
    # Equation 2; "split-sdpa" splits the width between the heads and concatenates them.
    attention: str = "gat"
    conv: bool = True

    def __post_init__(self, **kwargs: object) -> None:
        self.require_choice("attention", "gat", "sdpa", "split-sdpa")
        super().__post_init__(**kwargs)
        if self.attention == "split-sdpa" and self.encoder_size % self.num_heads:
            raise UpdnError("With split heads, encoder_size must be a multiple of num_heads.")
