"""The subcommands that train."""

import argparse
import dataclasses
import shlex
from collections.abc import Collection
from typing import Any

import updn
from updn.cli import display
from updn.cli.options import Add, Outcome, Pairs, json_outcome
from updn.training.arguments import Settings


def demo(output: str) -> Outcome:
    """compare two encoders on generated scenes, in a few minutes"""
    result = updn.run_demo(output)
    rows = [[name, scores["holdout"], scores["test"]] for name, scores in result["accuracy"].items()]
    table = display.table(rows, ["accuracy, %", "holdout (training priors)", "test (shifted priors)"])
    ask = shlex.join(
        ["updn", "ask", str(result["runs"]["gat"]), str(result["images"] / "test-0.png"), "How many shapes are there?"]
    )
    return f"{table}\n\n{result['note']}\nReport: {result['report']}\nTry: {ask}", 0


def variants(as_json: bool) -> Outcome:
    """list the models that can be trained"""
    rows = updn.describe_variants()
    return json_outcome(rows) if as_json else (display.variants(rows), 0)


def train(**options: Any) -> Outcome:
    """train and score a model"""
    from updn.runs.verdict import verdict_sentence

    record = updn.train(**options)
    verdict = [verdict_sentence(found)] if (found := record.get("verdict")) else []
    return "\n".join([display.scores(record["splits"]), *verdict]), 0


def training_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    kinds: dict[Any, dict[str, Any]] = {
        bool: {"action": "store_true", "default": None},
        list[str]: {"action": "append"},
        dict[str, Any]: {"action": Pairs},
        dict[str, str]: {"action": Pairs},
        **{kind | None if optional else kind: {"type": kind} for kind in (int, float) for optional in (0, 1)},
    }
    for option in dataclasses.fields(Settings):
        if option.name not in without:
            details = {name: value for name, value in option.metadata.items() if value is not None}
            if option.default and option.default is not dataclasses.MISSING:
                details["help"] += f" (default: {option.default})"
            parser.add_argument(f"--{option.name.replace('_', '-')}", **details, **kinds.get(option.type, {}))


def declare(add: Add) -> None:
    sub = add(demo)
    sub.add_argument("--output", metavar="DIR", default="updn-demo", help="default: updn-demo")

    add(variants, "json")

    sub = add(train)
    training_options(sub)
    sub.add_argument("--config", metavar="FILE.yaml", help="a file of these options; the command line takes precedence")
