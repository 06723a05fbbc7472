"""The layouts of public data sets, one row each. A table that is none of them is read by its columns' names."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from updn.data.files import SourceFile
from updn.data.tables.columns import Fields
from updn.data.tables.readers.sheet import Sheet, cells_of, columns_of
from updn.metrics.rules import VQA_VS_SETS, plain_name
from updn.metrics.slices import SLICE


@dataclass(frozen=True)
class Layout:
    name: str
    marks: str = ""  # The columns that tell it,
    lacks: str = ""  # a field that has no column of a usual name,
    file: str = ""  # a pattern that its file's name has,
    delimiter: str | None = None  # and its delimiter.
    columns: Mapping[str, str] = field(default_factory=dict)  # As --column would give them.
    prepare: Callable[[Sheet], Sheet] = lambda sheet: sheet
    rule: str | None = None
    has_questions: bool = True


def _with(sheet: Sheet, **columns: list[Any]) -> Sheet:
    return replace(sheet, columns=sheet.columns | {name: cells_of(values) for name, values in columns.items()})


def _inside(sheet: Sheet, name: str, key: str) -> list[Any]:
    return [value.get(key) if isinstance(value, dict) else None for value in sheet.values(name)]


def _vqa_rad(sheet: Sheet) -> Sheet:
    phrasings = [str(value).strip().lower() for value in sheet.values("phrase_type")]
    same = [str(value).strip().lower() == "strict agreement" for value in sheet.values("question_relation")]
    return _with(
        sheet,
        split=["test" if phrasing.startswith("test") else "train" for phrasing in phrasings],
        group=[link if agrees else None for link, agrees in zip(sheet.values("qid_linked_id"), same, strict=True)],
        is_rephrasing=[agrees and not one.endswith("freeform") for one, agrees in zip(phrasings, same, strict=True)],
    )


def _gqa(sheet: Sheet) -> Sheet:
    kinds = _inside(sheet, "types", "structural")
    slices = {SLICE + "open": [kind == "query" for kind in kinds]}
    slices[SLICE + "binary"] = [kind not in ("query", None) for kind in kinds]
    return _with(sheet, structural=kinds, local_group=_inside(sheet, "groups", "local"), **slices)


def _vqa_vs_annotations(sheet: Sheet) -> Sheet:
    """The scorer's file has no questions or images. An id of VQAv2's is its image's id and three more digits."""
    ids = list(map(str, sheet.values("question_id")))
    answers = [
        {answer: min(votes / 3, 1) * (answer in (scored or ())) for answer, votes in (counts or {}).items()}
        for counts, scored in zip(sheet.values("answer_count"), sheet.values("answers_word"), strict=True)
    ]
    lists = {plain_name(name): set(listed) for name, listed in sheet.id_lists.items()}
    slices = {
        SLICE + name: [one in listed for one in ids]
        for name in VQA_VS_SETS
        if (listed := lists.get(plain_name(f"{name}_qid")))
    }
    return _with(sheet, answers=answers, image_id=[one[:-3] or one for one in ids], question=[""] * len(ids), **slices)


def _vqa_med(sheet: Sheet) -> Sheet:
    """`#` divides the answers that count, and brackets hold words that may be left out."""

    def accepted(cell: str) -> list[str]:
        forms = []
        for answer in re.split(r"#(?=\s*[\w(\[])", cell):
            forms += [answer, re.sub(r"[][()]", "", answer), re.sub(r"\s*(\([^)]*\)|\[[^]]*\])", "", answer)]
        return list(dict.fromkeys(form.strip() for form in forms))

    name = sheet.named("answer") or "answer"
    return _with(sheet, **{name: [accepted(cell or "") for cell in sheet.values(name)]})


def _conversations(sheet: Sheet) -> Sheet:
    """A row for each question and its reply. Those of a longer conversation get the ids ID-1, ID-2 and so on."""
    plain = {name: sheet.values(name) for name in sheet.columns if not sheet.is_nested(name)}
    records, rows = [], []
    for row, turns in enumerate(sheet.values("conversations")):
        turns = [turn for turn in turns if isinstance(turn, dict)] if isinstance(turns, list) else []
        asked = [place for place, turn in enumerate(turns) if turn.get("from") in ("human", "user")]
        for number, place in enumerate(asked or [len(turns)], 1):
            pair: list[dict[str, Any]] = [*turns[place : place + 2], {}, {}]
            question, reply = pair[:2]
            record = {name: values[row] for name, values in plain.items()}
            record["question"] = str(question.get("value") or "").replace("<image>", "")
            record["answer"] = reply.get("value") if reply.get("from") in ("gpt", "assistant") else None
            records.append(record | ({"id": f"{record['id']}-{number}"} if len(asked) > 1 and "id" in record else {}))
            rows.append(row)
    faults = {place: sheet.faults[row] for place, row in enumerate(rows) if row in sheet.faults}
    return replace(sheet, places=sheet.places[np.array(rows, int)], columns=columns_of([records]), faults=faults)


LAYOUTS = [
    Layout("VQA-RAD", "phrase_type qid_linked_id question_relation", prepare=_vqa_rad),
    Layout("GQA-OOD", "imageId isBalanced", file=r"^ood_|_bal_tail_", prepare=_gqa, rule="gqa-ood"),
    Layout("GQA", "imageId isBalanced", prepare=_gqa, rule="gqa"),
    Layout("A-OKVQA", "difficult_direct_answer", rule="a-okvqa"),
    Layout("VQA-VS", file=r"^(Training|Val|IID-Test|OOD-Test-.*)-Ques\.json", rule="vqa-vs"),
    Layout("VQA-VS", "answer_count answers_word", prepare=_vqa_vs_annotations, rule="vqa-vs", has_questions=False),
    Layout("VQA-Med", "image category question answer", delimiter="|", prepare=_vqa_med, rule="any-match"),
    Layout("LLaVA conversations", "conversations", "question", prepare=_conversations),
    Layout("LLaVA questions", "question_id image text", "question", columns={"question": "text"}),
]


def layout_of(sheet: Sheet, file: SourceFile) -> Layout:
    usual = Fields().match(sheet.columns)
    for layout in LAYOUTS:
        marked = all(map(sheet.named, layout.marks.split())) and layout.delimiter in (None, sheet.delimiter)
        if marked and layout.lacks not in usual and re.search(layout.file, file.path.name):
            return layout
    return Layout("table")
