"""The scoring rules, one row each. Nothing heavy is imported, so that `--help` can list them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from updn.errors import unknown
from updn.metrics.normalization import fold_answer, normalize_answer, tidy
from updn.metrics.results import SplitResult

if TYPE_CHECKING:
    import pyarrow as pa

OWN = "own_"  # Starts the name of a table's column that is kept from the user's file.
VQA_VS_SETS = ("QT", "KW", "KWP", "QT+KW", "KO", "KOP", "QT+KO", "KW+KO", "QT+KW+KO")


@dataclass(frozen=True)
class Rule:
    meaning: str
    credit: Literal["voted", "thirds", "any"]  # The official average, min(votes / 3, 1), or 1 for any vote.
    normalize: Callable[[str], str]
    leaves_out: tuple[str, str] | None = None  # A column of the file, and its value for the questions not scored.
    overall: str | None = None  # What a benchmark calls the accuracy on all of its questions,
    reports: tuple[str, ...] = ()  # the slices that it reports beside that,
    rest: str | None = None  # the one of them that holds the questions in no other,
    mean: str | None = None  # and what it calls their unweighted mean.

    def reported(self, slices: Mapping[str, object]) -> dict[str, str]:
        """For each slice that the benchmark reports and `slices` has, its name there."""
        names = {plain_name(name): name for name in slices}
        return {wanted: names[plain_name(wanted)] for wanted in self.reports if plain_name(wanted) in names}

    def figures(self, result: SplitResult) -> dict[str, float]:
        """What the benchmark reports, from a split's result."""
        slices = result.get("slices", {})
        figures = {wanted: slices[name]["accuracy"] for wanted, name in self.reported(slices).items()}
        if self.mean and len(figures) == len(self.reports):
            figures[self.mean] = sum(figures.values()) / len(figures)
        return {str(self.overall): result["accuracy"]} | figures


_THIRDS = "min(votes / 3, 1), for answers as spelled"
_BALANCED = "the answer as spelled, on balanced questions"
RULES = {
    "official": Rule("the official VQA evaluator's", "voted", normalize_answer),
    "any-match": Rule("any reference counts in full", "any", fold_answer),
    "exact": Rule("any reference counts in full, as spelled", "any", tidy),
    "vqa-ce": Rule(
        "the official VQA evaluator's", "voted", normalize_answer,
        overall="overall", reports=("counterexamples", "easy", "hard"), rest="easy",
    ),
    "vqa-vs": Rule(_THIRDS, "thirds", tidy, overall="IID", reports=VQA_VS_SETS, mean="OOD mean"),
    "gqa": Rule(_BALANCED, "any", tidy, ("isBalanced", "false"), "overall", ("open", "binary")),
    "gqa-ood": Rule(_BALANCED, "any", tidy, ("isBalanced", "false"), "overall", ("head", "tail", "open", "binary")),
    "a-okvqa": Rule(
        f"{_THIRDS}, without the difficult questions", "thirds", tidy, ("difficult_direct_answer", "true"),
        overall="direct answer",
    ),
}  # fmt: skip
MEANINGS = {name: rule.meaning for name, rule in RULES.items()} | {
    "soft-scores": "the file's own scores count",
    "mixed": "it differs by question",
}


@lru_cache(1024)
def plain_name(name: str) -> str:
    """A name without the case, spaces and marks that people vary."""
    return re.sub(r"[\s_+\-\ufeff\u200b]", "", str(name)).lower()


def rule_name(name: str | None) -> str | None:
    """A rule's name as `RULES` spells it."""
    if name is None:
        return None
    for known in RULES:
        if plain_name(known) == plain_name(name):
            return known
    raise unknown("rule", name, RULES)


def own_column(table: "pa.Table", name: str) -> str | None:
    """What the table calls a column of the user's file."""
    return next((column for column in table.column_names if plain_name(column) == plain_name(OWN + name)), None)
