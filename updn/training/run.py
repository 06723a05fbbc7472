"""A run from end to end: check the inputs, train, score each split once, and save."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import get_available_trackers
from accelerate.utils import set_seed
from safetensors import SafetensorError

from updn.checkpoints.building import reads_words
from updn.checkpoints.grounding import is_grounded
from updn.checkpoints.loading import load_model
from updn.checkpoints.plugin_models import carry_scorer, resolve_variant
from updn.checkpoints.plugins import blaming_plugins, is_plugin, load_plugin
from updn.data.privacy import is_public, rare_answers
from updn.data.questions.predictions import Predictions, write_predictions
from updn.data.questions.splits import HOLDOUT, located
from updn.data.questions.vocabulary import SoftTargets, answer_vocabulary
from updn.devices import memory_advice, resolve_device, resolve_precision
from updn.errors import UpdnError
from updn.inference.batches import Examples, RegionSource, image_rows
from updn.inference.ranking import rank
from updn.metrics.accuracy import score_table
from updn.metrics.priors import answer_priors
from updn.metrics.references import References
from updn.outputs import write_json
from updn.processes import on_main
from updn.runs.folder import RunFolder
from updn.runs.record import RunRecord
from updn.training import describing, judging
from updn.training.answer_tie import AnswerTie
from updn.training.feed import Feed
from updn.training.inputs import open_inputs
from updn.training.loop import Curve, fit
from updn.training.objectives.choosing import make_objective
from updn.training.recipes import Recipe, named_recipe
from updn.training.settings import Settings
from updn.training.starting_point import (
    answer_vectors,
    default_variant,
    saved_variant,
    start_bias,
    starting_model,
    with_saved_answers,
)
from updn.training.step import Loss, Step
from updn.training.words import Words, training_words, with_vectors

logger = logging.getLogger(__name__)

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
        identity, options = describing.identity(settings, run.record, run.saved), run.local_options()
        on_main(lambda: stack.enter_context(folder.writing(identity, options, settings.overwrite)))
        accelerator.init_trackers("updn", {name: str(value) for name, value in run.record["options"].items()})
        stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        curve = fit(run.step, folder, run.examples["train"].workers(settings.workers), run.measure_holdout)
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


def fixed_shapes(device: torch.device) -> bool:
    """Whether to run the plain step, without the CPU's shortcuts."""
    return device.type != "cpu"


class Run:
    """Everything that training needs, read and checked. Nothing is written until `save`."""

    def __init__(self, settings: Settings, folder: RunFolder, accelerator: Accelerator, device: torch.device):
        self.settings, self.folder = settings, folder
        self.precision = resolve_precision(settings.precision, device)
        objective = make_objective(settings.objective, settings.objective_set)
        if settings.init and Path(settings.init).expanduser().resolve() == folder.path.resolve():
            raise UpdnError("--output must not be the model that --init fine-tunes.")
        self.saved = saved = load_model(settings.init, settings.trust_remote_code) if settings.init else None
        if settings.variant and not saved:
            resolve_variant(settings.variant)  # A mistake shows before any photo is extracted.
        self.splits, self.store = open_inputs(settings, saved and saved[1])
        start = saved or settings.variant or default_variant(self.store.origin)
        variant = saved_variant(start[0], settings.variant) if isinstance(start, tuple) else resolve_variant(start)
        grounded = is_grounded(saved[0].config) if saved else variant.name == "grounded" or settings.set.get("grounded")
        recipe = self._recipe(named_recipe(settings.recipe, variant, len(self.splits.train), bool(grounded)))
        self.splits.hold_out(recipe.holdout, str(settings.data))
        train, references = self.splits.train, References.of(self.splits.train)

        answers = answer_vocabulary(references, recipe.max_answers, recipe.min_answer_count)
        kept, known = with_saved_answers(answers, saved, references), training_words(train, recipe.min_word_images)
        words = Words(own=known)
        if reads_words(variant.model_class.config_class):
            source = settings.word_vectors or variant.word_vectors
            words = on_main(lambda: with_vectors(known, source, list(kept), recipe.frequent_words))
        targets = SoftTargets(references, list(kept))
        set_seed(settings.seed)
        images = sorted(set(image_rows(train, self.store).tolist()))
        model, processor = starting_model(
            start, self.store, images, kept, words, settings.set, recipe.max_question_length
        )
        self.model, self.processor = model, processor
        model.config.estimates_accuracy = objective.estimates_accuracy
        model.config.rare_answers = self._rare_answers(kept, answers)
        start_bias(model, objective.starting_bias, targets, kept)
        meanings = answer_vectors(model, processor, words) if recipe.tie_answers else None

        regions = RegionSource(self.store, device, model.to(device).uses_boxes)
        tables = {"train": train} | self.splits.scored
        self.examples = {name: Examples(table, processor.to(device), regions) for name, table in tables.items()}
        feed = Feed(model, self.examples["train"], targets, self.precision, fixed_shapes(device))
        objective.setup(model, feed.summary(model, self.precision))
        carry_scorer(model)
        tie = None if meanings is None else AnswerTie(model.answer_layer, meanings)
        loss = Loss(model, objective, tie)
        self.step = Step(accelerator, loss, feed, recipe, self.precision, settings.seed)
        self.record = describing.describe(settings, variant, self.step, words.record)

    def _recipe(self, named: Recipe) -> Recipe:
        """With the user's changes. A run that release 0.1.0 began goes on with that release's recipe."""
        if (begun := self.folder.begun_in_version_1()) and not self.settings.overwrite:
            named = Recipe(**{one.name: begun[one.name] for one in dataclasses.fields(Recipe) if one.name in begun})
        changes = {one.name: getattr(self.settings, one.name, None) for one in dataclasses.fields(Recipe)}
        return dataclasses.replace(named, **{name: value for name, value in changes.items() if value is not None})

    def _rare_answers(self, kept: dict[str, str | None], own: list[str]) -> list[int]:
        """An answer is safe if it is a public set's, or if the fine-tuned model knows it to be common."""
        safe = set(own) if is_public(str(self.settings.data)) else set()
        if self.saved and (before := self.saved[0].config.rare_answers) is not None:
            rare = {self.saved[0].config.id2label[place] for place in before}
            safe |= {answer for answer, old in kept.items() if old is not None and old not in rare}
        return rare_answers(self.splits.train, list(kept), safe=safe)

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
        if self.step.loss.tie is not None:
            self.step.loss.tie.fold(model.answer_layer)
        if HOLDOUT in splits:
            judging.calibrate(model, self.examples[HOLDOUT], self.precision)
        record["training_seconds"] = sum(point["seconds"] for point in curve)
        record["calibrated"], self.priors = model.config.calibration is not None, answer_priors(train)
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
