"""The config of each encoder."""

from typing import Literal

from huggingface_hub.dataclasses import strict

from updn.configuration.base import PLUGIN_TYPE, TextEncoderConfig, UpdnConfig, VqaConfig, WordsConfig
from updn.errors import UpdnError


@strict
class ConvConfig(VqaConfig):
    """An encoder that can end in the first paper's 1-D CNN."""

    conv: bool = False
    conv_window: int = 3
    # The leaky slope is 0.2. With "none", sum-pooling hides almost all word order.
    conv_activation: Literal["leaky_relu", "relu", "gelu", "none"] = "leaky_relu"

    def validate_window(self) -> None:
        if self.conv_window % 2 == 0:
            raise UpdnError("conv_window must be odd, so that it can be centred.")


@strict
class UpdnGroundedConfig(UpdnConfig):
    model_type = "updn-grounded"

    grounded: bool = True
    hidden_size: int = 256
    embedding_size: int = 128  # What a word's embedding is projected to.
    encoder_size: int = 128

    def validate_grounded(self) -> None:
        if not self.grounded:
            raise UpdnError("The variant `grounded` is always grounded. Its plain counterpart is --variant gru.")


@strict
class UpdnGruConfig(WordsConfig, UpdnConfig):
    model_type = "updn-gru"

    encoder_size: int | None = None  # Outputs of all directions together; `hidden_size` if unset.
    bidirectional: bool = False
    pooling: Literal["last", "sum"] = "last"  # The final state, or the "sum" of all states.

    def validate_size(self) -> None:
        if self.bidirectional and (self.encoder_size or self.hidden_size) % 2:
            raise UpdnError("A bidirectional GRU needs an even encoder_size.")


@strict
class UpdnTransformerConfig(ConvConfig, WordsConfig, UpdnConfig):
    model_type = "updn-transformer"

    encoder_size: int = 512  # The feed-forward layer is four times as wide.
    num_heads: int = 2
    num_layers: int = 1
    encoder_dropout: float | int = 0.1
    position_embeddings: bool = True

    def validate_heads(self) -> None:
        if self.encoder_size % self.num_heads:
            raise UpdnError("encoder_size must be a multiple of num_heads.")


@strict
class UpdnGatConfig(ConvConfig, WordsConfig, UpdnConfig):
    model_type = "updn-gat"

    encoder_size: int = 512
    num_heads: int = 2
    # "gat" is Equation 1. "sdpa" scores by scaled dot products, with heads copied and averaged as in
    # Equation 2; "split-sdpa" splits the width between the heads and concatenates them.
    attention: Literal["gat", "sdpa", "split-sdpa"] = "gat"
    conv: bool = True

    def validate_heads(self) -> None:
        if self.attention == "split-sdpa" and self.encoder_size % self.num_heads:
            raise UpdnError("With split heads, encoder_size must be a multiple of num_heads.")


@strict
class UpdnBertConfig(TextEncoderConfig, ConvConfig, UpdnConfig):
    model_type = "updn-bert"

    position_embeddings: bool = True


@strict
class UpdnMmtConfig(UpdnBertConfig):
    model_type = "updn-mmt"

    encoder_name: str = "unc-nlp/lxmert-base-uncased"
    num_layers: int | None = 9


@strict
class UpdnSbertConfig(TextEncoderConfig, UpdnConfig):
    model_type = "updn-sbert"

    encoder_name: str = "sentence-transformers/bert-base-nli-mean-tokens"
    encoder_size: int = 512  # The trained layer after the frozen embedding.
    normalize_embeddings: bool = False  # Taken from the checkpoint's list of modules.


@strict
class UpdnLxmertConfig(TextEncoderConfig):
    model_type = "updn-lxmert"

    num_layers: int | None = 9  # Language layers.
    vision_layers: int = 5
    cross_layers: int = 5
    # What `encoder_name` gives besides its tokenizer and sizes: nothing ("scratch"), the language layers
    # ("language"), or everything but the task head ("pretrained").
    initialization: Literal["scratch", "language", "pretrained"] = "scratch"


@strict
class UpdnPluginConfig(WordsConfig, UpdnConfig):
    """The arguments of a plug-in encoder's constructor are further fields."""

    model_type = PLUGIN_TYPE
