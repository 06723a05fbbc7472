"""A table of figures as data, and how it is written for a terminal, for Markdown and for LaTeX."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from updn.text import COCO_MARK, markdown, slug

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",
    "]": "{]}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "*": "{*}",
    "±": r"${\pm}$",
    "Δ": r"$\Delta$",
    COCO_MARK: r"$^\dagger$",
}


def cells(*values: object, digits: int = 1) -> list[str]:
    """A row of a table."""
    forms = {float: f".{digits}f", int: ","}
    return ["" if value is None else format(value, forms.get(type(value), "")) for value in values]


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    baselines: Sequence[Sequence[str]] = ()  # Rows that are set apart, below the others.
    note: str = ""
    kind: str = ""  # Where a report puts it.
    terms: Sequence[str] = ()  # For each heading, the term that explains it in a report.

    def as_text(self, left: int = 1) -> str:
        """The first `left` columns are aligned to the left."""
        return self._tabulated([self.header, *self.rows, *self.baselines], "simple", left)

    def as_markdown(self) -> str:
        rows = [list(map(_markdown_cell, row)) for row in (self.header, *self.rows, *self.baselines)]
        parts = [f"### {markdown(self.title)}", self._tabulated(rows, "pipe", 1), markdown(self.note)]
        return "\n\n".join(filter(None, parts))

    def _tabulated(self, rows: list, form: str, left: int) -> str:
        from tabulate import tabulate

        sides = ["left"] * left + ["right"] * (len(self.header) - left)
        return tabulate(rows, "firstrow", form, colalign=sides, disable_numparse=True, preserve_whitespace=True)

    def as_latex(self, prefix: str, note: str) -> str:
        """It needs only the booktabs package, and is labelled `tab:PREFIX-TITLE`. `note` is for one that has none."""
        caption = _latex(f"{self.title}. {self.note or note}")
        label = slug(f"{prefix} {self.title}").lower().replace("_", "-")
        body = "\\midrule\n".join(map(_latex_rows, filter(None, [self.rows, self.baselines])))
        return (
            "\\begin{table}\n\\centering\\scriptsize\n\\setlength{\\tabcolsep}{3pt}\n"
            f"\\caption{{{caption}}}\n\\label{{tab:{label}}}\n\\smallskip\n"
            f"\\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\n\\toprule\n"
            f"{' & '.join(map(_latex_heading, self.header))} \\\\\n\\midrule\n{body}\\bottomrule\n"
            "\\end{tabular}\n\\end{table}\n"
        )


def _markdown_cell(text: str) -> str:
    """The brackets of an interval make no link, and stay as they are."""
    return re.sub(r"\\\[([-+\d., ]+)\\\](?!\()", r"[\1]", markdown(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in " ".join(text.split()).replace(" ± ", "±"))


def _latex_rows(rows: Sequence[Sequence[str]]) -> str:
    text = "".join(" & ".join(map(_latex, row)) + " \\\\\n" for row in rows)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)


def _latex_heading(text: str) -> str:
    """On several lines, so that a wide table fits the page."""
    lines = list(map(_latex, textwrap.wrap(text, 10, break_long_words=False)))
    return "\\shortstack[r]{" + "\\\\".join(lines) + "}" if len(lines) > 1 else _latex(text)
