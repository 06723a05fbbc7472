"""A run from end to end: check the inputs, train, score each split once, and save."""

import dataclasses
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import xxhash
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers
from accelerate.utils import set_seed
from safetensors import SafetensorError

from updn.checkpoints.loading import load_model
from updn.configuration.variants import Variant, get_variant
from updn.data.features.opening import open_features
from updn.data.questions.predictions import write_predictions
from updn.data.questions.splits import HOLDOUT, Splits, read_splits
from updn.data.questions.vocabulary import SoftTargets, answer_vocabulary
from updn.devices import resolve_precision
from updn.errors import UpdnError
from updn.inference.batches import Examples, RegionSource
from updn.inference.ranking import predict
from updn.metrics.accuracy import score_table
from updn.metrics.priors import answer_priors
from updn.metrics.references import References
from updn.outputs import replacing, write_json
from updn.processes import on_main
from updn.runs.folder import RUN_VERSION, RunFolder
from updn.training import describing as records
from updn.training.learner import Learner
from updn.training.loop import fit
from updn.training.recipes import resolve_recipe
from updn.training.settings import Settings
from updn.training.starting_point import Words, answer_vectors, starting_model

logger = logging.getLogger(__name__)


def run_training(settings: Settings, render_card: Callable[[dict[str, Any]], str]) -> dict[str, Any]:
    """Train as `settings` say, going on from a checkpoint if there is one. Returns the run's record."""
    folder = RunFolder(str(settings.output))
    accelerator = _accelerator(settings, folder)
    on_main(lambda: folder.require_free(settings.overwrite))
    try:
        run = Run(settings, folder, accelerator)
        with ExitStack() as stack:
            options = run.local_options()
            on_main(lambda: stack.enter_context(folder.writing(run.identity(), options, settings.overwrite)))
            accelerator.init_trackers("updn", {name: str(value) for name, value in run.record["options"].items()})
            stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
            curve = fit(run.learner, folder, settings.seed, run.workers, run.measure_holdout)
            run.learner.finish()
            answers = {name: run.answer(name) for name in run.splits.scored}
            record = on_main(lambda: run.finish(curve, answers, render_card))
            accelerator.log({f"{name}/accuracy": entry["accuracy"] for name, entry in record["splits"].items()})
            return record
    finally:
        accelerator.free_memory()


def _accelerator(settings: Settings, folder: RunFolder) -> Accelerator:
    installed = [str(tracker) for tracker in get_available_trackers()] if settings.log_with else []
    for name in settings.log_with:
        if name not in installed:  # Accelerate would pass over it in silence.
            raise UpdnError(
                f"The tracker {name!r} is unknown or not installed. Installed: {', '.join(installed) or 'none'}."
            )
    # Precision is chosen here, by autocast, because Accelerate fixes its own once for a whole process.
    return Accelerator(mixed_precision="no", log_with=settings.log_with or None, project_dir=folder.private / "logs")


