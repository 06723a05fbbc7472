"""The frozen Sentence-BERT question encoder."""

from collections.abc import Iterator
from typing import Self

from torch import Tensor, nn

from updn.configuration.encoders import UpdnSbertConfig
from updn.modeling.base import UpdnModel
from updn.modeling.layers import FullyConnected, TextLayers


class SbertEncoder(TextLayers):
    def __init__(self, config: UpdnSbertConfig):
        super().__init__(config)
        self.output_size = config.encoder_size
        self.adapter = FullyConnected(self.text.config.hidden_size, config.encoder_size)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.text.eval()  # Frozen means no dropout either.
        return self


class UpdnSbertForVisualQuestionAnswering(UpdnModel):
    config: UpdnSbertConfig
    frozen_encoder = True
    encoder_class = SbertEncoder

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor, **_: Tensor) -> Tensor:
        mean = super().embed_question(input_ids, attention_mask) / attention_mask.sum(1, keepdim=True).clamp(min=1)
        return nn.functional.normalize(mean) if self.config.normalize_embeddings else mean

    def _for_head(self, embedding: Tensor) -> Tensor:
        return self.encoder.adapter(embedding)

    def frozen_parameters(self) -> Iterator[nn.Parameter]:
        return self.encoder.text.parameters()
