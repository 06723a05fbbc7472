"""What the subcommands share: how one is declared, and the options that several take."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from updn.options import DEVICES

DATA = "a file, a folder, a Hub data set, vqav2 or vqa-cp-v2"
MODEL = "a run's folder or a Hub name"

Outcome = tuple[str, int]  # The text to print, and the exit status.
Add = Callable[..., argparse.ArgumentParser]  # `add_command`, given its subparsers.


def json_outcome(value: object) -> Outcome:
    return json.dumps(value, indent=2), 0


class Pairs(argparse.Action):
    """Collects repeated NAME=VALUE options into a dict. A metavar that ends in VALUE reads numbers, true and null."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, option: str | None = None
    ) -> None:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            parser.error(f"{option} takes {self.metavar}, not {text!r}")
        parsed = _value(value) if str(self.metavar).endswith("VALUE") else value
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {name: parsed})


def _value(text: str) -> object:
    try:
        return json.loads(
            text.lower() if text.lower() in ("true", "false", "null") else "0" * text.startswith(".") + text
        )
    except ValueError:
        return text


_SHARED: dict[str, dict[str, Any]] = {
    "data": {"required": True, "help": DATA},
    "split": {"metavar": "NAME", "help": "default: the first with answers, test splits first"},
    "column": {
        "dest": "columns",
        "action": Pairs,
        "metavar": "FIELD=NAME",
        "help": "the column that holds a field; repeatable",
    },
    "json": {"dest": "as_json", "action": "store_true", "help": "print JSON"},
    "overwrite": {"action": "store_true", "help": "replace an earlier output"},
    "skip-bad": {"action": "store_true", "help": "leave out and list what can't be read"},
    "device": {"choices": DEVICES, "default": "auto", "help": "auto is a GPU if there is one"},
    "trust-remote-code": {"action": "store_true", "help": "run the code that comes with the model"},
}


def add_command(
    subparsers: argparse._SubParsersAction, command: Callable[..., Outcome], *shared: str
) -> argparse.ArgumentParser:
    """Declare a function as a subcommand, with some of the shared options. Its docstring is the help."""
    sub = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
    sub.set_defaults(command=command)
    for name in shared:
        sub.add_argument(f"--{name}", **_SHARED[name])
    return sub
