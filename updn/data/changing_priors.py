"""Split a data set so that its answer priors change from training to test, as VQA-CP's do."""

import json
import logging
import random
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from updn.data.question_types import words_of
from updn.data.rephrasings import leaders
from updn.data.tables.finding import UNFINISHED
from updn.data.tables.loading import load_tables
from updn.data.tables.rows import has_answers
from updn.errors import UpdnError
from updn.metrics.priors import answer_priors, answer_shares, control_scores, top_answers
from updn.metrics.references import References
from updn.metrics.slices import SLICE
from updn.outputs import check_output, read_json, replace_files, write_json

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
    _check_folder(output, data, overwrite)
    table = _pooled(load_tables(data, columns, skip_bad=skip_bad), data)
    answers = top_answers(References.of(table))
    in_test = _choose_test(table, answers, test_share, seed)
    if not in_test.any():
        raise UpdnError(f"{data} has too few questions, or too few repeated answers, for its priors to be changed.")
    shuffled = np.random.default_rng(seed).permutation(in_test)
    report: SplitReport = {
        "format_version": SPLIT_VERSION,
        "seed": seed,
        **_shift(table, answers, in_test),
        "random_split": _shift(table, answers, shuffled),
    }
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output) as staged:
        for name, rows in ("train", ~in_test), ("test", in_test):
            _write(table.filter(pa.array(rows)), Path(staged, f"{name}.jsonl"))
        write_json(Path(staged, _REPORT), report)
        (output / UNFINISHED).touch()
        replace_files(Path(staged), output, _REPORT)
        (output / UNFINISHED).unlink()
    return report


def _check_folder(output: Path, data: str | Path, overwrite: bool) -> None:
    if not output.exists():
        return
    earlier = (output / UNFINISHED).is_file() or (overwrite and _is_report(output / _REPORT))
    if not earlier and (not output.is_dir() or any(not path.name.startswith(".") for path in output.iterdir())):
        raise UpdnError(f"{output} is not empty. Choose a new folder, or pass --overwrite to replace an earlier split.")
    for name in "train.jsonl", "test.jsonl":
        check_output(output / name, overwrite=True, inputs=[data])


def _is_report(path: Path) -> bool:
    return path.is_file() and "random_split" in read_json(path, SPLIT_VERSION)


def _pooled(tables: dict[str, pa.Table], data: object) -> pa.Table:
    """All questions that have answers, each once."""
    answered = {name: table for name, table in tables.items() if has_answers(table)}
    for name in sorted(tables.keys() - answered.keys()):
        logger.info("Passing over the %s split: it has no answers.", name)
    if not answered:
        raise UpdnError(f"{data} has no answers to split by.")
    ids = [value for table in answered.values() for value in table["question_id"].to_pylist()]
    pooled = pa.concat_tables(
        [table.drop_columns("question_id") for table in answered.values()], promote_options="default"
    )
    first = {where: row for row, where in reversed(list(enumerate(pooled["where"].to_pylist())))}
    rows = sorted(first.values())  # `ori` and `rep` may repeat rows of another split.
    ids = [ids[row] for row in rows]
    if len(set(map(str, ids))) < len(ids) or len(set(map(type, ids))) > 1:
        logger.info("The splits' question ids overlap, so the questions are numbered afresh.")
        ids = list(range(len(ids)))
    return pooled.take(rows).add_column(1, "question_id", pa.array(ids))


def _choose_test(table: pa.Table, answers: list[str], share: float, seed: int) -> np.ndarray:
    """Move whole (type, answer) groups to the test in random order, as long as training still covers them."""
    types = table["question_type"].to_pylist()
    groups: dict[tuple[str, str], list[int]] = {}
    for row, first in enumerate(leaders(table).tolist()):  # A rephrasing goes where its original goes.
        groups.setdefault((types[first], answers[first]), []).append(row)

    words = [words_of(question) for question in table["question"].to_pylist()]
    totals = Counter(types), Counter(answers), Counter(word for question in words for word in question)
    left = [counter.copy() for counter in totals]
    order = sorted(groups)
    random.Random(seed).shuffle(order)
    in_test, room = np.zeros(len(table), bool), share * len(table)
    for keep_types in True, False:  # A whole type leaves training only if the test can't be filled otherwise.
        for rows in (groups[key] for key in order):
            if in_test[rows[0]] or len(rows) > room + 0.05 * len(table) or room <= 0:
                continue
            taken = [Counter(values[row] for row in rows) for values in (types, answers)]
            taken.append(Counter(word for row in rows for word in words[row]))
            covered = [all(left[i][k] - n >= _KEEP * totals[i][k] for k, n in taken[i].items()) for i in (0, 1)]
            unseen = sum(totals[2][word] for word, count in taken[2].items() if left[2][word] == count)
            if covered[1] and (covered[0] or not keep_types) and unseen <= _UNSEEN_WORDS * taken[2].total():
                in_test[rows], room = True, room - len(rows)
                for counter, moved in zip(left, taken, strict=True):
                    counter.subtract(moved)
    return in_test


def _shift(table: pa.Table, answers: list[str], in_test: np.ndarray) -> Shift:
    train, test = (table.filter(pa.array(rows)) for rows in (~in_test, in_test))
    train_answers, test_answers = (np.array(answers, dtype=object)[rows].tolist() for rows in (~in_test, in_test))
    test_types = test["question_type"].to_pylist()
    before = answer_shares(train["question_type"].to_pylist(), train_answers, kept=None)
    after = answer_shares(test_types, test_answers, kept=None)
    overlap = sum(
        count * min(share, before.get(kind, {}).get(answer, 0))
        for kind, count in Counter(test_types).items()
        for answer, share in after[kind].items()
    )
    train_words, test_words = (
        Counter(word for question in part["question"].to_pylist() for word in words_of(question))
        for part in (train, test)
    )
    priors, known = answer_priors(train["question_type"], References.of(train)), set(train_answers)
    return {
        "train": len(train),
        "test": len(test),
        "prior_distance": 100 * (1 - overlap / len(test)),  # Total variation within a type, averaged over the test.
        "prior_accuracy_train": control_scores(train, priors)["prior"]["accuracy"],
        "prior_accuracy_test": control_scores(test, priors)["prior"]["accuracy"],
        "answers_covered": 100 * sum(answer in known for answer in test_answers) / len(test),
        "words_covered": 100
        * sum(n for word, n in test_words.items() if word in train_words)
        / max(test_words.total(), 1),
    }


def _write(table: pa.Table, path: Path) -> None:
    kept = [name for name in table.column_names if name != "where" and not name.startswith(SLICE)]
    with path.open("wb") as stream:
        for batch in table.select(kept).to_batches(10_000):
            for row in batch.to_pylist():
                if (scores := row.pop("scores")) is not None:
                    row["answers"] = dict(zip(row["answers"], scores, strict=True))
                if row["group"] is None:
                    del row["group"], row["is_rephrasing"]
                stream.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
