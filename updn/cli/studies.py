"""The subcommands that compare models."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import updn
from updn.cli import display
from updn.cli.options import DATA, Add, Outcome, json_outcome
from updn.cli.questions import add_scoring_options
from updn.cli.training import training_options
from updn.text import COCO_MARK, COCO_NOTE

if TYPE_CHECKING:
    from updn.evaluation.compare import Pair
    from updn.studies.results import PlannedRun


def compare(as_json: bool, **options: Any) -> Outcome:
    """test whether runs or files of predictions differ beyond noise"""
    found = updn.compare(**_given(options))
    if as_json:
        return json_outcome(found)
    models = found["models"]
    rows = [[one["name"] + COCO_MARK * one["coco_pretrained"], one["seeds"], one["accuracy"]] for one in models]
    parts = [display.table(rows, [f"{found['split']}, {found['count']:,} questions", "seeds", "accuracy, %"])]
    parts += map(_pair_text, found["pairs"])
    if any(one["seeds"] == 1 for one in models):
        parts.append("For a model with one seed, the interval leaves out the luck of training.")
    parts += [f"{COCO_MARK} {COCO_NOTE}"] * any(one["coco_pretrained"] for one in models)
    return "\n\n".join(parts), 0


def _pair_text(pair: "Pair") -> str:
    a, b = pair["a"], pair["b"]
    rows = [
        [name, part["count"], part["difference"], part["low"], part["high"], "yes" * (part["low"] * part["high"] > 0)]
        for name, part in [("overall", pair), *pair["by_answer_type"].items(), *pair["slices"].items()]
    ]
    lines = [f"{b} minus {a}", display.table(rows, ["", "questions", "points", "95% from", "to", "beyond noise"])]
    for key, winner, count in ("b", b, len(pair["only_b"])), ("a", a, len(pair["only_a"])):
        lines.append(f"Only {winner} is right on {count:,} questions.")
        lines += [
            f"  {one['question_id']}: {one['question']} {one[key]}, not {one['a' if key == 'b' else 'b']}"  # type: ignore[literal-required]
            for one in pair["examples"]
            if one["right"] == key
        ]
    return "\n".join(lines)


def study(**options: Any) -> Outcome:
    """train variants × data sets × seeds, and compare them"""
    summary = updn.run_study(**_given(options))
    if "planned" in summary:
        return _planned_text(summary["planned"]), 0
    if "files" not in summary:
        return "", 1
    path = Path(options["output"]).expanduser() / f"{summary['study']}.md"
    return f"{path.read_text('utf-8')}\nSaved as {path}, .json, .csv and .tex.", int(bool(summary["failures"]))


def _planned_text(runs: list["PlannedRun"]) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(run["state"] for run in runs).items())
    table = display.table([[*run.values()] for run in runs], ["data", "model", "seed", "run", "state"])
    return f"{table}\n\n{len(runs):,} runs: {counts}."


def report(**options: Any) -> Outcome:
    """write an HTML page that compares runs"""
    return f"Wrote {updn.write_report(**options)}", 0


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def declare(add: Add) -> None:
    sub = add(compare, "split", "column", "json")
    sub.add_argument("models", nargs="+", metavar="MODEL", help="runs, folders of runs, or files of predictions")
    sub.add_argument("--data", help=f"{DATA} (default: the first run's)")
    add_scoring_options(sub)
    sub.add_argument("--examples", type=int, metavar="N", help="questions to show where only one is right (default: 5)")

    sub = add(study)
    built_in = "question-encoders, table1 to table8, rephrasings or methods"
    sub.add_argument("study", metavar="STUDY", help=f"a YAML file, or {built_in}")
    sub.add_argument("--data", nargs="+", action="extend", metavar="[NAME=]DATA", help=DATA)
    sub.add_argument("--output", metavar="DIR", required=True)
    sub.add_argument("--seeds", nargs="+", type=int, metavar="N", help="in place of the study's")
    sub.add_argument("--jobs", type=int, metavar="N", help="runs at a time (default: one for each GPU, or else 1)")
    sub.add_argument("--dry-run", action="store_true", help="list the runs, and train none")
    sub.add_argument("--no-probes", dest="probes", action="store_false", default=None, help="only train and score")
    sub.add_argument("--overwrite", action="store_true", help="replace outdated runs, and files that bear its name")
    training_options(sub, without=("variant", "data", "output", "init", "seed", "objective", "overwrite"))

    sub = add(report, "overwrite", "device", "trust-remote-code")
    sub.add_argument(
        "runs", nargs="+", metavar="RUN", help="runs, a study's folder, files of predictions or Hub models"
    )
    sub.add_argument("--output", metavar="FILE.html", required=True)
    sub.add_argument("--images", metavar="DIR", help="the photos; adds the error browser, with photos and questions")
    sub.add_argument("--figures", metavar="DIR", help="also write each chart as PDF and SVG, and the tables as LaTeX")
    sub.add_argument("--data", help="where the runs' data is now, or what files of predictions answer")
