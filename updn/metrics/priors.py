"""Training priors, and the three answerers that use nothing else."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from updn.metrics.accuracy import categories, summarize
from updn.metrics.normalization import fold_answer
from updn.metrics.references import References
from updn.metrics.results import BASELINES, Headline, SplitResult

# For each question type, its most frequent answers with their shares, most frequent first.
Priors = dict[str, dict[str, float]]

ANY_TYPE = "*"  # All questions together, for a type that training never saw.
_KEPT = 10


def answer_shares(question_types: Iterable[str], answers: Iterable[str], kept: int | None = _KEPT) -> Priors:
    return _shares(Counter(zip(question_types, answers, strict=True)).items(), kept)


def _shares(pairs: Iterable[tuple[tuple[str, str], int]], kept: int | None) -> Priors:
    counts: dict[str, Counter[str]] = {ANY_TYPE: Counter()}
    for (kind, answer), count in sorted(pairs):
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


def answer_priors(question_types: pa.ChunkedArray, references: References) -> Priors:
    kinds, codes = categories(question_types)
    spellings = ["", *references.usual_spellings]
    pairs, counts = np.unique(codes * len(spellings) + references.top_forms + 1, return_counts=True)
    named = [(kinds[pair // len(spellings)], spellings[pair % len(spellings)]) for pair in pairs.tolist()]
    return _shares(zip(named, counts.tolist(), strict=True), _KEPT)


def control_accuracies(
    question_types: pa.ChunkedArray, references: References, priors: Priors
) -> dict[str, np.ndarray]:
    """Each question's accuracy, from 0 to 1, when it is answered from its type alone.

    `prior` gives the type's most frequent training answer. `inverse_prior` gives the opposite where that is
    yes or no, and otherwise the rarest of the type's ten most frequent. `coin_toss` is the expected accuracy
    of tossing a coin where the prior is yes or no, and following the prior elsewhere.
    """
    kinds, codes = categories(question_types)
    ranked = [list(priors.get(kind, priors[ANY_TYPE])) for kind in kinds]
    opposite = [{"yes": "no", "no": "yes"}.get(fold_answer(answers[0])) for answers in ranked]

    def scores(answers: Sequence[str]) -> np.ndarray:
        return references.score(pa.DictionaryArray.from_arrays(codes, answers))

    prior = scores([answers[0] for answers in ranked])
    inverse = scores([other or answers[-1] for other, answers in zip(opposite, ranked, strict=True)])
    tossed = np.array([other is not None for other in opposite])[codes]
    return dict(zip(BASELINES, (prior, inverse, np.where(tossed, (prior + inverse) / 2, prior)), strict=True))


def control_scores(table: pa.Table, priors: Priors, references: References | None = None) -> dict[str, Headline]:
    controls = control_accuracies(table["question_type"], references or References.of(table), priors).items()
    answer_types = table["answer_type"].dictionary_encode()
    return {name: headline(summarize(values, answer_types)) for name, values in controls}


def headline(entry: SplitResult) -> Headline:
    return {"accuracy": entry["accuracy"], "by_answer_type": entry["by_answer_type"]}
