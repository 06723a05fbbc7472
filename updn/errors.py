"""The one exception that stands for bad input."""


class UpdnError(ValueError):
    """A problem that the user can fix. The command prints its message, without a traceback."""


def brief(error: BaseException) -> str:
    """The first line of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:300] if lines else type(error).__name__
