"""Read the official pairs of question and annotation files: VQAv2, VQA-CP, VQA-VS and VQA-Rephrasings."""

from functools import cache
from typing import Any

import msgspec
import numpy as np

from updn.data.files import SourceFile
from updn.data.image_names import image_key
from updn.data.tables.readers.json_files import parse_json
from updn.data.tables.readers.sheet import Sheet, cells_of
from updn.errors import UpdnError


class _Question(msgspec.Struct, gc=False):
    question_id: int | str
    image_id: int | str
    question: str
    rephrasing_of: int | str | None = None


class _Answer(msgspec.Struct, gc=False):
    answer: str | int


class _Annotation(msgspec.Struct, gc=False):
    question_id: int | str
    image_id: int | str
    answers: list[_Answer | str]
    question_type: str | None = None
    answer_type: str | None = None


class _Questions(msgspec.Struct):
    questions: list[_Question]


class _Annotations(msgspec.Struct):
    annotations: list[_Annotation]


def _decode(file: SourceFile, kind: Any) -> list[Any]:
    """The records of a file, which VQA-CP gives as a bare list and the others inside an object."""
    text = file.text()
    try:
        try:
            content = msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError:  # The slower reader takes more, and names the line of what it doesn't.
            content = msgspec.convert(parse_json(text, file.label), kind)
    except msgspec.ValidationError as error:
        raise UpdnError(f"{file.label}: not in the official layout ({error}).") from None
    return content if isinstance(content, list) else msgspec.structs.astuple(content)[0]


def official_sheet(questions_file: SourceFile, annotations_file: SourceFile) -> Sheet:
    key = cache(image_key)
    # Rephrasings can share a question id with another image's question, so the image is part of the key.
    annotations: dict[tuple[str, str], _Annotation] = {}
    for number, one in enumerate(_decode(annotations_file, list[_Annotation] | _Annotations), 1):
        if annotations.setdefault((key(one.image_id), str(one.question_id)), one) != one:
            raise UpdnError(f"{annotations_file.label}, record {number}: question {one.question_id} is repeated.")
    questions, missing = _decode(questions_file, list[_Question] | _Questions), _Annotation("", "", [])
    found = [annotations.get((key(one.image_id), str(one.question_id)), missing) for one in questions]
    columns = {name: [getattr(one, name) for one in questions] for name in ("question_id", "image_id", "question")}
    columns |= {name: [getattr(one, name) for one in found] for name in ("question_type", "answer_type")}
    columns["answers"] = [[a if isinstance(a, str) else str(a.answer) for a in one.answers] for one in found]
    rephrased = [one.rephrasing_of is not None for one in questions]
    if any(rephrased):
        columns["group"] = [one.question_id if one.rephrasing_of is None else one.rephrasing_of for one in questions]
        columns |= {"is_rephrasing": rephrased, "split": ["rep" if one else "ori" for one in rephrased]}
    faults = {
        row: f"question {questions[row].question_id} is not in {annotations_file.label}"
        for row, one in enumerate(found)
        if one is missing
    }
    cells = {name: cells_of(values) for name, values in columns.items()}
    return Sheet(questions_file.label, "record", np.arange(len(questions)) + 1, cells, faults, verbatim=True)
