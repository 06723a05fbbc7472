"""Config of the Transformer over word vectors."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import UpdnConfig, WordsConfig
from updn.configuration.conv import ConvConfig
from updn.errors import UpdnError


@strict
class UpdnTransformerConfig(ConvConfig, WordsConfig, UpdnConfig):
    model_type = "updn-transformer"

    encoder_size: int = 512  # The feed-forward layer is four times as wide.
    num_heads: int = 2
    num_layers: int = 1
    encoder_dropout: float | int = 0.1
    position_embeddings: bool = True

    def __post_init__(self, **kwargs: object) -> None:
        super().__post_init__(**kwargs)
        if self.encoder_size % self.num_heads:
            raise UpdnError("encoder_size must be a multiple of num_heads.")
