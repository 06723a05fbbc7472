"""A finished run, reopened with the data that it was scored on."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from updn.checkpoints.loading import load_model
from updn.data.features.opening import open_features
from updn.data.questions.loading import Tables
from updn.data.questions.predictions import align_predictions, read_predictions
from updn.data.questions.splits import read_splits
from updn.devices import resolve_precision
from updn.errors import UpdnError
from updn.outputs import read_json, write_json
from updn.processes import on_main, processes
from updn.robustness.probes.prober import Prober
from updn.robustness.probes.rephrasings import families, joined
from updn.runs.folder import RUN_VERSION, RunFolder
from updn.training.describing import content_hash


class FinishedRun:
    """`moved` gives the run's `data`, `eval_data`, `features` or `column`, where they are not as it recorded them."""

    def __init__(self, path: str | Path, **moved: Any):
        self.folder, self._moved = RunFolder(path), moved
        self.record = self.folder.record()

    @cached_property
    def options(self) -> dict[str, Any]:
        return read_json(self.folder.settings, RUN_VERSION)["options"] | self._moved

    @cached_property
    def splits(self) -> Tables:
        """The scored splits. Data that has changed since the run is refused."""
        given = {name: self.options[name] for name in ("data", "eval_data", "column")}
        splits = read_splits(given["data"], given["eval_data"], given["column"])
        splits.hold_out(self.record["recipe"]["holdout"], given["data"])
        recorded = {name: entry["data"]["hash"] for name, entry in self.record["splits"].items()}
        found = {name: content_hash(table)["hash"] for name, table in splits.scored.items()}
        if found != recorded or content_hash(splits.train)["hash"] != self.record["data"]["hash"]:
            raise UpdnError(f"{given['data']} is not the data that {self.folder.path} was trained and scored on.")
        return splits.scored

    def answers(self, split: str, table: pa.Table | None = None) -> list[str]:
        """The saved answers to a split, in the order of its rows. Passing its `table` saves reading it again."""
        path = self.folder.predictions(split)
        return align_predictions(read_predictions(path), self.splits[split] if table is None else table, path, split)

    def rephrased(self) -> tuple[pa.Table, list[str]] | None:
        """The originals and rephrasings that the run answered, with its answers, if there are any."""
        if {"ori", "rep"} <= self.splits.keys() and families(table := joined(self.splits)):
            return table, self.answers("ori") + self.answers("rep")
        return next(((table, self.answers(name)) for name, table in self.splits.items() if families(table)), None)

    def prober(self) -> Prober:
        model, processor = load_model(self.folder.path)
        device = processes().device
        precision = resolve_precision(self.folder.scoring_precision, device)
        return Prober(
            model.to(device), processor, open_features(self.options["features"], None, [], processor), precision
        )

    def probes(self) -> dict[str, Any]:
        """The probes of each split, and of the rephrasings. They are computed once, and kept with the run."""
        if on_main(self.folder.probes.is_file):
            return read_json(self.folder.probes, RUN_VERSION)
        prober = self.prober()
        probes: dict[str, Any] = {"format_version": RUN_VERSION}
        probes["splits"] = {name: prober.probe(table, self.answers(name)) for name, table in self.splits.items()}
        if rephrased := self.rephrased():
            probes["rephrasings"] = prober.rephrasings(*rephrased)
        on_main(lambda: write_json(self.folder.probes, probes))
        return probes
