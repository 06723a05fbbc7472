"""Errors as they may stand in a file that is shared."""

import re
from collections.abc import Iterable
from pathlib import Path

from updn.errors import UpdnError, brief


def described(error: Exception) -> str:
    return str(error) if isinstance(error, UpdnError) else f"{type(error).__name__}: {brief(error)}"


def without_folders(message: str, known: Iterable[object] = ()) -> str:
    """Cut each absolute path to its last part. The folders of `known` paths are cut even if they hold spaces."""
    paths = [Path(one).expanduser().absolute() for one in [".", "~", *known] if isinstance(one, str | Path)]
    folders = {str(folder) for path in paths for folder in (path, *path.parents) if re.search("[ ']", str(folder))}
    for folder in sorted(folders, key=len, reverse=True):
        message = message.replace(folder, re.sub("[ ']", "_", folder))
    return re.sub(r"(?<![\w.:/\\~-])(?:~|[A-Za-z]:)?(?:[/\\][^\s/\\'\"]+)*[/\\](?=[^\s/\\])", "", message)
