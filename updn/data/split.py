"""The questions of one split, and the one way from answers to them to their figures."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from updn.data.question_types import question_types
from updn.errors import UpdnError
from updn.metrics.accuracy import References, Texts, categories, rows_by_label, summarize
from updn.metrics.intervals import accuracy_interval, paired_interval
from updn.metrics.priors import ANY_TYPE, Priors, answer_priors, baseline_scores
from updn.metrics.results import ANSWER_TYPES, Difference, Headline, SplitResult, percent
from updn.metrics.rules import RULES, Rule, own_column
from updn.metrics.slices import Masks, column_slices, head_and_tail
from updn.sources import Columns

HOLDOUT = "holdout"
# What every table of questions has, after the column `where`. The file's other columns follow.
COLUMNS = (
    "question_id", "image_id", "question", "answers", "scores", "question_type", "answer_type", "group", "is_rephrasing"
)  # fmt: skip
Family = tuple[list[int], list[int]]  # The rows of one question's originals, and of its rephrasings.
SLICE_GROUP = "slice:"  # Sets a slice's name apart from an answer type's.
_DATA_TYPE = "data_question_type"  # The column for the data's own types, once a model's have taken their place.


@dataclass(frozen=True, eq=False)
class Split:
    """A model answers all rows of `table`. Every figure is about `scored`: the rows that the rule does not leave out.

    `score` leads from the first to the second. Its scores are from 0 to 1, (questions,) or (seeds, questions).
    """

    name: str
    table: pa.Table
    rule: str | None = None  # A row of `RULES`. None leaves it to each question's references.
    priors: Priors | None = None  # Those of the training questions, for the baselines.
    chosen_slices: Masks | None = None  # In place of the slices that the table has by itself.
    columns: Columns | None = None  # What --column said, which holds for its predictions and slices too.
    numbered: int = 0  # If the file's rows have no ids, how many it has. They then count from 0.
    skipped: int = 0  # Bad rows that were left out.
    types_given: bool = False  # Whether the question types are the file's own.
    trainable: bool = False  # Whether it is the training split, or else all that the user named.
    source: str = ""  # The data set that it is from, where a run has several.
    passed_over: str = ""  # Files beside it that were not read, since their names give no split.

    def __len__(self) -> int:
        return len(self.table)

    def values(self, column: str) -> list[Any]:
        return self.table[column].to_pylist()

    @property
    def has_answers(self) -> bool:
        return bool(self.table["answers"][0].as_py()) or self.table["scores"][0].is_valid

    @cached_property
    def hash(self) -> str:
        return fingerprint(self.table)

    @cached_property
    def references(self) -> References:
        return References(self.table["answers"], self.table["scores"], self.rule)

    @cached_property
    def images(self) -> np.ndarray:
        """Each question's image, as a number from 0 up."""
        return categories(self.table["image_id"])[1]

    @property
    def image_ids(self) -> list[str]:
        """The distinct images, in the order of those numbers."""
        return self.table["image_id"].unique().to_pylist()

    def take(self, rows: np.ndarray) -> "Split":
        """Some of the questions, given as row numbers or as a mask."""
        rows = np.arange(len(self))[rows]
        if np.array_equal(rows, np.arange(len(self))):
            return self
        slices = self.chosen_slices and {name: mask[rows] for name, mask in self.chosen_slices.items()}
        return replace(self, table=self.table.take(rows), chosen_slices=slices)

    def with_column(self, name: str, values: Texts) -> pa.Table:
        """The table, with other values in one column."""
        return self.table.set_column(self.table.column_names.index(name), name, pa.array(values, pa.string()))

    def typed_by(self, openings: Collection[str]) -> "Split":
        """With the question types that a model knows, unless the file has its own."""
        if self.types_given:
            return self
        table = self.with_column("question_type", question_types(self.table["question"], set(openings) - {ANY_TYPE}))
        return replace(self, table=table.append_column(_DATA_TYPE, self.table["question_type"]))

    def asks_as(self, other: "Split") -> bool:
        """Whether both have the same questions about the same images, whatever their references and their order."""
        columns = ["question_id", "image_id", "question"]
        ours = self.table.select(columns).sort_by("question_id")
        return ours.equals(other.table.select(columns).sort_by("question_id"))

    @property
    def benchmark(self) -> Rule:
        """The rule's row. Without a rule, one that leaves out no question and reports no slice."""
        return RULES[self.rule or "official"]

    @cached_property
    def counted(self) -> np.ndarray:
        """The rows that the rule scores."""
        leaves_out = self.benchmark.leaves_out
        column = leaves_out and own_column(self.table, leaves_out[0])
        if not (leaves_out and column):
            return np.arange(len(self))
        spellings = ["true", "1"] if leaves_out[1] == "true" else ["false", "0"]
        return np.flatnonzero(~pc.is_in(pc.utf8_lower(self.table[column]), pa.array(spellings)).to_numpy())

    @cached_property
    def scored(self) -> "Split":
        if not len(self.counted):
            raise UpdnError(f"The scoring rule leaves out every question of the {self.name} split.")
        return self.take(self.counted)

    @cached_property
    def slices(self) -> Masks:
        """For each slice, which rows are in it. Head and tail depend on the data alone, whatever model answers it."""
        if self.chosen_slices is not None:
            return self.chosen_slices
        masks = {}
        if "tail" not in self.benchmark.reports:  # GQA-OOD's files are what this construction left.
            table = self.scored.table
            types = _DATA_TYPE if _DATA_TYPE in table.column_names else "question_type"
            groups = table[own_column(table, "local_group") or types]
            for name, mask in head_and_tail(groups, self.scored.references).items():
                masks[name] = np.bincount(self.counted[mask], minlength=len(self)) > 0
        return masks | column_slices(self.table)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The places among the scores of "" (all questions), of each answer type and of each slice."""
        by_type = rows_by_label(self.scored.table["answer_type"])
        groups = {"": np.arange(len(self.counted))} | {name: by_type[name] for name in ANSWER_TYPES if name in by_type}
        for name, mask in self.slices.items():
            if mask[self.counted].any():
                groups[SLICE_GROUP + name] = np.flatnonzero(mask[self.counted])
        return groups

    @cached_property
    def _rephrased(self) -> list[Family]:
        """Rows of one image that share a `group` are one question, in several wordings."""
        groups: dict[tuple[str, str], Family] = {}
        if self.table["group"].null_count < len(self):
            columns = map(self.values, ["image_id", "group", "is_rephrasing"])
            for row, (image, group, rephrased) in enumerate(zip(*columns, strict=True)):
                if group is not None:
                    originals, rephrasings = groups.setdefault((image, group), ([], []))
                    (rephrasings if rephrased else originals).append(row)
        return list(groups.values())

    @property
    def families(self) -> list[Family]:
        """The questions that have both an original and a rephrasing."""
        return list(filter(all, self._rephrased))

    @property
    def leaders(self) -> np.ndarray:
        """For each row, its group's first original, or else first row. A row in no group leads itself."""
        leader = np.arange(len(self))
        for originals, rephrasings in self._rephrased:
            leader[originals + rephrasings] = (originals + rephrasings)[0]
        return leader

    def score(self, answers: Texts, literal: bool = True) -> np.ndarray:
        """The score of each question that counts, from an answer to each row."""
        assert len(answers) == len(self)
        return self.scored.references.score(pa.array(answers, pa.string()).take(self.counted), literal)

    def own_priors(self) -> Priors:
        """What a model learns from the question types alone, if it trains on this split."""
        return answer_priors(self.table["question_type"], self.references.top_answers)

    @cached_property
    def baselines(self) -> dict[str, np.ndarray]:
        """The scores of the answerers that know only the priors."""
        scored = self.scored
        return baseline_scores(scored.table["question_type"], scored.references, self.priors) if self.priors else {}

    def headline(self, scores: np.ndarray) -> Headline:
        by_type = {name: percent(scores[self.groups[name]]) for name in sorted(ANSWER_TYPES) if name in self.groups}
        return {"accuracy": percent(scores), "by_answer_type": by_type}

    def interval(self, scores: np.ndarray, group: str) -> list[float]:
        rows = self.groups[group]
        return accuracy_interval(self.scored.images[rows], np.atleast_2d(scores)[:, rows].mean(0))

    def difference(self, a: np.ndarray, b: np.ndarray, group: str = "") -> Difference:
        """The accuracy of `b` minus that of `a`."""
        rows = self.groups[group]
        return paired_interval(self.scored.images[rows], a[..., rows], b[..., rows])

    def intervals(self, scores: np.ndarray) -> dict[str, Any]:
        """Overall, and by answer and question type."""
        images = self.scored.images
        intervals: dict[str, Any] = {"accuracy": accuracy_interval(images, scores)}
        for column in "answer_type", "question_type":
            groups = rows_by_label(self.scored.table[column]).items()
            intervals[f"by_{column}"] = {name: accuracy_interval(images[rows], scores[rows]) for name, rows in groups}
        return intervals

    def result(self, answers: Texts, vocabulary: Iterable[str] | None = None) -> SplitResult:
        """The figures of an answer to each row. `vocabulary` is all that the model can answer."""
        table = self.scored.table
        references = self.scored.references
        scores = self.score(answers)
        result = summarize(scores, table["answer_type"], table["question_type"])
        result["rule"] = references.rule
        if references.is_literal:
            result["normalized_accuracy"] = percent(self.score(answers, literal=False))
        if vocabulary is not None:
            result["reachable"] = percent(references.best_scores(vocabulary))
        if self.baselines:
            result["controls"] = {name: self.headline(values) for name, values in self.baselines.items()}
        slices = {
            name.removeprefix(SLICE_GROUP): summarize(scores[rows], table["answer_type"].take(rows))
            for name, rows in self.groups.items()
            if name.startswith(SLICE_GROUP)
        }
        if slices:
            result["slices"] = slices
        if self.benchmark.overall:
            result["benchmark"] = self.benchmark.figures(result)
        if len(scores) < len(self):
            result["left_out"] = len(self) - len(scores)
        if self.skipped:
            result["skipped"] = self.skipped
        return result


Splits = dict[str, Split]


def with_fields(splits: Splits, **fields: Any) -> Splits:
    return {name: replace(split, **fields) for name, split in splits.items()}


def joined(splits: Splits) -> Split:
    """`ori` and then `rep`, as one split. Their ids may collide, so it has none."""
    parts = [splits[name].table.drop_columns("question_id") for name in ("ori", "rep")]
    return Split("rephrasings", pa.concat_tables(parts, promote_options="default"), splits["rep"].rule)


def fingerprint(table: pa.Table, columns: Collection[str] = COLUMNS) -> str:
    """A hash of a split's content, whichever file it was read from. Runs record it, so it must not change."""
    digest = xxhash.xxh3_64()
    for name in columns:
        column = table[name].combine_chunks()
        nested = pa.types.is_list(column.type)
        for values in (pc.list_value_length(column), column.flatten()) if nested else (column,):
            texts = values.cast(pa.large_string()).fill_null("\1")
            whole = pa.LargeListArray.from_arrays([0, len(texts)], texts)
            digest.update(pc.binary_join(whole, pa.scalar("\0", pa.large_string()))[0].as_buffer())
    return digest.hexdigest()
