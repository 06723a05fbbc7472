"""Each command: one call to the library, then the text to print and the exit status."""

import json
import shlex
from pathlib import Path
from typing import Any

import updn
from updn.cli import display

Outcome = tuple[str, int]


def _json(value: Any) -> Outcome:
    return json.dumps(value, indent=2), 0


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
    return _json(rows) if as_json else (display.variants(rows), 0)


def features(**options: Any) -> Outcome:
    """make a feature store from photos or from feature files"""
    updn.build_features(**options)
    return "", 0


def split(as_json: bool, **options: Any) -> Outcome:
    """split a data set so that its answer priors change"""
    report = updn.split_changing_priors(**options)
    return _json(report) if as_json else (display.split_report(report), 0)


def train(**options: Any) -> Outcome:
    """train and score a model"""
    return display.scores(updn.train(**options)["splits"]), 0


def evaluate(as_json: bool, **options: Any) -> Outcome:
    """score a saved model"""
    entry = updn.evaluate(**options)
    return _json(entry) if as_json else (display.entry(entry), 0)


def score(as_json: bool, **options: Any) -> Outcome:
    """score any model's predictions"""
    entry = updn.score(**options)
    return _json(entry) if as_json else (display.entry(entry), 0)


def ask(as_json: bool, **options: Any) -> Outcome:
    """answer questions about a photo"""
    results = updn.ask(**options)
    blocks = [[one["question"], *(f"  {a['score']:.2f}  {a['answer']}" for a in one["answers"])] for one in results]
    return _json(results) if as_json else ("\n\n".join(map("\n".join, blocks)), 0)


def study(**options: Any) -> Outcome:
    """train variants × data sets × seeds, and compare them"""
    summary = updn.run_study(**{name: value for name, value in options.items() if value is not None})
    path = Path(options["output"]).expanduser() / f"{summary['study']}.md"
    return f"{path.read_text('utf-8')}\nSaved as {path}, .json, .csv and .tex.", int(bool(summary["failures"]))


def report(**options: Any) -> Outcome:
    """write an HTML page that compares runs"""
    return f"Wrote {updn.write_report(**options)}", 0


def push(**options: Any) -> Outcome:
    """upload a run, or a study's models, to the Hub"""
    verb = "Would upload" if options["dry_run"] else "Uploaded"
    pushed = updn.push_to_hub(**options)
    return "\n".join("\n  ".join([f"{verb} to {name}:", *files]) for name, files in pushed.items()), 0


def app(**options: Any) -> Outcome:
    """ask about your photos in a local web page"""
    updn.launch_app(**options)
    return "", 0
