"""A model's best answer to each question, kept small enough to hold for many runs at once."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from updn.data.tables.prediction_files import Predictions, load_predictions
from updn.data.tables.writing import write_table


class _Row(msgspec.Struct, gc=False):
    question_id: int | str
    answer: str
    confidence: float | None = None
    calibrated: bool = False


class Said(NamedTuple):
    answers: pa.DictionaryArray
    confidence: np.ndarray  # NaN where there is none.
    calibrated: bool

    @classmethod
    def of(cls, found: Predictions) -> Self:
        confidence = np.full(len(found.ranked), np.nan) if found.scores is None else found.scores[:, 0].astype(float)
        return cls(pa.array(found.answers, pa.string()).dictionary_encode(), confidence, found.calibrated)

    @classmethod
    def read(cls, path: Path, table: pa.Table, split: str) -> Self:
        """From a run's own file. Skipping its lists of further answers saves nine tenths of the time."""
        with suppress(OSError, msgspec.MsgspecError):
            rows = msgspec.json.decode(path.read_bytes(), type=list[_Row])
            if [row.question_id for row in rows] == table["question_id"].to_numpy().tolist():
                answers = pa.array([row.answer for row in rows], pa.string()).dictionary_encode()
                return cls(answers, np.array([row.confidence for row in rows], float), rows[0].calibrated)
        return cls.of(load_predictions(path, table, split))

    def write(self, path: Path, table: pa.Table) -> None:
        columns = [table["question_id"], self.answers.cast(pa.string()), self.confidence.round(6)]
        write_table(path, pa.table([*columns, np.full(len(table), self.calibrated)], _Row.__struct_fields__))

    def texts(self) -> list[str]:
        return np.array(self.answers.dictionary.to_pylist(), dtype=object)[self.answers.indices].tolist()

    def confidence_in(self, row: int) -> float | None:
        return None if np.isnan(self.confidence[row]) else round(float(self.confidence[row]), 2)
