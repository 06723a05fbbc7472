"""Config of the frozen Sentence-BERT encoder."""

from huggingface_hub.dataclasses import strict

from updn.configuration.base import TextEncoderConfig, UpdnConfig


@strict
class UpdnSbertConfig(TextEncoderConfig, UpdnConfig):
    model_type = "updn-sbert"

    encoder_name: str = "sentence-transformers/bert-base-nli-mean-tokens"
    encoder_size: int = 512  # The trained layer after the frozen embedding.
    normalize_embeddings: bool = False  # Taken from the checkpoint's list of modules.
