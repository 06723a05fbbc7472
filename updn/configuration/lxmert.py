"""Config of the full LXMERT model, which has no UpDn head."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import TextEncoderConfig


@strict
class UpdnLxmertConfig(TextEncoderConfig):
    model_type = "updn-lxmert"

    num_layers: int | None = 9  # Language layers.
    vision_layers: int = 5
    cross_layers: int = 5
    # What `encoder_name` gives besides its tokenizer and sizes: nothing ("scratch"), the language layers
    # ("language"), or everything but the task head ("pretrained").
    initialization: str = "scratch"

    def __post_init__(self, **kwargs: object) -> None:
        self.require_choice("initialization", "scratch", "language", "pretrained")
        super().__post_init__(**kwargs)
