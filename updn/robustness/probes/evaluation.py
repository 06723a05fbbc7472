"""Score a saved model on a data set."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from updn.checkpoints.loading import load_model
from updn.data.features.opening import open_features
from updn.data.questions.loading import load_tables, pick_split
from updn.data.questions.predictions import write_predictions
from updn.data.questions.rows import has_answers
from updn.data.questions.splits import HOLDOUT, is_held, training_split
from updn.devices import resolve_precision
from updn.errors import UpdnError
from updn.inference.ranking import predict
from updn.metrics.priors import ANY_TYPE
from updn.outputs import read_json
from updn.processes import on_main, processes
from updn.robustness.probes.prober import Prober
from updn.robustness.probes.rephrasings import families, joined
from updn.robustness.probes.scoring import training_priors
from updn.runs.folder import RunFolder
from updn.training.describing import split_entry

logger = logging.getLogger(__name__)


def evaluate(
    model: str | Path,
    data: str | Path,
    features: str | Path | None = None,
    split: str | None = None,
    *,
    images: str | Path | None = None,
    probes: bool = False,
    predictions: str | Path | None = None,
    precision: str | None = None,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """One split's figures, as in `results.json`.

    Args:
        split: By default the first that has answers. "holdout" is the run's own holdout.
        probes: Add intervals, the question-type probe, swapped images, similarities and rephrasings.
        predictions: A file for the answers, in the official server's format. For a split without answers,
            it is `SPLIT-predictions.json` by default.
        precision: "bf16" or "fp32". By default fp32 for a run trained so, and else the fastest.
    """
    if features and images:
        raise UpdnError("Pass --features or --images, not both.")
    loaded, processor = load_model(model)
    run, device = RunFolder(model), processes().device
    priors = read_json(run.priors) if run.priors.is_file() else None
    tables = load_tables(data, columns, priors and [kind for kind in priors if kind != ANY_TYPE])
    priors = priors or training_priors(tables)
    if split == HOLDOUT:
        source = training_split(tables)
        if source and run.holdout.is_file():
            tables[HOLDOUT] = tables[source].filter(is_held(tables[source], read_json(run.holdout)))
        if not len(tables.get(HOLDOUT, ())):
            raise UpdnError("--split holdout needs the folder of a run that held images out, and its training data.")
    split = pick_split(tables, split, data)
    table = tables[split]
    if predictions is None and not has_answers(table):
        predictions = f"{split}-predictions.json"
    if predictions and Path(predictions).exists() and not overwrite:
        raise UpdnError(f"{predictions} exists. Choose another --predictions file, or pass --overwrite.")

    precision = resolve_precision(precision or run.scoring_precision, device)
    prober = Prober(
        loaded.to(device), processor, open_features(features, images, [data], processor, columns), precision
    )
    examples = prober.examples(table)
    answers = predict(loaded, examples, precision, progress=split)
    entry: dict[str, Any] = {"split": split, "count": len(table), "cut": examples.cut}
    if predictions:
        on_main(lambda: write_predictions(Path(predictions), table, answers))
        logger.info("Wrote %s predictions to %s.", f"{len(table):,}", predictions)
    if not has_answers(table):
        return entry
    entry |= split_entry(table, answers, priors, loaded.config.coco_pretrained)
    if probes:
        entry |= prober.probe(table, answers)
        if families(table):
            entry["rephrasings"] = prober.rephrasings(table, answers)
        elif {"ori", "rep"} <= tables.keys():
            both = joined(tables)
            entry["rephrasings"] = prober.rephrasings(both, prober.answer(both))
    return entry
