"""What every model shares: the forward pass, the loss, initialisation, saving and pushing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.utils import ModelOutput, can_return_tuple

from updn.configuration.base import VqaConfig
from updn.errors import UpdnError
from updn.modeling.export import export_code, shipped_name
from updn.modeling.head import UpdnHead
from updn.modeling.hub import push_saved
from updn.modeling.layers import use_fast_dropout
from updn.modeling.pipeline import HUB_TASK, UpdnPipeline
from updn.modeling.processor import UpdnProcessor

WORD_VECTOR_SPREAD = 0.4  # About GloVe's standard deviation.


@dataclass
class VqaOutput(ModelOutput):
    """
    Args:
        loss: Binary cross-entropy, summed over answers and averaged over questions, if `labels` are given.
        logits: (batch, answers).
        question_embeds: The encoded question, (batch, size).
        pooler_output: The fused question and image that the classifier reads, (batch, size).
        attentions: The attention over regions, (batch, regions), with `output_attentions=True`.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    question_embeds: Tensor | None = None
    pooler_output: Tensor | None = None
    attentions: Tensor | None = None


def soft_target_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum") / len(logits)


class VqaModel(PreTrainedModel):
    """A subclass builds its layers, and implements `embed_question`, `answer` and `answer_layer`."""

    config: VqaConfig
    input_modalities = ("image", "text")
    _supports_sdpa = True

    separable = False  # Whether `forward` accepts the result of `embed_question` in place of the words.
    frozen_encoder = False  # Whether training leaves that result unchanged.
    uses_boxes = False

    @classmethod
    def create(cls, config: Any) -> Self:
        """A model to train, with any pretrained parts loaded. The constructor only builds shapes."""
        return cls(config)

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The encoder's own embedding of right-padded questions, (batch, size)."""
        raise NotImplementedError

    def answer(self, **inputs: Any) -> tuple[Tensor, ...]:
        """The fields of `VqaOutput` after the loss, given `forward`'s inputs."""
        raise NotImplementedError

    @property
    def answer_layer(self) -> Any:
        """The last layer, with a row of `weight` and `bias` for each answer."""
        raise NotImplementedError

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """The layers that came from another checkpoint, which train at a lower rate."""
        return iter(())

    def frozen_parameters(self) -> Iterator[nn.Parameter]:
        return iter(())

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        visual_feats: Tensor | None = None,
        visual_pos: Tensor | None = None,
        visual_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        image_index: Tensor | None = None,
        question_embeds: Tensor | None = None,
        output_attentions: bool = False,
    ) -> VqaOutput:
        """
        Args:
            input_ids, attention_mask: (batch, length), padded on the right.
            visual_feats: (images, regions, width).
            visual_pos: (images, regions, 4): x1, y1, x2, y2 from 0 to 1.
            visual_attention_mask: (images, regions), 0 for padding.
            labels: (batch, answers) soft scores.
            image_index: (batch,): each question's image, so that an image is given, and projected, only
                once. Without it, there is one image for each question.
            question_embeds: What `embed_question` returned, in place of `input_ids`.
        """
        if visual_feats is None or visual_feats.ndim != 3 or visual_feats.shape[2] != self.config.visual_feat_dim:
            found = None if visual_feats is None else tuple(visual_feats.shape)
            raise UpdnError(f"visual_feats must be (images, regions, {self.config.visual_feat_dim}), not {found}.")
        if attention_mask is None and input_ids is not None:
            attention_mask = torch.ones_like(input_ids)
        logits, question, joint, attention = self.answer(
            input_ids=input_ids,
            attention_mask=attention_mask,
            question_embeds=question_embeds,
            regions=visual_feats,
            boxes=visual_pos,
            region_mask=visual_attention_mask,
            image_index=image_index,
        )
        logits = logits.float()
        return VqaOutput(
            loss=None if labels is None else soft_target_loss(logits, labels),
            logits=logits,
            question_embeds=question,
            pooler_output=joint,
            attentions=attention if output_attentions else None,
        )

    def _init_weights(self, module: nn.Module) -> None:
        """PyTorch's defaults, as UpDn has them. Transformers' own would leave some weights unset."""
        if isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, 0, WORD_VECTOR_SPREAD)
        elif isinstance(module, nn.MultiheadAttention):
            module._reset_parameters()
        elif callable(reset := getattr(module, "reset_parameters", None)):
            reset()

    def post_init(self) -> None:
        use_fast_dropout(self)
        super().post_init()
        self._freeze()

    def _freeze(self) -> None:
        for parameter in self.frozen_parameters():
            parameter.requires_grad_(False)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(*args, **kwargs)
        (loaded[0] if isinstance(loaded, tuple) else loaded)._freeze()  # Loading makes every weight trainable.
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the weights, the config and the code that loads them where updn is not installed."""
        self.config.auto_map = {
            "AutoConfig": shipped_name(type(self.config)),
            "AutoModelForVisualQuestionAnswering": shipped_name(type(self)),
            "AutoProcessor": shipped_name(UpdnProcessor),
        }
        pipeline = {"impl": shipped_name(UpdnPipeline), "pt": ["AutoModelForVisualQuestionAnswering"]}
        self.config.custom_pipelines = {HUB_TASK: pipeline}
        push = kwargs.pop("push_to_hub", False)
        hub = {name: kwargs.pop(name) for name in ("repo_id", "private", "commit_message") if name in kwargs}
        super().save_pretrained(save_directory, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            export_code(type(self), save_directory)
            if push:
                self.push_to_hub(**{"repo_id": Path(save_directory).name} | hub, token=kwargs.get("token"))

    def push_to_hub(self, repo_id: str, *, processor: Any = None, **options: Any) -> Any:
        """Upload the model with its code and processor in one commit, privately unless `private=False`.

        The processor is by default the one saved with the model. The card goes too if the weights are
        still the ones that it describes. Other options are `token`, `revision`, `commit_message`,
        `commit_description` and `create_pr`.
        """
        if processor is None and not self.name_or_path:
            raise UpdnError("This model was not loaded from a folder or the Hub: pass its `processor`.")
        processor = processor or UpdnProcessor.from_pretrained(self.name_or_path)
        source = Path(self.name_or_path) if self.name_or_path else None
        return push_saved([self, processor], repo_id, source, **options)


class UpdnModel(VqaModel):
    """A question encoder under the UpDn head.

    The encoder is a module with an `output_size`, which maps `input_ids` and `attention_mask` to a vector.
    """

    separable = True

    def __init__(self, config: Any, encoder: Any):
        super().__init__(config)
        self.encoder: Any = encoder
        self.head = UpdnHead(config, self.encoder.output_size)
        self.post_init()

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.encoder(input_ids, attention_mask)

    def adapt_question(self, embedding: Tensor) -> Tensor:
        """Any trained layers between the encoder's embedding and the head."""
        return embedding

    def answer(self, **inputs: Any) -> tuple[Tensor, ...]:
        embedding = inputs["question_embeds"]
        if embedding is None:
            embedding = self.embed_question(inputs["input_ids"], inputs["attention_mask"])
        question = self.adapt_question(embedding)
        logits, joint, attention = self.head(question, inputs["regions"], inputs["region_mask"], inputs["image_index"])
        return logits, question, joint, attention

    @property
    def answer_layer(self) -> Any:
        return self.head.answers

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.words if hasattr(self.encoder, "words") else self.encoder.text.get_input_embeddings()
