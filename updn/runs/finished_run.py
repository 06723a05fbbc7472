"""A finished run, reopened with the data that it was scored on."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from updn import compat
from updn.cache import cache_folder
from updn.data.features.store import FeatureStore
from updn.data.inputs import DataInputs
from updn.data.photos import Photos
from updn.data.predictions import Predictions, read_predictions
from updn.data.split import Split, Splits, with_fields
from updn.data.training_splits import TRAIN, hold_out, read_run_splits
from updn.errors import UpdnError
from updn.metrics.results import Difference
from updn.outputs import read_json
from updn.runs.folder import RunFolder
from updn.runs.record import RunIdentity
from updn.sources import Source, local_path

OUTSIDE = "outside"  # The `model_type` of a folder with the answers of a model that was not trained into it.

SplitCache = dict[str, Splits]  # Shared by runs, so that each data set is read once.


class _SavedRow(msgspec.Struct, gc=False):
    question_id: int | str
    answer: str
    confidence: float | None = None
    calibrated: bool = False


def answered_splits(inputs: DataInputs) -> Splits:
    """The splits of data that nothing was trained on. A lone training split is called "all"."""
    splits = inputs.splits(inputs.data)
    splits = {name: split for name, split in splits.items() if split.has_answers}
    return {"all": replace(splits[TRAIN], name="all")} if list(splits) == [TRAIN] else splits


class FinishedRun:
    """
    Args:
        moved: Those of the run's `DataInputs` that are not as it recorded them.
    """

    def __init__(self, path: Source, cache: SplitCache | None = None, **moved: Any):
        self.folder = RunFolder(path)
        self.cache = {} if cache is None else cache
        self.record = self.folder.record()
        self.trained = self.record["model_type"] != OUTSIDE
        self.probes = self.folder.read_probes()  # Of each split and of the rephrasings; empty until it is probed.
        self._moved = {name: value for name, value in moved.items() if value}
        self._predictions: dict[Split, Predictions] = {}

    @cached_property
    def inputs(self) -> DataInputs:
        saved = read_json(self.folder.settings)["options"] if self.folder.settings.is_file() else {}
        saved.setdefault("skip_bad", "skip_bad" in self.record["options"])
        return DataInputs(**saved | self._moved)

    @property
    def paths(self) -> list[object]:
        """Those that a message about the run may name."""
        return [self.folder.path, *self.inputs, *self.inputs.eval_data]

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Of each scored split and of the training split, as today's readers give them."""
        if compat.has_first_readers(self.record) and not isinstance(self._opened, UpdnError):
            return {name: split.hash for name, split in self._opened.items()}
        return self._recorded_hashes

    @cached_property
    def identity(self) -> RunIdentity:
        """With the data that it was scored on, since runs that differ in that are not seeds of one model."""
        scored = {name: digest for name, digest in self.hashes.items() if name not in (TRAIN, "ori", "rep")}
        data = {"data": {"hash": self.hashes.get(TRAIN)}, "scored data": {"hash": scored}}
        return RunIdentity(self.record["identity"] | data)

    def split(self, name: str) -> Split:
        """A scored split, or `train`. Data that has changed since the run is refused."""
        if isinstance(self._opened, UpdnError):
            raise self._opened
        return self._opened[name]

    @property
    def splits(self) -> Splits:
        return {name: self.split(name) for name in self.record["splits"]}

    @cached_property
    def _recorded_hashes(self) -> dict[str, str]:
        sources = {name: result["data"] for name, result in self.record["splits"].items()}
        sources[TRAIN] = self.record["data"]
        return {name: source["hash"] for name, source in sources.items() if "hash" in source}

    @cached_property
    def _opened(self) -> Splits | UpdnError:
        try:
            today = self._read({})
        except UpdnError as error:
            return error
        for columns in compat.column_readings(self.record):
            with suppress(UpdnError):
                then = self._read(columns)
                if self._is_own(then):  # Today's splits, where they can be used, pair with those of new runs.
                    same = {
                        name for name in today if then is today or (name in then and today[name].asks_as(then[name]))
                    }
                    return {name: today[name] if name in same else then[name] for name in self._recorded_hashes}
        return UpdnError(f"{self.inputs.data} is not the data that {self.folder.path} was trained and scored on.")

    def _read(self, columns: dict[str, str]) -> Splits:
        if not self.folder.settings.is_file():
            raise UpdnError(f"{self.folder.path} has no private folder, which holds a run's answers.")
        inputs = self.inputs._replace(column={**columns, **(self.inputs.column or {})}, images=None)
        held = read_json(self.folder.holdout)  # None if nothing was trained.
        priors = read_json(self.folder.priors)
        stems = compat.has_first_readers(self.record)
        key = json.dumps([inputs, held, priors, stems], default=str)
        if key not in self.cache:
            if held is None:
                splits = answered_splits(inputs)
            else:
                splits = read_run_splits(inputs)
                splits |= hold_out(splits[TRAIN], held, stems)
                if inputs.skip_bad and inputs.features:  # The run also left out the questions whose image it lacked.
                    store = FeatureStore(inputs.features)
                    splits = {
                        name: one.take(store.rows(one.image_ids)[one.images] >= 0) for name, one in splits.items()
                    }
            self.cache[key] = with_fields(splits, priors=priors)
        return self.cache[key]

    def _is_own(self, splits: Splits) -> bool:
        if not self._recorded_hashes.keys() <= splits.keys():
            return False
        if all(splits[name].hash == recorded for name, recorded in self._recorded_hashes.items()):
            return True

        def accuracy(name: str) -> float:
            return 100 * splits[name].score(self._read_predictions(name, splits[name]).answers).mean()

        sources = [self.inputs.data, *self.inputs.eval_data]
        sizes = {name: len(split) for name, split in splits.items()}
        return compat.is_same_data(self.record, self.folder.results, sources, sizes, accuracy)

    def predictions(self, split: Split) -> Predictions:
        """The run's best answer to each row of a split, which must have the questions of one that it was scored on."""
        if split not in self._predictions:
            # Ids alone can't tell, since row numbers fit any table of their size.
            names = [name for name in self.record["splits"] if self.hashes[name] == split.hash]
            names = names or [name for name, own in self.splits.items() if own.asks_as(split)]
            if not names:
                raise UpdnError(
                    f"{self.folder.path} was not scored on the questions of the {split.name} split. "
                    "Write its answers to them with `updn evaluate --predictions FILE`, and compare that file."
                )
            self._predictions[split] = self._read_predictions(names[0], split)
        return self._predictions[split]

    def _read_predictions(self, name: str, split: Split) -> Predictions:
        path = self.folder.predictions(name)
        with suppress(OSError, msgspec.MsgspecError):  # Skipping the lists of further answers saves most of the time.
            rows = msgspec.json.decode(path.read_bytes(), type=list[_SavedRow])
            if [row.question_id for row in rows] == split.table["question_id"].to_numpy().tolist():
                distinct: dict[str, str] = {}  # Many runs are held at once, so equal answers share their text.
                answers = np.array([distinct.setdefault(row.answer, row.answer) for row in rows], object)
                scores = np.array([row.confidence for row in rows], float)
                return Predictions(answers[:, None], scores[:, None], rows[0].calibrated)
        return read_predictions(path, split)

    def over_swapped(self, split: str) -> Difference | None:
        """The lead over being shown other photos, from the probes or else from the verdict."""
        verdict = self.record["verdict"]
        recorded = verdict["over_swapped"] if verdict and verdict["split"] == split else None
        return self.probes.get("splits", {}).get(split, {}).get("over_swapped") or recorded

    def store(self) -> FeatureStore | None:
        """The features that the run read, if it tells which. A store that was rebuilt with others is refused."""
        if not (self.record["store"] and self.inputs.features):
            return None
        store = FeatureStore(self.inputs.features)
        if store.digest != self.record["store"]:
            raise UpdnError(f"{store.path} has been rebuilt with other features since the run.")
        return store

    def require_same_photos(self) -> None:
        """Refuse a rebuilt store, and photos that were edited since the run. What is gone has not changed."""
        store = self.store() if local_path(self.inputs.features) else None
        if not (store and store.photos):
            return
        sources = []
        if self.inputs.images or store.path.resolve().is_relative_to(cache_folder().resolve()):
            with suppress(UpdnError):
                sources = list(filter(local_path, self.inputs.photo_sources()))
        if sources:
            photos = Photos(sources, self.inputs.column)
            found = photos.find(store.ids)
            now = photos.hashes(found)
            edited = [
                photo.where
                for photo, before in zip(found, store.photos, strict=True)
                if not photo.missing and now[photo.key] != before
            ]
            if edited:
                raise UpdnError(f"{len(edited):,} of the run's photos have changed since, such as {edited[0]}.")
