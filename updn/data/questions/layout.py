"""Work out which files of a folder hold which split."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from updn.data.files import SourceFile, list_files
from updn.data.questions.rows import SPLIT_NAMES
from updn.errors import UpdnError

logger = logging.getLogger(__name__)

TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_NOT_QUESTIONS = re.compile(r"complementary_pairs|multiplechoice|^dataset_(info|dict)|^split\.json$", re.I)
_PARTS = re.compile(r"-\d+-of-\d+.*|[-_]?\d+$|^no(?=minival)")  # What tells one part of a split from another.


@dataclass(frozen=True)
class Part:
    """A file of questions, with its annotations if they are in a second file."""

    file: SourceFile
    split: str | None
    annotations: SourceFile | None = None


def local_parts(path: Path) -> list[Part]:
    if path.is_dir() or path.suffix.lower() == ".zip":
        return _choose(pair_up([(file, None) for file in _tables(list_files(path))]), path)
    (file,) = list_files(path)
    if file.suffix not in TABLE_SUFFIXES:
        raise UpdnError(f"{path}: questions must be in one of {', '.join(TABLE_SUFFIXES)}, gzipped or not.")
    beside = [other for other in path.parent.iterdir() if other.name.lower().endswith((".json", ".json.gz"))]
    siblings = [list_files(other)[0] for other in sorted(beside) if other.name != path.name and other.is_file()]
    parts = pair_up([(one, None) for one in (file, *siblings)])
    return [part for part in parts if file in (part.file, part.annotations)][:1]


def _tables(files: list[SourceFile]) -> list[SourceFile]:
    return [
        file
        for file in files
        if file.suffix in TABLE_SUFFIXES
        and not _NOT_QUESTIONS.search(file.path.name)
        and (file.suffix != ".tsv" or file.is_short_tsv())
    ]


def _tokens(name: str) -> list[str]:
    return re.findall(r"test[-_]?dev|[a-z]+|\d+", name.lower())


def _split_of(file: SourceFile) -> str | None:
    """The split that the file's name gives or, failing that, its nearest folder's."""
    for name in (file.path.stem, *reversed(file.path.parent.parts)):
        tokens = _tokens(name)
        if "valrep" in tokens:
            return "rep"
        if len(splits := {SPLIT_NAMES[token] for token in tokens if token in SPLIT_NAMES}) == 1:
            return splits.pop()
    return None


def pair_up(files: list[tuple[SourceFile, str | None]]) -> list[Part]:
    """Put each official questions file with the annotations file of the same name."""

    def key(file: SourceFile, role: str) -> tuple[str, ...] | None:
        tokens = _tokens(file.path.stem)
        rest = tuple(token for token in tokens if token not in (role, "openended"))
        return (*rest, str(_split_of(file))) if role in tokens and file.suffix == ".json" else None

    asked = {key(file, "questions") for file, _ in files} - {None}
    answered = {key(file, "annotations"): file for file, _ in files if key(file, "annotations") in asked}
    return [
        Part(file, split or _split_of(file), answered.get(key(file, "questions")))
        for file, split in files
        if key(file, "annotations") not in asked
    ]


def _choose(parts: list[Part], folder: Path) -> list[Part]:
    if not parts:
        raise UpdnError(f"{folder}: no question files ({', '.join(TABLE_SUFFIXES)}) here.")
    chosen = [part for part in parts if part.split] or parts
    for part in parts:
        if part not in chosen:
            logger.info("Passing over %s: its name gives no split.", part.file.label)
    kept: list[Part] = []
    for part in chosen:
        others = [other for other in kept if other.split == part.split]
        # An archive often lies beside its own unpacked files.
        if any(
            other.file.path.name == part.file.path.name and other.file.read() == part.file.read() for other in others
        ):
            continue
        if others and _series(others[0]) != _series(part):
            what = f"the {part.split} split" if part.split else "the data set"
            raise UpdnError(
                f"Both {others[0].file.label} and {part.file.label} could be {what}. "
                "Pass one file, or give each data set its own folder, with train or test in the files' names."
            )
        kept.append(part)
    return kept


def _series(part: Part) -> tuple[object, ...]:
    """Equal for the shards of one split, and for LXMERT's minival and nominival."""
    path = part.file.path
    stem = _PARTS.sub("", path.stem) if path.suffix == ".parquet" or re.search("-of-|minival", path.stem) else path.stem
    return path.parent, stem, path.suffix
