"""The commands, and their grammar from the dataclasses of their options. Nothing heavy is imported."""

import argparse
import json
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from importlib.metadata import version
from typing import Any, NamedTuple

from updn import options
from updn.cli import display
from updn.training.arguments import FIELD_OPTIONS, Settings


class Command(NamedTuple):
    help: str
    function: str  # The public function that it calls.
    options: type
    show: Callable[[Any, dict[str, Any]], str] | None = None  # The result as text, given the options too.
    has_json: bool = False
    failed: Callable[[Any], object] = lambda result: False  # Whether the exit status is 1.


COMMANDS = {
    "demo": Command(
        "compare two encoders on generated scenes, in a few minutes", "run_demo", options.DemoOptions, display.demo
    ),
    "variants": Command(
        "list the models that can be trained", "describe_variants", options.Options, display.variants, True
    ),
    "train": Command("train and score a model", "train", Settings, display.training),
    "ask": Command("answer questions about a photo", "ask", options.AskOptions, display.replies, True),
    "predict": Command(
        "answer a table of questions",
        "predict",
        options.PredictOptions,
        failed=lambda rows: rows["confidence"].isna().all(),
    ),
    "evaluate": Command(
        "score a model: yours, anyone's on the Hub, or a file of its predictions",
        "evaluate",
        options.EvaluateOptions,
        display.result,
        True,
    ),
    "app": Command("ask about your photos in a local web page, or by POST /answer", "launch_app", options.AppOptions),
    "features": Command(
        "make a feature store from photos or from feature files", "build_features", options.FeaturesOptions
    ),
    "split": Command(
        "split a data set so that its answer priors change",
        "split_changing_priors",
        options.SplitOptions,
        display.split_report,
        True,
    ),
    "score": Command("score any model's predictions", "score", options.ScoreOptions, display.result, True),
    "compare": Command(
        "test whether runs or files of predictions differ beyond noise",
        "compare",
        options.CompareOptions,
        display.comparison,
        True,
    ),
    "study": Command(
        "train variants × data sets × seeds, and compare them",
        "run_study",
        options.StudyOptions,
        display.study,
        failed=lambda summary: summary["failures"],
    ),
    "report": Command("write an HTML page that compares runs", "write_report", options.ReportOptions, display.written),
    "push": Command(
        "upload a run, or a study's models, to the Hub", "push_to_hub", options.PushOptions, display.pushed
    ),
}
_NUMBERS: dict[Any, type] = {int: int, int | None: int, float: float, float | None: float}


class _Pairs(argparse.Action):
    """Collects repeated NAME=VALUE options into a dict. A metavar that ends in VALUE reads numbers, true and null."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, text: Any, option: str | None = None) -> None:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            parser.error(f"{option} takes {self.metavar}, not {text!r}")
        vars(namespace).setdefault(self.dest, {})[name] = (
            _value(value) if str(self.metavar).endswith("VALUE") else value
        )


def _value(text: str) -> object:
    literal = text.lower() if text.lower() in ("true", "false", "null") else text
    try:
        return json.loads(f"0{literal}" if literal.startswith(".") else literal)
    except ValueError:
        return text


def build_parser() -> argparse.ArgumentParser:
    """An option that is not given is left out of the result, so that the dataclass's own default applies."""
    parser = argparse.ArgumentParser("updn", description="Train, compare and publish visual question answering models.")
    parser.add_argument("--version", action="version", version=f"updn {version('updn')}", help="print the version")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = subparsers.add_parser(
            name, help=command.help, description=command.help, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        _add_options(sub, command.options)
        if command.has_json:
            sub.add_argument("--json", action="store_true", help="print JSON")
        if name == "train":
            sub.add_argument("--config", metavar="FILE.yaml", help="a file of options, which those here override")
        if name == "study":
            _add_options(sub, Settings, without=("variant", "data", "output", "init", "seed", "objective", "overwrite"))
    return parser


def _add_options(parser: argparse.ArgumentParser, kind: Any, without: Collection[str] = ()) -> None:
    for field in sorted(fields(kind), key=lambda field: field.kw_only is True):
        if not field.metadata or field.name in without:
            continue
        details = {name: value for name, value in field.metadata.items() if value is not None}
        if details.pop("positional", False):
            parser.add_argument(field.name, **details)
            continue
        if field.type in _NUMBERS:
            details["type"] = _NUMBERS[field.type]
        if field.name in (*FIELD_OPTIONS, "columns"):
            details["action"] = _Pairs
        if field.default is MISSING:
            details["required"] = field.default_factory is MISSING
        elif field.default:
            details["help"] += f" (default: {field.default:{'.3g' if field.type is float else ''}})"
        parser.add_argument(details.pop("flag", "--" + field.name.replace("_", "-")), dest=field.name, **details)
