"""The subcommands that need questions, and no model."""

import argparse
from typing import Any

import updn
from updn.cli import display
from updn.cli.options import DATA, Add, Outcome, json_outcome
from updn.metrics.rules import RULES


def split(as_json: bool, **options: Any) -> Outcome:
    """split a data set so that its answer priors change"""
    report = updn.split_changing_priors(**options)
    return json_outcome(report) if as_json else (display.split_report(report), 0)


def score(as_json: bool, **options: Any) -> Outcome:
    """score any model's predictions"""
    entry = updn.score(**options)
    return json_outcome(entry) if as_json else (display.entry(entry), 0)


def add_scoring_options(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--slice",
        dest="slices",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="also score the questions in a file of ids or of data; or COLUMN, for each of its values; repeatable",
    )
    sub.add_argument("--rule", metavar="NAME", help=f"{', '.join(RULES)}; default: the data set's own")


def declare(add: Add) -> None:
    sub = add(split, "column", "json", "overwrite", "skip-bad")
    sub.add_argument("data", metavar="DATA", help=DATA)
    sub.add_argument("--output", metavar="DIR", required=True)
    sub.add_argument("--test-share", type=float, default=1 / 3, metavar="SHARE", help="default: a third")
    sub.add_argument("--seed", type=int, default=0, metavar="N")

    sub = add(score, "data", "split", "column", "json", "skip-bad")
    add_scoring_options(sub)
    sub.add_argument("predictions", metavar="PREDICTIONS", help="a table of question_id and answer, in any format")
    sub.add_argument("--originals", metavar="FILE", help="predictions for ori, to compare with those for rep")
