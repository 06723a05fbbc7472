"""Config of the default model: a small GRU that reads words in the shared image-text space."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import UpdnConfig
from updn.errors import UpdnError


@strict
class UpdnGroundedConfig(UpdnConfig):
    model_type = "updn-grounded"

    grounded: bool = True
    hidden_size: int = 256
    embedding_size: int = 128  # What a word's embedding is projected to.
    encoder_size: int = 128

    def __post_init__(self, **kwargs: object) -> None:
        if not self.grounded:
            raise UpdnError("The variant `grounded` is always grounded. Its plain counterpart is --variant gru.")
        super().__post_init__(**kwargs)
