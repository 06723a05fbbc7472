"""Pick the kind of Answerer that a name stands for."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.columns import check_columns
from updn.data.inputs import Images
from updn.data.predictions import FORMATS, Predictions, read_predictions
from updn.data.split import Split
from updn.errors import UpdnError
from updn.inference.answerer import Answerer, Request
from updn.options import ModelOptions
from updn.sources import Columns, Source, local_path


class FileAnswerer(Answerer):
    """A file of predictions. It must hold every question that it is asked, and needs no images."""

    live = False

    def __init__(self, path: Path, columns: Columns | None):
        self.path = path
        self.name = path.name
        self.columns = columns

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Predictions:  # noqa: B008
        return self.answer_split(Split("", questions, columns=check_columns(self.columns)), images)

    def answer_split(self, split: Split, images: Images, limit: int | None = None) -> Predictions:
        found = read_predictions(self.path, split).take(np.arange(len(split))[:limit])
        if found.scores is not None and not ((found.scores >= 0) & (found.scores <= 1)).all():
            return replace(found, scores=None)  # Logits, say, are no confidence.
        return found


def open_answerer(
    name: Source,
    device: str = "auto",
    precision: str | None = None,
    trust_remote_code: bool = False,
    *,
    columns: Columns | None = None,
) -> Answerer:
    """A run's folder, anyone's VQA model by Hub name or folder, or a file of predictions.

    Args:
        precision: "bf16" or "fp32". By default fp32 for a run trained so, and else the fastest.
        trust_remote_code: Run the code that comes with the model.
        columns: For a file, the column of each field that has an unusual name.
    """
    path = Path(name).expanduser()
    if path.is_file() or (path.suffix.lower() in FORMATS and not path.exists()):
        return FileAnswerer(path, columns)

    from transformers import PreTrainedConfig

    from updn.devices import resolve_device
    from updn.inference.hub_models import open_hub_model
    from updn.inference.updn_answerer import UpdnAnswerer
    from updn.modeling.pretrained import fetching

    place = resolve_device(device)
    source = str(local_path(name) or name)
    with fetching(source, "Pass a run's folder or a Hub name."):
        config = PreTrainedConfig.get_config_dict(source)[0]
    if config.get("model_type", "updn").startswith("updn"):
        return UpdnAnswerer(name, place, precision, trust_remote_code)
    return open_hub_model(source, config, place, precision, trust_remote_code)


def open_model(options: ModelOptions, precision: str | None = None) -> Answerer:
    """`open_answerer`, for new questions."""
    answerer = open_answerer(options.model, options.device, precision, options.trust_remote_code)
    if not answerer.live:
        raise UpdnError(f"{options.model} names a file, not a model. Pass a run's folder or a Hub name.")
    return answerer
