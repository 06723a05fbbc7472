"""The files of a run: who may write them, what is kept private, and the checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from updn import compat
from updn.configuration.origin import EXTRACTOR_FOLDER
from updn.data.inputs import DataInputs
from updn.errors import UpdnError, brief
from updn.outputs import check_folder, only_writer, read_json, replace_files, replacing, write_json
from updn.runs.record import RUN_VERSION, RunIdentity, RunRecord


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

    @property
    def begun(self) -> RunIdentity:
        """The identity and the seed of the run in progress, if there is one."""
        return self._identity(self.work)

    def _identity(self, folder: Path) -> RunIdentity:
        path = folder / self.settings.name
        settings = compat.run_settings(read_json(path, RUN_VERSION)) if path.is_file() else {}
        return RunIdentity(settings.get("identity", {}))

    def predictions(self, split: str) -> Path:
        return self.private / "predictions" / f"{split}.json"

    @property
    def finished(self) -> bool:
        return self.results.is_file()

    def record(self) -> RunRecord:
        if not self.finished:
            raise UpdnError(f"{self.path} is not a finished run: it has no results.json.")
        return cast(RunRecord, compat.run_record(read_json(self.results, RUN_VERSION), self._identity(self.private)))

    def read_probes(self) -> dict[str, Any]:
        return compat.run_probes(read_json(self.probes, RUN_VERSION), self.record()) if self.probes.is_file() else {}

    @property
    def scoring_precision(self) -> str:
        """fp32 for a run that was trained so, which then gets its own scores back; else the fastest."""
        return "fp32" if self.finished and self.record()["environment"]["precision"] == "fp32" else "auto"

    def require_free(self, overwrite: bool) -> None:
        """Refuse a folder that holds anything but an unfinished run or, if asked, a finished one."""
        only_private = self.private.is_dir() and list(self.path.rglob("*")) == [self.private]
        begun = self.settings.is_file() or self._lock.exists() or only_private
        check_folder(self.path, "run", self.results.name, overwrite, begun)

    @contextmanager
    def writing(self, identity: RunIdentity, inputs: DataInputs, overwrite: bool) -> Iterator[None]:
        """Become the folder's only writer. A run that was begun there must have the same `identity` and seed."""
        with only_writer(self._lock, f"Another process is training in {self.path}."):
            self.require_free(overwrite)
            begun = self.begun
            changes = []
            for name in identity.differences(begun):
                before, now = begun.shown(name), identity.shown(name)
                changes.append(f"{name} was {before}, not {now}" if before and now else f"{name} has other content")
            if changes and not overwrite and self.checkpoint.exists():
                raise UpdnError(
                    f"{self.path} was begun with other settings: {'; '.join(changes)}. "
                    "Run the first command again to resume it, or pass --overwrite to start afresh."
                )
            if changes:  # Otherwise the same command with --overwrite resumes its own work.
                self.checkpoint.unlink(missing_ok=True)
                shutil.rmtree(self.work / "logs", ignore_errors=True)
            for leftover in self.private.rglob(".*.partial"):
                leftover.unlink()
            settings = {"format_version": RUN_VERSION, "identity": identity, "options": inputs.located()}
            write_json(self.work / self.settings.name, settings)
            yield

    @contextmanager
    def staging(self) -> Iterator["RunFolder"]:
        """A folder to write the finished run to. Once it is whole, its files take the place of any earlier run's."""
        from updn.modeling.shipping import code_files

        new = RunFolder(self._staged)
        replacing_logs = self.work != self.private
        for leftover in [*new.path.glob("*"), *new.private.glob("*/*")]:
            if leftover.is_file() and "logs" not in leftover.relative_to(new.path).parts:
                leftover.unlink()
        yield new
        # The new run may lack any of these.
        outdated = [self.probes, *self.plugins.glob("*"), *self.private.glob("predictions/*")]
        outdated += self.path.glob(f"{EXTRACTOR_FOLDER}/*")
        outdated += [self.path / name for name in code_files(self.path)]
        if replacing_logs:
            outdated += self.private.glob("logs/**/*")
        replace_files(new.path, self.path, self.results.name, filter(Path.is_file, outdated))
        (self.private / "checkpoint.pt").unlink()
        shutil.rmtree(new.path)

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
            raise UpdnError(f"{self.checkpoint} is from a newer updn. Upgrade updn to resume it.")
        return state
