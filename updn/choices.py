"""The values of options that several commands share, and the error for a name that is not among its choices."""

from collections.abc import Iterable
from difflib import get_close_matches

from updn.errors import UpdnError

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "bf16", "fp16", "fp32")


def unknown(kind: str, name: object, choices: Iterable[str]) -> UpdnError:
    """The error for a name that is not one of `choices`."""
    choices = list(choices)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UpdnError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")
