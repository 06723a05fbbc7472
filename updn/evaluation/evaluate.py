"""Score any Answerer on a data set."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from updn.data.rephrasings import families, joined
from updn.data.tables.loading import Tables, load_tables, pick_split
from updn.data.tables.prediction_files import write_predictions
from updn.data.tables.rows import has_answers, with_facts
from updn.data.tables.slices import Slices, slice_masks
from updn.data.training_splits import HOLDOUT, is_held, training_split
from updn.errors import UpdnError
from updn.evaluation.probes import Probes, probe, probe_rephrasings
from updn.evaluation.score import training_priors
from updn.inference import MIN_CONFIDENCE
from updn.inference.answerer import Answerer, Answers, Request, check_options
from updn.inference.destination import check_table_output
from updn.inference.image_sources import DataImages
from updn.inference.loading import open_answerer
from updn.metrics.calibration import Calibration, Coverage, calibration, coverage, coverage_curve
from updn.metrics.priors import ANY_TYPE
from updn.metrics.references import References
from updn.metrics.results import SplitResult
from updn.metrics.rules import counted, rule_name
from updn.metrics.scoring import split_result
from updn.outputs import read_json
from updn.processes import on_main
from updn.runs.folder import RunFolder

logger = logging.getLogger(__name__)


class Evaluation(SplitResult, Probes, total=False):  # type: ignore[misc]
    limited_from: int  # The size of the whole split, where `limit` took less.
    without_image: int  # Questions that `skip_bad` left out for their image.
    calibration: Calibration
    coverage: list[Coverage]
    answered: Coverage  # Where the model does not abstain.
    rephrasings: dict


def evaluate(
    model: str | Path,
    data: str | Path,
    features: str | Path | None = None,
    split: str | None = None,
    *,
    images: str | Path | None = None,
    probes: bool = False,
    predictions: str | Path | None = None,
    limit: int | None = None,
    slices: Slices = (),
    rule: str | None = None,
    min_confidence: float = MIN_CONFIDENCE,
    precision: str | None = None,
    device: str = "auto",
    columns: Mapping[str, str] | None = None,
    skip_bad: bool = False,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> Evaluation:
    """One split's figures, as in `results.json`, with those of the model's confidence.

    Args:
        model: A run's folder, anyone's VQA model by Hub name or folder, or a file of predictions.
        split: By default the first that has answers. "holdout" is the run's own holdout.
        probes: Add intervals, the question-type probe, swapped images, similarities and rephrasings.
        predictions: A file for the answers, in the format that its suffix names. `.json` is the official server's.
            For a split without answers, it is `SPLIT-predictions.json` by default.
        limit: Score only so many questions, from the split's start.
        precision: "bf16" or "fp32". By default fp32 for a run trained so, and else the fastest.
        skip_bad: Leave out, and count, bad rows and the questions whose photo is missing or unreadable.
    """
    check_options(min_confidence, limit, features, images)
    rule = rule_name(rule)
    run = RunFolder(model)
    priors = read_json(run.priors) if run.priors.is_file() else None
    tables = load_tables(data, columns, priors and [kind for kind in priors if kind != ANY_TYPE], skip_bad=skip_bad)
    priors = priors or training_priors(tables)
    if split == HOLDOUT:
        tables[HOLDOUT] = _holdout(run, tables)
    tables = {name: with_facts(table, rule=rule) for name, table in tables.items()}
    split = pick_split(tables, split, data)
    whole = tables[split]
    masks = slice_masks(whole, slices, rule, columns) if has_answers(whole) else {}
    if predictions is None and not has_answers(whole):
        predictions = f"{split}-predictions.json"
    if predictions:
        named = slices.values() if isinstance(slices, Mapping) else [text.partition("=")[2] or text for text in slices]
        output = check_table_output(
            predictions, "--predictions", overwrite, model, data, images, columns, [features, *named]
        )

    answerer = open_answerer(model, device, precision, trust_remote_code, columns=columns)
    source = DataImages(features, images, [data], columns, skip_bad)
    rows, found = _answered(answerer, source, whole, split, limit)
    table = whole if len(rows) == len(whole) else whole.take(rows)
    entry: Evaluation = {"split": split, "count": len(table)}
    if answerer.live:
        entry["cut"], entry["with_unknown_words"] = int((found.cut > 0).sum()), int((found.unknown > 0).sum())
    if limit and limit < len(whole):
        entry["limited_from"] = len(whole)
    if missing := min(limit or len(whole), len(whole)) - len(rows):
        entry["without_image"] = missing
    if predictions:
        on_main(lambda: write_predictions(output, table, found))
        logger.info("Wrote %s predictions to %s.", f"{len(table):,}", predictions)
    if not has_answers(table):
        return entry

    masks = {name: mask[rows] for name, mask in masks.items()}
    entry.update(split_result(table, found.answers, priors, slices=masks, vocabulary=answerer.reachable()))  # type: ignore[typeddict-item]
    if answerer.coco_pretrained:
        entry["coco_pretrained"] = True
    if not (kept := counted(table)).all():
        table, found = table.filter(kept), found.take(np.flatnonzero(kept))
    if found.scores is not None and np.isfinite(confidence := found.scores[:, 0]).all():
        scores = References.of(table).score(found.answers)
        entry["calibration"] = calibration(confidence, scores, found.calibrated)
        entry["coverage"] = coverage_curve(confidence, scores)
        entry["answered"] = coverage(~found.abstain(min_confidence), scores, min_confidence)
    if probes:
        entry.update(probe(answerer, source, table, found.answers))  # type: ignore[typeddict-item]
        if not families(table) and answerer.live and {"ori", "rep"} <= tables.keys():
            table = _first_families(joined(tables), limit)
            rows, found = _answered(answerer, source, table, "rephrasings", None)
            table = table.take(rows)
        if families(table):
            entry["rephrasings"] = probe_rephrasings(answerer, table, found.answers)
    return entry


def _answered(
    answerer: Answerer, images: DataImages, table: pa.Table, label: str, limit: int | None
) -> tuple[np.ndarray, Answers]:
    """The rows within the limit that got an answer, and those answers. A file is checked against all rows."""
    found = answerer.answer(table[:limit] if answerer.live else table, images, Request(top_k=1, progress=label))
    for fault in dict.fromkeys(found.faults.values()):
        logger.warning("Skipped: %s", fault)
    rows = np.setdiff1d(np.arange(len(table[:limit])), list(found.faults), assume_unique=True)
    if not len(rows):
        raise UpdnError("No question has an image that can be read.")
    return rows, found.take(rows)


def _holdout(run: RunFolder, tables: Tables) -> pa.Table:
    if (name := training_split(tables)) and run.holdout.is_file():
        held = is_held(tables[name], read_json(run.holdout), stems=run.record()["format_version"] == 1)
        if len(table := tables[name].filter(held)):
            return table
    raise UpdnError("--split holdout needs the folder of a run that held images out, and its training data.")


def _first_families(table: pa.Table, limit: int | None) -> pa.Table:
    """About `limit` rows, in whole groups of an original and its rephrasings."""
    rows: list[int] = []
    for originals, others in families(table) if limit else []:
        if limit and len(rows) < limit:
            rows += originals + others
    return table.take(sorted(rows)) if rows else table
