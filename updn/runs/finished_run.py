"""A finished run, reopened with the data that it was scored on."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from updn.cache import cache_folder
from updn.data.features.opening import photo_sources, require_unchanged
from updn.data.features.store import FeatureStore
from updn.data.rephrasings import families, joined
from updn.data.tables.loading import Tables, load_tables
from updn.data.tables.rows import has_answers
from updn.data.training_splits import HOLDOUT, is_held, read_splits
from updn.errors import UpdnError
from updn.evaluation.pairing import Questions
from updn.evaluation.said import Said
from updn.outputs import read_json, write_json
from updn.runs.folder import RunFolder
from updn.runs.record import RUN_VERSION

if TYPE_CHECKING:
    from updn.inference.answerer import Answerer
    from updn.inference.image_sources import Images

OUTSIDE = "outside"  # The `model_type` of a folder with the answers of a model that was not trained into it.
TRAIN = "train"
# 0.1.0 took these columns by their names alone.
_GROUPS, _IDS = [{"group": "group"}, {"group": "group_id"}], {"image_id": "image_id"}
_COLUMNS_OF_0_1_0 = [*_GROUPS, _IDS, *(group | _IDS for group in _GROUPS)]
Shelf = dict[str, dict[str, Questions]]  # The splits of the data sets that are open.


class Inputs(NamedTuple):
    """Where a run's data and photos are."""

    data: str
    eval_data: list[str]
    features: str | None
    images: str | None
    column: dict[str, str]


def open_splits(inputs: Inputs, held: list[str] | None, skip_bad: bool = False, stems: bool = False) -> Tables:
    """The training split and the scored ones. With `held` None, nothing was trained, and there may be no such split.

    Args:
        held: The images of the holdout, or with `stems` their names without folders.
    """
    if held is None:
        tables = load_tables(inputs.data, inputs.column)
        tables = {name: table for name, table in tables.items() if has_answers(table)}
        return {"all": tables[TRAIN]} if [*tables] == [TRAIN] else tables
    splits = read_splits(inputs.data, inputs.eval_data, inputs.column, skip_bad=skip_bad)
    mask = is_held(splits.train, held, stems)
    tables = {TRAIN: splits.train.filter(~mask), HOLDOUT: splits.train.filter(mask)} | splits.scored
    if skip_bad and inputs.features:  # The run also left out the questions whose image it lacked.
        store = FeatureStore(inputs.features)
        return {name: one.filter(store.rows(one["image_id"].to_pylist()) >= 0) for name, one in tables.items()}
    return tables


