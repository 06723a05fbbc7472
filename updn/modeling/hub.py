"""Upload files to the Hub: in one commit, and privately by default."""

import filecmp
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, ModelCard, get_token

from updn.errors import UpdnError

SNIPPET_SOURCE = 'name = "."  # the folder that holds this card'


def upload(files: dict[str, Path | bytes], repo_id: str, public: bool, token: Any = None, **commit: Any) -> Any:
    """Commit `files`, each under its name. `commit` has `tags` for the card, and options of `create_commit`."""
    if not (api := HfApi(token=token if isinstance(token, str) else get_token())).token:
        raise UpdnError("No Hugging Face token. Log in with `hf auth login`, or set HF_TOKEN, and push again.")
    try:
        repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
        if not public and api.model_info(repo_id).private is False:
            raise ValueError("it exists and is public, so nothing was uploaded. Pass --public, or choose another name")
        if tags := commit.pop("tags", None):  # They join the card that is sent, or else the one that is there.
            text = text.decode() if isinstance(text := files.get("README.md"), bytes) else ""
            there = not text and api.file_exists(repo_id, "README.md")
            card = ModelCard.load(repo_id, token=str(api.token)) if there else ModelCard(text or "---\ntags: []\n---\n")
            card.data["tags"] = sorted({*(card.data.get("tags") or []), *([tags] if isinstance(tags, str) else tags)})
            files["README.md"] = str(card).encode()
        commit["commit_message"] = commit.get("commit_message") or "Upload a VQA model"
        return api.create_commit(repo_id, [CommitOperationAdd(*file) for file in files.items()], **commit)
    except Exception as error:  # HTTP, connection and validation errors share no base.
        raise UpdnError(f"Could not push {repo_id}: {' '.join(str(error).split())[:500].rstrip('.')}.") from error


def refuse_rare_answers(name: str, rare: list[str] | None) -> None:
    """Stop a public push of answers that only one image has, which may be private. None is for not knowing."""
    if rare != []:
        held = f"has answers ({len(rare):,}), such as {str(rare[:5])[1:-1]}," if rare else "may have answers"
        way = "If none is private, pass --allow-rare-answers (in Python, allow_rare_answers=True)"
        raise UpdnError(f"{name} {held} that only one training image has. A public push shows them to anyone. {way}.")


def push_saved(parts: list[Any], repo_id: str, source: Path | None = None, **options: Any) -> Any:
    """Upload what `parts` save. The card in `source` goes along if it describes these very weights."""
    public, allowed = options.pop("private", True) is False, options.pop("allow_rare_answers", False)
    if public and not allowed and (config := getattr(parts[0], "config", None)):
        refuse_rare_answers("The model", config.rare_answers and [*map(config.id2label.get, config.rare_answers)])
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            part.save_pretrained(folder)
        paths = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
        files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in paths}
        if source and filecmp.cmpfiles(source, folder, ["model.safetensors"], shallow=False)[0]:
            files |= {card.name: card_for(card, repo_id) for card in source.glob("README.md")}
        return upload(files, repo_id, public, **options)


def card_for(card: Path, repo_id: str) -> bytes:
    """A run's card, with its usage snippet pointed at the repository."""
    return card.read_bytes().replace(SNIPPET_SOURCE.encode(), f'name = "{repo_id}"'.encode())
