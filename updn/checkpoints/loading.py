"""Open a saved model."""

from pathlib import Path
from typing import Any

from transformers import AutoModelForVisualQuestionAnswering, PreTrainedConfig

from updn.configuration.variants import VARIANTS
from updn.errors import UpdnError
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.processor import UpdnProcessor


def load_model(name: str | Path) -> tuple[Any, UpdnProcessor]:
    """A saved model and its processor, from a folder or the Hub. None of the repository's code is run."""
    folder = Path(name).expanduser()
    source = str(folder) if folder.exists() else str(name)
    unfinished = (folder / "private").is_dir() and not (folder / "results.json").is_file()
    if unfinished or (folder.exists() and not (folder / "config.json").is_file()):
        raise UpdnError(f"{name} is not a saved model. If its training was interrupted, run that command again.")
    with fetching(source, "Pass a run's folder or a Hub name."):
        model_type = PreTrainedConfig.get_config_dict(source)[0].get("model_type")
        if model_type not in {variant.model_class.config_class.model_type for variant in VARIANTS.values()}:
            raise UpdnError(f"{name} is not an updn model. To score another model's answers, use `updn score`.")
        processor = UpdnProcessor.from_pretrained(source, trust_remote_code=False)
    return load_whole(AutoModelForVisualQuestionAnswering.from_pretrained, source, trust_remote_code=False), processor
