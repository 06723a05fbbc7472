"""The frozen Sentence-BERT question encoder."""

from collections.abc import Iterator
from typing import Any, Self

from torch import Tensor, nn

from updn.configuration.sbert import UpdnSbertConfig
from updn.modeling.base import UpdnModel
from updn.modeling.encoders.bert import TextLayers
from updn.modeling.layers import FullyConnected
from updn.modeling.text_checkpoints import normalizes_sentences, resolve_text_config


class SbertEncoder(TextLayers):
    def __init__(self, config: Any):
        super().__init__(config)
        self.normalize = config.normalize_embeddings
        self.output_size = config.encoder_size
        self.adapter = FullyConnected(config.text_config.hidden_size, config.encoder_size)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.text.eval()  # Frozen means no dropout either.
        return self

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states, packing = self.token_states(input_ids, attention_mask)
        mean = packing.sum(states) / attention_mask.sum(1, keepdim=True)
        return nn.functional.normalize(mean) if self.normalize else mean


class UpdnSbertForVisualQuestionAnswering(UpdnModel):
    config: UpdnSbertConfig
    frozen_encoder = True

    def __init__(self, config: UpdnSbertConfig):
        super().__init__(config, SbertEncoder(config))
        self.train()

    @classmethod
    def create(cls, config: Any) -> Self:
        config.coco_pretrained = resolve_text_config(config).model_type == "lxmert"
        config.normalize_embeddings = normalizes_sentences(config.encoder_name)
        model = cls(config)
        model.encoder.load_checkpoint(config)
        return model

    def adapt_question(self, embedding: Tensor) -> Tensor:
        return self.encoder.adapter(embedding)

    def frozen_parameters(self) -> Iterator[nn.Parameter]:
        return self.encoder.text.parameters()
