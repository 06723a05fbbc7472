"""Write a study's results as JSON, CSV, Markdown and LaTeX."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from tabulate import tabulate

from updn.outputs import replacing, write_json
from updn.robustness.studies.plans import TablePlan
from updn.robustness.studies.tables import Table, lay_out
from updn.text import COCO_MARK, COCO_NOTE, markdown, spreadsheet

METHOD = (
    "VQA accuracy in percent, as mean ± standard deviation over seeds. Δ is the difference from the base model, "
    "paired by seed. The prior and coin-toss rows use no model and no image."
)
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"±": r"$\pm$", "Δ": r"$\Delta$", COCO_MARK: r"$^\dagger$"},
}


def write_study(summary: dict[str, Any], plans: list[TablePlan], output: Path) -> None:
    results = summary["results"]
    tables = lay_out(results, plans)
    notes = [METHOD, *[f"{COCO_MARK} {COCO_NOTE}"] * any(result["coco_pretrained"] for result in results)]
    notes += [f"Failed: {one['model']} on {one['data']}, seed {one['seed']}." for one in summary["failures"]]
    texts = {"csv": _csv(results), "md": _markdown(tables, notes), "tex": _latex(tables, notes)}
    for suffix, text in texts.items():
        with replacing(output / f"{summary['study']}.{suffix}") as stream:
            stream.write(text.encode())
    write_json(output / f"{summary['study']}.json", summary)


def _csv(results: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = "data model figure seeds mean std base difference difference_std relative_gain paper coco_pretrained"
    writer.writerow(header.split())
    for result in results:
        for name, figure in result["figures"].items():
            difference = [(figure["difference"] or {}).get(key) for key in ("mean", "std", "relative_gain")]
            row = [result["data"], result["model"], name, len(figure["by_seed"]), figure["mean"], figure["std"]]
            row += [result["base"], *difference, result["paper"].get(name), result["coco_pretrained"]]
            writer.writerow(round(cell, 4) if isinstance(cell, float) else spreadsheet(cell) for cell in row)
    for data, splits in {result["data"]: result["controls"] for result in reversed(results)}.items():
        for split, controls in splits.items():
            for control, scores in controls.items():
                figures = {split: scores["accuracy"]} | {f"{split}/{k}": v for k, v in scores["by_answer_type"].items()}
                for name, value in figures.items():
                    writer.writerow(
                        [*map(spreadsheet, [data, f"control: {control}", name]), None, round(value, 4), *[None] * 7]
                    )
    return text.getvalue()


def _grid(table: Table, escape: Any, form: str) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows, *table.controls))
    return tabulate(rows, header, form, disable_numparse=True, colalign=["left", *["right"] * (len(header) - 1)])


def _markdown(tables: list[Table], notes: list[str]) -> str:
    parts = [f"### {markdown(table.title)}\n\n{_grid(table, markdown, 'pipe')}" for table in tables]
    return "\n\n".join([*parts, *map(markdown, notes)]) + "\n"


def _latex(tables: list[Table], notes: list[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(".", lambda found: _LATEX.get(found[0], found[0]), " ".join(text.split()))

    caption = " ".join(map(escape, notes))
    return "\n".join(
        f"\\begin{{table}}\n\\centering\\scriptsize\n\\caption{{{escape(table.title)}. {caption}}}\n"
        f"{_grid(table, escape, 'latex_raw')}\n\\end{{table}}\n"
        for table in tables
    )
