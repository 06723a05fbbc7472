"""A run from end to end: check the inputs, train, score each split once, and save."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import ExitStack
from itertools import compress
from pathlib import Path

import pyarrow as pa
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import get_available_trackers
from safetensors import SafetensorError

from updn.data.batches import Examples, RegionSource
from updn.data.features.store import FeatureStore
from updn.data.inputs import DataInputs
from updn.data.predictions import write_predictions
from updn.data.split import HOLDOUT, Split, with_fields
from updn.data.training_splits import TRAIN, hold_out, holdout_images, read_run_splits
from updn.devices import memory_advice, on_main, resolve_device, resolve_precision
from updn.errors import UpdnError, require_known
from updn.evaluation.calibration import fit_calibration
from updn.evaluation.probes import probe_swapped_photos
from updn.evaluation.scoring import split_result
from updn.factory.plugins import blaming_plugins, load_plugins
from updn.inference.updn_answerer import rank
from updn.metrics.results import SplitResult, percent
from updn.outputs import hashed, write_json
from updn.runs.folder import RunFolder
from updn.runs.record import RUN_VERSION, RunIdentity, RunRecord, Verdict
from updn.training.arguments import Settings
from updn.training.description import data_source, environment, planned_identity, public_options, train_command
from updn.training.recipes import Recipe
from updn.training.setups import Setup

logger = logging.getLogger(__name__)

_TOO_LARGE = "Pass a smaller --batch-size, with --overwrite if the run has begun. Any checkpoint is kept until then."


def run_training(settings: Settings, render_card: Callable[[RunRecord], str], holdout_only: bool = False) -> RunRecord:
    """Train as `settings` say, resuming from a checkpoint if there is one. Returns the run's record.

    With `holdout_only`, no other split is scored and the run stays unfinished, so that a later call can finish it.
    """
    folder = RunFolder(str(settings.output))
    device = resolve_device(settings.device)
    accelerator = _accelerator(settings.log_with, folder.work / "logs")
    on_main(lambda: folder.require_free(settings.overwrite))
    with ExitStack() as stack, memory_advice(_TOO_LARGE), blaming_plugins():
        stack.callback(accelerator.free_memory)
        run = Run(settings, folder, device)
        with_seed = RunIdentity({"seed": settings.seed} | run.identity)
        inputs = run.inputs._replace(features=str(run.store.path))
        on_main(lambda: stack.enter_context(folder.writing(with_seed, inputs, settings.overwrite)))
        accelerator.init_trackers("updn", {name: str(value) for name, value in run.options.items()})
        for tracker in accelerator.trackers:
            stack.callback(tracker.finish)

        run.fit(accelerator)
        record = run.score(holdout_only)
        if not holdout_only:
            on_main(lambda: run.save(record, render_card(record)))
            accelerator.log({f"{name}/accuracy": result["accuracy"] for name, result in record["splits"].items()})
        return record


def run_inputs(settings: Settings) -> DataInputs:
    return DataInputs(*(getattr(settings, name) for name in DataInputs._fields))


def _accelerator(trackers: list[str], logs: Path) -> Accelerator:
    # Accelerate would pass over such a tracker in silence.
    require_known("or uninstalled tracker", list(map(str, get_available_trackers())), *trackers)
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

    def __init__(self, settings: Settings, folder: RunFolder, device: torch.device):
        self.settings = settings
        self.folder = folder
        self.precision = resolve_precision(settings.precision, device)
        self.setup = Setup(settings)
        self.inputs = run_inputs(settings)
        splits = on_main(lambda: read_run_splits(self.inputs))
        images = {image for split in splits.values() for image in split.image_ids}
        self.store = self.inputs.store(images, self.setup.saved_processor, device, settings.extractor)
        if settings.skip_bad:
            splits = {name: _with_features(split, self.store) for name, split in splits.items()}
        self.setup.use_store(self.store)

        self.options = public_options(settings)
        self.identity = planned_identity(settings, self.setup.saved)
        self.plugins = load_plugins(settings.variant, settings.objective)
        whole = splits.pop(TRAIN)
        self.recipe = self._recipe(len(whole))
        self.held_images = holdout_images(whole, self.recipe.holdout)
        splits = hold_out(whole, self.held_images) | splits
        self.train = splits[TRAIN]
        self.priors = self.train.own_priors()
        self.scored = with_fields(splits, priors=self.priors)
        del self.scored[TRAIN]
        for split in self.scored.values():
            split.scored  # noqa: B018 - A rule that leaves nothing to score is refused before training.

        self.setup.prepare(self.train, self.recipe)
        self.model = self.setup.model.to(device)
        self.processor = self.setup.processor.to(device)
        self.regions = RegionSource(self.store, device, self.model.uses_boxes)
        self.examples = {name: Examples(split.table, self.processor, self.regions) for name, split in splits.items()}
        self.cut = int((self.examples[TRAIN].unread[:, 0] > 0).sum())
        if self.cut:
            logger.info(
                f"{self.cut:,} of the {len(self.train):,} training questions are cut to "
                f"{self.model.config.max_question_length} tokens (--set max_question_length changes that)."
            )
        self.identity |= {
            "variant": self.setup.variant.name,
            "features": self.store.origin["name"],
            "data": hashed(self.train.hash),
            "store": hashed(self.store.digest),
            "word vectors": hashed((self.setup.vectors.record or {}).get("hash")),
            "objective version": 2,
            **{f"recipe {name}": value for name, value in vars(self.recipe).items()},
        }

    def _recipe(self, questions: int) -> Recipe:
        """With the user's changes. A resumed run keeps the recipe that it began with, whichever release chose it."""
        recipe = self.setup.recipe(questions)
        names = vars(recipe)
        begun = self.folder.begun
        if self.folder.checkpoint.exists() and begun and not self.settings.overwrite:
            recipe = Recipe(**{name: begun[f"recipe {name}"] for name in names if f"recipe {name}" in begun})
        changes = {name: value for name, value in vars(self.settings).items() if name in names and value is not None}
        return dataclasses.replace(recipe, **changes)

    def fit(self, accelerator: Accelerator) -> None:
        """Train the model, and calibrate it on the holdout."""
        self.curve = self.setup.fit(
            self.examples[TRAIN], self.recipe, self.precision, accelerator, self.folder, self._measure_holdout
        )
        if HOLDOUT in self.scored:
            best = rank(self.model, self.examples[HOLDOUT], self.precision, as_logits=True)
            self.model.config.calibration = fit_calibration(self.scored[HOLDOUT], best, self.model.config.answer_list)

    def _measure_holdout(self) -> dict[str, float]:
        """A point of the learning curve."""
        if HOLDOUT not in self.scored:
            return {}
        answers = rank(self.model, self.examples[HOLDOUT], self.precision, 1).answers
        return {"holdout_accuracy": percent(self.scored[HOLDOUT].score(answers))}

    def score(self, holdout_only: bool) -> RunRecord:
        """Score the splits, and make the run's record."""
        settings = self.settings
        variant = self.setup.variant
        config = self.model.config
        names = [name for name in self.scored if name == HOLDOUT or not holdout_only]
        self.predictions = {
            name: rank(self.model, self.examples[name], self.precision, progress=name) for name in names
        }
        results = {name: self._result(name) for name in names}
        verdict = self._verdict(names[0], results[names[0]]) if names else None
        data = {
            "hash": self.train.hash,
            "questions": len(self.train),
            "images": len(self.train.image_ids),
            "cut": self.cut,
        }
        return {
            "format_version": RUN_VERSION,
            "variant": variant.name,
            "description": variant.description,
            "model_type": config.model_type,
            "parameters": self.model.num_parameters(),
            "objective": self.options.get("objective", settings.objective),
            "plugins": {role: plugin.hash for role, plugin in self.plugins.items()},
            "seed": settings.seed,
            "recipe": {"name": settings.recipe} | vars(self.recipe),
            "options": self.options,
            "command": train_command(self.options if settings.init else {"variant": variant.name} | self.options),
            "identity": self.identity,
            "base_model": data_source(self.setup.base_model) if self.setup.base_model else None,
            "coco_pretrained": config.coco_pretrained,
            "data": data_source(self.train.source) | data,  # type: ignore[typeddict-item]
            "answers": config.num_labels,
            "max_question_length": config.max_question_length,
            "features": self.store.origin,
            "store": self.store.digest,
            "word_vectors": self.setup.vectors.record,
            "environment": environment(self.model.device, self.precision),
            "training_seconds": sum(point["seconds"] for point in self.curve),
            "calibrated": config.calibration is not None,
            "verdict": verdict,
            "splits": results,
        }

    def _result(self, name: str) -> SplitResult:
        split = self.scored[name]
        config = self.model.config
        result = split_result(split, self.predictions[name], config.answer_list, config.coco_pretrained)
        result["data"] = data_source(split.source) | {"hash": split.hash}
        pair = ["image_id", "question"]
        seen = len(split.scored.table.select(pair).join(self.train.table.select(pair), pair, join_type="left semi"))
        result["seen_in_training"] = seen
        if seen > result["count"] / 100:
            logger.warning(f"{seen:,} of the {result['count']:,} {split.name} questions were also trained on.")
        return result

    def _verdict(self, name: str, result: SplitResult) -> Verdict:
        """Whether the model is of any use. `result` gets its accuracy with other photos."""

        def ask(table: pa.Table) -> list[str]:
            return rank(self.model, Examples(table, self.processor, self.regions), self.precision, 1).answers

        split = self.scored[name]
        scores = split.score(self.predictions[name].answers)
        swapped = probe_swapped_photos(split, scores, ask)
        if swapped:
            result["swapped_images"] = swapped["swapped_images"]
        over_prior = split.difference(split.baselines["prior"], scores)
        return {"split": split.name, "over_prior": over_prior, "over_swapped": swapped.get("over_swapped")}

    def save(self, record: RunRecord, card: str) -> None:
        try:
            with self.folder.staging() as new:
                self.model.save_pretrained(new.path)
                self.processor.save_pretrained(new.path)
                for name, found in self.predictions.items():
                    write_predictions(new.predictions(name), self.scored[name].table, found, ranked=True)
                for plugin in self.plugins.values():
                    new.plugins.mkdir(parents=True, exist_ok=True)
                    for name, code in plugin.files.items():
                        (new.plugins / name).write_text(code, "utf-8")
                write_json(new.priors, self.priors)
                write_json(new.curve, self.curve)
                write_json(new.holdout, self.held_images)
                (new.path / "README.md").write_bytes(card.encode())
                write_json(new.results, record)
        except (OSError, SafetensorError) as error:
            raise self.folder.write_error(error) from error


def _with_features(split: Split, store: FeatureStore) -> Split:
    """Without the questions whose image the store lacks."""
    present = store.rows(split.image_ids) >= 0
    for image in compress(split.image_ids, ~present):
        logger.warning("Leaving out the %s questions about %s: %s", split.name, image, store.why_missing(image))
    if not present.any():
        raise UpdnError(f"No question of the {split.name} split has its image.")
    return split.take(present[split.images])
