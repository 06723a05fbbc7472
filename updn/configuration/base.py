"""Shared fields. No config may use `from __future__ import annotations`: it turns off `@strict`."""

from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from updn.errors import UpdnError

MODEL_VERSION = 3
PLUGIN_TYPE = "updn-plugin"


@strict
class VqaConfig(PreTrainedConfig):
    """What every model has."""

    keys_to_ignore_at_inference = ["question_embeds", "pooler_output", "attentions"]

    format_version: int = MODEL_VERSION
    variant: str | None = None  # The row of the variant table that the model started from.
    feature_origin: Any = None  # The `Origin` of the features that the model was trained on.
    visual_feat_dim: int = 2048
    max_question_length: int = 14  # Tokens kept, special ones included.
    coco_pretrained: bool = False  # Pretrained on COCO validation questions, as public LXMERT was.
    plugin: dict | None = None  # The name and files of a plug-in's class, and an encoder's list of arguments.
    scorer: dict | None = None  # The name, arguments and any files of a scoring head that the objective added.
    estimates_accuracy: bool = True  # Whether the objective made the logits' sigmoid estimate VQA accuracy.
    calibration: dict | None = None  # Logistic fits, on the holdout, to a score and its lead over the best other.
    rare_answers: list | None = None  # The ids of answers that only one training image has; None if unknown.

    def __post_init__(self, **kwargs: object) -> None:
        if self.format_version > MODEL_VERSION:
            raise UpdnError(f"This model has format version {self.format_version}. Upgrade updn to open it.")
        super().__post_init__(**kwargs)
        if self.plugin:  # Whatever its own config class is, this type leads the Auto classes to the plug-in.
            self.model_type = PLUGIN_TYPE

    @property
    def answer_list(self) -> list[str]:
        """In the order of the logits."""
        return [self.id2label[place] for place in range(self.num_labels)]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"model_type": self.model_type}


@strict
class UpdnConfig(VqaConfig):
    """The UpDn head."""

    hidden_size: int = 1024
    classifier_size: int | None = None  # Twice `hidden_size` if unset.
    attention_dropout: float | int = 0.2
    classifier_dropout: float | int = 0.5
    grounded: bool = False  # Whether attention and answers are tied to the features' shared image-text space.


@strict
class WordsConfig(VqaConfig):
    """An encoder over whole words, whose embeddings can start from GloVe."""

    vocab_size: int = 20000
    embedding_size: int = 300


@strict
class TextEncoderConfig(VqaConfig):
    """An encoder that starts from a Hub checkpoint and reads its word pieces."""

    sub_configs_defaults = {"text_config": SubConfigSpec(config_class=AutoConfig, model_type="bert")}

    encoder_name: str = "google-bert/bert-base-uncased"  # Read when the model is created, never on reload.
    text_config: dict | PreTrainedConfig | None = None  # The checkpoint's own config.
    num_layers: int | None = None  # Keep only the first layers.
    max_question_length: int = 20

    def __post_init__(self, **kwargs: object) -> None:
        super().__post_init__(**kwargs)
        if self.num_layers is not None:
            self.text_config.num_hidden_layers = self.num_layers  # type: ignore[union-attr]
