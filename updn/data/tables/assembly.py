"""Put the rows of a data set's files together into splits, checked as a whole."""

import json
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from updn.data.image_names import image_keys
from updn.data.question_types import NO_TYPE, are_openings, frequent_openings, question_types
from updn.data.rephrasings import families
from updn.data.tables.finding import Found, Part
from updn.data.tables.rows import fact, has_answers, open_part, question_rows, with_facts
from updn.data.tables.slices import listed_rows
from updn.errors import UpdnError
from updn.metrics.references import told_answer_types
from updn.metrics.results import ANSWER_TYPES
from updn.metrics.rules import OWN
from updn.metrics.slices import SLICE

Tables = dict[str, pa.Table]

_LISTED = 20  # Bad rows that are named one by one.


def read_tables(found: Found, columns: Mapping[str, str], openings: Collection[str] | None, skip_bad: bool) -> Tables:
    pieces: dict[str | None, list[pa.Table]] = {}
    for part, rows in zip(found.parts, _with_image_keys(found.parts, columns), strict=True):
        for name, file in part.slices:
            rows = rows.append_column(SLICE + name, pa.array(listed_rows(rows, file, columns)))
        splits = rows["split"].unique().to_pylist()
        for split in splits:
            mine = rows["split"].is_null() if split is None else pc.equal(rows["split"], split)
            pieces.setdefault(split, []).append((rows.filter(mine) if len(splits) > 1 else rows).drop_columns("split"))
    del rows
    tables = _without_bad_rows({name: _numbered(_whole(pieces.pop(name)), name) for name in list(pieces)}, skip_bad)
    tables = _with_types(tables, openings)
    if len(tables) == 1 and not found.unnamed:
        ((name, table),) = tables.items()
        tables[name] = with_facts(table, whole=found.single or not name.startswith("test"))
    return {name: with_facts(table, unnamed=found.unnamed) for name, table in (_views(tables) | tables).items()}


def _set(table: pa.Table, **columns: pa.Array | pa.ChunkedArray) -> pa.Table:
    for name, column in columns.items():
        place = table.schema.get_field_index(name)
        table = table.append_column(name, column) if place < 0 else table.set_column(place, name, column)
    return table


def _noting(table: pa.Table, *notes: str) -> pa.Table:
    return with_facts(table, notes=json.dumps([*json.loads(fact(table, "notes") or "[]"), *notes]))


def _rows(part: Part, columns: Mapping[str, str]) -> pa.Table:
    sheet, layout, fields = open_part(part, columns)
    return with_facts(question_rows(layout.prepare(sheet), layout, fields, part.split), rule=layout.rule)


def _with_image_keys(parts: list[Part], columns: Mapping[str, str]) -> list[pa.Table]:
    tables = [_rows(part, columns) for part in parts]
    # An imagefolder names each photo from the folder of its own metadata file, so two folders may use one name.
    folders = {n: part.file.full_path.parent for n, part in enumerate(parts) if part.file.path.stem == "metadata"}
    named = [tables[n]["image_id"].unique() for n in folders]
    if len(folders) > 1 and pc.count_distinct(pa.chunked_array(named), "all").as_py() < sum(map(len, named)):
        for n, folder in folders.items():
            if folder != PurePosixPath():
                tables[n] = _set(
                    tables[n], image_id=pc.binary_join_element_wise(str(folder), tables[n]["image_id"], "/")
                )
    names = pa.chunked_array([chunk for table in tables for chunk in table["image_id"].chunks]).unique().drop_null()
    keys = pa.array(image_keys(names.to_pylist()), pa.string())
    return [_set(table, image_id=keys.take(pc.index_in(table["image_id"], names))) for table in tables]


def _whole(pieces: list[pa.Table]) -> pa.Table:
    """One split, with the rows marked that lack what its others have."""
    table = pa.concat_tables(pieces, promote_options="default")
    answered = pc.or_(pc.greater(pc.list_value_length(table["answers"]), 0), table["scores"].is_valid())
    for has, what in (answered, "answer"), (table["question_id"].is_valid(), "question id"):
        if pc.any(has).as_py() and not pc.all(has).as_py():
            fault = pc.if_else(has, None, f"no {what}, though other rows of its split have one")
            table = _set(table, fault=pc.coalesce(table["fault"], fault))
    return table


