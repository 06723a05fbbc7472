"""VQA accuracy. Each distinct spelling is normalised once, and the rest is array arithmetic."""

import re
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.errors import UpdnError
from updn.metrics.normalization import fold_answer, normalize_answer, tidy
from updn.metrics.results import ANSWER_TYPES, SplitResult, percent
from updn.metrics.rules import RULES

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


def rows_by_label(labels: Texts) -> dict[str, np.ndarray]:
    """The rows of each distinct label, in the order in which the labels first appear."""
    names, codes = categories(labels)
    starts = np.cumsum(np.bincount(codes))
    return dict(zip(names, np.split(np.argsort(codes, kind="stable"), starts), strict=False))


def _whole(values: Iterable[object] | Column, kind: pa.DataType) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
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
        self._spellings, spelling = categories(list(map(tidy, texts)))
        self.spelling = spelling[codes]  # and its spelling.
        self._normalized: dict[Normalizer, tuple[list[str], np.ndarray]] = {}

        self.soft = np.zeros(len(lists), bool)
        self._given = np.zeros(len(self.question))
        if scores is not None and scores.null_count < len(scores):
            self.soft = scores.is_valid().to_numpy(zero_copy_only=False)
            self._given[self.soft[self.question]] = pc.list_flatten(scores).to_numpy()

        self._kind = RULES[rule].credit if rule else "voted"
        enough = ~self.soft & (self.counts >= _FEWEST[self._kind])
        self._voting = enough & (self._kind == "voted")
        used = {"official": self._voting, "soft-scores": self.soft, "any-match": ~(self._voting | self.soft)}
        self.rule = rule or next((name for name, questions in used.items() if questions.all()), "mixed")
        self.normalize: Normalizer = RULES[self.rule].normalize if self.rule in RULES else fold_answer
        if rule and len(self.question) and not (enough | self.soft).any():
            raise UpdnError(f"The {rule} rule needs {_FEWEST[self._kind]} or more answers to each question.")

    def __len__(self) -> int:
        return len(self.counts)

    def _under(self, normalize: Normalizer) -> tuple[list[str], np.ndarray]:
        """The distinct normal forms, and each spelling's position among them."""
        if normalize not in self._normalized:
            self._normalized[normalize] = categories(list(map(normalize, self._spellings)))
        return self._normalized[normalize]

    @property
    def forms(self) -> list[str]:
        return self._under(self.normalize)[0]

    @property
    def form(self) -> np.ndarray:
        """Each reference's normal form."""
        return self._under(self.normalize)[1][self.spelling]

    def _comparisons(self, literal: bool) -> list[tuple[Normalizer, np.ndarray]]:
        """Each way in which answers are compared, with the references that it is for."""
        voting = self._voting[self.question]
        unanimous = np.zeros_like(voting)
        if literal:  # The official evaluator does not normalise where all references are the same.
            first = (np.cumsum(self.counts) - self.counts)[self.question]
            dissent = np.bincount(self.question, self.spelling != self.spelling[first])
            unanimous = voting & (dissent[self.question] == 0)
        rest = fold_answer if self._kind == "voted" or not literal else self.normalize
        ways = (tidy, unanimous), (normalize_answer, voting & ~unanimous), (rest, ~voting)
        return [(normalize, references) for normalize, references in ways if references.any()]

    @property
    def is_literal(self) -> bool:
        """Whether the rule compares any answers as they are spelled."""
        return self.normalize is tidy or bool(self._voting.any())

    def score(self, predictions: Texts, literal: bool = True) -> np.ndarray:
        """Each prediction's accuracy, from 0 to 1. Unless `literal`, answers are normalised whatever the rule says."""
        texts, codes = categories(predictions)
        return self._best(texts, lambda form, predicted: form == predicted[codes[self.question]], literal)

    def best_scores(self, vocabulary: Iterable[str]) -> np.ndarray:
        """For each question, the accuracy of the best answer in `vocabulary`."""
        return self._best(list(vocabulary), np.isin, literal=True)

    def _best(self, answers: list[str], matches: Callable[..., np.ndarray], literal: bool) -> np.ndarray:
        """`matches` gets the normal forms of the references and of `answers`, and tells which references are met."""
        best = np.zeros(len(self))
        for normalize, references in self._comparisons(literal):
            forms, form_of = self._under(normalize)
            form = form_of[self.spelling]
            _, codes = categories([*forms, *map(normalize, answers)])  # The forms come first, so keep their numbers.
            question, _, score, _ = self._tally(form, references & matches(form, codes[len(forms) :]))
            np.maximum.at(best, question, score)
        return best

    def _tally(self, form: np.ndarray, references: np.ndarray | slice) -> tuple[np.ndarray, ...]:
        """For each distinct (question, normal form) of some references, sorted: those two, its score and its votes."""
        base = max(len(self._spellings), 1)
        keys = (self.question * base + form)[references]
        pairs, pair, votes = np.unique(keys, return_inverse=True, return_counts=True)
        question = pairs // base
        given = np.zeros(len(pairs))
        np.maximum.at(given, pair, self._given[references])
        count = self.counts[question]
        # Each reference is left out in turn: one that matches leaves one match fewer.
        voted = votes * np.minimum((votes - 1) / 3, 1) + (count - votes) * np.minimum(votes / 3, 1)
        plain = np.minimum(votes / (3 if self._kind == "thirds" else 1), 1)
        score = np.select([self.soft[question], self._voting[question]], [given, voted / count], plain)
        return question, pairs % base, score, votes

    @cached_property
    def targets(self) -> tuple[np.ndarray, ...]:
        """The tally of all references."""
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
    def top_answers(self) -> np.ndarray:
        """Each question's most frequent answer, in its usual spelling."""
        return np.array([*self.usual_spellings, ""], object)[self.top_forms]

    @cached_property
    def usual_spellings(self) -> list[str]:
        """Each normal form's most frequent spelling, which scores best where references are unanimous."""
        forms, form_of = self._under(self.normalize)
        usual = [""] * len(forms)
        for index in np.argsort(-np.bincount(self.spelling), kind="stable")[::-1]:
            usual[form_of[index]] = self._spellings[index]
        return usual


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