class Run:
    """Everything that training needs, read and checked. Nothing is written until `finish`."""

    def __init__(self, settings: Settings, folder: RunFolder, accelerator: Accelerator):
        self.settings, self.folder, self.accelerator = settings, folder, accelerator
        self.precision = resolve_precision(settings.precision, accelerator.device)
        self.workers = (0 if accelerator.device.type == "cpu" else 2) if settings.workers is None else settings.workers
        if settings.init and Path(settings.init).expanduser().resolve() == folder.path.resolve():
            raise UpdnError("--output must not be the model that --init fine-tunes.")
        saved = load_model(settings.init) if settings.init else None
        variant = _variant(settings, saved)
        self.splits, self.recipe, answers, words = on_main(lambda: _prepare(settings, variant))
        train, data = self.splits.train, [str(settings.data), *settings.eval_data]
        self.store = open_features(settings.features, settings.images, data, saved and saved[1], settings.column)

        targets = SoftTargets(References.of(train), answers)
        set_seed(settings.seed)
        self.model, self.processor = starting_model(settings, saved, self.store, answers, targets, words)
        self._base = saved and {"hash": _weights_hash(saved[0])}

        regions = RegionSource(self.store, accelerator.device, self.model.uses_boxes)
        tables = {"train": train} | self.splits.scored
        self.examples = {name: Examples(table, self.processor, regions) for name, table in tables.items()}
        for name, examples in self.examples.items():
            if examples.cut:
                logger.info(
                    "%s of the %s %s questions are cut to %d tokens (--set max_question_length changes that).",
                    *(f"{examples.cut:,}", f"{len(examples):,}", name, self.model.config.max_question_length),
                )
        meanings = answer_vectors(self.model, self.processor, words) if self.recipe.tie_answers else None
        self.learner = Learner(
            accelerator, self.model, self.examples["train"], targets, self.recipe, self.precision,
            settings.objective, settings.consistency, meanings,
        )  # fmt: skip
        self.record = self._describe(variant, words)

    def _describe(self, variant: Variant, words: Words) -> dict[str, Any]:
        settings, config, train = self.settings, self.model.config, self.splits.train
        options = records.public_options(settings)
        base = settings.init or settings.set.get("encoder_name") or getattr(config, "encoder_name", None)
        from_scratch = not settings.init and getattr(config, "initialization", None) == "scratch"
        return {
            "format_version": RUN_VERSION,
            "variant": variant.name,
            "model_type": config.model_type,
            "parameters": self.model.num_parameters(),
            "objective": settings.objective,
            "seed": settings.seed,
            "recipe": {"name": settings.recipe} | dataclasses.asdict(self.recipe),
            "options": options,
            "command": records.train_command(options),
            "base_model": records.data_source(base) if base and not from_scratch else None,
            "coco_pretrained": config.coco_pretrained,
            "data": records.data_source(str(settings.data))
            | {"questions": len(train), "images": len(train["image_id"].unique()), "cut": self.examples["train"].cut}
            | records.content_hash(train),
            "answers": config.num_labels,
            "max_question_length": config.max_question_length,
            "features": self.store.origin,
            "word_vectors": words.record,
            "environment": records.environment(self.accelerator.device, self.accelerator.num_processes, self.precision),
        }

    def identity(self) -> dict[str, Any]:
        """All that a resumed run must share with the one that it goes on from."""
        names = ("variant", "recipe", "objective", "consistency", "seed", "set")
        return (
            {name: getattr(self.settings, name) for name in names}
            | dataclasses.asdict(self.recipe)
            | {
                "precision": self.precision,
                "data": {"hash": self.record["data"]["hash"]},
                "features": {"hash": self.store.digest},
                "word_vectors": self.record["word_vectors"],
                "init": self._base,
            }
        )

    def local_options(self) -> dict[str, Any]:
        """Where the run's inputs are, for probes and reports. These paths stay in the private folder."""

        def located(source: str | None) -> str | None:
            return str(Path(source).expanduser().resolve()) if source and Path(source).expanduser().exists() else source

        return {
            "data": located(self.settings.data),
            "eval_data": [located(source) for source in self.settings.eval_data],
            "features": str(self.store.path.resolve()),
            "images": located(self.settings.images),
            "column": self.settings.column,
        }

    def answer(self, split: str) -> list[str]:
        return predict(self.model, self.examples[split], self.precision, progress=split)

    def measure_holdout(self) -> dict[str, float]:
        if HOLDOUT not in self.examples:
            return {}
        return {"holdout_accuracy": score_table(self.splits.scored[HOLDOUT], self.answer(HOLDOUT))["accuracy"]}

    def finish(
        self, curve: list[Any], answers: dict[str, list[str]], render_card: Callable[..., str]
    ) -> dict[str, Any]:
        """Score the answers and write the run, `results.json` last."""
        folder, train = self.folder, self.splits.train
        priors = answer_priors(train)
        record: dict[str, Any] = dict(self.record, training_seconds=sum(point["seconds"] for point in curve))
        record["splits"] = {}
        for name, table in self.splits.scored.items():
            seen = records.seen_in_training(table, train)
            if seen > len(table) / 100:
                logger.warning("%s of the %s %s questions were also trained on.", f"{seen:,}", f"{len(table):,}", name)
            record["splits"][name] = records.split_entry(table, answers[name], priors, record["coco_pretrained"]) | {
                "cut": self.examples[name].cut,
                "seen_in_training": seen,
                "data": records.data_source(self.splits.sources[name]) | records.content_hash(table),
            }
        try:
            self.model.save_pretrained(folder.path)
            self.processor.save_pretrained(folder.path)
            for name, table in self.splits.scored.items():
                write_predictions(folder.predictions(name), table, answers[name])
            write_json(folder.priors, priors)
            write_json(folder.curve, curve)
            write_json(folder.holdout, self.splits.held_images)
            with replacing(folder.path / "README.md") as stream:
                stream.write(render_card(record).encode())
            with (folder.path / "model.safetensors").open("r+b") as weights:
                os.fsync(weights.fileno())  # The checkpoint, the only other copy, is about to go.
            write_json(folder.results, record)
        except (OSError, SafetensorError) as error:
            raise folder.write_error(error) from error
        folder.checkpoint.unlink()
        return record


def _variant(settings: Settings, saved: tuple[Any, Any] | None) -> Variant:
    if saved and settings.variant not in (None, saved[0].config.variant):
        raise UpdnError(
            f"{settings.init} is a {saved[0].config.variant} model, so --variant can't be {settings.variant}."
        )
    return get_variant(saved[0].config.variant if saved else str(settings.variant))


def _prepare(settings: Settings, variant: Variant) -> tuple[Splits, Any, list[str], Words]:
    splits = read_splits(str(settings.data), settings.eval_data, settings.column)
    recipe = resolve_recipe(settings, variant, len(splits.train))
    splits.hold_out(recipe.holdout, str(settings.data))
    answers = answer_vocabulary(References.of(splits.train), recipe.max_answers, recipe.min_answer_count)
    return splits, recipe, answers, Words(settings, variant, recipe, splits.train["question"].to_pylist(), answers)


def _weights_hash(model: torch.nn.Module) -> str:
    digest = xxhash.xxh3_64()
    for weight in model.parameters():
        digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()
