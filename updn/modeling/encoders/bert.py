"""The fine-tuned BERT question encoder, and the layers that MMT and SBERT share with it."""

from collections.abc import Iterator
from typing import Any, Self

from torch import Tensor, nn
from transformers import AutoModel

from updn.configuration.bert import UpdnBertConfig
from updn.modeling.base import UpdnModel
from updn.modeling.packing import ConvPool, Packing
from updn.modeling.text_checkpoints import resolve_text_config, text_weights

_PACKABLE = ("bert", "distilbert")  # Known to take positions from zero and a mask for each pair of tokens.


class _NoPositions(nn.Module):
    def forward(self, positions: Tensor) -> int:
        return 0


class TextLayers(nn.Module):
    """A Transformers text encoder, run on packed questions."""

    def __init__(self, config: Any):
        super().__init__()
        self.text = AutoModel.from_config(config.text_config)
        if hasattr(self.text, "pooler"):
            self.text.pooler = None
        if not getattr(config, "position_embeddings", True):
            self.text.embeddings.position_embeddings = _NoPositions()

    def load_checkpoint(self, config: Any) -> None:
        weights = text_weights(config)
        self.text.load_state_dict({name: weights[name] for name in self.text.state_dict()})

    def token_states(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Packing]:
        packable = self.text.config.model_type in _PACKABLE and self.text.config._attn_implementation == "sdpa"
        packing = Packing(attention_mask, pack=packable)
        if packable:
            mask = packing.together[:, None]
            output = self.text(packing.pack(input_ids), attention_mask=mask, position_ids=packing.position)
        else:
            output = self.text(input_ids, attention_mask=attention_mask)
        return output.last_hidden_state, packing


class BertEncoder(TextLayers):
    def __init__(self, config: Any):
        super().__init__(config)
        self.output_size = config.text_config.hidden_size
        self.pool = ConvPool(config, self.output_size)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.pool(*self.token_states(input_ids, attention_mask))


class UpdnBertForVisualQuestionAnswering(UpdnModel):
    config: UpdnBertConfig

    def __init__(self, config: UpdnBertConfig):
        super().__init__(config, BertEncoder(config))

    @classmethod
    def create(cls, config: Any) -> Self:
        config.coco_pretrained = resolve_text_config(config).model_type == "lxmert"
        model = cls(config)
        model.encoder.load_checkpoint(config)
        return model

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return self.encoder.text.parameters()
