"""The files that travel with a model: its code, flattened for `trust_remote_code`, and their upload to the Hub."""

import filecmp
import json
import logging
import re
import tempfile
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, ModelCard, get_token
from huggingface_hub.errors import HTTPError

from updn.errors import UpdnError, brief
from updn.modeling.plugins import saved_plugins

logger = logging.getLogger(__name__)

# The modules that are saved with every processor, and with every model besides its encoder's own.
PROCESSOR_CODE = (
    "updn.errors",
    "updn.configuration.origin",
    "updn.modeling.extractors",
    "updn.modeling.photos",
    "updn.modeling.plugins",
    "updn.modeling.pretrained",
    "updn.modeling.processor",
    "updn.modeling.shipping",
)
MODEL_CODE = (
    *PROCESSOR_CODE,
    "updn.configuration.base",
    "updn.configuration.encoders",
    "updn.modeling.base",
    "updn.modeling.head",
    "updn.modeling.inputs",
    "updn.modeling.layers",
    "updn.modeling.pipeline",
    "updn.modeling.scorers",
)
SNIPPET_SOURCE = 'name = "."  # the folder that holds this card'
_HUB_FAILURES = {
    401: "The Hub rejected the token (401). Log in again with `hf auth login`, or set HF_TOKEN.",
    403: "The token may not write to this repository (403). Use a write token and a name under your account.",
    429: "The Hub is limiting your requests (429). Wait a few minutes.",
} | {status: f"The Hub had a server error ({status})." for status in range(500, 600)}


def _flat(module: str) -> str:
    """ "modeling_head" for updn.modeling.head, and for the saved copy of it."""
    return module.removeprefix("updn.").replace(".", "_") if module.startswith("updn.") else module.split(".")[-1]


def shipped_name(cls: type) -> str:
    """How `auto_map` refers to a class."""
    return f"{_flat(cls.__module__)}.{cls.__name__}"


def export_code(modules: Iterable[str], folder: Path) -> None:
    """Copy modules to a folder, where they import each other as flat siblings."""
    for module in modules:
        name = f"{_flat(module)}.py"
        # In a saved copy of this file, the other modules lie beside it.
        source = import_module(module).__file__ if __package__ == "updn.modeling" else Path(__file__).with_name(name)
        code = Path(str(source)).read_text("utf-8")
        (folder / name).write_text(
            re.sub(r"(?m)^from (updn\.\S+)", lambda found: f"from .{_flat(found[1])}", code), "utf-8"
        )


def code_files(folder: Path) -> list[str]:
    """The code of the model in a folder, whichever release saved it. There is none if it holds no model."""
    try:
        fields = json.loads((folder / "config.json").read_bytes())
        modules = [name.partition(".")[0] for name in fields["auto_map"].values()]
    except (OSError, ValueError, KeyError):
        return []
    names = [
        f"{place}/{Path(name).name}" for place, plugin in saved_plugins(fields).items() for name in plugin["files"]
    ]
    while modules:
        path = folder / f"{modules.pop()}.py"
        if path.name not in names:
            names.append(path.name)
            modules += re.findall(r"(?m)^ *from \.(\w+) import", path.read_text("utf-8")) if path.is_file() else []
    return names


def refuse_rare_answers(name: str, rare: list[str] | None) -> None:
    """Stop a public push of answers that only one image has, which may be private. None is for not knowing."""
    if rare != []:
        held = f"has answers ({len(rare):,}), such as {str(rare[:5])[1:-1]}," if rare else "may have answers"
        raise UpdnError(
            f"{name} {held} that only one training image has. A public push shows them to anyone. "
            "If none is private, pass --allow-rare-answers (in Python, allow_rare_answers=True)."
        )


def upload(
    files: dict[str, Path],
    repo_id: str,
    public: bool,
    token: str | bool | None = None,
    tags: str | Iterable[str] = (),
    card_ending: str = "",
    commit_message: str | None = None,
    **commit_options: Any,
) -> Any:
    """Commit `files`, each under its name. Every push goes through here."""
    api = HfApi(token=token if isinstance(token, str) else get_token())
    if not api.token:
        raise UpdnError("No Hugging Face token. Log in with `hf auth login`, or set HF_TOKEN, and push again.")
    plugins = [name for name in files if name.startswith("plugins/")]
    if plugins:
        logger.warning("These plug-in files go to %s whole: %s", repo_id, ", ".join(plugins))
    try:
        repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
        if not public and api.model_info(repo_id).private is False:
            raise ValueError("it exists and is public, so nothing was uploaded. Pass --public, or choose another name")
        card = ""
        if "README.md" in files:
            card = files["README.md"].read_text("utf-8").replace(SNIPPET_SOURCE, f'name = "{repo_id}"') + card_ending
        if tags:
            card = _with_tags(card, [tags] if isinstance(tags, str) else tags, api, repo_id)
        contents: dict[str, Any] = files | {"README.md": card.encode()} if card else files
        operations = [CommitOperationAdd(name, content) for name, content in contents.items()]
        return api.create_commit(
            repo_id, operations, commit_message=commit_message or "Upload a VQA model", **commit_options
        )
    except Exception as error:  # HTTP, connection and validation errors share no base.
        raise _push_error(repo_id, error) from error


def _with_tags(text: str, tags: Iterable[str], api: HfApi, repo_id: str) -> str:
    """Tags join the card that is sent, or else the one that is on the Hub."""
    if not text and api.file_exists(repo_id, "README.md"):
        card = ModelCard.load(repo_id, token=str(api.token))
    else:
        card = ModelCard(text or "---\ntags: []\n---\n")
    card.data["tags"] = sorted({*(card.data.get("tags") or []), *tags})
    return str(card)


def _push_error(repo_id: str, error: Exception) -> UpdnError:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    cause = _HUB_FAILURES.get(getattr(response, "status_code", 0))
    if not response and isinstance(error, HTTPError | ConnectionError | TimeoutError):
        cause = f"The connection to the Hub failed ({brief(error)})."
    if cause:
        return UpdnError(f"Could not push {repo_id}. {cause} Your files are unchanged; push again.")
    return UpdnError(f"Could not push {repo_id}: {' '.join(str(error).split())[:500].rstrip('.')}.")


def push_saved(parts: list[Any], repo_id: str, source: str = "", private: bool | None = True, **options: Any) -> Any:
    """Upload what `parts` save. The card in the folder `source` goes along if it describes these very weights."""
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            part.save_pretrained(folder)
        files = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
        if source and filecmp.cmpfiles(source, folder, ["model.safetensors"], shallow=False)[0]:
            files |= {card.name: card for card in Path(source).glob("README.md")}
        return upload(files, repo_id, private is False, **options)
