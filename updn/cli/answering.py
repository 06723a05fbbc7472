"""The subcommands that put a model to work."""

from typing import Any

import updn
from updn.choices import PRECISIONS
from updn.cli import display
from updn.cli.options import MODEL, Add, Outcome, json_outcome


def ask(as_json: bool, **options: Any) -> Outcome:
    """answer questions about a photo"""
    results = updn.ask(**options)
    blocks = [[one["question"], *(f"  {a['score']:.2f}  {a['answer']}" for a in one["answers"])] for one in results]
    return json_outcome(results) if as_json else ("\n\n".join(map("\n".join, blocks)), 0)


def evaluate(as_json: bool, **options: Any) -> Outcome:
    """score a saved model"""
    entry = updn.evaluate(**options)
    return json_outcome(entry) if as_json else (display.entry(entry), 0)


def app(**options: Any) -> Outcome:
    """ask about your photos in a local web page"""
    updn.launch_app(**options)
    return "", 0


def declare(add: Add) -> None:
    sub = add(ask, "json")
    sub.add_argument("model", metavar="MODEL", help=MODEL)
    sub.add_argument("photo", metavar="PHOTO")
    sub.add_argument("questions", nargs="+", metavar="QUESTION", help="each in quotes")
    sub.add_argument("--top-k", type=int, default=5, metavar="N", help="answers to show (default: 5)")
    sub.add_argument("--plot", metavar="FILE", help="draw the attention over the photo")

    sub = add(evaluate, "data", "split", "column", "json", "overwrite")
    sub.add_argument("model", metavar="MODEL", help=MODEL)
    sub.add_argument("--features", metavar="STORE")
    sub.add_argument("--images", metavar="DIR", help="photos in place of --features")
    sub.add_argument("--probes", action="store_true", help="add intervals and the robustness probes")
    sub.add_argument("--predictions", metavar="FILE", help="write the answers in the official server's format")
    sub.add_argument("--precision", choices=PRECISIONS)

    sub = add(app)
    sub.add_argument("model", metavar="MODEL", help=MODEL)
    sub.add_argument("--port", type=int, metavar="N")
