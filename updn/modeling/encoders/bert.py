"""The fine-tuned BERT question encoder."""

from collections.abc import Iterator

from torch import Tensor, nn

from updn.configuration.encoders import UpdnBertConfig
from updn.modeling.base import UpdnModel
from updn.modeling.layers import TextLayers, WordConvolution


class BertEncoder(TextLayers):
    def __init__(self, config: UpdnBertConfig):
        super().__init__(config)
        self.output_size = self.text.config.hidden_size
        self.pool = WordConvolution(config, self.output_size)

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        return self.pool(super().read(input_ids, positions, segments), segments)


class UpdnBertForVisualQuestionAnswering(UpdnModel):
    config: UpdnBertConfig
    encoder_class = BertEncoder

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return self.encoder.text.parameters()
