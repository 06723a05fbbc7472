"""Let someone else's model, or a file of predictions, stand beside runs: its answers are kept as a run's are."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from updn.data.tables.loading import pick_split
from updn.data.tables.prediction_files import load_predictions
from updn.data.training_splits import HOLDOUT, located, public_name
from updn.errors import UpdnError, unknown
from updn.evaluation.pairing import Questions
from updn.evaluation.said import Said
from updn.metrics.priors import answer_priors
from updn.metrics.references import References
from updn.metrics.results import DataSource
from updn.metrics.scoring import split_result
from updn.outputs import read_json, replace_files, write_json
from updn.runs.finished_run import OUTSIDE, TRAIN, FinishedRun, Inputs, Shelf, open_splits
from updn.runs.folder import RunFolder
from updn.runs.record import RUN_VERSION, RunRecord


def outsider_name(source: str | Path) -> str:
    return Path(source).stem if Path(source).expanduser().is_file() else public_name(source)


def answer_outside(
    source: str,
    output: Path,
    inputs: Inputs,
    like: FinishedRun | None,
    splits: Sequence[str] = (),
    probes: bool = True,
    device: str = "auto",
    trust_remote_code: bool = False,
) -> FinishedRun:
    """Score `source` on the questions of the run `like`, or else on those of `inputs`.

    Args:
        splits: By default all for a model, and the test for a file.
    """
    shelf: Shelf = like.shelf if like else {}
    data: DataSource
    if like:
        questions, priors = like.questions, read_json(like.folder.priors)
        held = questions[HOLDOUT].table["image_id"].unique().to_pylist() if HOLDOUT in questions else []
        data = like.record["data"] | {"hash": like.hashes[TRAIN]}
    else:
        questions = {name: Questions(table) for name, table in open_splits(inputs, None).items()}
        train, held = questions.pop(TRAIN, None), None
        priors, data = (
            train and answer_priors(train.table["question_type"], References.of(train.table)),
            {"name": public_name(inputs.data), "questions": 0},
        )
    if not questions:
        raise UpdnError(f"{inputs.data} has no split with answers to score {source} on.")
    if strangers := [name for name in splits if name not in questions]:
        raise unknown("split", strangers[0], questions)

    answerer, predictions = None, dict[str, Said]()
    if Path(source).expanduser().is_file():
        tests = {name: one.table for name, one in questions.items() if name != HOLDOUT or len(questions) == 1}
        for name in splits or [pick_split(tests, None, inputs.data)]:
            predictions[name] = Said.of(load_predictions(source, questions[name].table, name))
    else:
        from updn.inference.answerer import Request
        from updn.inference.image_sources import DataImages
        from updn.inference.loading import open_answerer

        answerer = open_answerer(source, device, trust_remote_code=trust_remote_code)
        features = None if inputs.images else inputs.features
        images = DataImages(features, inputs.images, [inputs.data, *inputs.eval_data], inputs.column)
        for name in splits or questions:
            predictions[name] = Said.of(answerer.answer(questions[name].table, images, Request(progress=name)))

    record = {
        "format_version": RUN_VERSION, "model_type": OUTSIDE, "variant": outsider_name(source), "objective": "",
        "seed": 0, "command": "", "recipe": {}, "features": None, "word_vectors": None, "data": data,
        "options": {"skip_bad": True} if like and like.record["options"].get("skip_bad") else {},
        "parameters": (answerer and answerer.parameters) or 0,
        "coco_pretrained": bool(answerer and answerer.coco_pretrained),
        "splits": {
            name: split_result(questions[name].table, found.answers, priors) | {"data": {"hash": questions[name].hash}}
            for name, found in predictions.items()
        },
    }  # fmt: skip
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as temporary:
        staged = RunFolder(temporary)
        for name, found in predictions.items():
            found.write(staged.predictions(name), questions[name].table)
        write_json(
            staged.settings, {"format_version": RUN_VERSION, "options": _located(like.inputs if like else inputs)}
        )
        write_json(staged.holdout, held)
        write_json(staged.priors, priors)
        write_json(staged.results, cast(RunRecord, record))
        replace_files(staged.path, output, staged.results.name, [RunFolder(output).probes])
    run = FinishedRun(output, shelf)
    if probes and answerer:
        run.keep_probes(answerer, images)
    return run


def _located(inputs: Inputs) -> dict[str, Any]:
    paths = {name: located(getattr(inputs, name)) for name in ("data", "features", "images")}
    return inputs._asdict() | paths | {"eval_data": list(map(located, inputs.eval_data))}