def question_accuracy(prediction: str, references: Sequence[str]) -> float:
    """One answer's VQA accuracy, from 0 to 1."""
    validate_answers([prediction], [references])
    return float(References([references]).score([prediction])[0])


def vqa_accuracy(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    answer_types: Sequence[str] | None = None,
    question_types: Sequence[str] | None = None,
) -> SplitResult:
    """Accuracy in percent, overall and by type. Answer types are told from the references if not given."""
    validate_answers(predictions, references)
    prepared = References(list(references))
    for name, types in ("answer_types", answer_types), ("question_types", question_types):
        if types is not None and len(types) != len(predictions):
            raise UpdnError(f"Got {len(types)} {name} for {len(predictions)} predictions.")
    kinds = told_answer_types(list(references)) if answer_types is None else answer_types
    return summarize(prepared.score(predictions), kinds, question_types) | {"rule": prepared.rule}


def summarize(scores: np.ndarray, answer_types: Texts, question_types: Texts | None = None) -> SplitResult:
    entry: SplitResult = {"accuracy": percent(scores), "count": len(scores)}
    entry["by_answer_type"], entry["count_by_answer_type"] = _by_label(scores, answer_types)
    if question_types is not None:
        entry["by_question_type"], entry["count_by_question_type"] = _by_label(scores, question_types)
    return entry


def _by_label(scores: np.ndarray, labels: Texts) -> tuple[dict[str, float], dict[str, int]]:
    groups = sorted(rows_by_label(labels).items())
    return {name: percent(scores[rows]) for name, rows in groups}, {name: len(rows) for name, rows in groups}


def validate_answers(predictions: Any, references: Any) -> None:
    sized = all(isinstance(rows, Sized) and not isinstance(rows, str) for rows in (predictions, references))
    if not sized or not len(predictions) or len(predictions) != len(references):
        raise UpdnError("Pass a list of predictions, and one list of reference answers for each.")
    for row, (prediction, answers) in enumerate(zip(predictions, references, strict=True), 1):
        if not isinstance(prediction, str):
            raise UpdnError(f"Prediction {row} must be text, not {prediction!r}.")
        listed = isinstance(answers, list | tuple | np.ndarray)
        if not listed or not len(answers) or not all(map(str.__instancecheck__, answers)):
            raise UpdnError(f"The references of question {row} must be a list of one or more strings.")
