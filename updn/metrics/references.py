"""The one scorer. Each distinct spelling is normalised once, and the rest is array arithmetic."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.errors import UpdnError
from updn.metrics.normalization import fold_answer, normalize_answer, tidy
from updn.metrics.results import ANSWER_TYPES
from updn.metrics.rules import RULES, rule_name

Column: TypeAlias = pa.Array | pa.ChunkedArray
Texts: TypeAlias = Sequence[str] | np.ndarray | Column
Normalizer = Callable[[str], str]

_FEWEST = {"voted": 4, "thirds": 3, "any": 0}  # The references with which each kind of credit can reach 1.
_NUMBER = re.compile(r"\d*\.?\d+")


def categories(labels: Texts) -> tuple[list[str], np.ndarray]:
    """The distinct labels, and each item's position among them."""
    column = _whole(labels, pa.string())
    if not pa.types.is_dictionary(column.type):
        column = column.fill_null("").dictionary_encode()
    return column.dictionary.to_pylist(), column.indices.to_numpy().astype(np.int64)


def _whole(values: Iterable[object] | Column, kind: pa.DataType) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values if isinstance(values, pa.Array) else pa.array(values, kind)


class References:
    """The reference answers of many questions.

    Args:
        answers: For each question, a list of answers. Python lists or an Arrow column.
        scores: For questions whose answers come with soft scores, as in LXMERT's files, those scores.
        rule: A row of `RULES`. By default, a question with soft scores gets those, one with four or more references
            the official rule, and any other "any-match".

    Attributes:
        rule: The rule that applies: a row of `RULES`, "soft-scores" or "mixed".
        normalize: Tells which answers are one, for vocabularies, targets and priors.
    """

    def __init__(
        self, answers: Sequence[Sequence[str]] | Column, scores: Column | None = None, rule: str | None = None
    ):
        lists = _whole(answers, pa.list_(pa.string()))
        self.counts = pc.list_value_length(lists).fill_null(0).to_numpy()
        self.question = np.repeat(np.arange(len(lists)), self.counts)  # For each reference, its question
        texts, codes = categories(pc.list_flatten(lists))
        spellings: dict[str, int] = {}
        self.spelling = _numbered(spellings, map(tidy, texts))[codes]  # and its spelling.
        self._spellings = list(spellings)
        self._normalized: dict[Normalizer, tuple[dict[str, int], np.ndarray]] = {}

        self.soft = np.zeros(len(lists), bool)
        self._given = np.zeros(len(self.question))
        if scores is not None and scores.null_count < len(scores):
            self.soft = scores.is_valid().to_numpy(zero_copy_only=False)
            self._given[self.soft[self.question]] = pc.list_flatten(scores).to_numpy()

        rule = rule_name(rule)
        self._kind = RULES[rule].credit if rule else "voted"
        enough = ~self.soft & (self.counts >= _FEWEST[self._kind])
        self._voting = enough & (self._kind == "voted")
        used = {"official": self._voting, "soft-scores": self.soft, "any-match": ~(self._voting | self.soft)}
        self.rule = rule or next((name for name, questions in used.items() if questions.all()), "mixed")
        self.normalize: Normalizer = RULES[self.rule].normalize if self.rule in RULES else fold_answer
        if rule and len(self.question) and not (enough | self.soft).any():
            raise UpdnError(f"The {rule} rule needs {_FEWEST[self._kind]} or more answers to each question.")

    @classmethod
    def of(cls, table: pa.Table, rule: str | None = None) -> "References":
        """The references of a table of questions, under `rule` or else the data set's own."""
        return cls(table["answers"], table["scores"], rule_name(rule, table))

    def __len__(self) -> int:
        return len(self.counts)

    def _under(self, normalize: Normalizer) -> tuple[dict[str, int], np.ndarray]:
        """The numbers of the references' normal forms, and each spelling's."""
        if normalize not in self._normalized:
            forms: dict[str, int] = {}
            self._normalized[normalize] = forms, _numbered(forms, map(normalize, self._spellings))
        return self._normalized[normalize]

    @cached_property
    def forms(self) -> list[str]:
        return list(self._under(self.normalize)[0])

    @cached_property
    def form(self) -> np.ndarray:
        """Each reference's normal form."""
        return self._under(self.normalize)[1][self.spelling]

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.question, values, len(self))

    def _credit(self, question: np.ndarray | slice, matches: np.ndarray, given: np.ndarray) -> np.ndarray:
        """The accuracy of an answer that equals `matches` of a question's references."""
        credit = np.minimum(matches / (3 if self._kind == "thirds" else 1), 1)
        if self._voting.any():
            count = np.maximum(self.counts[question], 1)
            # Each reference is left out in turn: one that matches leaves one match fewer.
            voted = matches * np.clip((matches - 1) / 3, 0, 1) + (count - matches) * np.minimum(matches / 3, 1)
            credit = np.where(self._voting[question], voted / count, credit)
        return np.where(self.soft[question], given, credit)

    def _comparisons(self, literal: bool = True) -> list[tuple[Normalizer, np.ndarray]]:
        """Each way in which answers are compared, with the references that it is for."""
        voting = self._voting[self.question]
        unanimous = np.zeros_like(voting)
        if literal and voting.any():  # The official evaluator does not normalise where all references are the same.
            first = (np.cumsum(self.counts) - self.counts)[self.question]
            unanimous = voting & (self._sum(self.spelling != self.spelling[first]) == 0)[self.question]
        rest = fold_answer if self._kind == "voted" or not literal else self.normalize
        ways = (tidy, unanimous), (normalize_answer, voting & ~unanimous), (rest, ~voting)
        return [(normalize, references) for normalize, references in ways if references.any()]

    @property
    def is_literal(self) -> bool:
        """Whether the rule compares any answers as they are spelled."""
        return self.normalize is tidy or bool(self._voting.any())

    def score(self, predictions: Texts, literal: bool = True) -> np.ndarray:
        """Each prediction's accuracy, from 0 to 1. Unless `literal`, answers are normalised whatever the rule says."""
        if len(predictions) != len(self):
            raise UpdnError(f"Got {len(predictions)} predictions for {len(self)} questions.")
        texts, codes = categories(predictions)
        codes = codes[self.question]
        equal = np.zeros(len(self.question), bool)
        for normalize, references in self._comparisons(literal):
            forms, form = self._under(normalize)
            predicted = np.array([forms.get(normalize(text), -1) for text in texts], np.int32)
            equal |= references & (form[self.spelling] == predicted[codes])
        given = np.zeros(len(self))
        if self.soft.any():
            np.maximum.at(given, self.question, self._given * equal)
        return self._credit(slice(None), self._sum(equal), given)

    def best_scores(self, vocabulary: Iterable[str]) -> np.ndarray:
        """For each question, the accuracy of the best answer in `vocabulary`."""
        vocabulary = list(vocabulary)
        best = np.zeros(len(self))
        for normalize, references in self._comparisons():
            forms, form = self._under(normalize)
            form = form[self.spelling]
            known = references & np.isin(form, [forms.get(normalize(answer), -1) for answer in vocabulary])
            question, _, score, _ = self._tally(form, known)
            np.maximum.at(best, question, score)
        return best

    def _tally(
        self, form: np.ndarray, references: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        base = max(len(self._spellings), 1)
        keys = (self.question * base + form)[references]
        pairs, votes = np.unique(keys, return_counts=True)
        given = np.zeros(len(pairs))
        if self.soft.any():
            np.maximum.at(given, np.searchsorted(pairs, keys), self._given[references])
        question = pairs // base
        return question, pairs % base, self._credit(question, votes, given), votes

    @cached_property
    def targets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each distinct (question, normal form), sorted by question: those two, its score and its votes."""
        return self._tally(self.form, slice(None))

    @cached_property
    def top_forms(self) -> np.ndarray:
        """Each question's most frequent normal form, or -1 if it has no answer. Ties go by the alphabet."""
        top = np.full(len(self), -1)
        if self.counts.max(initial=0) <= 1:
            top[self.question] = self.form
            return top
        question, form, score, votes = self.targets
        alphabet = np.argsort(np.argsort(np.array(self.forms, dtype=object)))
        order = np.lexsort((-alphabet[form], votes, score, question))
        top[question[order]] = form[order]  # The last assignment stays.
        return top

    @cached_property
    def usual_spellings(self) -> list[str]:
        """Each normal form's most frequent spelling, which scores best where references are unanimous."""
        usual = [""] * len(self.forms)
        form_of = self._under(self.normalize)[1]
        for index in np.argsort(-np.bincount(self.spelling), kind="stable")[::-1]:
            usual[form_of[index]] = self._spellings[index]
        return usual


def _numbered(numbers: dict[str, int], keys: Iterable[str]) -> np.ndarray:
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)


def told_answer_types(answers: Sequence[Sequence[str]] | Column, scores: Column | None = None) -> pa.Array:
    """Each question's answer type in VQA's sense, told from the official normal form of its most frequent answer."""

    def kind(form: str, spelling: str) -> int:
        if form in ("yes", "no"):
            return 0
        return 1 if _NUMBER.fullmatch(form) and spelling.lower() != "none" else 2

    references = References(answers, scores)
    references.normalize = normalize_answer
    kinds = np.array([*map(kind, references.forms, references.usual_spellings), 2], np.int8)
    return pa.array(ANSWER_TYPES).take(kinds[references.top_forms])
