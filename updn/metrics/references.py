"""The one scorer. Each distinct spelling is normalised once, and the rest is array arithmetic."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.errors import UpdnError
from updn.metrics.normalization import normalize_answer, tidy

ANSWER_TYPES = ("yes/no", "number", "other")
_FEWEST_FOR_VOTING = 4
_NUMBER = re.compile(r"\d*\.?\d+")


class References:
    """The reference answers of many questions.

    Args:
        answers: For each question, a list of answers. Python lists or an Arrow column.
        scores: For questions whose answers come with soft scores, as in LXMERT's files, those scores.
    """

    def __init__(self, answers: Any, scores: Any = None):
        lists = _column(answers)
        self.counts = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
        self.question = np.repeat(np.arange(len(lists)), self.counts)  # For each reference, its question,
        encoded = pc.list_flatten(lists).dictionary_encode()
        self._spellings: dict[str, int] = {}
        self._forms: dict[str, int] = {}
        spelling, form = self._codes(encoded.dictionary.to_pylist(), grow=True)
        self.spelling = spelling[encoded.indices.to_numpy()]  # its spelling
        self.form = form[encoded.indices.to_numpy()]  # and its normal form.
        self.forms = list(self._forms)

        self.soft = np.zeros(len(lists), bool)
        self._given = np.zeros(len(self.question))
        if scores is not None and scores.null_count < len(scores):
            self.soft = scores.is_valid().to_numpy(zero_copy_only=False)
            self._given[self.soft[self.question]] = pc.list_flatten(scores).to_numpy()
        self._voting = ~self.soft & (self.counts >= _FEWEST_FOR_VOTING)

    @classmethod
    def of(cls, table: Any) -> "References":
        """The references of a table of questions."""
        return cls(table["answers"], table["scores"])

    def __len__(self) -> int:
        return len(self.counts)

    def _codes(self, texts: Sequence[str], grow: bool) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these texts' spellings and normal forms; -1 for any that no reference has."""

        def codes(table: dict[str, int], keys: Any) -> np.ndarray:
            found = [table.setdefault(key, len(table)) if grow else table.get(key, -1) for key in keys]
            return np.array(found, dtype=np.int64)

        return codes(self._spellings, map(tidy, texts)), codes(self._forms, map(normalize_answer, texts))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.question, values, len(self))

    def _credit(self, question: Any, matches: np.ndarray, given: np.ndarray) -> np.ndarray:
        """The accuracy of an answer that equals `matches` of a question's references."""
        count = np.maximum(self.counts[question], 1)
        # Each reference is left out in turn: one that matches leaves one match fewer.
        voted = matches * np.clip((matches - 1) / 3, 0, 1) + (count - matches) * np.minimum(matches / 3, 1)
        unvoted = np.where(self.soft[question], given, matches > 0)
        return np.where(self._voting[question], voted / count, unvoted)

    @cached_property
    def _literal(self) -> np.ndarray:
        """For each reference, whether its question's references are unanimous, and so are not normalised."""
        first = (np.cumsum(self.counts) - self.counts)[self.question]
        return (self._voting & (self._sum(self.spelling != self.spelling[first]) == 0))[self.question]

    def score(self, predictions: Sequence[str]) -> np.ndarray:
        """Each prediction's VQA accuracy, from 0 to 1."""
        if len(predictions) != len(self):
            raise UpdnError(f"Got {len(predictions)} predictions for {len(self)} questions.")
        encoded = pa.array(predictions, pa.string()).dictionary_encode()
        mine = encoded.indices.to_numpy()[self.question]
        spelling, form = self._codes(encoded.dictionary.to_pylist(), grow=False)
        equal = np.where(self._literal, self.spelling == spelling[mine], self.form == form[mine])
        given = np.zeros(len(self))
        if self.soft.any():
            np.maximum.at(given, self.question, self._given * equal)
        return self._credit(slice(None), self._sum(equal), given)

    @property
    def rule(self) -> str:
        """Which rule applies: "official", "any-match" (under four references), "soft-scores" or "mixed"."""
        used = {"official": self._voting, "soft-scores": self.soft, "any-match": ~(self._voting | self.soft)}
        return next((name for name, questions in used.items() if questions.all()), "mixed")

    @cached_property
    def targets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each distinct (question, normal form), sorted by question: those two, its score and its votes."""
        base = max(len(self.forms), 1)
        pairs, inverse, votes = np.unique(self.question * base + self.form, return_inverse=True, return_counts=True)
        given = np.zeros(len(pairs))
        if self.soft.any():
            np.maximum.at(given, inverse, self._given)
        return pairs // base, pairs % base, self._credit(pairs // base, votes, given), votes

    @cached_property
    def top_forms(self) -> np.ndarray:
        """Each question's most frequent normal form, or -1 if it has no answer. Ties go by the alphabet."""
        question, form, score, votes = self.targets
        alphabet = np.argsort(np.argsort(np.array(self.forms, dtype=object)))
        order = np.lexsort((-alphabet[form], votes, score, question))
        top = np.full(len(self), -1)
        top[question[order]] = form[order]  # The last assignment stays.
        return top

    @cached_property
    def usual_spellings(self) -> list[str]:
        """Each normal form's most frequent spelling, which scores best where references are unanimous."""
        spellings, usual = list(self._spellings), [""] * len(self.forms)
        form_of = np.zeros(len(spellings), np.int64)
        form_of[self.spelling] = self.form
        for index in np.argsort(-np.bincount(self.spelling), kind="stable")[::-1]:
            usual[form_of[index]] = spellings[index]
        return usual

    def answer_types(self) -> list[str | None]:
        """Each question's answer type, told from its most frequent answer."""

        def kind(form: str, spelling: str) -> str:
            number = _NUMBER.fullmatch(form) and spelling.lower() != "none"
            return "yes/no" if form in ("yes", "no") else "number" if number else "other"

        kinds = [*map(kind, self.forms, self.usual_spellings), None]
        return [kinds[form] for form in self.top_forms.tolist()]


def _column(answers: Any) -> Any:
    if isinstance(answers, pa.ChunkedArray):
        return answers.combine_chunks()
    return answers if isinstance(answers, pa.Array) else pa.array(answers, pa.list_(pa.string()))
