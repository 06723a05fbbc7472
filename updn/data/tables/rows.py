"""The one form that every question file is read into."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.tables.answers import answer_columns, read_answers
from updn.data.tables.columns import Fields
from updn.data.tables.finding import Part
from updn.data.tables.layouts import Layout, layout_of
from updn.data.tables.readers import read_sheet
from updn.data.tables.readers.official import official_sheet
from updn.data.tables.readers.sheet import Sheet, id_text, or_null, stripped
from updn.data.tables.split_columns import refuse_hidden_split, row_splits
from updn.errors import UpdnError
from updn.metrics.rules import OWN, plain_name
from updn.metrics.slices import SLICE

MAX_TEXT = 10_000  # Characters in a question or an answer.
MAX_ANSWERS = 1000

COLUMNS = (
    "where", "question_id", "image_id", "question", "answers", "scores", "question_type", "answer_type", "group",
    "is_rephrasing",
)  # fmt: skip
_TRUE = pa.array(["true", "1", "1.0", "yes", "y", "t"])


def open_part(part: Part, columns: Mapping[str, str]) -> tuple[Sheet, Layout, Fields]:
    """A part's table as it is written, its layout, and how to find its fields."""
    if part.annotations:
        sheet, columns = official_sheet(part.file, part.annotations), {}
    else:
        sheet = read_sheet(part.file, Fields(columns))
    if not sheet.columns:
        sheet.require_whole()
        raise UpdnError(f"{sheet.label}: no questions in this file.")
    layout = layout_of(sheet, part.file)
    return sheet, layout, Fields({**layout.columns, **columns})


def question_rows(sheet: Sheet, layout: Layout, fields: Fields, split: str | None) -> pa.Table:
    """`COLUMNS`, with images named as in the file; then `split`, `fault`, and the file's other columns."""
    found = fields.require(sheet.columns, sheet.label)
    if not len(sheet):
        raise UpdnError(f"{sheet.label}: no questions in this file.")
    # A column called `group` may as well hold patients or sites.
    explicit = "group" in fields.named or "is_rephrasing" in found
    if not (explicit or plain_name(found.get("group", [""])[0]) == "rephrasinggroup"):
        found.pop("group", None)
    names = {key: sheet.choose(matching, key) for key, matching in found.items() if key != "answers"}
    nothing = pa.chunked_array([pa.nulls(len(sheet), pa.string())])

    def text(key: str) -> pa.ChunkedArray:
        return sheet.text(names[key], strip=not sheet.verbatim) if key in names else nothing

    rows = {"where": sheet.wheres(), "question": text("question").fill_null("")}
    rows |= {key: id_text(text(key)) for key in ("question_id", "image_id", "group")}
    rows |= {
        key: or_null(pc.utf8_lower(text(key))) if key in names else nothing
        for key in ("question_type", "answer_type", "is_rephrasing")
    }
    rows["is_rephrasing"] = pc.if_else(rows["is_rephrasing"].is_valid(), pc.is_in(rows["is_rephrasing"], _TRUE), None)
    if "rephrasing_of" in names:
        original = id_text(text("rephrasing_of"))
        rows["group"] = pc.coalesce(original, rows["group"])
        rows["is_rephrasing"] = pc.coalesce(rows["is_rephrasing"], original.is_valid())
    sheet.flag(rows["image_id"].is_null(), "no image id")
    if layout.has_questions:  # VQA-Rephrasings has a few empty rephrasings.
        blank = pc.equal(stripped(rows["question"]), "")
        sheet.flag(pc.and_not(blank, rows["is_rephrasing"].fill_null(False)), "the question is empty")
    if rows["group"].null_count < len(sheet):
        rows["group"], rows["is_rephrasing"] = _with_originals(rows)
    answers = answer_columns(sheet, fields)
    rows["answers"], rows["scores"] = read_answers(sheet, answers)
    _flag_limits(sheet, rows)

    others = [name for name in sheet.columns if name not in (*names.values(), *answers) and not sheet.is_nested(name)]
    rows["split"] = row_splits(sheet, names.get("split"), split)
    if "split" not in {*names, *fields.named} and split in (None, "train"):
        refuse_hidden_split(sheet, others)
    rows["fault"] = pa.array(map(sheet.faults.get, range(len(sheet))), pa.string()) if sheet.faults else nothing
    own = {}
    for name in others:
        if name.startswith(SLICE) and pa.types.is_boolean(getattr(sheet.columns[name], "type", pa.null())):
            own[name] = sheet.columns[name]
        elif plain_name(name):
            own[OWN + name.removeprefix(OWN)] = sheet.text(name)
    return pa.table({name: rows[name] for name in (*COLUMNS, "split", "fault")} | own)


def _with_originals(rows: Mapping[str, pa.ChunkedArray]) -> tuple[pa.Array, pa.Array]:
    """Give each rephrased question its group. Unless the file says otherwise, a group's first row is its original."""
    images, ids, groups, flags = (
        rows[key].to_pylist() for key in ("image_id", "question_id", "group", "is_rephrasing")
    )
    referred = {(image, group) for image, group, flag in zip(images, groups, flags, strict=True) if flag}
    seen = set()
    for row, key in enumerate(zip(images, groups, strict=True)):
        if key[1] is None and ids[row] is not None and (key[0], ids[row]) in referred:
            groups[row], flags[row] = ids[row], False
        elif key[1] is not None and flags[row] is None:
            flags[row] = key in seen
            seen.add(key)
    return pa.array(groups, pa.string()), pa.array(flags, pa.bool_())


def _flag_limits(sheet: Sheet, rows: Mapping[str, pa.ChunkedArray | pa.Array]) -> None:
    over = f"is over the limit of {MAX_TEXT:,} characters"
    for key in "question", "image_id", "question_id":
        sheet.flag(pc.greater(pc.utf8_length(rows[key]), MAX_TEXT), f"the {key} {over}")
    long = pc.list_parent_indices(rows["answers"]).filter(
        pc.greater(pc.utf8_length(rows["answers"].flatten()), MAX_TEXT)
    )
    sheet.flag(np.bincount(long.to_numpy(), minlength=len(sheet)) > 0, f"an answer {over}")
    counts = pc.list_value_length(rows["answers"]).to_numpy()
    sheet.flag(counts > MAX_ANSWERS, f"over the limit of {MAX_ANSWERS:,} answers")


def has_answers(table: pa.Table) -> bool:
    """Whether a split can be scored."""
    return bool(table["answers"][0].as_py()) or table["scores"][0].is_valid


def fact(table: pa.Table, name: str) -> str:
    """What loading noted about a split, or "".

    - `rule`: its data set's scoring rule.
    - `numbered`: its number of rows in the file, if those have no ids.
    - `skipped`: the number of bad rows left out.
    - `whole`: set if it is all that the user named, and so may be trained on.
    - `unnamed`: files beside it that were passed over.
    - `notes`: what the user is told on loading it, as JSON.
    """
    return (table.schema.metadata or {}).get(name.encode(), b"").decode()


def with_facts(table: pa.Table, **facts: object) -> pa.Table:
    noted = {name.encode(): str(value).encode() for name, value in facts.items() if value}
    return table.replace_schema_metadata((table.schema.metadata or {}) | noted)
