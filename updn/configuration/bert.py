"""Config of the fine-tuned BERT encoder."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import TextEncoderConfig, UpdnConfig
from updn.configuration.conv import ConvConfig


@strict
class UpdnBertConfig(TextEncoderConfig, ConvConfig, UpdnConfig):
    model_type = "updn-bert"

    position_embeddings: bool = True