class FinishedRun:
    """
    Args:
        shelf: Shared by runs, so that each data set is read once.
        moved: Those of the run's `Inputs` that are not where it recorded them.
    """

    def __init__(self, path: str | Path, shelf: Shelf | None = None, **moved: Any):
        self.folder, self.shelf = RunFolder(path), {} if shelf is None else shelf
        self.record, self._moved = self.folder.record(), {name: value for name, value in moved.items() if value}
        self.trained = self.record["model_type"] != OUTSIDE
        self._old = self.record["format_version"] == 1
        self._scores: dict[str, np.ndarray] = {}
        self._said: dict[str, Said] = {}

    @cached_property
    def inputs(self) -> Inputs:
        if not self.folder.settings.is_file():
            raise UpdnError(f"{self.folder.path} has no private folder, which holds a run's answers.")
        recorded = read_json(self.folder.settings, RUN_VERSION)["options"] | self._moved
        return Inputs(*(recorded[name] for name in Inputs._fields))

    @property
    def paths(self) -> list[object]:
        """Those that a message about the run may name."""
        return [self.folder.path, *([*self.inputs, *self.inputs.eval_data] if self.folder.settings.is_file() else [])]

    @cached_property
    def store(self) -> str | None:
        """The digest of the features that the run read."""
        if "store" in self.record or not self.trained or not self.folder.settings.is_file():
            return self.record.get("store")
        return read_json(self.folder.settings, RUN_VERSION)["identity"]["features"]["hash"]

    @cached_property
    def _opened(self) -> dict[str, Questions] | UpdnError:
        try:
            today = self._open({})
            if self._is_own(today):
                return {name: today[name] for name in self._recorded_hashes}
            for columns in _COLUMNS_OF_0_1_0 if self._old else []:
                with suppress(UpdnError):
                    if self._is_own(
                        then := self._open(columns)
                    ):  # Today's tables, where they can be, pair with new runs.
                        same = {
                            name: one for name, one in today.items() if name in then and one.asks_as(then[name].table)
                        }
                        return {name: same.get(name, then[name]) for name in self._recorded_hashes}
            return UpdnError(f"{self.inputs.data} is not the data that {self.folder.path} was trained and scored on.")
        except UpdnError as error:
            return error

    def _open(self, columns: dict[str, str]) -> dict[str, Questions]:
        inputs = self.inputs._replace(column=columns | self.inputs.column)
        how = read_json(self.folder.holdout), bool(self.record["options"].get("skip_bad")), self._old
        key = json.dumps([inputs.data, inputs.eval_data, inputs.column, how, how[1] and inputs.features], default=str)
        if key not in self.shelf:
            self.shelf[key] = {name: Questions(table) for name, table in open_splits(inputs, *how).items()}
        return self.shelf[key]

    def _is_own(self, found: dict[str, Questions]) -> bool:
        recorded = self._recorded_hashes
        return recorded.keys() <= found.keys() and (
            all(found[name].hash == recorded[name] for name in recorded) or (self._old and self._read_anew(found))
        )

    @property
    def _recorded_hashes(self) -> dict[str, str]:
        hashes = {name: entry["data"]["hash"] for name, entry in self.record["splits"].items()}
        return hashes | ({TRAIN: self.record["data"]["hash"]} if "hash" in self.record["data"] else {})

    def _read_anew(self, found: dict[str, Questions]) -> bool:
        """Whether only the readers have changed since 0.1.0 hashed this data.

        So it is if each split has its size, and the files are older than the run or its answers score as they did.
        """
        scored = self.record["splits"]
        sizes = {name: entry["count"] for name, entry in scored.items()} | {TRAIN: self.record["data"]["questions"]}
        if any(len(found[name].table) != size for name, size in sizes.items()):
            return False
        sources = [Path(source).expanduser() for source in (self.inputs.data, *self.inputs.eval_data)]
        files = (file for source in sources for file in (source, *source.glob("*")) if file.is_file())
        if all(file.stat().st_mtime <= self.folder.results.stat().st_mtime for file in files):
            return True
        answers = {name: self.said(name, found[name].table).answers for name in scored}
        accuracies = [100 * found[name].references.score(answers[name]).mean() for name in scored]
        return np.allclose(accuracies, [entry["accuracy"] for entry in scored.values()], atol=0.1)

    @property
    def questions(self) -> dict[str, Questions]:
        """The scored splits. Data that has changed since the run is refused."""
        return {name: self._verified[name] for name in self.record["splits"]}

    @property
    def _verified(self) -> dict[str, Questions]:
        if isinstance(self._opened, UpdnError):
            raise self._opened
        return self._opened

    @property
    def train(self) -> pa.Table:
        """The questions that the run trained on."""
        return self._verified[TRAIN].table

    @property
    def splits(self) -> Tables:
        return {name: questions.table for name, questions in self.questions.items()}

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Of each scored split and of the training split, as today's readers give them."""
        if self._old and not isinstance(self._opened, UpdnError):
            return {name: questions.hash for name, questions in self._opened.items()}
        return self._recorded_hashes

    def said(self, split: str, table: pa.Table | None = None) -> Said:
        """The saved answers to a split, in the order of its rows, or of `table`'s."""
        if table is not None:
            return Said.read(self.folder.predictions(split), table, split)
        if split not in self._said:
            self._said[split] = self.said(split, self.splits[split])
        return self._said[split]

    def scores(self, split: str) -> np.ndarray:
        if split not in self._scores:
            self._scores[split] = self.questions[split].references.score(self.said(split).answers)
        return self._scores[split]

    def require_same_photos(self) -> None:
        """Refuse a store that was rebuilt with other content, and photos that were edited since the run."""
        if not (self.store and self.folder.settings.is_file() and (inputs := self.inputs).features):
            return
        store, sources = Path(inputs.features).expanduser().resolve(), []
        if inputs.images or store.is_relative_to(cache_folder().resolve()):
            with suppress(UpdnError):  # What is gone has not changed.
                sources = photo_sources(inputs.images, [inputs.data, *inputs.eval_data])
        if store.exists():
            require_unchanged(
                store, self.store, [one for one in sources if Path(one).expanduser().exists()], inputs.column
            )

    @cached_property
    def probes(self) -> dict[str, Any]:
        """The probes of each split and of the rephrasings, or nothing until `probe` has run."""
        return read_json(self.folder.probes, RUN_VERSION) if self.folder.probes.is_file() else {}

    def probe(self, device: str = "auto", trust_remote_code: bool = False) -> None:
        """Probe the run's own model, unless that has been done."""
        if self.probes or not self.trained:
            return
        from updn.inference.image_sources import DataImages
        from updn.inference.loading import open_answerer

        if self.splits and self.store and (store := self.inputs.features):
            require_unchanged(store, self.store)
            answerer = open_answerer(self.folder.path, device, trust_remote_code=trust_remote_code)
            self.keep_probes(answerer, DataImages(store))

    def keep_probes(self, answerer: "Answerer", images: "Images") -> None:
        from updn.evaluation.probes import probe, probe_rephrasings
        from updn.processes import gathered, on_main

        splits = self.splits
        answers = {name: self.said(name).texts() for name in splits}
        probes: dict[str, Any] = {"format_version": RUN_VERSION}
        probes["splits"] = {name: probe(answerer, images, table, answers[name]) for name, table in splits.items()}
        if {"ori", "rep"} <= splits.keys() and families(table := joined(splits)):
            probes["rephrasings"] = probe_rephrasings(answerer, table, answers["ori"] + answers["rep"])
        elif name := next((name for name, table in splits.items() if families(table)), None):
            probes["rephrasings"] = probe_rephrasings(answerer, splits[name], answers[name])
        self.probes = probes
        gathered(None)  # Every process has looked for the file before the first writes it.
        on_main(lambda: write_json(self.folder.probes, probes))
