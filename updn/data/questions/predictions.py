"""Predictions in the official server's format: `[{"question_id": ..., "answer": ...}]`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from updn.data.files import list_files
from updn.data.questions.columns import Records, text_of
from updn.data.questions.tables import json_records
from updn.errors import UpdnError
from updn.outputs import write_json


@dataclass(frozen=True)
class Predictions:
    """What any model says to the rows of a table, in their order."""

    ranked: np.ndarray  # (questions, k) answers as text, best first.
    scores: np.ndarray | None = None  # (questions, k): the confidence in each, if the model gives one.
    calibrated: bool = False  # Whether those scores were fitted to estimate accuracy.

    @property
    def answers(self) -> list[str]:
        return self.ranked[:, 0].tolist()


def write_predictions(path: Path, table: pa.Table, answers: Sequence[str]) -> None:
    pairs = zip(table["question_id"].to_pylist(), answers, strict=True)
    write_json(path, [{"question_id": question, "answer": answer} for question, answer in pairs], indent=None)


def read_predictions(source: str | Path | Iterable[Any]) -> list[tuple[str, str]]:
    """(question id, answer) pairs, from a list or from a file of JSON or JSON Lines."""
    if not isinstance(source, str | Path):
        records: Records = ((f"Prediction {number}", record) for number, record in enumerate(source, 1))
    elif len(files := list_files(source)) == 1:
        records = json_records(files[0])
    else:
        raise UpdnError(f"{source}: expected one file of predictions.")
    pairs = []
    for where, record in records:
        try:
            fields = {name.strip().lower(): value for name, value in record.items()}
            if fields["answer"] is None:
                raise ValueError
            pairs.append((text_of(fields["question_id"], "question_id"), text_of(fields["answer"], "answer")))
        except (AttributeError, KeyError, ValueError):
            raise UpdnError(f'{where}: expected {{"question_id": ..., "answer": "..."}}.') from None
    return pairs


def align_predictions(pairs: list[tuple[str, str]], table: pa.Table, label: object, split: str) -> list[str]:
    """One answer for each row of `table`. The predictions must name each of its questions exactly once."""
    ids, answers = table["question_id"].cast(pa.string()).to_pylist(), dict(pairs)
    if len(pairs) == len(ids) and answers.keys() == set(ids):
        return [answers[question] for question in ids]
    known = set(ids)
    faults = {
        "missing": [question for question in ids if question not in answers],
        "repeated": [question for question, count in Counter(q for q, _ in pairs).items() if count > 1],
        "unknown": [question for question in answers if question not in known],
    }
    counted = ", ".join(f"{len(found):,} {kind} (such as {found[0]})" for kind, found in faults.items() if found)
    raise UpdnError(f"{label} does not match the {len(ids):,} question ids of the {split} split: {counted}.")
