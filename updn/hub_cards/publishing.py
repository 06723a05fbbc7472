"""Push a run, or a study's models, to the Hub."""

import logging
from collections import Counter
from pathlib import Path

from updn.configuration.origin import EXTRACTOR_FOLDER, WORDS_FILE, extractor_files
from updn.data.tables.finding import is_public
from updn.data.vocabulary import rare_answers
from updn.errors import UpdnError, brief
from updn.hub_cards.card import hub_name, require_repo_id
from updn.modeling.shipping import code_files, refuse_rare_answers, upload
from updn.options import PushOptions, takes
from updn.outputs import read_json
from updn.runs.finished_run import FinishedRun
from updn.runs.folder import RunFolder
from updn.runs.record import read_summary

logger = logging.getLogger(__name__)

_MODEL_FILES = ("config.json", "model.safetensors", "processor_config.json", "tokenizer.json", "tokenizer_config.json")


def model_files(run: str | Path) -> dict[str, Path]:
    """The files that make up the model in a folder, by name, with a plug-in's first. Any others are left out."""
    folder = RunFolder(run)
    if not folder.path.is_dir():
        raise UpdnError(f"{run}: no such folder.")
    if folder.private.exists():
        folder.record()  # Raises if training has not finished.
    config = read_json(folder.path / "config.json")
    if not str(config.get("model_type")).startswith("updn-"):
        raise UpdnError(f"{run} is not an updn model.")
    names = [*_MODEL_FILES, *code_files(folder.path), *(card.name for card in folder.path.glob("README.md"))]
    if (config["feature_origin"] or {}).get("bundled"):
        names += [f"{EXTRACTOR_FOLDER}/{name}" for name in extractor_files(config["feature_origin"])]
    if config.get("grounded"):
        names.append(WORDS_FILE)
    for name in names:
        if not (folder.path / name).is_file():
            raise UpdnError(f"{run} lacks {name}, so the model would not load.")
    return {
        name: folder.path / name for name in sorted(names, key=lambda name: (not name.startswith("plugins/"), name))
    }


@takes(PushOptions)
def push_to_hub(options: PushOptions) -> dict[str, list[str]]:
    """Upload a run in one commit, and return each repository with the files that it gets.

    Given a study's JSON file or folder, push each of its models to `REPO_ID-MODEL`, with the comparison in
    its card. The first seed stands for a model, whatever its scores. All are checked before any is uploaded.
    """
    plans = {}
    folders, comparison = _targets(Path(options.run).expanduser(), options.repo_id)
    for name, folder in folders.items():
        require_repo_id(name)
        plans[name] = model_files(folder)
        if options.public and not options.allow_rare_answers:
            refuse_rare_answers(str(folder), _rare_answers(folder))
    if not options.dry_run:
        for name, files in plans.items():
            upload(files, name, options.public, options.token, card_ending=comparison)
    return {name: list(files) for name, files in plans.items()}


def _rare_answers(folder: Path) -> list[str] | None:
    """Those that the model records or, for one that does not, that its run's data shows. None if neither tells."""
    config = read_json(folder / "config.json")
    answers = [config["id2label"][str(label)] for label in range(len(config["id2label"]))]
    rare = config.get("rare_answers")
    if rare is None:
        try:
            run = FinishedRun(folder)
            rare = [] if is_public(run.inputs.data) else rare_answers(run.split("train"), answers)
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
    study = read_summary(path)
    if not study:
        raise UpdnError(f"{path} is not a study's results. To push one run, name its folder.")
    results = [result for result in study["results"] if result["trained"]]
    if not results:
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
