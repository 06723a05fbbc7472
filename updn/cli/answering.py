"""The subcommands that put a model to work."""

import argparse
from typing import TYPE_CHECKING, Any

import updn
from updn.cli import display
from updn.cli.options import MODEL, Add, Outcome, json_outcome
from updn.cli.questions import add_scoring_options
from updn.inference import MIN_CONFIDENCE
from updn.options import PRECISIONS

if TYPE_CHECKING:
    from updn.evaluation.evaluate import Evaluation
    from updn.inference.ask import Reply

_RUNS_A_MODEL = ("device", "trust-remote-code")


def ask(as_json: bool, **options: Any) -> Outcome:
    """answer questions about a photo"""
    results = updn.ask(**options)
    if as_json:
        return json_outcome(results)
    blocks = list(map(_reply, results))
    if not results[0]["calibrated"]:
        blocks.append("These scores are uncalibrated: they are not the chance of being right.")
    return "\n\n".join(blocks), 0


def _reply(reply: "Reply") -> str:
    lines = [f"{one['score']:.2f}  {one['answer']}" for one in reply["answers"]]
    remarks = ["Abstain: don't rely on this answer." * reply["abstain"], reply["note"]]
    return "\n  ".join([reply["question"], *lines, *filter(None, remarks)])


def predict(**options: Any) -> Outcome:
    """answer a table of questions"""
    answered = updn.predict(**options)["confidence"].notna()
    return "", 0 if answered.any() else 1


def evaluate(as_json: bool, **options: Any) -> Outcome:
    """score a model: yours, anyone's on the Hub, or a file of its predictions"""
    entry = updn.evaluate(**options)
    return json_outcome(entry) if as_json else ("\n".join([display.entry(entry), *_evaluation(entry)]), 0)


def _evaluation(entry: "Evaluation") -> list[str]:
    """The lines for what only `evaluate` measures."""
    lines = []
    if "limited_from" in entry:
        lines.append(f"Only the start of the split's {entry['limited_from']:,} questions was used (--limit).")
    if "without_image" in entry:
        lines.append(f"Left out {entry['without_image']:,} questions whose photo is missing or unreadable.")
    if "calibration" in entry:
        kind = "calibrated" if entry["calibration"]["calibrated"] else "uncalibrated"
        rows = [[p["min_confidence"], p["coverage"], p["accuracy"]] for p in entry["coverage"]]
        lines += ["", display.table(rows, ["confidence from", "coverage, %", "accuracy, %"], digits=2)]
        lines.append(f"Expected calibration error: {entry['calibration']['ece']:.3f} ({kind} scores)")
        answered = entry["answered"]
        line = "Abstaining below {min_confidence:g}, it answers {coverage:.1f}% of the questions".format(**answered)
        lines.append(line + ("." if answered["accuracy"] is None else f", and scores {answered['accuracy']:.1f}."))
    return lines


def app(**options: Any) -> Outcome:
    """ask about your photos in a local web page, or by POST /answer"""
    updn.launch_app(**options)
    return "", 0


def _add_model(sub: argparse.ArgumentParser, help: str = f"{MODEL}; it may be anyone's VQA model") -> None:
    sub.add_argument("model", metavar="MODEL", help=help)
    sub.add_argument(
        "--min-confidence",
        type=float,
        default=MIN_CONFIDENCE,
        metavar="C",
        help=f"abstain below this (default: {MIN_CONFIDENCE})",
    )


def _add_choice(sub: argparse.ArgumentParser, top_k: int) -> None:
    sub.add_argument("--top-k", type=int, default=top_k, metavar="N", help=f"answers to give (default: {top_k})")
    sub.add_argument("--answers", metavar="A,B,...", help="choose among these alone")


def _add_images(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--images", metavar="DIR", help="the photos; default: those that come with the data")
    sub.add_argument("--features", metavar="STORE", help="their features, in place of --images")
    sub.add_argument("--limit", type=int, metavar="N", help="take only the first N questions")
    sub.add_argument("--precision", choices=PRECISIONS)


def declare(add: Add) -> None:
    sub = add(ask, "json", "overwrite", *_RUNS_A_MODEL)
    _add_model(sub)
    sub.add_argument("photo", metavar="PHOTO")
    sub.add_argument("questions", nargs="+", metavar="QUESTION", help="each in quotes")
    _add_choice(sub, top_k=5)
    sub.add_argument("--plot", metavar="FILE", help="draw the attention over the photo")

    sub = add(predict, "column", "overwrite", *_RUNS_A_MODEL)
    _add_model(sub)
    sub.add_argument("--data", required=True, metavar="TABLE", help="with a column of images and one of questions")
    sub.add_argument("--output", required=True, metavar="FILE", help=".csv, .tsv, .json, .jsonl or .parquet")
    sub.add_argument("--split", metavar="NAME", help="for a folder or a Hub data set")
    _add_images(sub)
    _add_choice(sub, top_k=1)

    sub = add(evaluate, "data", "split", "column", "json", "overwrite", "skip-bad", *_RUNS_A_MODEL)
    _add_model(sub, f"{MODEL}, anyone's VQA model, or a file of predictions")
    _add_images(sub)
    add_scoring_options(sub)
    sub.add_argument("--probes", action="store_true", help="add intervals and the robustness probes")
    sub.add_argument("--predictions", metavar="FILE", help="write the answers; .json is the official server's format")

    sub = add(app, *_RUNS_A_MODEL)
    _add_model(sub)
    sub.add_argument("--port", type=int, metavar="N", help="default: the first free one from 7860")
