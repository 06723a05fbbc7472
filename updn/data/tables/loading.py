"""Load any supported data set as splits, with the same columns whatever the source."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from updn.cache import cache_folder
from updn.data.columns import SPLIT_NAMES, Fields, check_columns
from updn.data.image_names import image_keys
from updn.data.question_types import NO_TYPE, are_openings, frequent_openings, question_types
from updn.data.split import COLUMNS, Split, Splits, fingerprint
from updn.data.tables.finding import Found, Part, find_parts
from updn.data.tables.rows import Question, read_questions
from updn.data.tables.sheet import columns_of, no_collection
from updn.errors import UpdnError
from updn.metrics.accuracy import told_answer_types
from updn.metrics.results import ANSWER_TYPES
from updn.metrics.rules import OWN
from updn.metrics.slices import SLICE
from updn.outputs import json_hash, read_json, replacing, write_json
from updn.sources import Columns, Source

if TYPE_CHECKING:
    from datasets import DatasetDict

logger = logging.getLogger(__name__)

# The splits of a data set, and what the user is told each time that it is loaded.
_Loaded = tuple[Splits, list[str]]

_CACHE_VERSION = 2  # Raise it with any change to what a file is read as.
_CACHE_FROM = 20_000  # Questions. Fewer are read again in about the time that a cache would take.
_LISTED = 20  # Bad rows that are named one by one.
_TYPES = {"answers": pa.list_(pa.string()), "scores": pa.list_(pa.float64()), "is_rephrasing": pa.bool_()}


def load_questions(
    data: Source,
    columns: Columns | None = None,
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

    loaded = DatasetDict()
    for name, split in load_splits(data, columns, skip_bad=skip_bad).items():
        table = split.typed_by(openings).table.select(split.table.column_names) if openings else split.table
        # A fingerprint is given because `datasets` would otherwise pickle the whole table to make one.
        loaded[name] = Dataset(table, fingerprint=fingerprint(table, table.column_names[1:]))
    return loaded


def load_splits(data: Source, columns: Columns | None = None, *, skip_bad: bool = False) -> Splits:
    """The splits of a data set, each under the data set's own rule."""
    columns = check_columns(columns)
    found = find_parts(data, Fields(columns))
    files = [
        f"{file.label}:{file.full_path}:{part.split}:{file.version()}" for part in found.parts for file in part.files
    ]
    key = json_hash([_CACHE_VERSION, version("updn"), columns, skip_bad, found.passed_over, found.single, files])
    cache = cache_folder() / "questions" / key
    loaded = _read_cache(cache)
    if loaded is None:
        loaded = _read_splits(found, columns, skip_bad)
        if found.remote or sum(map(len, loaded[0].values())) >= _CACHE_FROM:
            _write_cache(cache, *loaded)
            loaded = _read_cache(cache) or loaded  # Mapped, so that a column takes no memory until it is used.
            pa.default_memory_pool().release_unused()
    splits, notes = loaded
    for note in notes:
        logger.warning("%s", note)
    return {name: splits[name] for name in [*SPLIT_NAMES.values(), *sorted(splits)] if name in splits}


@no_collection()
def _read_splits(found: Found, columns: Columns, skip_bad: bool) -> _Loaded:
    read = _read_parts(found.parts, columns)
    rows = _by_split(read)
    numbered = {name: _check_split(questions) for name, questions in rows.items()}
    bad = [one for one in read if one.fault]
    good = [one for one in read if not one.fault]
    notes = _bad_row_notes(bad, skip_bad, bool(good)) + _set_aside_categories(good)

    kept = _by_split(good)
    basis = kept.get("train", good)
    openings = {one.question_type for one in basis if one.question_type} - {NO_TYPE}
    openings = openings or frequent_openings([one.question for one in basis])
    is_all = len(kept) == 1 and not found.passed_over
    splits = {}
    for name, questions in kept.items():
        splits[name] = Split(
            name,
            _table(questions, openings),
            questions[0].rule,
            columns=columns,
            numbered=numbered[name],
            skipped=len(rows[name]) - len(questions),
            types_given=all(one.question_type for one in questions),
            trainable=name == "train" or (is_all and (found.single or not name.startswith("test"))),
            passed_over=found.passed_over,
        )
    return _rephrasing_splits(splits) | splits, notes


def _by_split(questions: list[Question]) -> dict[str, list[Question]]:
    splits = defaultdict(list)
    for question in questions:
        splits[question.split].append(question)
    return splits


def _read_parts(parts: list[Part], columns: Columns) -> list[Question]:
    """The questions of all files, with each image known by its key."""
    questions = []
    image_folders = {}
    for part in parts:
        read = read_questions(part, columns)
        questions += read
        if part.file.path.stem == "metadata":
            image_folders[part.file.full_path] = read
    # An imagefolder names each photo from the folder of its own metadata file, so two folders may use one name.
    used = [name for read in image_folders.values() for name in {one.image_id for one in read}]
    if len(set(used)) < len(used):
        for path, read in image_folders.items():
            for question in read:
                question.image_id = str(path.parent / question.image_id)
    for question, key in zip(questions, image_keys(one.image_id for one in questions), strict=True):
        question.image_id = key
    return questions


