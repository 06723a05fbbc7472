"""The subcommands that compare models."""

from pathlib import Path
from typing import Any

import updn
from updn.cli.options import DATA, Add, Outcome
from updn.cli.training import training_options


def study(**options: Any) -> Outcome:
    """train variants × data sets × seeds, and compare them"""
    summary = updn.run_study(**{name: value for name, value in options.items() if value is not None})
    path = Path(options["output"]).expanduser() / f"{summary['study']}.md"
    return f"{path.read_text('utf-8')}\nSaved as {path}, .json, .csv and .tex.", int(bool(summary["failures"]))


def report(**options: Any) -> Outcome:
    """write an HTML page that compares runs"""
    return f"Wrote {updn.write_report(**options)}", 0


def declare(add: Add) -> None:
    sub = add(study)
    sub.add_argument("study", metavar="STUDY", help="a YAML file, question-encoders, table1 to table8, or rephrasings")
    sub.add_argument("--data", nargs="+", action="extend", metavar="[NAME=]DATA", help=DATA)
    sub.add_argument("--output", metavar="DIR", required=True)
    sub.add_argument("--seeds", nargs="+", type=int, metavar="N", help="in place of the study's")
    training_options(sub, without=("variant", "data", "output", "init", "seed", "objective", "overwrite"))

    sub = add(report)
    sub.add_argument("runs", nargs="+", metavar="RUN", help="runs, or a study's folder")
    sub.add_argument("--output", metavar="FILE.html", required=True)
    sub.add_argument("--images", metavar="DIR", help="the photos, for examples")
