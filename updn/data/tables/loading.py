"""Load any supported data set as Hugging Face `datasets`, with the same columns whatever the source."""

import gc
import json
import logging
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import xxhash

from updn.cache import cache_folder
from updn.data.split import Split, fingerprint
from updn.data.tables.assembly import Tables as Tables
from updn.data.tables.assembly import read_tables
from updn.data.tables.columns import Fields, check_columns
from updn.data.tables.finding import Found, find_parts
from updn.data.tables.rows import fact, has_answers
from updn.data.tables.split_names import SPLIT_NAMES, split_in
from updn.errors import UpdnError, unknown

if TYPE_CHECKING:
    from datasets import DatasetDict

logger = logging.getLogger(__name__)

_CACHE_FROM = 20_000  # Questions. Fewer are read again in about the time that a cache would take.


def load_questions(
    data: str | Path,
    columns: Mapping[str, str] | None = None,
    openings: Collection[str] | None = None,
    *,
    skip_bad: bool = False,
) -> "DatasetDict":
    """A `DatasetDict` of the splits in a file, a folder, a Hub data set, "vqav2" or "vqa-cp-v2".

    Args:
        columns: The column of each field that has an unusual name, such as `{"question": "Frage"}`.
        openings: The question types to give to questions that have none. By default, those of the
            training split, or of all questions if there is no such split.
        skip_bad: Leave out and list the rows that can't be read.
    """
    from datasets import Dataset, DatasetDict

    tables = load_tables(data, columns, openings, skip_bad=skip_bad)
    # A fingerprint is given because `datasets` would otherwise pickle the whole table to make one.
    return DatasetDict(
        {name: Dataset(table, fingerprint=fingerprint(table, table.column_names[1:])) for name, table in tables.items()}
    )


def load_splits(
    data: str | Path, columns: Mapping[str, str] | None = None, *, skip_bad: bool = False
) -> dict[str, Split]:
    """The splits of a data set, each under the data set's own rule."""
    return {
        name: Split(
            name,
            table,
            fact(table, "rule") or None,
            numbered=int(fact(table, "numbered") or 0),
            skipped=int(fact(table, "skipped") or 0),
            types_given=bool(fact(table, "types_given")),
            trainable=name == "train" or bool(fact(table, "whole")),
            passed_over=fact(table, "unnamed"),
        )
        for name, table in load_tables(data, columns, skip_bad=skip_bad).items()
    }


def load_tables(
    data: str | Path,
    columns: Mapping[str, str] | None = None,
    openings: Collection[str] | None = None,
    *,
    skip_bad: bool = False,
) -> Tables:
    """`load_questions`, as Arrow tables."""
    columns = check_columns(columns or {})
    found = find_parts(data, Fields(columns))
    cache = cache_folder() / "questions" / _cache_key(found, [columns, sorted(openings or ()), skip_bad])
    if not (tables := _cached(cache)):
        with no_collection():
            tables = read_tables(found, columns, openings, skip_bad)
        if found.remote or sum(map(len, tables.values())) >= _CACHE_FROM:
            _save(tables, cache)
            tables = _cached(cache) or tables  # Mapped, so that a column takes no memory until it is used.
            pa.default_memory_pool().release_unused()
    for table in tables.values():
        for note in json.loads(fact(table, "notes") or "[]"):
            logger.warning("%s", note)
    return {name: tables[name] for name in dict.fromkeys([*SPLIT_NAMES.values(), *sorted(tables)]) if name in tables}


@contextmanager
def no_collection() -> Iterator[None]:
    """For making millions of small objects with no cycles: collecting garbage would double the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def pick_split(tables: Tables, name: str | None, data: object) -> str:
    """The split to score: the one asked for, or else the first that has answers, test splits first."""
    if name is not None:
        if (split := name if name in tables else split_in(name)) is None or split not in tables:
            raise unknown(f"split of {data}", name, tables)
        return split
    if len(tables) == 1:
        return next(iter(tables))
    unusual = tables.keys() - SPLIT_NAMES.values()  # Only the user can choose among these.
    for split in ("test", "validation", "test-dev", "rep", "ori", *["train"] * (not unusual)):
        if split in tables and has_answers(tables[split]):
            return split
        if split in tables:
            logger.info("Passing over the %s split: it has no answers.", split)
    fault = f"{data} has no usual test split" if unusual else f"No split of {data} has answers"
    raise UpdnError(f"{fault}. Name one with --split: {', '.join(tables)}.")


def _cache_key(found: Found, options: list[object]) -> str:
    """A hash of the files, the options and the code that reads them, so that a cache is never stale."""
    digest = xxhash.xxh3_128(json.dumps([options, found.unnamed, found.single], sort_keys=True).encode())
    package = Path(__file__).parents[2]
    for code in sorted([*package.glob("data/**/*.py"), *package.glob("metrics/*.py")]):
        digest.update(code.read_bytes())
    for part in found.parts:
        for file in part.files:
            digest.update(f"{file.label}:{file.full_path}:{part.split}:{file.version()}".encode(errors="replace"))
    return digest.hexdigest()


def _cached(cache: Path) -> Tables:
    try:
        return {path.stem: pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in cache.glob("*.arrow")}
    except (OSError, pa.ArrowException):
        shutil.rmtree(cache, ignore_errors=True)
        return {}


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
