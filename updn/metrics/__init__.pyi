from .accuracy import question_accuracy as question_accuracy
from .accuracy import vqa_accuracy as vqa_accuracy
from .normalization import normalize_answer as normalize_answer
from .vqa_metric import METRIC_PATH as METRIC_PATH
from .vqa_metric.vqa_metric import VqaAccuracy as VqaAccuracy
