"""Probes that ask the model again: with less of the question, with other images, and for its embeddings."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from updn.data.questions.families import families
from updn.data.questions.question_types import NO_TYPE
from updn.inference.answerer import Answerer, Request
from updn.inference.images import Images
from updn.metrics.accuracy import categories, score_table
from updn.metrics.intervals import accuracy_intervals, paired_interval
from updn.metrics.priors import headline
from updn.metrics.references import References
from updn.metrics.results import Difference, Headline
from updn.robustness.probes.keywords import keywords
from updn.robustness.probes.rephrasings import rephrasing_figures
from updn.training.judging import other_images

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
