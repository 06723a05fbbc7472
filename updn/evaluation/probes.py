"""Probes that show what a model relies on: the question's opening, the photo, the keywords and the wording."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from math import comb
from typing import Any

import numpy as np
import pyarrow as pa

from updn.data.inputs import Images
from updn.data.question_types import NO_TYPE, words_of
from updn.data.split import Split
from updn.inference.answerer import Answerer, Request
from updn.metrics.accuracy import categories, summarize
from updn.metrics.results import SplitResult, percent

SIMILARITY_BINS = 40  # From -1 to 1.
_PAIRS_AT_ONCE = 8192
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


def probe(answerer: Answerer, images: Images, split: Split, answers: Sequence[str]) -> SplitResult:
    """Every probe of one split that this kind of answerer allows, given its answers to the split."""
    scores = split.score(answers)
    figures: SplitResult = {"intervals": split.intervals(scores)}
    if not answerer.live:
        return figures

    def ask(table: pa.Table) -> list[str]:
        return answerer.answer(table, images, Request(top_k=1, progress="probing")).answers

    scored = split.scored
    openings = ["" if kind == NO_TYPE else kind for kind in scored.values("question_type")]
    type_only = scored.score(ask(scored.with_column("question", openings)))
    figures["question_type_only"] = question_type_figures(percent(scores), percent(type_only))

    texts, codes = categories(scored.table["question"])
    pairs = [(text, keywords(text)) for text in texts]
    cosines = _cosines(answerer, pairs)
    if cosines is not None:
        usable = np.array([bool(found) for _, found in pairs])[codes]
        figures["keyword_similarity"] = _distribution(cosines[codes][usable]) | {
            "without_keywords": int((~usable).sum())
        }
    return figures | probe_swapped_photos(split, scores, ask)


def question_type_figures(full: float, type_only: float) -> dict[str, float | None]:
    return {"accuracy": type_only, "percent_acc": 100 * type_only / full if full else None, "gap": full - type_only}


def keywords(question: str) -> str:
    """The words of all of RAKE's phrases, which are those between stop words and punctuation. It may be empty."""
    return " ".join(word for word in re.findall(r"[^\W_]+", question.lower()) if word not in _STOP_WORDS)


def probe_swapped_photos(split: Split, scores: np.ndarray, ask: Callable[[pa.Table], list[str]]) -> SplitResult:
    """The accuracy when each photo is replaced by another of the split, and the lead of `scores` over it."""
    scored = split.scored
    ids = np.array(scored.image_ids, dtype=object)
    if len(ids) == 1:
        return {}
    cycle = np.random.default_rng(0).permutation(len(ids))  # Each gets the next in a cycle, so that none stays.
    ids[cycle] = ids[np.roll(cycle, 1)]
    swapped = scored.score(ask(scored.with_column("image_id", ids[scored.images])))
    return {"swapped_images": split.headline(swapped), "over_swapped": split.difference(swapped, scores)}


def probe_rephrasings(split: Split, answers: Sequence[str], answerer: Answerer | None = None) -> SplitResult:
    """Originals against their rephrasings: accuracy, length, consensus and, given the model, similarity."""
    groups = split.scored.families
    if not groups:
        return {}
    table = split.scored.table
    scores = split.score(answers)
    questions = table["question"].to_pylist()
    figures: dict[str, Any] = {"groups": len(groups)}
    for side, name in enumerate(("ori", "rep")):
        rows = [row for group in groups for row in group[side]]
        lengths = [len(words_of(questions[row])) for row in rows]
        figures[name] = summarize(scores[rows], table["answer_type"].take(rows)) | {
            "mean_length": sum(lengths) / len(rows),
            "lengths": dict(Counter(map(str, sorted(lengths)))),
        }
    by_group = [scores[originals + rephrasings].tolist() for originals, rephrasings in groups]
    sizes = range(1, min(4, max(map(len, by_group))) + 1)
    figures["relative_gain"] = relative_gain(figures["rep"]["accuracy"], figures["ori"]["accuracy"])
    figures["consensus"] = {str(k): consensus(by_group, k) for k in sizes}
    figures["groups_by_size"] = {str(k): sum(len(group) >= k for group in by_group) for k in sizes}

    pairs = [(questions[originals[0]], questions[row]) for originals, rephrasings in groups for row in rephrasings]
    cosines = _cosines(answerer, pairs) if answerer else None
    if cosines is not None:
        counts = [len(rephrasings) for _, rephrasings in groups]
        figures["similarity"] = _distribution(np.bincount(np.repeat(range(len(groups)), counts), cosines) / counts)
    return {"rephrasings": figures}


def relative_gain(model: float, base: float) -> float | None:
    return 100 * (model - base) / base if base else None


def consensus(groups: Sequence[Sequence[float]], k: int) -> float:
    """CS(k) in percent: the chance that k phrasings drawn from a group all score above 0."""
    shares = [comb(sum(score > 0 for score in group), k) / comb(len(group), k) for group in groups if len(group) >= k]
    return 100 * float(np.mean(shares))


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


def _distribution(values: np.ndarray) -> dict[str, Any]:
    histogram = np.histogram(values, SIMILARITY_BINS, (-1, 1))[0].tolist()
    return {"mean": float(values.mean()) if len(values) else None, "count": len(values), "histogram": histogram}
