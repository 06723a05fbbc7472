"""Config of the GRU encoders."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import UpdnConfig, WordsConfig
from updn.errors import UpdnError


@strict
class UpdnGruConfig(WordsConfig, UpdnConfig):
    model_type = "updn-gru"

    encoder_size: int | None = None  # Outputs of all directions together; `hidden_size` if unset.
    bidirectional: bool = False
    pooling: str = "last"  # The final state, or the "sum" of all states.

    def __post_init__(self, **kwargs: object) -> None:
        self.require_choice("pooling", "last", "sum")
        if self.bidirectional and (self.encoder_size or self.hidden_size) % 2:
            raise UpdnError("A bidirectional GRU needs an even encoder_size.")
        super().__post_init__(**kwargs)
