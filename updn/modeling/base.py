"""What every model shares: the forward pass, confidence, initialisation, saving and pushing."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.utils import can_return_tuple

from updn.configuration.base import MODEL_VERSION, UpdnConfig, VqaConfig
from updn.configuration.encoders import UpdnPluginConfig
from updn.errors import UpdnError
from updn.modeling.head import GroundedHead, UpdnHead
from updn.modeling.inputs import Inputs, VqaOutput, left_aligned
from updn.modeling.layers import compute_dtype
from updn.modeling.pipeline import HUB_TASK, UpdnPipeline
from updn.modeling.plugins import class_code, plugin_class, run_saved_plugins, write_plugins
from updn.modeling.processor import GroundedProcessor, UpdnProcessor
from updn.modeling.scorers import SCORERS
from updn.modeling.shipping import MODEL_CODE, export_code, push_saved, refuse_rare_answers, shipped_name


class VqaModel(PreTrainedModel):
    """A subclass builds its layers, calls `post_init`, and implements `embed_question`, `answer` and `answer_layer`."""

    config: VqaConfig
    scorer: Any
    input_modalities = ("image", "text")
    _supports_sdpa = True

    separable = False  # Whether `forward` can take the result of `embed_question` in place of encoding again.
    frozen_encoder = False  # Whether training leaves that result unchanged.
    uses_boxes = False
    processor_class = UpdnProcessor

    @classmethod
    def create(cls, config: VqaConfig) -> Self:
        """A model to train, with any pretrained parts loaded. The constructor only builds shapes."""
        return cls(config)

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The encoder's own embedding of the questions, (batch, size)."""
        raise NotImplementedError

    def answer(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The fields of `VqaOutput` after the loss."""
        raise NotImplementedError

    @property
    def answer_layer(self) -> nn.Linear:
        """The last layer, with a row of `weight` and `bias` for each answer."""
        raise NotImplementedError

    def get_input_embeddings(self) -> nn.Embedding | None:
        try:
            return super().get_input_embeddings()
        except NotImplementedError:  # A plug-in need not have any.
            return None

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
        word_embeds: Tensor | None = None,
        word_mask: Tensor | None = None,
    ) -> VqaOutput:
        """
        Args:
            input_ids, attention_mask: (batch, length).
            visual_feats, visual_attention_mask: (images, regions, width), and (images, regions) with 0 for padding.
            visual_pos: (images, regions, 4): x1, y1, x2, y2 from 0 to 1.
            labels: (batch, answers) soft scores.
            image_index: (batch,): each question's image. Without it, there is one image for each question.
            question_embeds: What `embed_question` returned, in place of `input_ids`.
            word_embeds, word_mask: For a grounded model, the words in the shared image-text space.
        """
        if visual_feats is None or visual_feats.ndim != 3 or visual_feats.shape[2] != self.config.visual_feat_dim:
            found = None if visual_feats is None else tuple(visual_feats.shape)
            raise UpdnError(f"visual_feats must be (images, regions, {self.config.visual_feat_dim}), not {found}.")
        if attention_mask is None and input_ids is not None:
            attention_mask = torch.ones_like(input_ids)
        given = dict(input_ids=input_ids, attention_mask=attention_mask, word_embeds=word_embeds, word_mask=word_mask)
        text = {name: value for name, value in given.items() if value is not None}
        regions = visual_feats.to(compute_dtype(self.answer_layer.bias))
        inputs = Inputs(text, question_embeds, regions, visual_pos, visual_attention_mask, image_index)
        logits, question, joint, attention = self.answer(inputs)
        logits = logits.float()
        loss = None
        if labels is not None:
            loss = nn.functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum") / len(labels)
        if self.config.scorer and not self.training:
            logits = self.scorer(logits, question, joint, inputs).float()
        return VqaOutput(loss, logits, question, joint, attention if output_attentions else None)

    def confidence(self, logits: Tensor, answers: Tensor | None = None) -> Tensor:
        """The expected accuracy of each answer, or of the (batch, k) `answers`. Uncalibrated, it is the raw score."""
        chosen = logits if answers is None else logits.gather(1, answers)
        if self.config.calibration is None:
            return chosen.sigmoid() if self.config.estimates_accuracy else (chosen - logits.logsumexp(1, True)).exp()
        best, index = logits.topk(min(2, logits.shape[1]))
        fit = self.config.calibration
        first = best[:, :1]

        def odds(kind: str, score: Tensor, other: Tensor) -> Tensor:
            return fit[kind][0] * score + fit[kind][1] * (score - other) + fit[kind][2]

        is_binary = torch.isin(index[:, :1], index.new_tensor(fit["binary"]))
        top = odds("yes_or_no", first, best[:, -1:]).where(is_binary, odds("other", first, best[:, -1:]))
        return top.where(chosen >= first, odds("runner_up", chosen, first).minimum(top)).sigmoid()

    def add_scorer(self, scorer: type[nn.Module], **arguments: object) -> None:
        """From now on, outside training, answer by `scorer(config, **arguments)(logits, question, joint, inputs)`."""
        named = (
            {"name": scorer.__name__} if scorer in SCORERS.values() else class_code(scorer).save_class(scorer.__name__)
        )
        self.config.scorer = named | {"arguments": arguments}
        self._build_scorer()

    def _build_scorer(self) -> None:
        scorer = self.config.scorer
        if scorer:
            build = plugin_class(scorer) if "files" in scorer else self.scorer_class(scorer["name"])
            self.scorer = build(self.config, **scorer["arguments"])

    def scorer_class(self, name: str) -> type[nn.Module]:
        """Plug-in models that release 0.2.0 saved override this method."""
        if name not in SCORERS:
            raise UpdnError(f"This model's scoring head, {name}, is from a newer updn. Upgrade updn to open it.")
        return SCORERS[name]

    def _init_weights(self, module: nn.Module) -> None:
        """PyTorch's defaults, as UpDn has them. Transformers' own would leave some weights unset."""
        if isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, 0, 0.4)  # About GloVe's standard deviation.
        elif isinstance(module, nn.MultiheadAttention):
            module._reset_parameters()
        elif callable(getattr(module, "reset_parameters", None)):
            cast(Any, module).reset_parameters()

    def post_init(self) -> None:
        self._build_scorer()
        super().post_init()
        self._freeze()

    def _freeze(self) -> None:
        for parameter in self.frozen_parameters():
            parameter.requires_grad_(False)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        if pretrained_model_name_or_path:
            run_saved_plugins(pretrained_model_name_or_path, kwargs)
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model._freeze()  # Loading makes every weight trainable.
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the weights, the config and the code that loads them where updn is not installed."""
        folder = Path(save_directory)
        opener = UpdnPluginModel if self.config.plugin else type(self)
        auto = "AutoModelForVisualQuestionAnswering"
        classes = {"AutoConfig": opener.config_class, auto: opener, "AutoProcessor": self.processor_class}
        self.config.auto_map = {name: shipped_name(cls) for name, cls in classes.items()}
        self.config.custom_pipelines = {HUB_TASK: {"impl": shipped_name(UpdnPipeline), "pt": [auto]}}
        self.config.format_version = MODEL_VERSION
        push = kwargs.pop("push_to_hub", False)
        hub: Any = {name: kwargs.pop(name) for name in ("repo_id", "private", "commit_message") if name in kwargs}
        super().save_pretrained(folder, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            own_code = [cls.__module__ for cls in opener.__mro__ if issubclass(cls, VqaModel)]
            export_code({*MODEL_CODE, *own_code}, folder)
            write_plugins(vars(self.config), folder)
            if push:
                self.push_to_hub(**{"repo_id": folder.name} | hub, token=kwargs.get("token"))

    def push_to_hub(
        self, repo_id: str, *, processor: UpdnProcessor | None = None, allow_rare_answers: bool = False, **options: Any
    ) -> str:
        """Upload the model, its code and its processor in one commit, privately unless `private=False`."""
        if processor is None and not self.name_or_path:
            raise UpdnError("This model was not loaded from a folder or the Hub: pass its `processor`.")
        if options.get("private") is False and not allow_rare_answers:
            rare = self.config.rare_answers
            refuse_rare_answers("The model", None if rare is None else [self.config.id2label[place] for place in rare])
        processor = processor or self.processor_class.from_pretrained(self.name_or_path, trust_remote_code=False)
        return push_saved([self, processor], repo_id, self.name_or_path, **options)


class UpdnModel(VqaModel):
    """The UpDn head over an encoder, which maps right-padded ids and their mask to `output_size` numbers."""

    separable = True
    encoder_class: type  # Built from the config, unless a subclass passes an encoder.

    def __init__(self, config: UpdnConfig, encoder: Any = None):
        if encoder is None:
            encoder = self.encoder_class(config)
        super().__init__(config)
        self.encoder: Any = encoder
        self.head: Any = (GroundedHead if config.grounded else UpdnHead)(config, encoder.output_size)
        self.processor_class = GroundedProcessor if config.grounded else UpdnProcessor
        self.post_init()

    def embed_question(self, input_ids: Tensor, attention_mask: Tensor, **_: Tensor) -> Tensor:
        return self.encoder(*left_aligned(input_ids, attention_mask))

    def answer(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        embedding = self.embed_question(**inputs.text) if inputs.question_embeds is None else inputs.question_embeds
        question = self._for_head(embedding)
        logits, joint, attention = self.head(question, inputs)
        return logits, question, joint, attention

    def _for_head(self, embedding: Tensor) -> Tensor:
        """Where a frozen encoder has its trained layers."""
        return embedding

    @property
    def answer_layer(self) -> nn.Linear:
        return self.head.answers

    def get_input_embeddings(self) -> nn.Embedding | None:
        pretrained = isinstance(getattr(self.encoder, "text", None), PreTrainedModel)
        return self.encoder.text.get_input_embeddings() if pretrained else getattr(self.encoder, "words", None)


class UpdnPluginModel(UpdnModel):
    """The UpDn head over a plug-in encoder. It also opens a plug-in that is a whole model, as its own class."""

    config: UpdnPluginConfig

    def __init__(self, config: UpdnPluginConfig):
        encoder = plugin_encoder(config)
        for module in encoder.modules():  # It keeps its own first weights, and its buffers are saved.
            module._is_hf_initialized = True
            module._non_persistent_buffers_set.clear()
        super().__init__(config, encoder)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        fields = run_saved_plugins(pretrained_model_name_or_path, kwargs)
        if "arguments" in fields["plugin"]:
            return super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model_class = plugin_class(fields["plugin"])
        kwargs["config"] = model_class.config_class.from_dict(
            kwargs["config"].to_dict() if kwargs.get("config") else fields
        )
        return model_class.from_pretrained(pretrained_model_name_or_path, *args, **kwargs)


def plugin_encoder(config: Any) -> Any:
    """The encoder that a config names. Its constructor's arguments are fields of the config."""
    return plugin_class(config.plugin)(config, **{name: getattr(config, name) for name in config.plugin["arguments"]})
