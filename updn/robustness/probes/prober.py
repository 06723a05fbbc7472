"""Probes that need the model itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from updn.data.features.store import FeatureStore
from updn.data.questions.question_types import NO_TYPE
from updn.inference.batches import Examples, RegionSource
from updn.inference.ranking import embed_wordings, predict
from updn.metrics.accuracy import categories, score_table
from updn.metrics.intervals import accuracy_intervals
from updn.metrics.priors import headline
from updn.metrics.references import References
from updn.robustness.probes.keywords import keywords
from updn.robustness.probes.rephrasings import families, rephrasing_figures

SIMILARITY_BINS = 40  # From -1 to 1.
_PAIRS_AT_ONCE = 8192


def question_type_figures(full: float, type_only: float) -> dict[str, float | None]:
    return {"accuracy": type_only, "percent_acc": 100 * type_only / full if full else None, "gap": full - type_only}


def _with(table: pa.Table, column: str, values: Sequence[str]) -> pa.Table:
    return table.set_column(table.column_names.index(column), column, pa.array(values, pa.string()))


class Prober:
    def __init__(self, model: Any, processor: Any, store: FeatureStore, precision: str):
        self.model, self.processor, self.precision = model, processor, precision
        self.regions = RegionSource(store, model.device, model.uses_boxes)

    def examples(self, table: pa.Table) -> Examples:
        return Examples(table, self.processor, self.regions)

    def answer(self, table: pa.Table) -> list[str]:
        return predict(self.model, self.examples(table), self.precision, progress="answering")

    def probe(self, table: pa.Table, answers: list[str]) -> dict[str, Any]:
        """All probes of one split, given the model's answers to it."""
        references = References.of(table)
        scores = references.score(answers)
        openings = ["" if kind == NO_TYPE else kind for kind in table["question_type"].to_pylist()]
        type_only = references.score(self.answer(_with(table, "question", openings)))
        figures = {
            "intervals": accuracy_intervals(table, scores),
            "question_type_only": question_type_figures(100 * float(scores.mean()), 100 * float(type_only.mean())),
            "keyword_similarity": self.keyword_similarity(table),
        }
        images, codes = categories(table["image_id"])
        if len(images) > 1:  # Each image gives way to the next in a random cycle, so none stays.
            cycle = np.random.default_rng(0).permutation(len(images))
            other = np.empty(len(images), dtype=object)
            other[cycle] = np.array(images, dtype=object)[np.roll(cycle, 1)]
            swapped = self.answer(_with(table, "image_id", other[codes].tolist()))
            figures["swapped_images"] = headline(score_table(table, swapped, references))
        return figures

    def rephrasings(self, table: pa.Table, answers: list[str]) -> dict[str, Any]:
        """The figures of a table that has originals and their rephrasings."""
        groups, questions = families(table), table["question"].to_pylist()
        pairs = [(number, originals[0], row) for number, (originals, others) in enumerate(groups) for row in others]
        cosines = self._cosines(table, [(questions[first], questions[second]) for _, first, second in pairs])
        group = np.array([number for number, _, _ in pairs])
        similarity = _distribution(np.bincount(group, cosines) / np.bincount(group))
        return rephrasing_figures(table, answers) | {"similarity": similarity}

    def keyword_similarity(self, table: pa.Table) -> dict[str, Any]:
        texts, codes = categories(table["question"])
        pairs = [(text, keywords(text)) for text in texts]
        usable = np.array([bool(found) for _, found in pairs])
        cosines = np.zeros(len(pairs))
        cosines[usable] = self._cosines(table, [pair for pair in pairs if pair[1]])
        return _distribution(cosines[codes][usable[codes]]) | {"without_keywords": int((~usable[codes]).sum())}

    def _cosines(self, table: pa.Table, pairs: list[tuple[str, str]]) -> np.ndarray:
        """The cosine between the encoder's embeddings of the two texts of each pair."""
        cosines = [np.zeros(0)]
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            texts = [text for pair in pairs[start : start + _PAIRS_AT_ONCE] for text in pair]
            examples = self.examples(_with(table.take([0] * len(texts)), "question", texts))
            embeddings = embed_wordings(self.model, examples, np.arange(examples.wordings), self.precision)
            paired = embeddings.float().cpu()[examples.wording].unflatten(0, (-1, 2))
            cosines.append(torch.cosine_similarity(paired[:, 0], paired[:, 1]).clamp(-1, 1).numpy())
        return np.concatenate(cosines)


def _distribution(values: np.ndarray) -> dict[str, Any]:
    histogram = np.histogram(values, SIMILARITY_BINS, (-1, 1))[0].tolist()
    return {"mean": float(values.mean()) if len(values) else None, "count": len(values), "histogram": histogram}
