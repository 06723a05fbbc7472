"""Push a run, or a study's models, to the Hub."""

from pathlib import Path
from typing import Any

from huggingface_hub.utils import HFValidationError, validate_repo_id

from updn.configuration.origin import EXTRACTOR_FOLDER
from updn.errors import UpdnError
from updn.modeling.export import with_imports
from updn.modeling.hub import card_for, upload
from updn.modeling.vision.extractor import EXTRACTOR_FILES
from updn.outputs import read_json
from updn.runs.folder import RunFolder
from updn.text import slug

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
        names += [f"{EXTRACTOR_FOLDER}/{name}" for name in EXTRACTOR_FILES]

    def existing(name: str) -> Path:
        if not (folder.path / name).is_file():
            raise UpdnError(f"{run} lacks {name}, so the model would not load.")
        return folder.path / name

    modules = [reference.partition(".")[0] for reference in config["auto_map"].values()]
    names += with_imports(modules, lambda module: existing(f"{module.lstrip('.')}.py").read_text("utf-8"))
    return {name: existing(name) for name in sorted(names)}


def push_to_hub(
    run: str | Path, repo_id: str, *, public: bool = False, dry_run: bool = False, token: str | None = None
) -> dict[str, list[str]]:
    """Upload a run in one commit, and return each repository with the files that it gets.

    Given a study's JSON file or folder, push each of its models to `REPO_ID-MODEL`, with the comparison in
    its card. The first seed stands for a model, whatever its scores.
    """
    plans = {}
    for name, (folder, comparison) in _targets(Path(run).expanduser(), repo_id).items():
        try:
            validate_repo_id(name)
        except HFValidationError as error:
            raise UpdnError(str(error)) from None
        files: dict[str, Any] = model_files(folder)
        if "README.md" in files:
            files["README.md"] = card_for(files["README.md"], name) + comparison.encode()
        plans[name] = files
    if not dry_run:
        for name, files in plans.items():
            upload(files, name, public, token)
    return {name: list(files) for name, files in plans.items()}


def _targets(path: Path, repo_id: str) -> dict[str, tuple[Path, str]]:
    """For each repository, the run and what to add to its card."""
    if (path / "runs").is_dir() and not (path / "config.json").exists():
        studies = [file for file in sorted(path.glob("*.json")) if file.with_suffix(".tex").exists()]
        if len(studies) != 1:
            raise UpdnError(f"{path} holds the results of {len(studies)} studies. Name one study's JSON file.")
        path = studies[0]
    if not path.is_file():
        return {repo_id: (path, "")}
    study = read_json(path, newest_version=1)
    if "results" not in study:
        raise UpdnError(f"{path} is not a study's results. To push one run, name its folder.")
    comparison = "\n## Comparison\n\nThis model is the first seed of its row.\n\n" + path.with_suffix(".md").read_text(
        "utf-8"
    )
    several = len({result["data"] for result in study["results"]}) > 1
    return {
        "-".join([repo_id, *[slug(result["data"])] * several, slug(result["model"])]): (
            path.parent / result["runs"][0],
            comparison,
        )
        for result in study["results"]
    }
