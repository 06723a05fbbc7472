"""The layouts of public data sets, one row each. A table that is none of them is read by its columns' names."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from updn.data.columns import Fields
from updn.data.files import SourceFile
from updn.data.image_names import image_key
from updn.data.tables.finding import Part
from updn.data.tables.readers import parse_json, read_sheet
from updn.data.tables.sheet import Sheet, columns_of, text_of
from updn.errors import UpdnError
from updn.metrics.rules import VQA_VS_SETS, plain_name
from updn.metrics.slices import SLICE
from updn.sources import Columns


class Layout(NamedTuple):
    marks: str = ""  # The columns that tell it,
    lacks: str = ""  # a field that has no column of a usual name,
    file: str = ""  # a pattern that its file's name has,
    delimiter: str | None = None  # and its delimiter.
    columns: Columns = {}  # As --column would give them.
    prepare: Callable[[Sheet], Sheet] = lambda sheet: sheet  # Gives a row for each question, with usual columns.
    rule: str | None = None
    has_questions: bool = True


def _inside(sheet: Sheet, name: str, key: str) -> list[Any]:
    return [cell.get(key) if isinstance(cell, dict) else None for cell in sheet.values(name)]


def _with(sheet: Sheet, **columns: list[Any]) -> Sheet:
    return replace(sheet, columns=sheet.columns | columns)


def _vqa_rad(sheet: Sheet) -> Sheet:
    phrasings = [text.lower() for text in sheet.texts("phrase_type")]
    same = [text.lower() == "strict agreement" for text in sheet.texts("question_relation")]
    return _with(
        sheet,
        split=["test" if phrasing.startswith("test") else "train" for phrasing in phrasings],
        group=[link if agrees else None for link, agrees in zip(sheet.values("qid_linked_id"), same, strict=True)],
        is_rephrasing=[agrees and not one.endswith("freeform") for one, agrees in zip(phrasings, same, strict=True)],
    )


def _gqa(sheet: Sheet) -> Sheet:
    kinds = _inside(sheet, "types", "structural")
    return _with(
        sheet,
        structural=kinds,
        local_group=_inside(sheet, "groups", "local"),
        slice_open=[kind == "query" for kind in kinds],
        slice_binary=[kind not in ("query", None) for kind in kinds],
    )


def _vqa_vs_annotations(sheet: Sheet) -> Sheet:
    """The scorer's file has no questions or images. An id of VQAv2's is its image's id and three more digits."""
    ids = sheet.texts("question_id")
    answers = [
        {answer: min(votes / 3, 1) if answer in (scored or ()) else 0 for answer, votes in (counts or {}).items()}
        for counts, scored in zip(sheet.values("answer_count"), sheet.values("answers_word"), strict=True)
    ]
    lists = {plain_name(name): set(map(str, listed)) for name, listed in sheet.id_lists.items()}
    slices = {}
    for name in VQA_VS_SETS:
        listed = lists.get(plain_name(f"{name}_qid"))
        if listed:
            slices[SLICE + name] = [one in listed for one in ids]
    return _with(sheet, answers=answers, image_id=[one[:-3] or one for one in ids], question=[""] * len(ids), **slices)


def _vqa_med(sheet: Sheet) -> Sheet:
    """`#` divides the answers that count, and brackets hold words that may be left out."""
    name = sheet.named("answer") or "answer"
    accepted = []
    for text in sheet.texts(name):
        forms = []
        for answer in re.split(r"#(?=\s*[\w(\[])", text):
            forms += [answer, re.sub(r"[][()]", "", answer), re.sub(r"\s*(\([^)]*\)|\[[^]]*\])", "", answer)]
        accepted.append(list(dict.fromkeys(map(str.strip, forms))))
    return _with(sheet, **{name: accepted})


def _conversations(sheet: Sheet) -> Sheet:
    """A row for each question and its reply. Those of a longer conversation get the ids ID-1, ID-2 and so on."""
    id_name = sheet.named("id") or "id"
    ids = sheet.values(id_name)
    rows = []
    records = []
    for row, cell in enumerate(sheet.values("conversations")):
        turns = [turn for turn in cell if isinstance(turn, dict)] if isinstance(cell, list) else []
        pairs = [pair for pair in pairwise([*turns, {}]) if pair[0].get("from") in ("human", "user")]
        for number, (question, reply) in enumerate(pairs or [({}, {})], 1):
            record = {
                "question": text_of(question.get("value")).replace("<image>", ""),
                "answer": reply.get("value") if reply.get("from") in ("gpt", "assistant") else None,
            }
            if ids[row] is not None:
                record[id_name] = f"{ids[row]}-{number}" if len(pairs) > 1 else ids[row]
            rows.append(row)
            records.append(record)
    plain = {name: cells for name, cells in sheet.columns.items() if not sheet.is_nested(name)}
    return _with(replace(sheet, columns=plain).take(rows), **columns_of(records))


