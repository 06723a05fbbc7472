"""A question's keywords, in their order."""

import re
from collections import Counter
from collections.abc import Sequence
from math import comb
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from updn.data.question_types import NO_TYPE, words_of
from updn.data.rephrasings import families
from updn.inference.answerer import Answerer, Request
from updn.inference.image_sources import Images
from updn.metrics.accuracy import categories, score_table, summarize
from updn.metrics.intervals import accuracy_intervals, paired_interval
from updn.metrics.priors import headline
from updn.metrics.references import References
from updn.metrics.results import Difference, Headline
from updn.training.judging import other_images

# English function words, and the pieces that an apostrophe leaves.
_STOP_WORDS = frozenset(
    """
    a an the this that these those some any each both all few more most other such own same no nor not only
    i me my myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers herself
    it its itself they them their theirs themselves
    what which who whom whose when where why how
    am is are was were be been being do does did doing have has had having
    can could will would shall should may might must
    about above after against at before below between by down during for from in into of off on out over through to
    under until up with
    and as because but if or so than then while
    again further here there just now once too very
    s t d ll m re ve isn aren wasn weren don doesn didn hasn haven hadn couldn won wouldn shouldn mustn
    """.split()  # noqa: SIM905
)


def keywords(question: str) -> str:
    """The words of all of RAKE's phrases, which are those between stop words and punctuation. It may be empty."""
    return " ".join(word for word in re.findall(r"[^\W_]+", question.lower()) if word not in _STOP_WORDS)


def relative_gain(model: float, base: float) -> float | None:
    return 100 * (model - base) / base if base else None


def consensus(groups: Sequence[Sequence[float]], k: int) -> float:
    """CS(k) in percent: the chance that k phrasings drawn from a group all score above 0."""
    shares = [comb(sum(score > 0 for score in group), k) / comb(len(group), k) for group in groups if len(group) >= k]
    return 100 * float(np.mean(shares))


def rephrasing_figures(table: pa.Table, answers: Sequence[str]) -> dict[str, Any]:
    """Accuracy and length of originals against rephrasings, and consensus, in a table that has `families`."""
    groups, scores = families(table), References.of(table).score(answers)
    figures: dict[str, Any] = {"groups": len(groups)}
    for side, name in enumerate(("ori", "rep")):
        rows = [row for group in groups for row in group[side]]
        lengths = Counter(len(words_of(question)) for question in table["question"].take(rows).to_pylist())
        figures[name] = summarize(scores[rows], table["answer_type"].take(rows)) | {
            "mean_length": sum(length * count for length, count in lengths.items()) / len(rows),
            "lengths": {str(length): count for length, count in sorted(lengths.items())},
        }
    scored = [scores[originals + rephrased].tolist() for originals, rephrased in groups]
    sizes = range(1, min(4, max(map(len, scored))) + 1)
    return figures | {
        "relative_gain": relative_gain(figures["rep"]["accuracy"], figures["ori"]["accuracy"]),
        "consensus": {str(k): consensus(scored, k) for k in sizes},
        "groups_by_size": {str(k): sum(len(group) >= k for group in scored) for k in sizes},
    }


SIMILARITY_BINS = 40  # From -1 to 1.
_PAIRS_AT_ONCE = 8192


class TypeOnly(TypedDict):
    accuracy: float
    percent_acc: float | None
    gap: float


class Similarity(TypedDict):
    mean: float | None
    count: int
    histogram: list[int]
    without_keywords: NotRequired[int]


class Probes(TypedDict, total=False):
    intervals: dict
    question_type_only: TypeOnly
    swapped_images: Headline
    over_swapped: Difference
    keyword_similarity: Similarity


def question_type_figures(full: float, type_only: float) -> TypeOnly:
    return {"accuracy": type_only, "percent_acc": 100 * type_only / full if full else None, "gap": full - type_only}


def probe(answerer: Answerer, images: Images, table: pa.Table, answers: Sequence[str]) -> Probes:
    """Every probe of one split that this kind of answerer allows, given its answers to the split."""
    references = References.of(table)
    scores = references.score(answers)
    figures: Probes = {"intervals": accuracy_intervals(table, scores)}
    if not answerer.live:
        return figures

    def answers_with(column: str, values: Sequence[str], label: str) -> list[str]:
        changed = table.set_column(table.column_names.index(column), column, pa.array(values, pa.string()))
        return answerer.answer(changed, images, Request(top_k=1, progress=label)).answers

    openings = ["" if kind == NO_TYPE else kind for kind in table["question_type"].to_pylist()]
    type_only = references.score(answers_with("question", openings, "question type alone"))
    figures["question_type_only"] = question_type_figures(100 * float(scores.mean()), 100 * float(type_only.mean()))
    if similarity := _keyword_similarity(answerer, table):
        figures["keyword_similarity"] = similarity
    ids, codes = categories(table["image_id"])
    if len(ids) > 1:
        other = np.array(ids, dtype=object)[other_images(len(ids))]
        swapped = answers_with("image_id", other[codes].tolist(), "swapped images")
        figures["swapped_images"] = headline(score_table(table, swapped, references))
        figures["over_swapped"] = paired_interval(codes, references.score(swapped), scores)
    return figures


def probe_rephrasings(answerer: Answerer, table: pa.Table, answers: Sequence[str]) -> dict:
    """The figures of a table that has originals and their rephrasings."""
    groups, questions = families(table), table["question"].to_pylist()
    pairs = [(number, originals[0], row) for number, (originals, others) in enumerate(groups) for row in others]
    cosines = _cosines(answerer, [(questions[first], questions[second]) for _, first, second in pairs])
    figures = rephrasing_figures(table, answers)
    if cosines is not None:
        group = np.array([number for number, _, _ in pairs])
        figures["similarity"] = _distribution(np.bincount(group, cosines) / np.bincount(group))
    return figures


def _keyword_similarity(answerer: Answerer, table: pa.Table) -> Similarity | None:
    texts, codes = categories(table["question"])
    pairs = [(text, keywords(text)) for text in texts]
    if (cosines := _cosines(answerer, pairs)) is None:
        return None
    usable = np.array([bool(found) for _, found in pairs])[codes]
    similarity = _distribution(cosines[codes][usable])
    similarity["without_keywords"] = int((~usable).sum())
    return similarity


def _cosines(answerer: Answerer, pairs: list[tuple[str, str]]) -> np.ndarray | None:
    """The cosine between the embeddings of the two texts of each pair, if the model has embeddings."""
    cosines = []
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        embeddings = answerer.embed([text for pair in pairs[start : start + _PAIRS_AT_ONCE] for text in pair])
        if embeddings is None:
            return None
        units = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-8)
        cosines.append((units[::2] * units[1::2]).sum(1).clip(-1, 1))
    return np.concatenate(cosines)


def _distribution(values: np.ndarray) -> Similarity:
    histogram = np.histogram(values, SIMILARITY_BINS, (-1, 1))[0].tolist()
    return {"mean": float(values.mean()) if len(values) else None, "count": len(values), "histogram": histogram}
