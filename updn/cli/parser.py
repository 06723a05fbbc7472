"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from updn.cli import commands
from updn.training.settings import PRECISIONS, Settings

_DATA = "a file, a folder, a Hub data set, vqav2 or vqa-cp-v2"
_MODEL = "a run's folder or a Hub name"


class _Pairs(argparse.Action):
    """Collects repeated NAME=VALUE options into a dict. Those of --set may be numbers, true, false or null."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, option: Any = None
    ) -> None:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            parser.error(f"{option} takes {self.metavar}, not {text!r}")
        parsed = _value(value) if self.dest == "set" else value
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {name: parsed})


def _value(text: str) -> Any:
    import json

    try:
        return json.loads(
            text.lower() if text.lower() in ("true", "false", "null") else "0" * text.startswith(".") + text
        )
    except ValueError:
        return text


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"updn {version('updn')}")
        parser.exit()


def _training_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    kinds: dict[Any, dict[str, Any]] = {
        bool: {"action": "store_true", "default": None},
        list[str]: {"action": "append"},
        dict[str, Any]: {"action": _Pairs},
        dict[str, str]: {"action": _Pairs},
        **{kind | None if optional else kind: {"type": kind} for kind in (int, float) for optional in (0, 1)},
    }
    for option in dataclasses.fields(Settings):
        if option.name not in without:
            details = {name: value for name, value in option.metadata.items() if value is not None}
            if option.default and option.default is not dataclasses.MISSING:
                details["help"] += f" (default: {option.default})"
            parser.add_argument(f"--{option.name.replace('_', '-')}", **details, **kinds.get(option.type, {}))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("updn", description="Train, compare and publish visual question answering models.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print the version")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[..., Any], *shared: str) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        sub.set_defaults(command=command)
        if "data" in shared:
            sub.add_argument("--data", required=True, help=_DATA)
            sub.add_argument("--split", metavar="NAME", help="default: the first with answers, test splits first")
        if "column" in shared:
            sub.add_argument(
                "--column",
                dest="columns",
                action=_Pairs,
                metavar="FIELD=NAME",
                help="the column that holds a field; repeatable",
            )
        if "json" in shared:
            sub.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
        if "overwrite" in shared:
            sub.add_argument("--overwrite", action="store_true", help="replace an earlier output")
        return sub

    sub = add("demo", commands.demo)
    sub.add_argument("--output", metavar="DIR", default="updn-demo", help="default: updn-demo")

    add("variants", commands.variants, "json")

    sub = add("features", commands.features, "column", "overwrite")
    sub.add_argument("sources", nargs="+", metavar="SOURCE", help="photos, feature files, folders or zips")
    sub.add_argument("--output", metavar="STORE", required=True)
    sub.add_argument(
        "--extractor", metavar="MODEL", help="the vision model for photos (default: facebook/dinov2-small)"
    )
    sub.add_argument("--name", help="what to call imported features (default: bottom-up, if 2048-d)")
    sub.add_argument("--skip-bad", action="store_true", help="leave out and list what can't be read")

    sub = add("split", commands.split, "column", "json", "overwrite")
    sub.add_argument("data", metavar="DATA", help=_DATA)
    sub.add_argument("--output", metavar="DIR", required=True)
    sub.add_argument("--test-share", type=float, default=1 / 3, metavar="SHARE", help="default: a third")
    sub.add_argument("--seed", type=int, default=0, metavar="N")

    sub = add("train", commands.train)
    _training_options(sub)
    sub.add_argument("--config", metavar="FILE.yaml", help="a file of these options; the command line takes precedence")

    sub = add("evaluate", commands.evaluate, "data", "column", "json", "overwrite")
    sub.add_argument("model", metavar="MODEL", help=_MODEL)
    sub.add_argument("--features", metavar="STORE")
    sub.add_argument("--images", metavar="DIR", help="photos in place of --features")
    sub.add_argument("--probes", action="store_true", help="add intervals and the robustness probes")
    sub.add_argument("--predictions", metavar="FILE", help="write the answers in the official server's format")
    sub.add_argument("--precision", choices=PRECISIONS)

    sub = add("score", commands.score, "data", "column", "json")
    sub.add_argument("predictions", metavar="PREDICTIONS", help='[{"question_id": ..., "answer": ...}]')
    sub.add_argument("--originals", metavar="FILE", help="predictions for ori, to compare with those for rep")

    sub = add("ask", commands.ask, "json")
    sub.add_argument("model", metavar="MODEL", help=_MODEL)
    sub.add_argument("photo", metavar="PHOTO")
    sub.add_argument("questions", nargs="+", metavar="QUESTION", help="each in quotes")
    sub.add_argument("--top-k", type=int, default=5, metavar="N", help="answers to show (default: 5)")
    sub.add_argument("--plot", metavar="FILE", help="draw the attention over the photo")

    sub = add("study", commands.study)
    sub.add_argument("study", metavar="STUDY", help="a YAML file, question-encoders, table1 to table8, or rephrasings")
    sub.add_argument("--data", nargs="+", action="extend", metavar="[NAME=]DATA", help=_DATA)
    sub.add_argument("--output", metavar="DIR", required=True)
    sub.add_argument("--seeds", nargs="+", type=int, metavar="N", help="in place of the study's")
    _training_options(sub, without=("variant", "data", "output", "init", "seed", "objective", "overwrite"))

    sub = add("report", commands.report)
    sub.add_argument("runs", nargs="+", metavar="RUN", help="runs, or a study's folder")
    sub.add_argument("--output", metavar="FILE.html", required=True)
    sub.add_argument("--images", metavar="DIR", help="the photos, for examples")

    sub = add("push", commands.push)
    sub.add_argument("run", metavar="RUN", help="a run, or a study's folder")
    sub.add_argument("repo_id", metavar="REPO_ID", help="for a study, the start of each model's name")
    sub.add_argument("--public", action="store_true", help="repositories are private without it")
    sub.add_argument("--dry-run", action="store_true", help="list the files, and upload nothing")

    sub = add("app", commands.app)
    sub.add_argument("model", metavar="MODEL", help=_MODEL)
    sub.add_argument("--port", type=int, metavar="N")
    return parser
