"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
from functools import partial

from updn.cli import answering, features, publishing, questions, studies, training
from updn.cli.options import add_command


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"updn {version('updn')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("updn", description="Train, compare and publish visual question answering models.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print the version")
    add = partial(add_command, parser.add_subparsers(required=True, metavar="COMMAND"))
    for group in training, answering, features, questions, studies, publishing:
        group.declare(add)
    return parser
