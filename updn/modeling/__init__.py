"""What a saved model carries. Importing this package registers the models with the Auto classes and as a pipeline."""

from importlib import import_module
from typing import Any

from transformers import AutoConfig, AutoModelForVisualQuestionAnswering, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from updn.configuration.variants import VARIANTS
from updn.modeling.base import UpdnModel, VqaModel, VqaOutput
from updn.modeling.pipeline import UpdnPipeline
from updn.modeling.processor import UpdnProcessor

__all__ = ["UpdnModel", "UpdnPipeline", "UpdnProcessor", "VqaModel", "VqaOutput"]

for _model in {variant.model_class for variant in VARIANTS.values()}:
    AutoConfig.register(_model.config_class.model_type, _model.config_class)
    AutoModelForVisualQuestionAnswering.register(_model.config_class, _model)
    AutoProcessor.register(_model.config_class, _model.processor_class)

PIPELINE_REGISTRY.register_pipeline("updn-vqa", UpdnPipeline, pt_model=AutoModelForVisualQuestionAnswering)


def __getattr__(name: str) -> Any:
    """`create_model` and `load_model`, which live a layer above."""
    if module := {"create_model": "creation", "load_model": "loading"}.get(name):
        return getattr(import_module(f"updn.factory.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
