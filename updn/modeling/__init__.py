"""What a saved model carries. Importing this package registers the models with the Auto classes and as a pipeline."""

from importlib import import_module
from typing import Any

from transformers import AutoConfig, AutoModelForVisualQuestionAnswering, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from updn.configuration.base import PLUGIN_TYPE
from updn.configuration.variants import VARIANTS
from updn.modeling.base import UpdnModel, UpdnPluginModel, VqaModel, VqaOutput
from updn.modeling.pipeline import UpdnPipeline
from updn.modeling.processor import UpdnProcessor

__all__ = ["UpdnModel", "UpdnPipeline", "UpdnProcessor", "VqaModel", "VqaOutput"]

MODEL_CLASSES = {variant.model_class.config_class.model_type: variant.model_class for variant in VARIANTS.values()}
MODEL_CLASSES[PLUGIN_TYPE] = UpdnPluginModel

for _type, _model in MODEL_CLASSES.items():
    AutoConfig.register(_type, _model.config_class)
    AutoModelForVisualQuestionAnswering.register(_model.config_class, _model)
    AutoProcessor.register(_model.config_class, _model.processor_class)

PIPELINE_REGISTRY.register_pipeline("updn-vqa", UpdnPipeline, pt_model=AutoModelForVisualQuestionAnswering)


def __getattr__(name: str) -> Any:
    """`create_model` and `load_model`, which live a layer above."""
    if name in ("create_model", "load_model"):
        return getattr(import_module("updn.factory.creation"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
