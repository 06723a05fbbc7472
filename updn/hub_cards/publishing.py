"""Push a run, or a study's models, to the Hub."""

import logging
from collections import Counter
from pathlib import Path

from huggingface_hub.errors import HTTPError

from updn.configuration.origin import EXTRACTOR_FOLDER, WORDS_FILE, extractor_files
from updn.data.vocabulary import is_public, rare_answers
from updn.errors import UpdnError, brief
from updn.hub_cards.card import hub_name, require_repo_id
from updn.modeling.hub import card_for, refuse_rare_answers, upload
from updn.modeling.shipping import with_imports
from updn.outputs import read_json
from updn.runs.finished_run import FinishedRun
from updn.runs.folder import RunFolder
from updn.runs.study_summary import read_summary

logger = logging.getLogger(__name__)

_CAUSES = {
    401: "The Hub rejected the token (401). Log in again with `hf auth login`, or set HF_TOKEN.",
    403: "The token may not write to this repository (403). Use a write token and a name under your account.",
    429: "The Hub is limiting your requests (429). Wait a few minutes.",
} | {status: f"The Hub had a server error ({status})." for status in range(500, 600)}
_MODEL_FILES = ("config.json", "model.safetensors", "processor_config.json", "tokenizer.json", "tokenizer_config.json")


def model_files(run: str | Path) -> dict[str, Path]:
    """The files that make up the model in a folder, by name. Whatever else lies there is left out."""
    folder = RunFolder(run)
    if not folder.path.is_dir():
        raise UpdnError(f"{run}: no such folder.")
    if folder.private.exists():
        folder.record()  # Raises if training has not finished.
    config = read_json(folder.path / "config.json")
    if not str(config.get("model_type")).startswith("updn-"):
        raise UpdnError(f"{run} is not an updn model.")
    names = [*_MODEL_FILES, *["README.md"] * (folder.path / "README.md").is_file()]
    if (config["feature_origin"] or {}).get("bundled"):
        names += [f"{EXTRACTOR_FOLDER}/{name}" for name in extractor_files(config["feature_origin"])]
    names += [WORDS_FILE] * bool(config.get("grounded"))

    def existing(name: str) -> Path:
        if not (folder.path / name).is_file():
            raise UpdnError(f"{run} lacks {name}, so the model would not load.")
        return folder.path / name

    modules = [reference.partition(".")[0] for reference in config["auto_map"].values()]
    names += with_imports(modules, lambda module: existing(f"{module.lstrip('.')}.py").read_text("utf-8"))
    return {name: existing(name) for name in sorted(names)}


def push_to_hub(
    run: str | Path,
    repo_id: str,
    *,
    public: bool = False,
    allow_rare_answers: bool = False,
    dry_run: bool = False,
    token: str | None = None,
) -> dict[str, list[str]]:
    """Upload a run in one commit, and return each repository with the files that it gets.

    Given a study's JSON file or folder, push each of its models to `REPO_ID-MODEL`, with the comparison in
    its card. The first seed stands for a model, whatever its scores. All are checked before any is uploaded.

    Args:
        allow_rare_answers: Publish a model even if it has answers that only one training image has.
    """
    plans = {}
    folders, comparison = _targets(Path(run).expanduser(), repo_id)
    for name, folder in folders.items():
        require_repo_id(name)
        files: dict[str, Path | bytes] = dict(model_files(folder))
        if public and not allow_rare_answers:
            refuse_rare_answers(str(folder), _rare_answers(folder))
        if "README.md" in files:
            files["README.md"] = card_for(folder / "README.md", name) + comparison.encode()
        plans[name] = files
    if not dry_run:
        for name, files in plans.items():
            _upload(files, name, public, token)
    return {name: list(files) for name, files in plans.items()}


def _upload(files: dict[str, Path | bytes], repo_id: str, public: bool, token: str | None) -> None:
    """`upload`, with advice where the Hub or the connection failed."""
    try:
        upload(files, repo_id, public, token)
    except UpdnError as refusal:
        error = refusal.__cause__
        response = getattr(error, "response", None) or getattr(error and error.__cause__, "response", None)
        cause = _CAUSES.get(getattr(response, "status_code", 0))
        if not response and isinstance(error, HTTPError | ConnectionError | TimeoutError):
            cause = f"The connection to the Hub failed ({brief(error)})."
        if not cause:
            raise
        raise UpdnError(f"Could not push {repo_id}. {cause} Your files are unchanged; push again.") from error


def _rare_answers(folder: Path) -> list[str] | None:
    """Those that the model records or, for one that does not, that its run's data shows. None if neither tells."""
    config = read_json(folder / "config.json")
    answers = [config["id2label"][str(label)] for label in range(len(config["id2label"]))]
    if (rare := config.get("rare_answers")) is None:
        try:
            run = FinishedRun(folder)
            rare = [] if is_public(run.inputs.data) else rare_answers(run.split("train").table, answers)
        except UpdnError as error:
            logger.warning("The model's answers can't be checked against its training data. %s", error)
            return None
    return [answers[label] for label in rare]


def _targets(path: Path, repo_id: str) -> tuple[dict[str, Path], str]:
    """Each repository's run, and what to add to their cards."""
    if not path.is_file() and ((path / "config.json").exists() or not (path / "runs").is_dir()):
        return {repo_id: path}, ""
    if path.is_dir():
        studies = [file for file in sorted(path.glob("*.json")) if read_summary(file)]
        if len(studies) != 1:
            raise UpdnError(f"{path} holds the results of {len(studies)} studies. Name one study's JSON file.")
        path = studies[0]
    if not (study := read_summary(path)):
        raise UpdnError(f"{path} is not a study's results. To push one run, name its folder.")
    if not (results := [result for result in study["results"] if result.get("trained", True)]):
        raise UpdnError(f"{path} has no model that the study trained.")
    several = len({result["data"] for result in study["results"]}) > 1
    labels = [f"{result['data']} {result['model']}" if several else result["model"] for result in results]
    alike = Counter(hub_name(label).lower() for label in labels)
    names = (f"{repo_id}-{hub_name(label, alike[hub_name(label).lower()] > 1)}" for label in labels)
    try:
        tables = path.with_suffix(".md").read_text("utf-8")
    except (OSError, ValueError) as error:
        raise UpdnError(f"The study's tables can't be read ({brief(error)}). Run the study again.") from error
    folders = {name: path.parent / result["runs"][0] for name, result in zip(names, results, strict=True)}
    return folders, f"\n## Comparison\n\nThis model is the first seed of its row.\n\n{tables}"
