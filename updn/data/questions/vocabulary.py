"""The answers and words that a model knows, drawn only from the questions that it trains on."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from updn.errors import UpdnError
from updn.metrics.normalization import normalize_answer
from updn.metrics.references import References


def answer_vocabulary(references: References, size: int | None = None, min_count: int = 1) -> list[str]:
    """The answers that most often lead a question's references, each in its usual spelling."""
    top, forms, usual = references.top_forms, references.forms, references.usual_spellings
    counts = np.bincount(top[top >= 0], minlength=len(forms))
    votes = np.bincount(references.form, minlength=len(forms))
    frequent = np.flatnonzero(counts >= min_count).tolist()
    if not frequent:
        raise UpdnError(
            f"No answer is seen {min_count} times in training, as this recipe asks. Use the default recipe."
        )
    frequent.sort(key=lambda form: (-counts[form], -votes[form], normalize_answer(usual[form]), forms[form]))
    return [usual[form] for form in frequent[:size]]


class SoftTargets:
    """Each question's VQA accuracy for each answer of a vocabulary, kept sparse."""

    def __init__(self, references: References, answers: Sequence[str]):
        self.shape = len(references), len(answers)
        spelled = {answer: place for place, answer in enumerate(answers)}
        index = {references.normalize(answer): place for answer, place in reversed(spelled.items())}
        question, form, score, _ = references.targets
        # A vocabulary from other data may spell one form in two ways.
        forms = zip(references.usual_spellings, references.forms, strict=True)
        answer = np.array([spelled.get(usual, index.get(text, -1)) for usual, text in forms], dtype=np.int64)[form]
        known = answer >= 0
        self.question, self.answer, self.score = (question[known], answer[known], score[known].astype(np.float32))

    def dense(self) -> np.ndarray:
        """(questions, answers)"""
        scores = np.zeros(self.shape, np.float32)
        scores[self.question, self.answer] = self.score
        return scores

    def mean_by(self, groups: np.ndarray) -> np.ndarray:
        """(groups, answers): each answer's mean score among the questions of each group."""
        totals = np.zeros((groups.max() + 1, self.shape[1]), np.float32)
        np.add.at(totals, (groups[self.question], self.answer), self.score)
        return totals / np.maximum(np.bincount(groups), 1)[:, None].astype(np.float32)


def word_vocabulary(questions: Iterable[str], split: Callable[[str], list[str]]) -> list[str]:
    """Every word of `questions`, most frequent first."""
    counts: Counter[str] = Counter()
    for question, count in Counter(questions).items():
        for word in split(question):
            counts[word] += count
    return sorted(counts, key=lambda word: (-counts[word], word))
