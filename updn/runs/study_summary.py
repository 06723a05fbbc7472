"""Read a study's JSON file, which lists its models with their runs and figures. docs/studies.md has its fields."""

from pathlib import Path
from typing import Any

from updn import compat
from updn.errors import attempt
from updn.outputs import is_ours, read_json

STUDY_VERSION = 1
STUDY_SIGN = b'"study"'

Summary = dict[str, Any]


def read_summary(path: Path) -> Summary | None:
    """The results in this file, or None if it is not a study's."""
    content = attempt(read_json, path) if is_ours(path, [STUDY_SIGN]) else None  # A user's own JSON file may be huge.
    if isinstance(content, dict) and {"format_version", "study", "results", "failures"} <= content.keys():
        return compat.study_summary(read_json(path, STUDY_VERSION))
    return None


def summaries_in(folder: Path) -> list[Summary]:
    """The results of the studies that share an output folder."""
    files = sorted(folder.glob("*.json")) if (folder / "runs").is_dir() else []
    return list(filter(None, map(read_summary, files)))
