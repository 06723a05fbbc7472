"""Open the questions and the features that a run reads."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import get_available_trackers
from safetensors import SafetensorError

from updn.data.batches import Examples, RegionSource
from updn.data.features.opening import open_features
from updn.data.features.store import FeatureStore
from updn.data.split import Split
from updn.data.tables.prediction_files import Predictions, write_predictions
from updn.data.training_splits import HOLDOUT, Splits, located, read_splits
from updn.devices import memory_advice, resolve_device, resolve_precision
from updn.errors import UpdnError
from updn.factory.plugins import blaming_plugins, is_plugin, load_plugin
from updn.inference.ranking import rank
from updn.metrics.accuracy import score_table
from updn.metrics.priors import answer_priors
from updn.metrics.references import References, categories
from updn.metrics.rules import rule_name
from updn.modeling.processor import UpdnProcessor
from updn.outputs import write_json
from updn.processes import on_main
from updn.runs.folder import RunFolder
from updn.runs.record import RunRecord
from updn.training import describing, judging
from updn.training.arguments import Settings
from updn.training.loop import Curve
from updn.training.recipes import Recipe
from updn.training.setups import (
    choose_setup,
)

logger = logging.getLogger(__name__)


def open_inputs(settings: Settings, processor: UpdnProcessor | None) -> tuple[Splits, FeatureStore]:
    """`processor` is that of the model to fine-tune, if there is one."""
    data, columns, skip_bad = [str(settings.data), *settings.eval_data], settings.column, settings.skip_bad
    splits = on_main(lambda: read_splits(data[0], data[1:], columns, skip_bad=skip_bad))
    images = {key for table in (splits.train, *splits.scored.values()) for key in categories(table["image_id"])[0]}
    choices = {"extractor": settings.extractor, "device": settings.device, "skip_bad": skip_bad}
    store = open_features(settings.features, settings.images, data, processor, columns, only=images, **choices)  # type: ignore[arg-type]
    if skip_bad:
        leave_out_missing_images(splits, store)
    return splits, store


def leave_out_missing_images(splits: Splits, store: FeatureStore) -> None:
    def kept(name: str, table: pa.Table) -> pa.Table:
        keys, codes = categories(table["image_id"])
        rows = store.rows(keys)
        for key in (key for key, row in zip(keys, rows, strict=True) if row < 0):
            logger.warning("Leaving out the %s questions about %s: %s", name, key, store.why_missing(key))
        if (rows < 0).all():
            raise UpdnError(f"No question of the {name} split has its image.")
        return table.filter(pa.array(rows[codes] >= 0))

    splits.train = kept("train", splits.train)
    splits.scored = {name: kept(name, table) for name, table in splits.scored.items()}


_TOO_LARGE = "Pass a smaller --batch-size, with --overwrite if the run has begun. Any checkpoint is kept until then."


def run_training(settings: Settings, render_card: Callable[[RunRecord], str], holdout_only: bool = False) -> RunRecord:
    """Train as `settings` say, going on from a checkpoint if there is one. Returns the run's record.

    With `holdout_only`, no other split is scored and the run stays unfinished, so that a later call can finish it.
    """
    folder, device = RunFolder(str(settings.output)), resolve_device(settings.device)
    accelerator = _accelerator(settings.log_with, folder.work / "logs")
    on_main(lambda: folder.require_free(settings.overwrite))
    with ExitStack() as stack, memory_advice(_TOO_LARGE), blaming_plugins():
        stack.callback(accelerator.free_memory)
        run = Run(settings, folder, accelerator, device)
        identity, options = describing.identity(settings, run.record, run.setup.saved), run.local_options()
        on_main(lambda: stack.enter_context(folder.writing(identity, options, settings.overwrite)))
        accelerator.init_trackers("updn", {name: str(value) for name, value in run.record["options"].items()})
        stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        curve = run.setup.fit(run.start, run.examples["train"], run.recipe, accelerator, folder, run.measure_holdout)
        said = run.judge([name for name in run.splits.scored if name == HOLDOUT or not holdout_only], curve)
        if not holdout_only:
            on_main(lambda: run.save(curve, said, render_card(run.record)))
            accelerator.log({f"{name}/accuracy": entry["accuracy"] for name, entry in run.record["splits"].items()})
        return run.record


def _accelerator(trackers: list[str], logs: Path) -> Accelerator:
    installed = [str(tracker) for tracker in get_available_trackers()] if trackers else []
    for name in trackers:
        if name not in installed:  # Accelerate would pass over it in silence.
            raise UpdnError(
                f"The tracker {name!r} is unknown or not installed. Installed: {', '.join(installed) or 'none'}."
            )
    # Precision is chosen by the step, because Accelerate fixes its own once for a whole process.
    # An objective need not use every weight in every phase.
    sharing = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    accelerator = Accelerator(
        mixed_precision="no", log_with=trackers or None, project_dir=logs, kwargs_handlers=[sharing]
    )
    if accelerator.gradient_accumulation_steps != 1:
        raise UpdnError("updn does not accumulate gradients. Launch it without that, and choose a --batch-size.")
    return accelerator


class Run:
    """Everything that training needs, read and checked. Nothing is written until `save`."""

    def __init__(self, settings: Settings, folder: RunFolder, accelerator: Accelerator, device: torch.device):
        self.settings, self.folder = settings, folder
        self.precision = resolve_precision(settings.precision, device)
        self.setup = choose_setup(settings, lambda processor: self._open(processor))
        self.recipe = recipe = self._recipe(self.setup.recipe(len(self.splits.train)))
        self.splits.hold_out(recipe.holdout, str(settings.data))
        train = Split("train", self.splits.train, rule_name(None, self.splits.train))
        self.start = self.setup.prepare(train, recipe)
        self.model, self.processor = self.start.model.to(device), self.start.processor.to(device)
        regions = RegionSource(self.store, device, self.model.uses_boxes)
        tables = {"train": train.table} | self.splits.scored
        self.examples = {name: Examples(table, self.processor, regions) for name, table in tables.items()}
        self.record = describing.describe(
            settings, self.setup.variant, self.start, self.examples["train"], recipe, self.precision
        )

    def _open(self, processor: UpdnProcessor | None) -> FeatureStore:
        self.splits, self.store = open_inputs(self.settings, processor)
        return self.store

    def _recipe(self, named: Recipe) -> Recipe:
        """With the user's changes. A run that release 0.1.0 began goes on with that release's recipe."""
        if (begun := self.folder.begun_in_version_1()) and not self.settings.overwrite:
            named = Recipe(**{one.name: begun[one.name] for one in dataclasses.fields(Recipe) if one.name in begun})
        changes = {one.name: getattr(self.settings, one.name, None) for one in dataclasses.fields(Recipe)}
        return dataclasses.replace(named, **{name: value for name, value in changes.items() if value is not None})

    def local_options(self) -> dict[str, object]:
        """Where the run's inputs are, for probes and reports. These paths stay in the private folder."""
        return {
            "data": located(self.settings.data),
            "eval_data": [located(source) for source in self.settings.eval_data],
            "features": str(self.store.path.resolve()),
            "images": located(self.settings.images),
            "column": self.settings.column,
            "skip_bad": self.settings.skip_bad,
        }

    def measure_holdout(self) -> dict[str, float]:
        if not (holdout := self.examples.get(HOLDOUT)):
            return {}
        answers = rank(self.model, holdout, self.precision, 1).answers
        return {"holdout_accuracy": score_table(holdout.table, answers)["accuracy"]}

    def judge(self, splits: list[str], curve: Curve) -> dict[str, Predictions]:
        """Make the model an ordinary one, calibrate it, and complete the record with its figures on `splits`."""
        model, record, train = self.model, self.record, self.splits.train
        record["parameters"], record["model_type"] = model.num_parameters(), model.config.model_type
        if HOLDOUT in splits:
            judging.calibrate(model, self.examples[HOLDOUT], self.precision)
        record["training_seconds"] = sum(point["seconds"] for point in curve)
        record["calibrated"], self.priors = (
            model.config.calibration is not None,
            answer_priors(train["question_type"], References.of(train)),
        )
        said = {name: rank(model, self.examples[name], self.precision, progress=name) for name in splits}
        for name in splits:
            entry = record["splits"][name] = judging.judge_split(
                model, self.examples[name], said[name], self.priors, train
            )
            entry["data"] = describing.data_source(self.splits.sources[name], self.splits.scored[name])
            if (seen := entry["seen_in_training"]) > entry["count"] / 100:
                logger.warning(
                    "%s of the %s %s questions were also trained on.", f"{seen:,}", f"{entry['count']:,}", name
                )
        for name in splits[:1]:
            record["verdict"], swapped = judging.verdict(
                model, name, self.examples[name], said[name], self.priors, self.precision
            )
            if swapped:
                record["splits"][name]["swapped_images"] = swapped
        return said

    def save(self, curve: Curve, said: dict[str, Predictions], card: str) -> None:
        try:
            with self.folder.staging() as new:
                self.model.save_pretrained(new.path)
                self.processor.save_pretrained(new.path)
                for name, predictions in said.items():
                    write_predictions(new.predictions(name), self.splits.scored[name], predictions, ranked=True)
                for spec in filter(is_plugin, (self.settings.variant, self.settings.objective)):
                    new.plugins.mkdir(parents=True, exist_ok=True)
                    for name, code in load_plugin(spec or "").files.items():
                        (new.plugins / name).write_text(code, "utf-8")
                write_json(new.priors, self.priors)
                write_json(new.curve, curve)
                write_json(new.holdout, self.splits.held_images)
                (new.path / "README.md").write_bytes(card.encode())
                write_json(new.results, self.record)
        except (OSError, SafetensorError) as error:
            raise self.folder.write_error(error) from error
