"""Upload files to the Hub: in one commit, privately by default, with a plain message when it fails."""

import filecmp
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, ModelCard, errors, get_token

from updn.errors import UpdnError

SNIPPET_SOURCE = 'name = "."  # the folder that holds this card'
_CAUSES = {
    401: "The Hub rejected the token (401). Log in again with `hf auth login`, or set HF_TOKEN",
    403: "The token may not write to this repository (403). Use a write token and a name under your account",
    429: "The Hub is limiting your requests (429). Wait a few minutes",
} | {status: f"The Hub had a server error ({status})" for status in range(500, 600)}


def upload(files: Mapping[str, Path | bytes], repo_id: str, public: bool, token: Any = None, **commit: Any) -> Any:
    """Commit `files`, each under its name. `commit` has `tags` for the card, and options of `create_commit`."""
    if not (api := HfApi(token=token if isinstance(token, str) else get_token())).token:
        raise UpdnError("No Hugging Face token. Log in with `hf auth login`, or set HF_TOKEN, and push again.")
    try:
        repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
        if not public and api.model_info(repo_id).private is False:
            raise ValueError("It exists and is public, so nothing was uploaded. Pass --public, or choose another name")
        if tags := commit.pop("tags", None):  # They join the card that is sent, or else the one that is there.
            text = text.decode() if isinstance(text := files.get("README.md"), bytes) else ""
            there = not text and api.file_exists(repo_id, "README.md")
            card = ModelCard.load(repo_id, token=str(api.token)) if there else ModelCard(text or "---\ntags: []\n---\n")
            card.data["tags"] = sorted({*(card.data.get("tags") or []), *([tags] if isinstance(tags, str) else tags)})
            files = {**files, "README.md": str(card).encode()}
        commit["commit_message"] = commit.get("commit_message") or "Upload a VQA model"
        return api.create_commit(repo_id, [CommitOperationAdd(*file) for file in files.items()], **commit)
    except Exception as error:  # HTTP, connection and validation errors share no base.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = _CAUSES.get(getattr(response, "status_code", 0), " ".join(str(error).split())[:500].rstrip("."))
        if not response and isinstance(error, errors.HTTPError | ConnectionError | TimeoutError):
            cause = f"The connection to the Hub failed ({cause})"
        raise UpdnError(f"Could not push {repo_id}. {cause}. Your files are unchanged.") from error


def refuse_rare_answers(name: str, rare: list[str] | None) -> None:
    """Stop a public push of answers that only one image has, which may be private. None is for not knowing."""
    if rare != []:
        held = f"has {len(rare):,} answers, such as {str(rare[:5])[1:-1]}," if rare else "may have answers"
        way = "If none is private, pass --allow-rare-answers (in Python, allow_rare_answers=True)"
        raise UpdnError(f"{name} {held} that only one training image has. A public push shows them to anyone. {way}.")


def push_saved(parts: Sequence[Any], repo_id: str, source: Path | None = None, **options: Any) -> Any:
    """Upload what `parts` save. The card in `source` goes along if it describes these very weights."""
    public, allowed = options.pop("private", True) is False, options.pop("allow_rare_answers", False)
    if public and not allowed and (config := getattr(parts[0], "config", None)):
        rare = getattr(config, "rare_answers", None)
        refuse_rare_answers("The model", rare and [config.id2label.get(label) for label in rare])
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            part.save_pretrained(folder)
        paths = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
        files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in paths}
        unchanged = source and filecmp.cmpfiles(source, folder, ["model.safetensors"], shallow=False)[0]
        if source and unchanged and (source / "README.md").is_file():
            files["README.md"] = card_for(source / "README.md", repo_id)
        return upload(files, repo_id, public, **options)


def card_for(card: Path, repo_id: str) -> bytes:
    """A run's card, with its usage snippet pointed at the repository."""
    return card.read_bytes().replace(SNIPPET_SOURCE.encode(), f"name = {json.dumps(repo_id)}".encode())
