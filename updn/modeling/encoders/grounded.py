"""The default model. Its encoder has no vocabulary: it reads any word by its place in the shared space."""

from torch import Tensor, nn

from updn.configuration.encoders import UpdnGroundedConfig
from updn.modeling.base import UpdnModel
from updn.modeling.head import WORD_GAIN, aligned_words, shared_width
from updn.modeling.inputs import column_numbers
from updn.modeling.layers import compute_dtype
from updn.modeling.processor import GroundedProcessor


class SharedWordsEncoder(nn.Module):
    def __init__(self, config: UpdnGroundedConfig):
        super().__init__()
        self.output_size = config.encoder_size
        self.read = nn.Linear(shared_width(config), config.embedding_size, bias=False)
        self.dropout = nn.Dropout(config.attention_dropout)
        self.gru = nn.GRU(config.embedding_size, config.encoder_size, batch_first=True)

    def forward(self, word_embeds: Tensor, word_mask: Tensor) -> Tensor:
        words, mask = aligned_words(word_embeds.to(compute_dtype(self.read.weight)), word_mask)
        states, _ = self.gru(self.dropout(self.read(words) * WORD_GAIN))  # (batch, length, size)
        last = column_numbers(mask) + 1 == mask.sum(1, keepdim=True)
        return (states * last[..., None]).sum(1)


class UpdnGroundedForVisualQuestionAnswering(UpdnModel):
    config: UpdnGroundedConfig
    processor_class = GroundedProcessor
    encoder_class = SharedWordsEncoder

    def embed_question(
        self, input_ids: Tensor | None = None, attention_mask: Tensor | None = None, **words: Tensor
    ) -> Tensor:
        return self.encoder(**words)
