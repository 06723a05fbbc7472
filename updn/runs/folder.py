"""The files of a run: who may write them, what is kept private, and the checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from updn.errors import UpdnError, brief
from updn.outputs import read_json, replacing, write_json
from updn.runs.record import RUN_VERSION, RunRecord


class RunFolder:
    def __init__(self, path: str | Path):
        self.path = Path(path).expanduser()
        self.results = self.path / "results.json"  # Written last: it marks the run as finished.
        self.private = self.path / "private"  # Never published.
        self.settings = self.private / "settings.json"
        self.checkpoint = self.private / "checkpoint.pt"
        self.priors = self.private / "priors.json"
        self.curve = self.private / "curve.json"
        self.holdout = self.private / "holdout.json"
        self.probes = self.private / "probes.json"
        self._lock = self.private / "lock"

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
    def writing(self, identity: dict[str, Any], options: dict[str, Any], overwrite: bool) -> Iterator[None]:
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
            if changed or self.finished:  # The same command with --overwrite still resumes its own work.
                self._clear()
            for leftover in self.path.rglob(".*.partial"):
                leftover.unlink()
            write_json(self.settings, {"format_version": RUN_VERSION, "identity": identity, "options": options})
            yield
        finally:
            lock.release()

    def _changes(self, identity: dict[str, Any]) -> str:
        before = read_json(self.settings, RUN_VERSION)["identity"] if self.settings.is_file() else identity
        changes = []
        for name, value in identity.items():
            if before.get(name) != value:
                hashed = isinstance(value, dict) and "hash" in value
                changes.append(f"{name} has other content" if hashed else f"{name} was {before.get(name)}, not {value}")
        return "; ".join(changes)

    def _clear(self) -> None:
        """Remove the run's own record. The model's files are replaced when the new ones are ready."""
        for path in self.checkpoint, self.results, self.path / "README.md", self.probes, self.curve:
            path.unlink(missing_ok=True)
        for folder in self.private / "predictions", self.private / "logs":
            shutil.rmtree(folder, ignore_errors=True)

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
