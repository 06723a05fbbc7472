"""Full LXMERT on Transformers' layers, with VQA's soft-target loss."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import LxmertConfig, LxmertModel, PreTrainedModel
from transformers.models.lxmert.modeling_lxmert import LxmertVisualAnswerHead

from updn.configuration.encoders import UpdnLxmertConfig
from updn.errors import UpdnError
from updn.modeling.base import VqaModel
from updn.modeling.inputs import Inputs, left_aligned
from updn.modeling.layers import together

SHARED_SIZES = (
    "vocab_size", "hidden_size", "num_attention_heads", "intermediate_size", "hidden_act", "hidden_dropout_prob",
    "attention_probs_dropout_prob", "max_position_embeddings", "type_vocab_size",
)  # fmt: skip
_FAR = -1e4  # Added to an attention score, it leaves a weight of exactly zero.


class UpdnLxmertForVisualQuestionAnswering(VqaModel):
    config: UpdnLxmertConfig
    uses_boxes = True

    def __init__(self, config: UpdnLxmertConfig):
        super().__init__(config)
        text: Any = config.text_config
        layers = {"l_layers": text.num_hidden_layers, "r_layers": config.vision_layers, "x_layers": config.cross_layers}
        sizes = {name: getattr(text, name) for name in SHARED_SIZES}
        self.lxmert = LxmertModel(LxmertConfig(visual_feat_dim=config.visual_feat_dim, **layers, **sizes))
        self.answer_head = LxmertVisualAnswerHead(self.lxmert.config, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        PreTrainedModel._init_weights(self, module)

    def language_parameters(self) -> dict[str, nn.Parameter]:
        """The embeddings and language layers, whose names are BERT's."""
        named = self.lxmert.named_parameters()
        return {name: weight for name, weight in named if name.startswith(("embeddings.", "encoder.layer."))}

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        if self.config.initialization == "pretrained":
            yield from self.lxmert.parameters()
        elif self.config.initialization == "language":
            yield from self.language_parameters().values()

    def frozen_parameters(self) -> Iterator[nn.Parameter]:
        """Weights that no gradient reaches.

        The answer never sees the vision half of the last cross layer, and LXMERT treats the one token type
        that a question has as padding.
        """
        yield self.lxmert.embeddings.token_type_embeddings.weight
        last = self.lxmert.encoder.x_layers[-1]
        for module in last.visn_self_att, last.visn_inter, last.visn_output:
            yield from module.parameters()

    @property
    def answer_layer(self) -> nn.Linear:
        return self.answer_head.logit_fc[-1]

    def get_input_embeddings(self) -> nn.Embedding:
        return self.lxmert.get_input_embeddings()

    def language_states(self, embeddings: Tensor, segments: Tensor) -> Tensor:
        """The language layers. A token sees only those of its own row and segment."""
        apart = (~together(segments)[:, None]).to(embeddings.dtype) * _FAR
        for layer in self.lxmert.encoder.layer:
            embeddings = layer(embeddings, apart)[0]
        return embeddings

    def _read(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The language layers' states (batch, length, size), their mask, and their mean for each question."""
        ids, mask = left_aligned(input_ids, attention_mask)
        states = self.language_states(self.lxmert.embeddings(ids, torch.zeros_like(ids)), mask)
        return states, mask, (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self._read(input_ids, attention_mask)[2]

    def answer(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if inputs.boxes is None or not inputs.text:
            raise UpdnError("LXMERT needs input_ids, and the regions' boxes as visual_pos.")
        encoder = self.lxmert.encoder
        mask = inputs.region_mask
        words, word_mask, question = self._read(**inputs.text)
        word_mask = (word_mask == 0)[:, None, None].to(words.dtype) * _FAR

        regions = encoder.visn_fc(inputs.regions, inputs.boxes.to(inputs.regions.dtype))
        region_mask = None if mask is None else (mask == 0)[:, None, None].to(words.dtype) * _FAR
        for layer in encoder.r_layers:  # Once for each image, however many questions it has.
            regions = layer(regions, region_mask)[0]
        regions = inputs.per_question(regions)
        region_mask = None if region_mask is None else inputs.per_question(region_mask)

        for layer in encoder.x_layers[:-1]:
            words, regions = layer(words, word_mask, regions, region_mask)
        # Of the last layer, only what reaches the first token is computed.
        last = encoder.x_layers[-1]
        words, attention = last.visual_attention(words, regions, region_mask, output_attentions=True)
        first = last.lang_self_att(words, word_mask)[0][:, :1]
        first = last.lang_output(last.lang_inter(first), first)
        joint = self.lxmert.pooler(first)
        return self.answer_head(joint), question, joint, attention[:, :, 0].float().mean(1)
