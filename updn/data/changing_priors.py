"""Split a data set so that its answer priors change from training to test, as VQA-CP's do."""

import json
import logging
import random
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from updn.data.question_types import words_of
from updn.data.split import Split, Splits
from updn.data.tables.finding import UNFINISHED
from updn.data.tables.loading import load_splits
from updn.errors import UpdnError
from updn.metrics.priors import answer_priors
from updn.metrics.results import percent
from updn.metrics.slices import SLICE
from updn.options import SplitOptions, takes
from updn.outputs import check_folder, check_output, replace_files, staging, write_json

logger = logging.getLogger(__name__)

SPLIT_VERSION = 1
_REPORT = "split.json"
_KEEP = 0.2  # Of each answer's and each question type's questions, the share that stays in training.
_UNSEEN_WORDS = 0.05  # Of a group's words, the share that moving it may take out of training altogether.


@takes(SplitOptions)
def split_changing_priors(options: SplitOptions) -> dict[str, Any]:
    """Write `train.jsonl`, `test.jsonl` and a report, `split.json`, which is also returned."""
    data = options.data
    output = Path(options.output).expanduser()
    check_folder(output, "split", _REPORT, options.overwrite, begun=(output / UNFINISHED).is_file())
    for name in "train", "test":
        check_output(output / f"{name}.jsonl", overwrite=True, inputs=[data])
    pooled = _pooled(load_splits(data, options.columns, skip_bad=options.skip_bad), data)
    in_test = _choose_test(pooled, options.test_share, options.seed)
    if not in_test.any():
        raise UpdnError(f"{data} has too few questions, or too few repeated answers, for its priors to be changed.")
    report = {"format_version": SPLIT_VERSION, "seed": options.seed} | _shift(pooled, in_test)
    report["random_split"] = _shift(pooled, np.random.default_rng(options.seed).permutation(in_test))
    with staging(output) as staged:
        _write(pooled.table.filter(~in_test), staged / "train.jsonl")
        _write(pooled.table.filter(in_test), staged / "test.jsonl")
        write_json(staged / _REPORT, report)
        (output / UNFINISHED).touch()
        replace_files(staged, output, _REPORT)
        (output / UNFINISHED).unlink()
    return report


def _pooled(splits: Splits, data: object) -> Split:
    """All questions that have answers, each once."""
    answered = []
    for split in splits.values():
        if split.has_answers:
            answered.append(split)
        else:
            logger.info("Passing over the %s split: it has no answers.", split.name)
    if not answered:
        raise UpdnError(f"{data} has no answers to split by.")
    table = pa.concat_tables([split.table.drop_columns("question_id") for split in answered], promote_options="default")
    all_ids = [value for split in answered for value in split.values("question_id")]
    # `ori` and `rep` may repeat rows of another split.
    rows = {key: row for row, key in enumerate(zip(table["where"].to_pylist(), all_ids, strict=True))}
    ids = [value for _, value in rows]
    if len(set(map(str, ids))) < len(ids) or len(set(map(type, ids))) > 1:
        logger.info("The splits' question ids overlap, so the questions are numbered afresh.")
        ids = list(range(len(ids)))
    return Split("pooled", table.take(list(rows.values())).add_column(1, "question_id", [ids]), answered[0].rule)


class _Remaining:
    """How often each question type, answer or word is in the data, and how often it is still in training."""

    def __init__(self, values: list[list[str]]):
        self.values = values  # Those of each question.
        self.total = self.count(range(len(values)))
        self.left = self.total.copy()

    def count(self, rows: Iterable[int]) -> Counter[str]:
        return Counter(value for row in rows for value in self.values[row])

    def keeps_enough(self, rows: list[int]) -> bool:
        return all(self.left[value] - count >= _KEEP * self.total[value] for value, count in self.count(rows).items())

    def loses_few(self, rows: list[int]) -> bool:
        taken = self.count(rows)
        unseen = sum(self.total[value] for value, count in taken.items() if self.left[value] == count)
        return unseen <= _UNSEEN_WORDS * taken.total()


def _choose_test(split: Split, share: float, seed: int) -> np.ndarray:
    """Move whole (type, answer) groups to the test in random order, as long as training still covers them."""
    kinds = split.values("question_type")
    top = split.references.top_answers
    groups: dict[tuple[str, str], list[int]] = {}
    for row, first in enumerate(split.leaders):  # A rephrasing goes where its original goes.
        groups.setdefault((kinds[first], top[first]), []).append(row)
    order = [groups[key] for key in sorted(groups)]
    random.Random(seed).shuffle(order)

    types = _Remaining([[kind] for kind in kinds])
    answers = _Remaining([[answer] for answer in top])
    words = _Remaining(list(map(words_of, split.values("question"))))
    in_test = np.zeros(len(split), bool)
    room = share * len(split)
    for keep_types in True, False:  # A whole type leaves training only if the test can't be filled otherwise.
        for rows in order:
            if in_test[rows[0]] or len(rows) > room + 0.05 * len(split) or room <= 0:
                continue
            if answers.keeps_enough(rows) and words.loses_few(rows) and (types.keeps_enough(rows) or not keep_types):
                in_test[rows] = True
                room -= len(rows)
                for remaining in types, answers, words:
                    remaining.left.subtract(remaining.count(rows))
    return in_test


def _shift(pooled: Split, in_test: np.ndarray) -> dict[str, Any]:
    """How far the priors moved, and how well training covers the test. Shares are in percent."""
    answers = pooled.references.top_answers
    train = pooled.take(~in_test)
    test = pooled.take(in_test)
    before = answer_priors(train.table["question_type"], answers[~in_test], kept=None)
    after = answer_priors(test.table["question_type"], answers[in_test], kept=None)
    overlap = sum(
        count * min(share, before.get(kind, {}).get(answer, 0))
        for kind, count in Counter(test.values("question_type")).items()
        for answer, share in after[kind].items()
    )
    priors = train.own_priors()
    return {
        "train": len(train),
        "test": len(test),
        "prior_distance": 100 * (1 - overlap / len(test)),  # Total variation within a type, averaged over the test.
        "prior_accuracy_train": percent(replace(train, priors=priors).baselines["prior"]),
        "prior_accuracy_test": percent(replace(test, priors=priors).baselines["prior"]),
        "answers_covered": _covered(answers[in_test], set(answers[~in_test])),
        "words_covered": _covered(_words(test), set(_words(train))),
    }


def _words(split: Split) -> list[str]:
    return words_of(" ".join(split.values("question")))


def _covered(values: Collection[str], known: set[str]) -> float:
    return 100 * sum(value in known for value in values) / max(len(values), 1)


def _write(table: pa.Table, path: Path) -> None:
    kept = [name for name in table.column_names if name != "where" and not name.startswith(SLICE)]
    with path.open("wb") as stream:
        for batch in table.select(kept).to_batches(10_000):
            for row in batch.to_pylist():
                scores = row.pop("scores")
                if scores is not None:
                    row["answers"] = dict(zip(row["answers"], scores, strict=True))
                if row["group"] is None:
                    del row["group"], row["is_rephrasing"]
                stream.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
