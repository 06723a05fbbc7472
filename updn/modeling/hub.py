"""Upload files to the Hub: in one commit, privately by default, with a plain message when it fails."""

import filecmp
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, get_token

from updn.errors import UpdnError, brief

SNIPPET_SOURCE = 'name = "."  # the folder that holds this card'

_CAUSES = {
    401: "The Hub rejected the token (401). Log in again with `hf auth login`, or set HF_TOKEN.",
    403: "The token may not write to this repository (403). Use a write token and a name under your account.",
    429: "The Hub is limiting your requests (429). Wait a few minutes.",
}


def upload(
    files: Mapping[str, Path | bytes], repo_id: str, private: bool | None = True, token: Any = None, **commit: Any
) -> Any:
    """Commit `files`, each under its name. Only `private=False` lets them become public."""
    token = token if isinstance(token, str) else get_token()
    if not token:
        raise UpdnError("No Hugging Face token. Log in with `hf auth login`, or set HF_TOKEN, and push again.")
    api, public = HfApi(token=token), private is False
    try:
        repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
        if not public and api.model_info(repo_id).private is False:
            raise UpdnError(
                f"{repo_id} already exists and is public, so nothing was uploaded. "
                "Pass --public to publish there, or choose another name."
            )
        operations = [CommitOperationAdd(name, content) for name, content in files.items()]
        commit["commit_message"] = commit.get("commit_message") or "Upload a VQA model"
        return api.create_commit(repo_id, operations, **commit)
    except UpdnError:
        raise
    except Exception as error:  # HTTP, connection and validation errors share no base.
        raise UpdnError(f"Could not push {repo_id}. {_cause(error)} Your files are unchanged; push again.") from error


def _cause(error: BaseException) -> str:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    status = getattr(response, "status_code", 0)
    if status >= 500:
        return f"The Hub had a server error ({status})."
    if not status and not isinstance(error, ValueError):
        return f"The connection to the Hub failed ({brief(error)})."
    return _CAUSES.get(status, f"{brief(error)}.")


def push_saved(parts: Sequence[Any], repo_id: str, source: Path | None = None, **options: Any) -> Any:
    """Upload what `parts` save. The card in `source` goes along if it describes these very weights."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for part in parts:
            part.save_pretrained(folder)
        files: dict[str, Path | bytes]
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        unchanged = source and filecmp.cmpfiles(source, folder, ["model.safetensors"], shallow=False)[0]
        if source and unchanged and (source / "README.md").is_file():
            files["README.md"] = card_for(source / "README.md", repo_id)
        return upload(files, repo_id, **options)


def card_for(card: Path, repo_id: str) -> bytes:
    """A run's card, with its usage snippet pointed at the repository."""
    return card.read_bytes().replace(SNIPPET_SOURCE.encode(), f"name = {json.dumps(repo_id)}".encode())
