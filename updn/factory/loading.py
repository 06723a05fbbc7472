"""Open a saved model."""

from pathlib import Path

from transformers import PreTrainedConfig
from transformers.utils import cached_file

from updn.cache import Cache
from updn.errors import UpdnError
from updn.factory.compat_models import OLD_PLUGIN_CLASS, old_plugin_file, upgrade_plugin_code
from updn.factory.grounding import EMBEDDINGS_CACHE
from updn.modeling import MODEL_CLASSES
from updn.modeling.base import VqaModel
from updn.modeling.plugins import Code, plugin_class, require_trust
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.processor import UpdnProcessor


def load_model(name: str | Path, trust_remote_code: bool = False) -> tuple[VqaModel, UpdnProcessor]:
    """A saved model and its processor, from a folder or the Hub.

    None of the code saved with it is run, but for a plug-in's, which needs `trust_remote_code`.
    """
    folder = Path(name).expanduser()
    source = str(folder) if folder.exists() else str(name)
    unfinished = (folder / "private").is_dir() and not (folder / "results.json").is_file()
    if unfinished or (folder.exists() and not (folder / "config.json").is_file()):
        raise UpdnError(f"{name} is not a saved model. If its training was interrupted, run that command again.")
    with fetching(source, "Pass a run's folder or a Hub name."):
        fields = PreTrainedConfig.get_config_dict(source)[0]
        old_file = old_plugin_file(fields)
        if old_file:
            require_trust(name, trust_remote_code)
            path = Path(cached_file(source, old_file))
            code = Code(path.stem, {old_file: upgrade_plugin_code(path.read_text("utf-8"))}, "", path.parent)
            plugin = code.save_class(OLD_PLUGIN_CLASS)
            model_class = plugin_class(plugin)
            config = model_class.config_class.from_dict(fields | {"plugin": plugin})
            model = load_whole(model_class.from_pretrained, source, config=config)
        elif fields.get("model_type") in MODEL_CLASSES:
            model_class = MODEL_CLASSES[fields["model_type"]]
            model = load_whole(model_class.from_pretrained, source, trust_remote_code=trust_remote_code)
        else:
            raise UpdnError(f"{name} is not an updn model, or is from a newer updn.")
        processor = model.processor_class.from_pretrained(source, trust_remote_code=False)
    processor.cache = Cache(EMBEDDINGS_CACHE)
    return model, processor
