"""Training priors, and the three answerers that use nothing else."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from updn.metrics.accuracy import References, categories
from updn.metrics.normalization import fold_answer
from updn.metrics.results import BASELINES

# For each question type, its most frequent answers with their shares, most frequent first.
Priors = dict[str, dict[str, float]]

ANY_TYPE = "*"  # All questions together, for a type that training never saw.


def answer_priors(question_types: pa.ChunkedArray, answers: Iterable[str], kept: int | None = 10) -> Priors:
    """From each question's type and its most frequent answer."""
    counts: dict[str, Counter[str]] = {ANY_TYPE: Counter()}
    for (kind, answer), count in sorted(Counter(zip(question_types.to_pylist(), answers, strict=True)).items()):
        counts.setdefault(kind, Counter())[answer] += count
        counts[ANY_TYPE][answer] += count
    return {
        kind: {answer: count / counter.total() for answer, count in counter.most_common(kept)}
        for kind, counter in counts.items()
    }


def baseline_scores(question_types: pa.ChunkedArray, references: References, priors: Priors) -> dict[str, np.ndarray]:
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
