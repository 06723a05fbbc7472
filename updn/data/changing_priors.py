"""Split a data set so that its answer priors change from training to test, as VQA-CP's do."""

import json
import logging
import random
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from updn.data.question_types import words_of
from updn.data.rephrasings import leaders
from updn.data.split import Split
from updn.data.tables.finding import UNFINISHED
from updn.data.tables.loading import load_splits
from updn.errors import UpdnError
from updn.metrics.priors import answer_shares, top_answers
from updn.metrics.slices import SLICE
from updn.outputs import check_folder, check_output, replace_files, write_json

logger = logging.getLogger(__name__)

SPLIT_VERSION = 1
_REPORT = "split.json"
_KEEP = 0.2  # Of each answer's and each question type's questions, the share that stays in training.
_UNSEEN_WORDS = 0.05  # Of a group's words, the share that moving it may take out of training altogether.


class Shift(TypedDict):
    """How far the priors moved, and how well training covers the test. Shares are in percent."""

    train: int
    test: int
    prior_distance: float
    prior_accuracy_train: float
    prior_accuracy_test: float
    answers_covered: float
    words_covered: float


class SplitReport(Shift):
    format_version: int
    seed: int
    random_split: Shift


def split_changing_priors(
    data: str | Path,
    output: str | Path,
    *,
    test_share: float = 1 / 3,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    skip_bad: bool = False,
) -> SplitReport:
    """Write `train.jsonl`, `test.jsonl` and a report, `split.json`, which is also returned."""
    output = Path(output).expanduser()
    if not 0 < test_share < 1:
        raise UpdnError("--test-share must be between 0 and 1.")
    check_folder(output, "split", _REPORT, overwrite, begun=(output / UNFINISHED).is_file())
    for name in "train", "test":
        check_output(output / f"{name}.jsonl", overwrite=True, inputs=[data])
    pooled = _pooled(load_splits(data, columns, skip_bad=skip_bad), data)
    answers = np.array(top_answers(pooled.references), object)
    in_test = _choose_test(pooled.table, answers, test_share, seed)
    if not in_test.any():
        raise UpdnError(f"{data} has too few questions, or too few repeated answers, for its priors to be changed.")
    shuffled = np.random.default_rng(seed).permutation(in_test)
    report: SplitReport = {
        "format_version": SPLIT_VERSION,
        "seed": seed,
        **_shift(pooled, answers, in_test),
        "random_split": _shift(pooled, answers, shuffled),
    }
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output) as staged:
        for name, rows in ("train", ~in_test), ("test", in_test):
            _write(pooled.table.filter(rows), Path(staged, f"{name}.jsonl"))
        write_json(Path(staged, _REPORT), report)
        (output / UNFINISHED).touch()
        replace_files(Path(staged), output, _REPORT)
        (output / UNFINISHED).unlink()
    return report


def _pooled(splits: dict[str, Split], data: object) -> Split:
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
    all_ids = [value for split in answered for value in split.table["question_id"].to_pylist()]
    first: dict[tuple[str, object], int] = {}  # `ori` and `rep` may repeat rows of another split.
    for row, key in enumerate(zip(table["where"].to_pylist(), all_ids, strict=True)):
        first.setdefault(key, row)
    ids = [value for _, value in first]
    if len(set(map(str, ids))) < len(ids) or len(set(map(type, ids))) > 1:
        logger.info("The splits' question ids overlap, so the questions are numbered afresh.")
        ids = list(range(len(ids)))
    return Split("pooled", table.take(list(first.values())).add_column(1, "question_id", [ids]), answered[0].rule)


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


def _choose_test(table: pa.Table, top: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Move whole (type, answer) groups to the test in random order, as long as training still covers them."""
    kinds = table["question_type"].to_pylist()
    groups: dict[tuple[str, str], list[int]] = {}
    for row, first in enumerate(leaders(table)):  # A rephrasing goes where its original goes.
        groups.setdefault((kinds[first], top[first]), []).append(row)
    order = [groups[key] for key in sorted(groups)]
    random.Random(seed).shuffle(order)

    types = _Remaining([[kind] for kind in kinds])
    answers = _Remaining([[answer] for answer in top])
    words = _Remaining(list(map(words_of, table["question"].to_pylist())))
    in_test = np.zeros(len(table), bool)
    room = share * len(table)
    for keep_types in True, False:  # A whole type leaves training only if the test can't be filled otherwise.
        for rows in order:
            if in_test[rows[0]] or len(rows) > room + 0.05 * len(table) or room <= 0:
                continue
            if answers.keeps_enough(rows) and words.loses_few(rows) and (types.keeps_enough(rows) or not keep_types):
                in_test[rows] = True
                room -= len(rows)
                for remaining in types, answers, words:
                    remaining.left.subtract(remaining.count(rows))
    return in_test


def _shift(pooled: Split, answers: np.ndarray, in_test: np.ndarray) -> Shift:
    train = pooled.take(~in_test)
    test = pooled.take(in_test)
    test_types = test.table["question_type"].to_pylist()
    before = answer_shares(train.table["question_type"].to_pylist(), answers[~in_test], kept=None)
    after = answer_shares(test_types, answers[in_test], kept=None)
    overlap = sum(
        count * min(share, before.get(kind, {}).get(answer, 0))
        for kind, count in Counter(test_types).items()
        for answer, share in after[kind].items()
    )
    priors = train.own_priors()
    return {
        "train": len(train),
        "test": len(test),
        "prior_distance": 100 * (1 - overlap / len(test)),  # Total variation within a type, averaged over the test.
        "prior_accuracy_train": 100 * float(replace(train, priors=priors).baselines["prior"].mean()),
        "prior_accuracy_test": 100 * float(replace(test, priors=priors).baselines["prior"].mean()),
        "answers_covered": _covered(answers[in_test], set(answers[~in_test])),
        "words_covered": _covered(_words(test), set(_words(train))),
    }


def _words(split: Split) -> list[str]:
    return words_of(" ".join(split.table["question"].to_pylist()))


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
