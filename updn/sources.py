"""What a user names as an input: a local path, or else a name on the Hub."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

Source = str | Path
Columns = Mapping[str, str]  # What `--column` says: the column that holds each field.


def each(given: Any) -> list[Any]:
    """The items of an argument that takes one or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def local_path(source: object) -> Path | None:
    """The file or folder that `source` names. None for a Hub name, a table in memory or a path that is gone."""
    # Unlike Path's methods, these take any text.
    if isinstance(source, str | os.PathLike) and os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111
        return Path(source).expanduser()
    return None


def is_file(source: object) -> bool:
    path = local_path(source)
    return path is not None and path.is_file()


def public_name(source: Source) -> str:
    """A Hub name as it is, and of a local path only the last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() or path.is_absolute() else str(source)
