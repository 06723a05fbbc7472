"""The Answerer for a file of predictions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.tables.prediction_files import load_predictions
from updn.data.tables.writing import FORMATS
from updn.errors import UpdnError
from updn.inference.answerer import Answerer, Answers, Request
from updn.inference.image_sources import Images


class FileAnswerer(Answerer):
    """It must hold every question that it is asked, and needs no images. `request.progress` names the split."""

    live = False

    def __init__(self, path: Path, columns: Mapping[str, str] | None = None):
        self.path, self.name, self.columns = path, path.name, columns

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:  # noqa: B008
        found = load_predictions(self.path, questions, request.progress or "", self.columns)
        scores, nothing = found.scores, np.zeros(len(questions))
        if scores is not None and not ((scores >= 0) & (scores <= 1)).all():  # Logits, say, are no confidence.
            scores = None
        return Answers(found.ranked, scores, found.calibrated, cut=nothing, unknown=nothing)


def open_answerer(
    name: str | Path,
    device: str = "auto",
    precision: str | None = None,
    trust_remote_code: bool = False,
    *,
    columns: Mapping[str, str] | None = None,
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
    from updn.modeling.pretrained import fetching

    place = resolve_device(device)
    source = str(path) if path.exists() else str(name)
    with fetching(source, "Pass a run's folder or a Hub name."):
        model_type = PreTrainedConfig.get_config_dict(source)[0].get("model_type", "updn")
    if model_type.startswith("updn"):
        from updn.inference.updn_answerer import OwnAnswerer

        return OwnAnswerer(name, place, precision, trust_remote_code)

    from updn.inference.hub_loading import open_other

    return open_other(source, place, precision, trust_remote_code)


def open_model(name: str | Path, device: str, precision: str | None, trust_remote_code: bool) -> Answerer:
    """`open_answerer`, for new questions."""
    if not (answerer := open_answerer(name, device, precision, trust_remote_code)).live:
        raise UpdnError(f"{name} names a file, not a model. Pass a run's folder or a Hub name.")
    return answerer
