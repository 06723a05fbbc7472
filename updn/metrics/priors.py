"""Training priors, and the three answerers that use nothing else."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from updn.metrics.accuracy import categories, summarize
from updn.metrics.normalization import normalize_answer
from updn.metrics.references import References

# For each question type, its most frequent answers with their shares, most frequent first.
Priors = dict[str, dict[str, float]]

ANY_TYPE = "*"  # All questions together, for a type that training never saw.
_KEPT = 10


def answer_shares(question_types: Iterable[str], answers: Iterable[str], kept: int | None = _KEPT) -> Priors:
    counts: dict[str, Counter[str]] = {ANY_TYPE: Counter()}
    for (kind, answer), count in sorted(Counter(zip(question_types, answers, strict=True)).items()):
        counts.setdefault(kind, Counter())[answer] += count
        counts[ANY_TYPE][answer] += count
    return {
        kind: {answer: count / counter.total() for answer, count in counter.most_common(kept)}
        for kind, counter in counts.items()
    }


def top_answers(references: References) -> list[str]:
    """Each question's most frequent answer, in its usual spelling."""
    spellings = [*references.usual_spellings, ""]
    return [spellings[form] for form in references.top_forms.tolist()]


def answer_priors(table: Any) -> Priors:
    return answer_shares(table["question_type"].to_pylist(), top_answers(References.of(table)))


def control_scores(table: Any, priors: Priors, references: References | None = None) -> dict[str, Any]:
    """The accuracy of answering from the question type alone.

    `prior` gives the type's most frequent training answer. `inverse_prior` gives the opposite where that is
    yes or no, and otherwise the rarest of the type's ten most frequent. `coin_toss` is the expected accuracy
    of tossing a coin where the prior is yes or no, and following the prior elsewhere.
    """
    references = references or References.of(table)
    kinds, codes = categories(table["question_type"])
    ranked = [list(priors.get(kind, priors[ANY_TYPE])) for kind in kinds]
    opposite = [{"yes": "no", "no": "yes"}.get(normalize_answer(answers[0])) for answers in ranked]

    def scores(answers: Sequence[str]) -> np.ndarray:
        return references.score(np.array(answers, dtype=object)[codes].tolist())

    prior = scores([answers[0] for answers in ranked])
    inverse = scores([other or answers[-1] for other, answers in zip(opposite, ranked, strict=True)])
    tossed = np.array([other is not None for other in opposite])[codes]
    controls = {"prior": prior, "inverse_prior": inverse, "coin_toss": np.where(tossed, (prior + inverse) / 2, prior)}
    return {name: headline(summarize(values, table["answer_type"])) for name, values in controls.items()}


def headline(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: entry[name] for name in ("accuracy", "by_answer_type")}
