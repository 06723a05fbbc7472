"""Write a study's results as JSON, CSV, Markdown and LaTeX."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any

from updn.data.split import HOLDOUT
from updn.evaluation.comparison_tables import method_notes, spread_text
from updn.evaluation.leaderboard import Leaderboard
from updn.outputs import check_output, content_hash, replacing, write_json
from updn.runs.record import STUDY_SIGN, Summary, read_summary
from updn.studies.plans import setting_name
from updn.text import markdown, spreadsheet
from updn.text_tables import Table

_CSV_HEADER = (
    "data model figure seeds mean std base difference difference_std relative_gain paper coco_pretrained low high "
    "questions"
)


def check_study_files(output: Path, name: str, overwrite: bool, inputs: Sequence[object]) -> Summary | None:
    """Refuse to replace any file but those that this study wrote, as it wrote them. Returns its earlier results."""
    earlier = read_summary(output / f"{name}.json")
    for suffix in "json", "csv", "md", "tex":
        signs = [earlier["files"].get(suffix, STUDY_SIGN)] if earlier else []
        check_output(output / f"{name}.{suffix}", overwrite=overwrite, inputs=inputs, signs=signs)
    return earlier


def model_summaries(board: Leaderboard, output: Path) -> Iterator[dict[str, Any]]:
    """What the JSON file has under "results", for one data set."""
    for model in board.models:
        base = board.base(model)
        record: Any = model.record
        yield {
            "data": board.data,
            "model": model.name,
            "trained": model.first_run.trained,
            **{key: record[key] for key in ("variant", "objective", "parameters", "coco_pretrained", "command")},
            "seeds": [run.record["seed"] for run in model.runs],
            "runs": [run.folder.path.relative_to(output).as_posix() for run in model.runs],
            "counts": {split: result["count"] for split, result in record["splits"].items()},
            "figures": {key: figure | {"difference": model.gain(base, key)} for key, figure in model.figures.items()},
            "controls": {split: result.get("controls", {}) for split, result in record["splits"].items()},
            "paper": model.paper_figures,
            "chosen_base": model.base,
            "base": base.name,
        }


def selection_tables(selection: Sequence[dict[str, Any]]) -> Iterator[Table]:
    """For each data set, the settings that `select: holdout` chose from."""
    note = "Only the setting with the best mean on the holdout was scored on any other split."
    for data, tried in groupby(selection, lambda one: one["data"]):
        rows = [
            [one["model"], setting_name(one["setting"]), spread_text(one["holdout"]), "yes" if one["chosen"] else ""]
            for one in tried
        ]
        yield Table(["Model", "Setting", HOLDOUT, "Chosen"], rows, f"Settings tried: {data}", note=note)


def write_study(summary: Summary, boards: Sequence[Leaderboard], tables: Sequence[Table], output: Path) -> Summary:
    """Returns the summary with each table's hash under "files", which tells it from a file of the user's own."""
    name = summary["study"]
    notes = method_notes(boards)
    notes += ["Failed: {model} on {data}, seed {seed}.".format(**failure) for failure in summary["failures"]]
    texts = {
        "csv": _csv(summary["results"]),
        "md": "\n\n".join([*(table.as_markdown() for table in tables), *map(markdown, notes)]) + "\n",
        "tex": "\n".join(table.as_latex(name, " ".join(notes)) for table in tables),
    }
    summary = summary | {"files": {suffix: content_hash(text.encode()) for suffix, text in texts.items()}}
    with ExitStack() as stack:  # No file is replaced until all are written.
        for suffix, text in texts.items():
            stack.enter_context(replacing(output / f"{name}.{suffix}")).write(text.encode())
        write_json(output / f"{name}.json", summary)
    return summary


def _csv(results: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_HEADER.split(), extrasaction="ignore", lineterminator="\n")
    writer.writeheader()

    def write(row: dict[str, object]) -> None:
        writer.writerow(
            {key: round(value, 4) if isinstance(value, float) else spreadsheet(value) for key, value in row.items()}
        )

    for result in results:
        for name, figure in result["figures"].items():
            gain = figure["difference"] or {}
            own = {
                "figure": name,
                "seeds": len(figure["by_seed"]),
                "questions": figure.get("count"),
                "difference": gain.get("mean"),
                "difference_std": gain.get("std"),
                "paper": result["paper"].get(name),
            }
            write(result | gain | figure | own)
    by_split = {(one["data"], split): found for one in reversed(results) for split, found in one["controls"].items()}
    for (data, split), baselines in by_split.items():
        for baseline, scores in baselines.items():
            row = {"data": data, "model": f"control: {baseline}"}
            write(row | {"figure": split, "mean": scores["accuracy"]})
            for kind, value in scores["by_answer_type"].items():
                write(row | {"figure": f"{split}/{kind}", "mean": value})
    return text.getvalue()
