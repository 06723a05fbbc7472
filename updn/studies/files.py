"""Write a study's results as JSON, CSV, Markdown and LaTeX."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from tabulate import tabulate

from updn.outputs import check_output, content_hash, replacing, write_json
from updn.studies.results import Result, Summary, read_summary
from updn.studies.tables import Table
from updn.text import COCO_MARK, COCO_NOTE, markdown, slug, spreadsheet

METHOD = (
    "VQA accuracy in percent, as mean ± standard deviation over seeds. Models are ranked by the worse of holdout and "
    "test. Δ is the difference from the base model, with its paired 95% interval over images and seeds. "
    "The prior and coin-toss rows use no model and no image."
)
_CSV_HEADER = "data model figure seeds mean std base difference difference_std relative_gain paper coco_pretrained"
# How each file starts. Those of 0.1.0, whose hashes were not kept, are known by it.
_STARTS = {"csv": _CSV_HEADER.replace(" ", ","), "md": "### ", "tex": "\\begin{table}\n\\centering\\scriptsize\n"}
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}"},
    **{"±": r"${\pm}$", "Δ": r"$\Delta$", COCO_MARK: r"$^\dagger$"},
}


def check_study_files(output: Path, name: str, overwrite: bool, inputs: Iterable[object]) -> Summary | None:
    """Refuse to replace any file but those that this study wrote, as it wrote them. Returns its earlier results."""
    earlier, inputs = read_summary(output / f"{name}.json"), list(inputs)

    for suffix in "json", *_STARTS:
        signs = (
            []
            if earlier is None
            else [b'"study"']
            if suffix == "json"
            else [earlier["files"][suffix]]
            if "files" in earlier
            else [_STARTS[suffix].encode()]
        )
        check_output(output / f"{name}.{suffix}", overwrite=overwrite, inputs=inputs, signs=signs)
    return earlier


def write_study(summary: Summary, tables: Sequence[Table], output: Path) -> dict[str, str]:
    """Returns the hashes that the JSON file has under "files"."""
    results = summary["results"]
    notes = coco_notes(results)
    notes += [f"Failed: {one['model']} on {one['data']}, seed {one['seed']}." for one in summary["failures"]]
    texts = {"csv": _csv(results), "md": _markdown(tables, notes), "tex": latex(tables, notes, summary["study"])}
    hashes = {suffix: content_hash(text.encode()) for suffix, text in texts.items()}
    with ExitStack() as stack:  # No file is replaced until all are written.
        for suffix, text in texts.items():
            stack.enter_context(replacing(output / f"{summary['study']}.{suffix}")).write(text.encode())
        write_json(output / f"{summary['study']}.json", summary | {"files": hashes})
    return hashes


def coco_notes(results: Iterable[Result]) -> list[str]:
    return [f"{COCO_MARK} {COCO_NOTE}"] * any(result["coco_pretrained"] for result in results)


def latex(tables: Sequence[Table], notes: Sequence[str], prefix: str) -> str:
    """Tables that need only the booktabs package, labelled `tab:PREFIX-TITLE`."""

    def escape(text: str) -> str:
        return re.sub(".", lambda found: _LATEX.get(found[0], found[0]), " ".join(text.split()).replace(" ± ", "±"))

    def lines(rows: list[list[str]]) -> str:
        text = "".join(" & ".join(map(escape, row)) + " \\\\\n" for row in rows)
        return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)

    def heading(text: str) -> str:  # On several lines, so that a wide table fits the page.
        parts = textwrap.wrap(text, 10, break_long_words=False)
        return "\\shortstack[r]{" + "\\\\".join(map(escape, parts)) + "}" if len(parts) > 1 else escape(text)

    parts = []
    for table in tables:
        caption = " ".join([f"{table.title}.", *([table.note] if table.note else [METHOD, *notes])])
        body = "\\midrule\n".join(lines(rows) for rows in (table.rows, table.controls) if rows)
        parts.append(
            f"{_STARTS['tex']}\\setlength{{\\tabcolsep}}{{3pt}}\n\\caption{{{escape(caption)}}}\n"
            f"\\label{{tab:{slug(f'{prefix} {table.title}').lower().replace('_', '-')}}}\n\\smallskip\n"
            f"\\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}\n\\toprule\n"
            f"{' & '.join(map(heading, table.header))} \\\\\n\\midrule\n{body}\\bottomrule\n"
            "\\end{tabular}\n\\end{table}\n"
        )
    return "\n".join(parts)


def _csv(results: list[Result]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, [*_CSV_HEADER.split(), "low", "high", "questions"], lineterminator="\n")
    writer.writeheader()

    def write(**row: object) -> None:
        writer.writerow({key: round(v, 4) if isinstance(v, float) else spreadsheet(v) for key, v in row.items()})

    for result in results:
        for name, figure in result["figures"].items():
            gain = dict(figure["difference"] or {})
            write(
                data=result["data"], model=result["model"], figure=name, seeds=len(figure["by_seed"]),
                mean=figure["mean"], std=figure["std"], questions=figure.get("count"), base=result["base"],
                difference=gain.pop("mean", None), difference_std=gain.pop("std", None), **gain,
                paper=result["paper"].get(name), coco_pretrained=result["coco_pretrained"],
            )  # fmt: skip
    by_split = {(one["data"], split): found for one in reversed(results) for split, found in one["controls"].items()}
    for (data, split), controls in by_split.items():
        for control, scores in controls.items():
            figures = {split: scores["accuracy"]} | {f"{split}/{k}": v for k, v in scores["by_answer_type"].items()}
            for name, value in figures.items():
                write(data=data, model=f"control: {control}", figure=name, mean=value)
    return text.getvalue()


def _markdown(tables: Sequence[Table], notes: list[str]) -> str:
    def escape(text: str) -> str:  # The brackets of an interval make no link.
        return re.sub(r"\\\[([-+\d., ]+)\\\](?!\()", r"[\1]", markdown(text))

    parts = []
    for table in tables:
        header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows, *table.controls))
        align = ["left", *["right"] * (len(header) - 1)]
        parts += [f"### {markdown(table.title)}", tabulate(rows, header, "pipe", disable_numparse=True, colalign=align)]
        parts += [markdown(table.note)] * bool(table.note)
    return "\n\n".join([*parts, *map(markdown, [METHOD, *notes])]) + "\n"