def _numbered(table: pa.Table, split: str | None) -> pa.Table:
    """Ids as whole numbers if all are, else as text. Rows are numbered from 0 if none has an id."""
    ids = table["question_id"]
    if ids.null_count == len(ids):
        return with_facts(_set(table, question_id=pa.array(np.arange(len(ids)))), numbered=len(ids))
    if table["fault"].null_count < len(table):
        ids = pc.if_else(table["fault"].is_null(), ids, None)
    if pc.all(pc.match_substring_regex(ids, "^(0|-?[1-9][0-9]{0,17})$")).as_py():
        ids = ids.cast(pa.int64())
    order = pc.sort_indices(ids)
    ordered = ids.take(order)
    if split and len(repeats := order[1:].filter(pc.equal(ordered[1:], ordered[:-1]).combine_chunks())):
        row = pc.min(repeats).as_py()
        raise UpdnError(
            f"{table['where'][row]}: question id {ids[row]} is also that of "
            f"{table['where'][pc.index(ids, ids[row]).as_py()]}. "
            'If that column holds no question ids, pass --column "question_id=".'
        )
    return _set(table, question_id=ids)


def _without_bad_rows(tables: Mapping[str | None, pa.Table], skip_bad: bool) -> Tables:
    bad = {name: table.filter(table["fault"].is_valid()) for name, table in tables.items()}
    count = sum(map(len, bad.values()))
    listed = [
        f"{row['where']}: {row['fault']}."
        for table in bad.values()
        for row in table.select(["where", "fault"])[:_LISTED].to_pylist()
    ][:_LISTED]
    kept = {
        name: with_facts(table.filter(table["fault"].is_null()) if count else table, skipped=len(bad[name]))
        for name, table in tables.items()
        if name and len(bad[name]) < len(table)
    }
    if count and not (skip_bad and kept):
        rows = "this row" if count == 1 else f"the {count:,} bad rows"
        raise UpdnError(f"{listed[0]} Pass --skip-bad to leave out {rows}." if kept else listed[0])
    if count:
        more = [f"  and {count - len(listed):,} more."] * (count > len(listed))
        note = "\n".join([f"Left out {count:,} bad row{'s' * (count > 1)}:", *(f"  {line}" for line in listed), *more])
        kept[next(iter(kept))] = _noting(next(iter(kept.values())), note)
    return {name: table.drop_columns("fault") for name, table in kept.items()}


def _with_types(tables: Tables, openings: Collection[str] | None) -> Tables:
    """Fill in the answer and question types that a file lacks, or has in another sense than VQA's."""

    def pooled(column: str, names: Collection[str]) -> pa.ChunkedArray:
        return pa.chunked_array([chunk for name in names for chunk in tables[name][column].chunks], pa.string())

    given = pooled("question_type", tables)
    if given.null_count < len(given) and not are_openings(pooled("question", tables), given):
        for name, table in tables.items():
            moved = {OWN + "question_type": table["question_type"], "question_type": pa.nulls(len(table), pa.string())}
            tables[name] = _set(table, **moved)
        tables[name] = _noting(
            tables[name],
            f"The data's own question types (such as {given.drop_null()[0].as_py()!r}) are scored as slices. "
            "Priors and controls go by each question's opening words.",
        )
    basis = ["train"] if "train" in tables else list(tables)
    openings = openings or set(pooled("question_type", basis).unique().to_pylist()) - {None, NO_TYPE}
    openings = openings or frequent_openings(pooled("question", basis))
    typed = {}
    for name, table in tables.items():
        filled = {"is_rephrasing": table["is_rephrasing"].fill_null(False)}
        if table["question_type"].null_count:
            filled["question_type"] = pc.coalesce(table["question_type"], question_types(table["question"], openings))
        if unusual := set(table["answer_type"].unique().to_pylist()) - set(ANSWER_TYPES):
            known, told = pc.is_in(table["answer_type"], pa.array(ANSWER_TYPES)), pa.nulls(len(table), pa.string())
            if has_answers(table):
                told = pc.if_else(known, table["answer_type"], told_answer_types(table["answers"], table["scores"]))
            filled |= {"answer_type": told} | ({OWN + "answer_type": table["answer_type"]} if unusual != {None} else {})
        typed[name] = with_facts(_set(table, **filled), types_given="question_type" not in filled)
    return typed


def _views(tables: Tables) -> Tables:
    """`ori` and `rep`, from the groups of the test or else the validation split that have both kinds of row."""
    name = next((name for name in ("test", "validation") if name in tables and has_answers(tables[name])), None)
    if name is None or "ori" in tables or "rep" in tables or not (groups := families(tables[name])):
        return {}
    facts = {key: fact(tables[name], key) for key in ("rule", "numbered", "types_given")}
    table = with_facts(tables[name].replace_schema_metadata(), **facts)
    return {view: table.take(sorted(r for group in groups for r in group[n])) for n, view in enumerate(("ori", "rep"))}