LAYOUTS = [
    # VQA-RAD
    Layout("phrase_type qid_linked_id question_relation", prepare=_vqa_rad),
    # GQA-OOD and GQA
    Layout("imageId isBalanced", file=r"^ood_|_bal_tail_", prepare=_gqa, rule="gqa-ood"),
    Layout("imageId isBalanced", prepare=_gqa, rule="gqa"),
    # A-OKVQA
    Layout("difficult_direct_answer", rule="a-okvqa"),
    # VQA-VS's questions, and its scorer's annotations
    Layout(file=r"^(Training|Val|IID-Test|OOD-Test-.*)-Ques\.json", rule="vqa-vs"),
    Layout("answer_count answers_word", prepare=_vqa_vs_annotations, rule="vqa-vs", has_questions=False),
    # VQA-Med
    Layout("image category question answer", delimiter="|", prepare=_vqa_med, rule="any-match"),
    # LLaVA's conversations, and its questions
    Layout("conversations", lacks="question", prepare=_conversations),
    Layout("question_id image text", lacks="question", columns={"question": "text"}),
]


def open_part(part: Part, columns: Columns) -> tuple[Sheet, Layout]:
    """A part's table as it is written, and its layout."""
    sheet = _official_sheet(part.file, part.annotations) if part.annotations else read_sheet(part.file, Fields(columns))
    if not sheet.columns:
        sheet.refuse_bad_rows()
        raise UpdnError(f"{sheet.label}: no questions in this file.")
    usual = Fields().match(sheet.columns)
    for layout in LAYOUTS:
        marked = all(map(sheet.named, layout.marks.split())) and layout.delimiter in (None, sheet.delimiter)
        if marked and layout.lacks not in usual and re.search(layout.file, part.file.path.name):
            return replace(sheet, fields=Fields({**layout.columns, **sheet.fields.named})), layout
    return sheet, Layout()


# The official pairs of question and annotation files: VQAv2, VQA-CP, VQA-VS and VQA-Rephrasings.
# They are large, so only the keys named here are decoded.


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


def _official_records(file: SourceFile, key: str, record: Any) -> list[Any]:
    """The records of a file, which VQA-CP gives as a bare list and the others under `key`."""
    kind = list[record] | msgspec.defstruct(key, [(key, list[record])])
    try:
        try:
            content = msgspec.json.decode(file.read(), type=kind)
        except (msgspec.DecodeError, UnicodeError):
            # The slower reader takes more, and names the line of what it doesn't.
            content = msgspec.convert(parse_json(file.text(), file.label), kind)
    except msgspec.ValidationError as error:
        raise UpdnError(f"{file.label}: not in the official layout ({error}).") from None
    return getattr(content, key, content)


def _official_sheet(questions_file: SourceFile, annotations_file: SourceFile) -> Sheet:
    key = cache(image_key)
    # Rephrasings can share a question id with another image's question, so the image is part of the key.
    annotations: dict[tuple[str, str], _Annotation] = {}
    for number, one in enumerate(_official_records(annotations_file, "annotations", _Annotation), 1):
        one.answers = [sys.intern(entry if isinstance(entry, str) else str(entry.answer)) for entry in one.answers]
        if annotations.setdefault((key(one.image_id), str(one.question_id)), one) != one:
            raise UpdnError(f"{annotations_file.label}, record {number}: question {one.question_id} is repeated.")
    questions = _official_records(questions_file, "questions", _Question)
    missing = _Annotation("", "", [])
    found = [annotations.get((key(one.image_id), str(one.question_id)), missing) for one in questions]
    columns = {name: [getattr(one, name) for one in questions] for name in ("question_id", "image_id", "question")}
    columns |= {name: [getattr(one, name) for one in found] for name in ("question_type", "answer_type", "answers")}
    rephrased = [one.rephrasing_of is not None for one in questions]
    if any(rephrased):
        columns["group"] = [one.question_id if one.rephrasing_of is None else one.rephrasing_of for one in questions]
        columns["is_rephrasing"] = rephrased
        columns["split"] = ["rep" if one else "ori" for one in rephrased]
    faults = {
        row: f"question {questions[row].question_id} is not in {annotations_file.label}"
        for row, one in enumerate(found)
        if one is missing
    }
    return Sheet(questions_file.label, "record", range(1, len(found) + 1), columns, Fields(), faults, verbatim=True)
