"""Load any supported data set as Hugging Face `datasets`, with the same columns whatever the source."""

import gc
import itertools
import json
import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from updn.data.questions.columns import check_columns, to_rows
from updn.data.questions.families import group_keys
from updn.data.questions.layout import TABLE_SUFFIXES, Part, local_parts, pair_up
from updn.data.questions.official import official_rows
from updn.data.questions.question_types import NO_TYPE, are_openings, frequent_openings, question_types
from updn.data.questions.remote import OFFICIAL_FILES, hub_files, official_folder
from updn.data.questions.rows import SPLIT_NAMES, Row, has_answers, to_table
from updn.data.questions.tables import csv_records, json_records
from updn.data.questions.vqa_rad import vqa_rad_records
from updn.errors import UpdnError, unknown
from updn.metrics.references import told_answer_types
from updn.metrics.results import ANSWER_TYPES
from updn.outputs import cache_folder

logger = logging.getLogger(__name__)

Tables = dict[str, pa.Table]

_CACHE_FROM = 20_000  # Questions. Fewer are read again in about the time that a cache would take.


def load_questions(
    data: str | Path, columns: Mapping[str, str] | None = None, openings: Collection[str] | None = None
) -> Any:
    """A `DatasetDict` of the splits in a file, a folder, a Hub data set, "vqav2" or "vqa-cp-v2".

    Args:
        columns: The column of each field that has an unusual name, such as `{"question": "Frage"}`.
        openings: The question types to give to questions that have none. By default, those of the
            training split, or of all questions if there is no such split.
    """
    from datasets import Dataset, DatasetDict

    tables = load_tables(data, columns, openings)
    # A fingerprint is given because `datasets` would otherwise pickle the whole table to make one.
    return DatasetDict({name: Dataset(table, fingerprint=fingerprint(table)) for name, table in tables.items()})


def load_tables(
    data: str | Path, columns: Mapping[str, str] | None = None, openings: Collection[str] | None = None
) -> Tables:
    """`load_questions`, as Arrow tables."""
    columns, parts = check_columns(columns or {}), _parts(data)
    cache = cache_folder() / "questions" / _cache_key(parts, [columns, sorted(openings or ())])
    try:
        tables = {path.stem: pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in cache.glob("*.arrow")}
    except (OSError, pa.ArrowException):
        shutil.rmtree(cache, ignore_errors=True)
        tables = {}
    if not tables:
        collecting = gc.isenabled()
        gc.disable()  # Millions of small objects with no cycles: collecting would double the time.
        try:
            tables = _read(parts, columns, openings)
        finally:
            if collecting:
                gc.enable()
        if sum(map(len, tables.values())) >= _CACHE_FROM:
            _save(tables, cache)
    return {name: tables[name] for name in dict.fromkeys(SPLIT_NAMES.values()) if name in tables}


def pick_split(tables: Mapping[str, Any], name: str | None, data: object) -> str:
    """The split to score: the one asked for, or else the first that has answers, test splits first."""
    if name is not None:
        if SPLIT_NAMES.get(name.lower(), name) not in tables:
            raise unknown(f"split of {data}", name, tables)
        return SPLIT_NAMES.get(name.lower(), name)
    if len(tables) == 1:
        return next(iter(tables))
    for split in ("test", "validation", "test-dev", "rep", "ori", "train"):
        if split in tables and has_answers(tables[split]):
            return split
        if split in tables:
            logger.info("Passing over the %s split: it has no answers.", split)
    raise UpdnError(f"No split of {data} has answers. Name one with --split: {', '.join(tables)}.")


def fingerprint(table: pa.Table) -> str:
    """A hash of a split's content, whichever file it was read from."""
    digest = xxhash.xxh3_64()
    for name in table.column_names[1:]:  # All but `where`.
        column = table[name].combine_chunks()
        nested = pa.types.is_list(column.type)
        for values in (pc.list_value_length(column), column.flatten()) if nested else (column,):
            texts = values.cast(pa.large_string()).fill_null("\1")
            whole = pa.LargeListArray.from_arrays([0, len(texts)], texts)
            digest.update(pc.binary_join(whole, pa.scalar("\0", pa.large_string()))[0].as_buffer())
    return digest.hexdigest()


def _parts(data: str | Path) -> list[Part]:
    path = Path(data).expanduser()
    if path.exists():
        return local_parts(path)
    if str(data) in OFFICIAL_FILES:
        return local_parts(official_folder(str(data)))
    parts = pair_up([(file, split) for file, split in hub_files(str(data)) if file.suffix in TABLE_SUFFIXES])
    if not parts:
        raise UpdnError(f"{data} has no question files ({', '.join(TABLE_SUFFIXES)}) in a known split.")
    return parts


