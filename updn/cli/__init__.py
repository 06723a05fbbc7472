"""The `updn` command. Each subcommand is a thin call to a public function."""

import contextlib
import gc
import json
import logging
import os
import sys
from collections.abc import Sequence

import updn
from updn.cli.parser import COMMANDS, build_parser
from updn.errors import UpdnError
from updn.text import terminal


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(terminal(record.getMessage()), file=sys.stderr)


def _reuse_freed_memory() -> None:
    """Have glibc keep freed blocks. By default it hands each large tensor back, and pays page faults each step."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        for name, number, size in ("TRIM", -1, 1 << 30), ("MMAP", -3, 1 << 28):  # The numbers are from malloc.h.
            ctypes.CDLL(None).mallopt(number, size)
            os.environ.setdefault(f"MALLOC_{name}_THRESHOLD_", str(size))  # For a study's workers.


def run(*start: str) -> int:
    """The command, in a process of its own. Only that is tuned: a caller of the library keeps its settings."""
    arguments = [*start, *sys.argv[1:]]
    if arguments[:1] in (["train"], ["evaluate"], ["study"], ["demo"]):
        _reuse_freed_memory()
    gc.set_threshold(100_000, 50, 100)  # Importing torch makes millions of objects, and none is garbage.
    try:
        return main(arguments)
    finally:
        gc.freeze()  # Nor need they be searched at exit.


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(argv))
    command = COMMANDS[options.pop("command")]
    as_json = options.pop("json", False)
    first_process = os.environ.get("RANK", "0") == "0"
    logger = logging.getLogger("updn")
    handler = _AboveProgressBars()
    logger.setLevel(logging.INFO if first_process else logging.CRITICAL)
    logger.addHandler(handler)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    status = 1
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Only the result goes to stdout, whatever libraries print.
            result = getattr(updn, command.function)(**options)
        if command.show and first_process:
            text = json.dumps(result, indent=2) if as_json else command.show(result, options)
            encoding = sys.stdout.encoding or "utf-8"
            print(terminal(text).encode(encoding, "backslashreplace").decode(encoding))
        return 1 if command.failed(result) else 0
    except UpdnError as error:
        message = f"error: {error}"
    except BrokenPipeError:
        return 1
    except OSError as error:
        message = ": ".join(map(str, filter(None, ["error", error.filename, error.strerror or error])))
    except KeyboardInterrupt as interrupt:
        message = str(interrupt) or "Interrupted. Run the same command to resume."
        status = 130
    finally:
        logger.removeHandler(handler)
    print(terminal(f"updn: {message}"), file=sys.stderr)
    return status
