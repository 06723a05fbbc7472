"""The fine-tuned BERT question encoder, and the layers that MMT and SBERT share with it."""

from collections.abc import Iterator

from torch import Tensor, nn
from transformers import AutoModel

from updn.configuration.base import TextEncoderConfig
from updn.configuration.encoders import UpdnBertConfig
from updn.modeling.base import UpdnModel
from updn.modeling.encoders.self_attention import SelfAttentionEncoder, WordConvolution, together


class _NoPositions(nn.Module):
    def forward(self, positions: Tensor) -> int:
        return 0


class TextLayers(SelfAttentionEncoder):
    """A Transformers text encoder."""

    def __init__(self, config: TextEncoderConfig):
        super().__init__()
        self.text = AutoModel.from_config(config.text_config)
        if hasattr(self.text, "pooler"):
            self.text.pooler = None
        if not getattr(config, "position_embeddings", True):
            self.text.embeddings.position_embeddings = _NoPositions()

    @property
    def takes_segments(self) -> bool:
        """Whether it is known to take positions from zero, and a mask for each pair of tokens."""
        return self.text.config.model_type in ("bert", "distilbert") and self.text.config._attn_implementation == "sdpa"

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        if self.takes_segments:
            return self.text(input_ids, attention_mask=together(segments)[:, None], position_ids=positions)[0]
        return self.text(input_ids, attention_mask=segments)[0]


class BertEncoder(TextLayers):
    def __init__(self, config: UpdnBertConfig):
        super().__init__(config)
        self.output_size = self.text.config.hidden_size
        self.pool = WordConvolution(config, self.output_size)

    def read(self, input_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        return self.pool(super().read(input_ids, positions, segments), segments)


class UpdnBertForVisualQuestionAnswering(UpdnModel):
    config: UpdnBertConfig

    def __init__(self, config: UpdnBertConfig):
        super().__init__(config, BertEncoder(config))

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return self.encoder.text.parameters()