def _cache_key(parts: list[Part], options: Any) -> str:
    """A hash of the files, the options and the code that reads them, so that a cache is never stale."""
    digest = xxhash.xxh3_128(json.dumps(options, sort_keys=True).encode())
    package = Path(__file__).parents[2]
    for code in sorted([*package.glob("data/**/*.py"), *package.glob("metrics/*.py")]):
        digest.update(code.read_bytes())
    for part in parts:
        for file in filter(None, (part.file, part.annotations)):
            digest.update(f"{file.label}:{part.split}:{file.version()}".encode(errors="replace"))
    return digest.hexdigest()


def _save(tables: Tables, cache: Path) -> None:
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache.parent) as temporary:
            (whole := Path(temporary, "tables")).mkdir()
            for name, table in tables.items():
                with pa.ipc.new_file(str(whole / f"{name}.arrow"), table.schema) as writer:
                    writer.write_table(table)
            whole.rename(cache)
    except OSError as error:  # A read-only cache, or another process got there first.
        logger.debug("Not caching the questions: %s", error)


def _rows(part: Part, columns: Mapping[str, str]) -> Iterator[Row]:
    if part.annotations:
        return iter(official_rows(part.file, part.annotations))
    if part.file.suffix == ".parquet":
        from updn.data.questions.parquet import parquet_records

        records = parquet_records(part.file, columns)
    else:
        records = csv_records(part.file, columns) if part.file.suffix in (".csv", ".tsv") else json_records(part.file)
    return to_rows(vqa_rad_records(records), columns)


def _read(parts: list[Part], columns: Mapping[str, str], openings: Collection[str] | None) -> Tables:
    splits: dict[str, list[Row]] = {}
    for part in parts:
        rows = list(_rows(part, columns))
        if not rows:
            raise UpdnError(f"{part.file.label}: no questions in this file.")
        for row in _with_groups(rows):
            splits.setdefault(row.split or part.split or "train", []).append(row)
    tables = _with_types({name: to_table(rows) for name, rows in splits.items()}, openings)
    return _rephrasing_views(tables) | tables


def _with_groups(rows: list[Row]) -> list[Row]:
    """Give each rephrased question its group. Unless the file says otherwise, a group's first row is its original."""
    referred = {(row.image_id, row.group) for row in rows if row.is_rephrasing}
    seen = set()
    for place, row in enumerate(rows):
        if row.group is None and referred and (row.image_id, str(row.question_id)) in referred:
            rows[place] = row._replace(group=str(row.question_id), is_rephrasing=False)
        elif row.group is not None and row.is_rephrasing is None:
            rows[place] = row._replace(is_rephrasing=(row.image_id, row.group) in seen)
            seen.add((row.image_id, row.group))
    return rows


def _with_types(tables: Tables, openings: Collection[str] | None) -> Tables:
    """Fill in the answer and question types that a file lacks, or has in another sense than VQA's."""
    texts = {name: table["question"].to_pylist() for name, table in tables.items()}
    given = {name: table["question_type"].to_pylist() for name, table in tables.items()}
    if not are_openings(*([*itertools.chain(*lists.values())] for lists in (texts, given))):
        given = {name: [None] * len(types) for name, types in given.items()}
    basis = ["train"] if "train" in tables else list(tables)
    openings = openings or {kind for name in basis for kind in given[name] if kind and kind != NO_TYPE}
    openings = openings or frequent_openings([text for name in basis for text in texts[name]])
    typed = {}
    for name, table in tables.items():
        derived = iter(
            question_types((t for t, kind in zip(texts[name], given[name], strict=True) if not kind), openings)
        )
        filled = {"question_type": pa.array([kind or next(derived) for kind in given[name]], pa.string())}
        if not set(table["answer_type"].unique().to_pylist()) <= set(ANSWER_TYPES):
            kinds = told_answer_types(table["answers"], table["scores"])
            known = pc.is_in(table["answer_type"], pa.array(ANSWER_TYPES))
            filled["answer_type"] = pc.if_else(known, table["answer_type"], kinds)
            filled["answer_type"] = filled["answer_type"] if has_answers(table) else pa.nulls(len(table), pa.string())
        filled["is_rephrasing"] = table["is_rephrasing"].fill_null(False)
        typed[name] = pa.table({column: filled.get(column, table[column]) for column in table.column_names})
    return typed


def _rephrasing_views(tables: Tables) -> Tables:
    """`ori` and `rep`, from the groups of the test or else the validation split that have both kinds of row."""
    name = next((name for name in ("test", "validation") if name in tables and has_answers(tables[name])), None)
    if name is None or "ori" in tables or "rep" in tables or not pc.any(tables[name]["is_rephrasing"]).as_py():
        return {}
    table = tables[name]
    keys = group_keys(table)
    kinds = Counter(key for key, _ in set(zip(keys, table["is_rephrasing"].to_pylist(), strict=True)) if key)
    paired = table.filter(pa.array([key is not None and kinds[key] == 2 for key in keys]))
    rephrased = paired["is_rephrasing"]
    return {"ori": paired.filter(pc.invert(rephrased)), "rep": paired.filter(rephrased)} if len(paired) else {}
