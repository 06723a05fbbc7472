"""Train `gru` and `gat` on the generated scenes, and compare them."""

import logging
from pathlib import Path
from typing import Any

from updn.api import run_study
from updn.data.features.opening import build_features
from updn.data.features.store import MANIFEST
from updn.data.split import Split
from updn.demo.scenes import write_scenes
from updn.errors import UpdnError
from updn.metrics.priors import answer_priors
from updn.options import DemoOptions, takes
from updn.outputs import check_folder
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


@takes(DemoOptions)
def run_demo(options: DemoOptions) -> dict[str, Any]:
    """Returns each row's holdout and test accuracy, the report's path and the runs' paths.

    Run again on the same folder, it resumes from what is already there.
    """
    output = Path(options.output).expanduser()
    data = output / _DATA
    store = output / "features"
    check_folder(output, "demo", "study.json", overwrite=data.is_dir(), begun=data.is_dir())
    if not (store / MANIFEST).is_file():
        logger.info("Drawing scenes into %s, and extracting their features.", data)
        write_scenes(data)
        build_features(data / "images", store, _EXTRACTOR)
    study = run_study(_STUDY, output, {_DATA: data}, features=store)
    if study["failures"]:
        raise UpdnError(study["failures"][0]["error"])
    runs = {result["model"]: output / result["runs"][0] for result in study["results"]}
    run = FinishedRun(runs["gru"], data=str(data))
    rows = {
        result["model"]: {split: result["figures"][split]["mean"] for split in ("holdout", "test")}
        for result in study["results"]
    }
    rows["question alone"] = {
        name: _question_alone(run.split("train"), run.split(name)) for name in ("holdout", "test")
    }
    report = write_report(list(runs.values()), output / "report.html", data / "images", NOTE)
    return {"accuracy": rows, "note": NOTE, "report": report, "runs": runs, "images": data / "images"}


def _question_alone(train: Split, split: Split) -> float:
    """The accuracy of giving each exact question its most frequent training answer."""
    usual = answer_priors(train.table["question"], train.references)
    guesses = [next(iter(usual.get(question, [""]))) for question in split.table["question"].to_pylist()]
    return 100 * float(split.score(guesses).mean())
