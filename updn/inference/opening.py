"""Pick the kind of Answerer that a name stands for."""

from collections.abc import Mapping
from pathlib import Path

from updn.data.questions.writing import FORMATS
from updn.errors import UpdnError
from updn.inference.answerer import Answerer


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
        from updn.inference.filed import FileAnswerer

        return FileAnswerer(path, columns)

    from transformers import PreTrainedConfig

    from updn.devices import resolve_device
    from updn.modeling.pretrained import fetching

    place = resolve_device(device)
    source = str(path) if path.exists() else str(name)
    with fetching(source, "Pass a run's folder or a Hub name."):
        model_type = PreTrainedConfig.get_config_dict(source)[0].get("model_type", "updn")
    if model_type.startswith("updn"):
        from updn.inference.own import OwnAnswerer

        return OwnAnswerer(name, place, precision, trust_remote_code)

    from updn.inference.others.loading import open_other

    return open_other(source, place, precision, trust_remote_code)


def open_model(name: str | Path, device: str, precision: str | None, trust_remote_code: bool) -> Answerer:
    """`open_answerer`, for new questions."""
    if not (answerer := open_answerer(name, device, precision, trust_remote_code)).live:
        raise UpdnError(f"{name} names a file, not a model. Pass a run's folder or a Hub name.")
    return answerer
