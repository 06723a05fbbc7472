"""The files of a run: who may write them, what is kept private, and the checkpoint."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from updn.configuration.origin import EXTRACTOR_FOLDER
from updn.errors import UpdnError, brief
from updn.outputs import read_json, replace_files, replacing, write_json
from updn.runs.record import RUN_VERSION, RunRecord


class RunFolder:
    def __init__(self, path: str | Path):
        self.path = Path(path).expanduser()
        self.results = self.path / "results.json"  # Written last: it marks the run as finished.
        self.private = self.path / "private"  # Never published.
        self.settings = self.private / "settings.json"
        self.plugins = self.private / "plugins"
        self.priors = self.private / "priors.json"
        self.curve = self.private / "curve.json"
        self.holdout = self.private / "holdout.json"
        self.probes = self.private / "probes.json"
        self._lock = self.private / "lock"
        self._staged = self.private / "next"  # The files of a run, until they are all there.

    @property
    def work(self) -> Path:
        """Where a run in progress keeps its settings, checkpoint and logs: apart from a run that it is to replace."""
        apart = self._staged / "private"
        return apart if self.finished or (apart / "settings.json").is_file() else self.private

    @property
    def checkpoint(self) -> Path:
        return self.work / "checkpoint.pt"

    def begun_in_version_1(self) -> dict[str, Any] | None:
        """The identity of an unfinished run of format version 1."""
        begun = read_json(self.settings) if self.checkpoint.exists() and self.work == self.private else {}
        return begun["identity"] if begun.get("format_version") == 1 else None

    def predictions(self, split: str) -> Path:
        return self.private / "predictions" / f"{split}.json"

    @property
    def finished(self) -> bool:
        return self.results.is_file()

    def record(self) -> RunRecord:
        if not self.finished:
            raise UpdnError(f"{self.path} is not a finished run: it has no results.json.")
        return read_json(self.results, RUN_VERSION)

    @property
    def scoring_precision(self) -> str:
        """fp32 for a run that was trained so, which then gets its own scores back; else the fastest."""
        return "fp32" if self.finished and self.record()["environment"]["precision"] == "fp32" else "auto"

    def require_free(self, overwrite: bool) -> None:
        """Refuse a folder that holds anything but an unfinished run or, if asked, a finished one."""
        ours = self.settings.is_file() or self._lock.exists()
        others = self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir()))
        only_private = self.private.is_dir() and [*self.path.rglob("*")] == [self.private]
        if self.finished and not overwrite:
            raise UpdnError(f"{self.path} is a finished run. Choose another --output, or pass --overwrite.")
        if others and not ours and not only_private:
            raise UpdnError(f"{self.path} exists and is not a run. Choose a new or empty folder as --output.")

    @contextmanager
    def writing(self, identity: dict[str, object], options: dict[str, object], overwrite: bool) -> Iterator[None]:
        """Become the folder's only writer. A run that was begun there must have the same `identity`."""
        self.private.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise UpdnError(f"Another process is training in {self.path}.") from None
        try:
            self.require_free(overwrite)
            changed = self._changes(identity)
            if changed and not overwrite and self.checkpoint.exists():
                raise UpdnError(
                    f"{self.path} was begun with other settings: {changed}. "
                    "Run the first command again to go on, or pass --overwrite to start afresh."
                )
            if changed:  # Otherwise the same command with --overwrite resumes its own work.
                self.checkpoint.unlink(missing_ok=True)
                shutil.rmtree(self.work / "logs", ignore_errors=True)
            for leftover in self.private.rglob(".*.partial"):
                leftover.unlink()
            begun = {"format_version": 1 if self.begun_in_version_1() else RUN_VERSION}
            write_json(self.work / "settings.json", begun | {"identity": identity, "options": options})
            yield
        finally:
            lock.release()

    def _changes(self, identity: dict[str, object]) -> str:
        if not (settings := self.work / "settings.json").is_file():
            return ""
        before, changes = identity | read_json(settings, RUN_VERSION)["identity"], []
        dropped = {name: None for name, value in before.items() if value and name not in identity}
        for name, value in (json.loads(json.dumps(identity)) | dropped).items():
            if before[name] != value:
                hashed = isinstance(value, dict) and "hash" in value
                changes.append(f"{name} has other content" if hashed else f"{name} was {before[name]}, not {value}")
        return "; ".join(changes)

    @contextmanager
    def staging(self) -> Iterator["RunFolder"]:
        """A folder to write the finished run to. Once it is whole, its files take the place of any earlier run's."""
        new, replacing_logs = RunFolder(self._staged), self.work != self.private
        for leftover in [*new.path.glob("*"), *new.private.glob("*/*")]:
            if leftover.is_file() and "logs" not in leftover.relative_to(new.path).parts:
                leftover.unlink()
        yield new
        outdated = [self.probes, *self.plugins.glob("*"), *self.predictions("*").parent.glob("*"), *self._model_files()]
        outdated += [path for path in (self.private / "logs").rglob("*") if path.is_file() and replacing_logs]
        replace_files(new.path, self.path, self.results.name, outdated)
        (self.private / "checkpoint.pt").unlink()
        shutil.rmtree(new.path)

    def _model_files(self) -> list[Path]:
        """The code and the extractor of the model that is there now, which another model may not have."""
        from updn.modeling.shipping import code_files

        files = [*self.path.glob(f"{EXTRACTOR_FOLDER}/*"), *(self.path / name for name in code_files(self.path))]
        return [path for path in files if path.is_file()]

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        import torch

        try:
            with replacing(self.checkpoint) as stream:
                torch.save({"format_version": RUN_VERSION} | state, stream)
        except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise self.write_error(cause) from error

    def write_error(self, error: BaseException) -> UpdnError:
        return UpdnError(
            f"Could not write to {self.path} ({brief(error)}). Is the disk full? The last good checkpoint, "
            "if any, is kept: free some space and run the same command again."
        )

    def load_checkpoint(self) -> dict[str, Any] | None:
        import torch

        if not self.checkpoint.exists():
            return None
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged archive raises many kinds.
            raise UpdnError(f"{self.checkpoint} is damaged ({brief(error)}). Delete it to start afresh.") from error
        if state["format_version"] > RUN_VERSION:
            raise UpdnError(f"{self.checkpoint} is from a newer updn. Upgrade updn to go on with it.")
        return state
