"""The models. Importing this package registers them with the Auto classes and as the `updn-vqa` pipeline."""

from transformers import AutoConfig, AutoModelForVisualQuestionAnswering, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from updn.configuration.variants import VARIANTS
from updn.modeling.base import UpdnModel, VqaModel, VqaOutput
from updn.modeling.building import create_model, load_model
from updn.modeling.pipeline import LOCAL_TASK, UpdnPipeline
from updn.modeling.processor import UpdnProcessor

__all__ = ["UpdnModel", "UpdnPipeline", "UpdnProcessor", "VqaModel", "VqaOutput", "create_model", "load_model"]

for _model in {variant.model_class for variant in VARIANTS.values()}:
    AutoConfig.register(_model.config_class.model_type, _model.config_class)
    AutoModelForVisualQuestionAnswering.register(_model.config_class, _model)
    AutoProcessor.register(_model.config_class, UpdnProcessor)

PIPELINE_REGISTRY.register_pipeline(LOCAL_TASK, UpdnPipeline, pt_model=AutoModelForVisualQuestionAnswering)
