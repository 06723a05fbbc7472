"""Work out which files of a data set hold which split."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

from updn.data.files import SourceFile, list_files
from updn.data.tables.columns import Fields
from updn.data.tables.readers import TABLE_SUFFIXES, is_table
from updn.data.tables.remote import OFFICIAL_FILES, hub_files, official_folder
from updn.data.tables.split_names import TRAINVAL, split_in, tokens_of
from updn.errors import UpdnError

logger = logging.getLogger(__name__)

UNFINISHED = ".updn-unfinished"  # Lies in a folder while `updn split` moves its files in.

_NOT_QUESTIONS = re.compile(
    r"complementary_pairs|multiplechoice|^dataset_(info|dict)|^split\.json$|-predictions\.|_bal_tail_", re.I
)
_SHARDS = re.compile(r"-\d+-of-\d+.*|[-_]?\d+$|^no(?=minival)")  # What tells one part of a split from another.
_QUESTIONS, _ANNOTATIONS = {"questions", "ques"}, {"annotations", "ans"}
# Files that are a slice of another: their name, and the other's.
_SLICE_FILES = [(r"(ood_\w+)_(?P<name>head|tail)", r"\1_all"), (r"OOD-Test-(?P<name>.+)-Ques", "IID-Test-Ques")]


@dataclass(frozen=True)
class Part:
    """A file of questions, with its annotations if they are in a second file."""

    file: SourceFile
    split: str | None
    annotations: SourceFile | None = None
    slices: tuple[tuple[str, SourceFile], ...] = ()  # Files that list some of its questions, by the slice's name.

    @property
    def files(self) -> list[SourceFile]:
        return [self.file, *filter(None, [self.annotations]), *(file for _, file in self.slices)]


@dataclass(frozen=True)
class Found:
    parts: list[Part]
    unnamed: str = ""  # A table that was passed over, since its name gives no split.
    single: bool = False  # Whether the user named the file itself.
    remote: bool = False


def find_parts(data: str | Path, fields: Fields) -> Found:
    path = Path(data).expanduser()
    if not path.exists() and str(data) not in OFFICIAL_FILES:
        parts = _pair_up([(file, split) for file, split in hub_files(str(data)) if file.suffix in TABLE_SUFFIXES])
        if not parts:
            raise UpdnError(f"{data} has no question files ({', '.join(TABLE_SUFFIXES)}).")
        return Found(_without_trainval(parts), remote=True)
    path = path if path.exists() else official_folder(str(data))
    if (path / UNFINISHED).exists():
        raise UpdnError(f"`updn split` was interrupted while writing {path}. Run it again.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        tables = [file for file in list_files(path) if not _NOT_QUESTIONS.search(file.path.name)]
        return _choose(_with_slices(_pair_up([(file, None) for file in tables if is_table(file, fields)])), path)
    (file,) = list_files(path)
    beside = [other for other in path.parent.iterdir() if other.name.lower().endswith((".json", ".json.gz"))]
    siblings = [list_files(other)[0] for other in sorted(beside) if other.name != path.name and other.is_file()]
    parts = _pair_up([(one, None) for one in (file, *siblings)])
    part = next(part for part in _with_slices(parts) + parts if file in (part.file, part.annotations))
    return Found(_without_trainval([part]), single=True)


def _split_of(file: SourceFile) -> str | None:
    """The split that the file's name gives or, failing that, its nearest folder's or its zip's."""
    return next(filter(None, map(split_in, (file.path.stem, *reversed(file.full_path.parent.parts)))), None)


def _pair_up(files: list[tuple[SourceFile, str | None]]) -> list[Part]:
    """Put each official questions file with the annotations file of the same name."""

    def key(file: SourceFile, role: set[str]) -> tuple[str, ...] | None:
        tokens = tokens_of(file.path.stem.lower())
        rest = tuple(token for token in tokens if token not in {*role, "openended"})
        return (*rest, str(_split_of(file))) if role.intersection(tokens) and file.suffix == ".json" else None

    asked = {key(file, _QUESTIONS) for file, _ in files} - {None}
    answered = {key(file, _ANNOTATIONS): file for file, _ in files if key(file, _ANNOTATIONS) in asked}
    return [
        Part(file, split or _split_of(file), answered.get(key(file, _QUESTIONS)))
        for file, split in files
        if key(file, _ANNOTATIONS) not in asked
    ]


def _with_slices(parts: list[Part]) -> list[Part]:
    slices: dict[str, dict[str, SourceFile]] = {part.file.path.stem: {} for part in parts}
    wholes = []
    for part in parts:
        for pattern, whole in _SLICE_FILES:
            if (found := re.fullmatch(pattern, part.file.path.stem)) and found.expand(whole) in slices:
                slices[found.expand(whole)][found["name"]] = part.file
                break
        else:
            wholes.append(part)
    return [replace(part, slices=tuple(slices[part.file.path.stem].items())) for part in wholes]


def _without_trainval(parts: list[Part]) -> list[Part]:
    """Train on `trainval` only where no other split is a part of it."""
    both, splits = [part for part in parts if part.split == TRAINVAL], {part.split for part in parts}
    if both and "train" in splits:
        logger.info("Passing over %s: there is a train split.", both[0].file.label)
        return [part for part in parts if part not in both]
    if both and "validation" in splits:
        raise UpdnError(f"{both[0].file.label} may hold the validation split that lies beside it. Pass one file.")
    return [replace(part, split="train") if part in both else part for part in parts]


def _choose(parts: list[Part], folder: Path) -> Found:
    if not parts:
        raise UpdnError(f"{folder}: no question files ({', '.join(TABLE_SUFFIXES)}) here.")
    named = [part for part in parts if part.split]
    unnamed = [part.file.label for part in parts if named and not part.split]
    for label in unnamed:
        logger.info("Passing over %s: its name gives no split.", label)
    kept: list[Part] = []
    for part in sorted(_without_trainval(named or parts), key=lambda part: part.file.suffix in (".xlsx", ".txt")):
        others, path = [other for other in kept if other.split == part.split], part.file.path
        # An archive often lies beside its own unpacked files, and a workbook beside its export.
        if any(other.file.path.name == path.name and other.file.read() == part.file.read() for other in others):
            continue
        if path.suffix in (".xlsx", ".txt") and others and others[0].file.path.with_suffix("") == path.with_suffix(""):
            logger.info("Reading %s, and not %s.", others[0].file.label, part.file.label)
            continue
        if others and _series(others[0]) != _series(part):
            what = f"the {part.split} split" if part.split else "the data set"
            raise UpdnError(
                f"Both {others[0].file.label} and {part.file.label} could be {what}. "
                "Pass one file, or give each data set its own folder, with train or test in the files' names."
            )
        kept.append(part)
    return Found(kept, ", ".join(unnamed[:3]))


def _series(part: Part) -> tuple[object, ...]:
    """Equal for the shards of one split, and for LXMERT's minival and nominival."""
    path = part.file.full_path
    sharded = path.suffix == ".parquet" or re.search("-of-|minival", path.stem)
    return path.parent, _SHARDS.sub("", path.stem) if sharded else path.stem, path.suffix