def _check_split(questions: list[Question]) -> int:
    """Mark the rows that lack what the others have. If none has an id, number them and return how many they are."""
    unanswered = [one for one in questions if not one.answers and one.scores is None]
    if len(unanswered) < len(questions):
        for question in unanswered:
            question.fault = question.fault or "no answer, though other rows of its split have one"
    if not any(one.question_id for one in questions):
        for number, question in enumerate(questions):
            question.question_id = str(number)
        return len(questions)
    seen: dict[str, Question] = {}
    for question in questions:
        if question.fault:
            continue
        if not question.question_id:
            question.fault = "no question id, though other rows of its split have one"
        elif seen.setdefault(question.question_id, question) is not question:
            raise UpdnError(
                f"{question.where}: question id {question.question_id} is also that of "
                f"{seen[question.question_id].where}. "
                'If that column holds no question ids, pass --column "question_id=".'
            )
    return 0


def _bad_row_notes(bad: list[Question], skip_bad: bool, others_remain: bool) -> list[str]:
    """Refuse the bad rows or, if they may be left out, list them."""
    if not bad:
        return []
    listed = [f"{one.where}: {one.fault}." for one in bad[:_LISTED]]
    if not others_remain:
        raise UpdnError(listed[0])
    rows = "this row" if len(bad) == 1 else f"the {len(bad):,} bad rows"
    if not skip_bad:
        raise UpdnError(f"{listed[0]} Pass --skip-bad to leave out {rows}.")
    if len(bad) > _LISTED:
        listed.append(f"and {len(bad) - _LISTED:,} more.")
    return ["\n  ".join([f"Left out {rows}:", *listed])]


def _set_aside_categories(questions: list[Question]) -> list[str]:
    """Make slices of question types that are not opening words, and say so."""
    example = next((one.question_type for one in questions if one.question_type), None)
    sample = questions[:: max(1, len(questions) // 1000)]
    if not example or are_openings([(one.question, one.question_type) for one in sample if one.question_type]):
        return []
    for question in questions:
        question.own[f"{OWN}question_type"] = question.question_type
        question.question_type = None
    return [
        f"The data's own question types (such as {example!r}) are scored as slices. "
        "Priors and baselines go by each question's opening words."
    ]


def _table(questions: list[Question], openings: Collection[str]) -> pa.Table:
    """The questions as Arrow, with the types filled in that their file lacks, or has in another sense than VQA's."""
    columns = {}
    for name in "where", *COLUMNS:
        columns[name] = pa.array(list(map(attrgetter(name), questions)), _TYPES.get(name, pa.string()))
    for name, values in columns_of([one.own for one in questions]).items():
        columns[name] = pa.array(values, pa.bool_() if name.startswith(SLICE) else pa.string())
    if pc.all(pc.match_substring_regex(columns["question_id"], "^(0|-?[1-9][0-9]{0,17})$")).as_py():
        columns["question_id"] = columns["question_id"].cast(pa.int64())
    if columns["question_type"].null_count:
        columns["question_type"] = columns["question_type"].fill_null(question_types(columns["question"], openings))
    given = columns["answer_type"]
    unusual = set(given.unique().to_pylist()) - set(ANSWER_TYPES)
    if unusual - {None}:
        columns[f"{OWN}answer_type"] = given
    if unusual and (questions[0].answers or questions[0].scores is not None):
        told = told_answer_types(columns["answers"], columns["scores"])
        columns["answer_type"] = pc.if_else(pc.is_in(given, pa.array(ANSWER_TYPES)), given, told)
    elif unusual:
        columns["answer_type"] = pa.nulls(len(questions), pa.string())
    return pa.table(columns)


def _rephrasing_splits(splits: Splits) -> Splits:
    """`ori` and `rep`, from the groups of the test or else the validation split that have both kinds of row."""
    answered = [splits[name] for name in ("test", "validation") if name in splits and splits[name].has_answers]
    if not answered or "ori" in splits or "rep" in splits:
        return {}
    groups = answered[0].families
    views = {}
    for side, name in enumerate(["ori", "rep"] if groups else []):
        table = answered[0].table.take(sorted(row for group in groups for row in group[side]))
        views[name] = replace(answered[0], name=name, table=table, skipped=0, trainable=False)
    return views


def _read_cache(cache: Path) -> _Loaded | None:
    try:
        stored, notes = read_json(cache / "splits.json")
        splits = {}
        for name, fields in stored.items():
            fields["table"] = pa.ipc.open_file(pa.memory_map(str(cache / f"{name}.arrow"))).read_all()
            splits[name] = Split(**fields)
        return splits, notes
    except (OSError, UpdnError, pa.ArrowException):  # There is none, or it is damaged.
        return None


def _write_cache(cache: Path, splits: Splits, notes: list[str]) -> None:
    with suppress(OSError):  # The cache may be read-only.
        for name, split in splits.items():
            with replacing(cache / f"{name}.arrow") as stream, pa.ipc.new_file(stream, split.table.schema) as writer:
                writer.write_table(split.table)
        stored = {name: vars(replace(split, table=None)) for name, split in splits.items()}
        write_json(cache / "splits.json", [stored, notes])
