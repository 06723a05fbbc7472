"""Ask a model for what a comparison needs, and keep it in a run's folder: probes, and others' models' answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from updn.data.inputs import DataInputs, Images
from updn.data.predictions import write_predictions
from updn.data.split import HOLDOUT, joined
from updn.data.training_splits import TRAIN, pick_split
from updn.errors import UpdnError, require_known
from updn.evaluation.probes import probe, probe_rephrasings
from updn.evaluation.scoring import split_result, with_training_priors
from updn.inference.answerer import Answerer
from updn.inference.loading import open_answerer
from updn.outputs import replace_files, staging, write_json
from updn.runs.finished_run import OUTSIDE, FinishedRun, answered_splits
from updn.runs.folder import RunFolder
from updn.runs.record import RUN_VERSION
from updn.sources import Source, is_file, public_name


def probe_run(run: FinishedRun, device: str, trust_remote_code: bool) -> None:
    """Probe a run's own model, unless that has been done."""
    if run.trained and not run.probes and run.splits and run.store():
        answerer = open_answerer(run.folder.path, device, trust_remote_code=trust_remote_code)
        _keep_probes(run, answerer, DataInputs(features=run.inputs.features))


def _keep_probes(run: FinishedRun, answerer: Answerer, images: Images) -> None:
    from updn.devices import gathered, on_main

    splits = run.splits
    answers = {name: run.predictions(split).answers for name, split in splits.items()}
    probes: dict[str, Any] = {"format_version": RUN_VERSION}
    probes["splits"] = {name: probe(answerer, images, split, answers[name]) for name, split in splits.items()}
    if {"ori", "rep"} <= splits.keys():
        probes |= probe_rephrasings(joined(splits), answers["ori"] + answers["rep"], answerer)
    for name, split in splits.items():
        if "rephrasings" not in probes:
            probes |= probe_rephrasings(split, answers[name], answerer)
    run.probes = probes
    gathered(None)  # Every process has looked for the file before the first writes it.
    on_main(lambda: write_json(run.folder.probes, probes))


def outside_name(source: Source) -> str:
    return Path(source).stem if is_file(source) else public_name(source)


def answer_outside(
    source: str,
    output: Path,
    inputs: DataInputs,
    like: FinishedRun | None,
    device: str,
    trust_remote_code: bool,
    names: Sequence[str] = (),
    probes: bool = True,
) -> FinishedRun:
    """Let someone else's model, or a file of predictions, stand beside runs. Its answers are kept as a run's are.

    Args:
        like: The run whose questions it answers. Without one, it answers those of `inputs`.
        names: The splits to answer. By default all for a model, and the test for a file.
    """
    if like:
        splits = like.splits
        held = splits[HOLDOUT].image_ids if HOLDOUT in splits else []
        data = like.record["data"] | {"hash": like.hashes.get(TRAIN)}
    else:
        splits = {name: one for name, one in with_training_priors(answered_splits(inputs)).items() if name != TRAIN}
        held = None
        data = {"name": public_name(inputs.data), "questions": 0}
    if not splits:
        raise UpdnError(f"{inputs.data} has no split with answers to score {source} on.")
    require_known("split", splits, *names)

    answerer = open_answerer(source, device, trust_remote_code=trust_remote_code)
    images = inputs._replace(features=None if inputs.images else inputs.features, skip_bad=False)
    names = names or (list(splits) if answerer.live else [pick_split(splits, None, inputs.data).name])
    predictions = {name: answerer.answer_split(splits[name], images) for name in names}
    record = {
        "format_version": RUN_VERSION, "model_type": OUTSIDE, "variant": outside_name(source), "objective": "",
        "seed": 0, "command": "", "options": {}, "identity": {}, "store": None, "verdict": None, "data": data,
        "parameters": answerer.parameters or 0, "coco_pretrained": answerer.coco_pretrained,
        "splits": {
            name: split_result(splits[name], found) | {"data": {"hash": splits[name].hash}}
            for name, found in predictions.items()
        },
    }  # fmt: skip
    with staging(output.parent) as temporary:
        staged = RunFolder(temporary)
        for name, found in predictions.items():
            write_predictions(staged.predictions(name), splits[name].table, found, ranked=True)
        read_as = like.inputs if like else inputs
        write_json(staged.settings, {"format_version": RUN_VERSION, "options": read_as.located()})
        write_json(staged.holdout, held)
        write_json(staged.priors, splits[names[0]].priors)
        write_json(staged.results, record)
        replace_files(staged.path, output, staged.results.name, [RunFolder(output).probes])
    run = FinishedRun(output, like.cache if like else None)
    if probes and answerer.live:
        _keep_probes(run, answerer, images)
    return run
