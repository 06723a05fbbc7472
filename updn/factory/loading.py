"""Open a saved model."""

from pathlib import Path

from transformers import PreTrainedConfig

from updn.configuration.variants import VARIANTS
from updn.errors import UpdnError
from updn.factory.grounding import cache_embeddings
from updn.factory.plugin_models import PLUGIN_TYPE, saved_plugin_class
from updn.modeling.base import VqaModel
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.processor import UpdnProcessor

_ADVICE = "Pass a run's folder or a Hub name."


def load_model(name: str | Path, trust_remote_code: bool = False) -> tuple[VqaModel, UpdnProcessor]:
    """A saved model and its processor, from a folder or the Hub.

    None of the code saved with it is run, but for a plug-in's, which needs `trust_remote_code`.
    """
    folder = Path(name).expanduser()
    source = str(folder) if folder.exists() else str(name)
    unfinished = (folder / "private").is_dir() and not (folder / "results.json").is_file()
    if unfinished or (folder.exists() and not (folder / "config.json").is_file()):
        raise UpdnError(f"{name} is not a saved model. If its training was interrupted, run that command again.")
    classes = {variant.model_class.config_class.model_type: variant.model_class for variant in VARIANTS.values()}
    with fetching(source, _ADVICE):
        fields = PreTrainedConfig.get_config_dict(source)[0]
        if (model_type := str(fields.get("model_type"))).startswith(PLUGIN_TYPE):
            if not trust_remote_code:
                raise UpdnError(
                    f"{name} comes with a plug-in, which is code. Read its plugin_*.py, and pass "
                    "--trust-remote-code (trust_remote_code=True in Python) to run it."
                )
            classes[model_type] = saved_plugin_class(source, fields)
        if model_type not in classes:
            raise UpdnError(f"{name} is not an updn model, or is from a newer updn.")
        model = load_whole(classes[model_type].from_pretrained, source)
        return model, cache_embeddings(model.processor_class.from_pretrained(source, trust_remote_code=False))
