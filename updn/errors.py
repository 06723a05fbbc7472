"""The one exception that stands for bad input."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

T = TypeVar("T")


class UpdnError(ValueError):
    """A problem that the user can fix. The command prints its message, without a traceback."""


def attempt(work: Callable[..., T], *arguments: object) -> T | UpdnError:
    """The result of `work`, or the error that it raises, for where one bad item must not stop the others."""
    try:
        return work(*arguments)
    except UpdnError as error:
        return error


def brief(error: BaseException) -> str:
    """The first line of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:300] if lines else type(error).__name__


def unknown(kind: str, name: object, choices: Iterable[str]) -> UpdnError:
    """The error for a name that is not one of `choices`."""
    choices = list(choices)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UpdnError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def require_known(kind: str, choices: Collection[Any], *names: object) -> None:
    for name in names:
        if name not in choices:
            raise unknown(kind, name, choices)
