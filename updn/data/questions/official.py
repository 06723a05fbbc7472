"""Read the official pairs of question and annotation files: VQAv2, VQA-CP and VQA-Rephrasings."""

from functools import cache
from typing import Any

import msgspec

from updn.data.files import SourceFile
from updn.data.images import image_key
from updn.data.questions.rows import Row
from updn.data.questions.tables import parse_json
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
        content = msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        if not isinstance(error, msgspec.ValidationError):
            parse_json(text, file.label)  # It names the line.
        raise UpdnError(f"{file.label}: not in the official layout ({error}).") from None
    return content if isinstance(content, list) else msgspec.structs.astuple(content)[0]


def official_rows(questions_file: SourceFile, annotations_file: SourceFile) -> list[Row]:
    key = cache(image_key)
    # Rephrasings can share a question id with another image's question, so the image is part of the key.
    annotations: dict[tuple[str, str], _Annotation] = {}
    for number, one in enumerate(_decode(annotations_file, list[_Annotation] | _Annotations), 1):
        if annotations.setdefault((key(one.image_id), str(one.question_id)), one) != one:
            raise UpdnError(f"{annotations_file.label}, record {number}: question {one.question_id} is repeated.")
    questions = _decode(questions_file, list[_Question] | _Questions)
    rephrased = any(question.rephrasing_of is not None for question in questions)
    rows = []
    for number, question in enumerate(questions, 1):
        where, image = f"{questions_file.label}, record {number}", key(question.image_id)
        annotation = annotations.get((image, str(question.question_id)))
        if annotation is None:
            raise UpdnError(f"{where}: question {question.question_id} is not in {annotations_file.label}.")
        answers = [one if isinstance(one, str) else str(one.answer) for one in annotation.answers]
        types = annotation.question_type, annotation.answer_type
        row = Row(where, question.question_id, image, question.question, answers, None, *types)
        if rephrased and question.rephrasing_of is None:
            row = row._replace(group=str(question.question_id), is_rephrasing=False, split="ori")
        elif rephrased:
            row = row._replace(group=str(question.rephrasing_of), is_rephrasing=True, split="rep")
        rows.append(row)
    return rows
