"""Train `gru` and `gat` on the generated scenes, and compare them."""

import logging
from pathlib import Path
from typing import Any

from updn.api import run_study
from updn.data.features.opening import build_features
from updn.data.features.store import MANIFEST
from updn.data.tables.loading import Tables, load_tables
from updn.demo.scenes import write_scenes
from updn.errors import UpdnError
from updn.metrics.priors import answer_shares, top_answers
from updn.metrics.references import References
from updn.report.page import write_report
from updn.runs.finished_run import FinishedRun

logger = logging.getLogger(__name__)

NOTE = "The data is generated: drawn shapes with planted answer priors. These figures say nothing about real photos."
_EXTRACTOR = "facebook/dinov2-small"  # A seventeenth of the default one to download.
_DATA = "generated-scenes"
_STUDY = {
    "variants": ["gru", "gat"],
    "seeds": [0],
    "word_vectors": "none",
    "epochs": 4,
    "batch_size": 64,
    "set": {"hidden_size": 256, "encoder_size": 256, "embedding_size": 64},
}


def run_demo(output: str | Path = "updn-demo") -> dict[str, Any]:
    """Returns each row's holdout and test accuracy, the report's path and the runs' paths.

    Run again on the same folder, it goes on from what is already there.
    """
    output = Path(output).expanduser()
    data, store = output / _DATA, output / "features"
    if output.exists() and not data.is_dir() and (not output.is_dir() or any(output.iterdir())):
        raise UpdnError(f"{output} exists and is not an earlier demo. Choose a new or empty folder as --output.")
    if not (store / MANIFEST).is_file():
        logger.info("Drawing scenes into %s, and extracting their features.", data)
        write_scenes(data)
        build_features(data / "images", store, _EXTRACTOR)
    study = run_study(_STUDY, output, {_DATA: data}, features=store)
    if study["failures"]:
        raise UpdnError(study["failures"][0]["error"])
    runs = {result["model"]: output / result["runs"][0] for result in study["results"]}
    splits = FinishedRun(runs["gru"], data=str(data)).splits
    rows = {
        result["model"]: {split: result["figures"][split]["mean"] for split in ("holdout", "test")}
        for result in study["results"]
    }
    rows["question alone"] = _question_alone(load_tables(data), splits)
    report = write_report(list(runs.values()), output / "report.html", data / "images", NOTE)
    return {"accuracy": rows, "note": NOTE, "report": report, "runs": runs, "images": data / "images"}


def _question_alone(tables: Tables, splits: Tables) -> dict[str, float]:
    """The accuracy of giving each exact question its most frequent training answer."""
    train = tables["train"]
    usual = answer_shares(train["question"].to_pylist(), top_answers(References.of(train)), kept=1)
    accuracy = {}
    for split in "holdout", "test":
        guesses = [next(iter(usual.get(question, [""]))) for question in splits[split]["question"].to_pylist()]
        accuracy[split] = 100 * float(References.of(splits[split]).score(guesses).mean())
    return accuracy
