"""Full LXMERT on Transformers' layers, with VQA's soft-target loss."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import LxmertModel, PreTrainedModel
from transformers.models.lxmert.modeling_lxmert import LxmertVisualAnswerHead

from updn.configuration.lxmert import UpdnLxmertConfig
from updn.configuration.origin import BOTTOM_UP, describe_origin
from updn.errors import UpdnError
from updn.modeling.base import VqaModel
from updn.modeling.packing import Packing
from updn.modeling.text_checkpoints import lxmert_config, lxmert_weights, resolve_text_config, text_weights

_FAR = -1e4  # Added to an attention score, it leaves a weight of exactly zero.


class UpdnLxmertForVisualQuestionAnswering(VqaModel):
    config: UpdnLxmertConfig
    uses_boxes = True

    def __init__(self, config: UpdnLxmertConfig):
        super().__init__(config)
        self.lxmert = LxmertModel(lxmert_config(config))
        self.answer_head = LxmertVisualAnswerHead(self.lxmert.config, config.num_labels)
        self.post_init()

    @classmethod
    def create(cls, config: Any) -> Self:
        pretrained = config.initialization == "pretrained"
        origin = config.feature_origin
        if pretrained and origin is not None and origin != {"name": BOTTOM_UP, "width": 2048}:
            raise UpdnError(
                f"Pretrained LXMERT needs the 2048-d bottom-up features that it was trained on, not "
                f"{describe_origin(origin)}. Import those with `updn features`, or use lxmert-bert-init."
            )
        found = resolve_text_config(config)
        if found.model_type not in (("lxmert",) if pretrained else ("bert", "lxmert")):
            wanted = "an LXMERT" if pretrained else "a BERT"
            raise UpdnError(f"This variant needs {wanted} checkpoint; {config.encoder_name} is {found.model_type!r}.")
        config.coco_pretrained = found.model_type == "lxmert" and config.initialization != "scratch"
        model = cls(config)
        if pretrained:
            model.lxmert.load_state_dict(lxmert_weights(config))
        elif config.initialization == "language":
            weights = text_weights(config)
            model.lxmert.load_state_dict({name: weights[name] for name in model._language()}, strict=False)
        return model

    def _init_weights(self, module: nn.Module) -> None:
        PreTrainedModel._init_weights(self, module)

    def _language(self) -> dict[str, nn.Parameter]:
        """The embeddings and language layers, whose names are BERT's."""
        named = self.lxmert.named_parameters()
        return {name: weight for name, weight in named if name.startswith(("embeddings.", "encoder.layer."))}

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        if self.config.initialization == "pretrained":
            yield from self.lxmert.parameters()
        elif self.config.initialization == "language":
            yield from self._language().values()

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
    def answer_layer(self) -> Any:
        return self.answer_head.logit_fc[-1]

    def get_input_embeddings(self) -> nn.Embedding:
        return self.lxmert.get_input_embeddings()

    def _read(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """The language layers' states (batch, length, size), and their mean for each question."""
        packing = Packing(attention_mask)
        states = packing.pack(self.lxmert.embeddings(input_ids, torch.zeros_like(input_ids)))
        apart = (~packing.together[:, None]).to(states.dtype) * _FAR
        for layer in self.lxmert.encoder.layer:
            states = layer(states, apart)[0]
        return packing.unpack(states), packing.sum(states) / attention_mask.sum(1, keepdim=True)

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self._read(input_ids, attention_mask)[1]

    def answer(self, **inputs: Any) -> tuple[Tensor, ...]:
        if inputs["boxes"] is None or inputs["input_ids"] is None:
            raise UpdnError("LXMERT needs input_ids, and the regions' boxes as visual_pos.")
        encoder, regions, mask = self.lxmert.encoder, inputs["regions"], inputs["region_mask"]
        words, question = self._read(inputs["input_ids"], inputs["attention_mask"])
        word_mask = (inputs["attention_mask"] == 0)[:, None, None].to(words.dtype) * _FAR

        regions = encoder.visn_fc(regions.to(self.dtype), inputs["boxes"].to(self.dtype))
        region_mask = None if mask is None else (mask == 0)[:, None, None].to(words.dtype) * _FAR
        for layer in encoder.r_layers:  # Once for each image, however many questions it has.
            regions = layer(regions, region_mask)[0]
        if (index := inputs["image_index"]) is not None:
            regions = regions.index_select(0, index)
            region_mask = None if region_mask is None else region_mask[index]

        for layer in encoder.x_layers[:-1]:
            words, regions = layer(words, word_mask, regions, region_mask)
        # Of the last layer, only what reaches the first token is computed.
        last = encoder.x_layers[-1]
        words, attention = last.visual_attention(words, regions, region_mask, output_attentions=True)
        first = last.lang_self_att(words, word_mask)[0][:, :1]
        first = last.lang_output(last.lang_inter(first), first)
        joint = self.lxmert.pooler(first)
        return self.answer_head(joint), question, joint, attention[:, :, 0].float().mean(1)
