"""What identifies an image, and which of a source's images a name means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from updn.data.columns import SPLIT_NAMES
from updn.errors import UpdnError, attempt

# Formats that can't be read are listed too, so that they are reported and not passed over.
PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif .jp2 .ppm .pgm .heic .heif .dcm".split()  # noqa: SIM905
)

_NUMBERED = re.compile(r"(coco_[a-z-]+\d{4}_)?0*(\d+)", re.IGNORECASE | re.ASCII)
_SUFFIX = rf"(?:\.(?i:{'|'.join(sorted(suffix[1:] for suffix in PHOTO_SUFFIXES))}))"
# Python keeps the bytes of a file name that is not UTF-8 as surrogates. They are read as Latin-1.
LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}


def image_key(name: str | int) -> str:
    """What identifies an image: its path without the suffix. Digits are a number, and so is a whole COCO name."""
    *folders, file = _parts(name)
    folder = "/".join([*folders, ""])
    stem = _stem(file)
    numbered = _NUMBERED.fullmatch(stem)
    if not numbered:
        return folder + stem
    coco_prefix, number = numbered.groups()
    return number if coco_prefix else folder + number


def image_keys(names: Iterable[str | int]) -> list[str]:
    """The `image_key` of each name, except that files which would share one keep what tells them apart.

    Such files are `a.jpg` and `a.png`, or those of one COCO name in two folders.
    """
    names = list(names)
    keys = {name: image_key(name) for name in dict.fromkeys(names)}
    text = "\n".join(keys.values())
    if len(set(keys.values())) == len(keys) and text.isascii() and not re.search(f"{_SUFFIX}$", text, re.MULTILINE):
        return [keys[name] for name in names]
    files: dict[str, dict[str | int, str]] = defaultdict(dict)
    for name, key in keys.items():
        *folders, file = _parts(name)
        if _is_file(file):
            files[_nfc(_bare(key))][name] = "/".join([*folders, file])
        elif folders and "/" not in key:  # A COCO name.
            files[f"/{key}"][name] = "/".join([*folders, key])
    for paths in files.values():
        if len(set(map(_nfc, paths.values()))) > 1:
            keys |= paths
    spellings: dict[str, str] = {}
    keys = {name: spellings.setdefault(_nfc(key), key) for name, key in keys.items()}
    return [keys[name] for name in names]


def stem_key(key: str) -> str:
    """A key without its folders, which is how runs of format version 1 know an image."""
    return image_key(key.rpartition("/")[2])


def is_split_folder(name: str) -> bool:
    return name.lower().rstrip("0123456789_-") in SPLIT_NAMES


def _parts(name: str | int) -> list[str]:
    text = str(name).strip().replace("\\", "/")
    text = text if text.isascii() else text.translate(LATIN_1)
    return [part for part in text.split("/") if part not in ("", ".", "..")] or [""]


def _stem(file: str) -> str:
    base, dot, suffix = file.rpartition(".")
    return base if dot + suffix.lower() in PHOTO_SUFFIXES else file


def _bare(name: str) -> str:
    """The name without any of its photo suffixes."""
    return re.sub(f"{_SUFFIX}+$", "", name)


def _is_file(file: str) -> bool:
    """Whether a name is one particular file's, and not an id that any of several files may have."""
    stem = _stem(file)
    numbered = _NUMBERED.fullmatch(stem)
    return stem != file and not (numbered and numbered[1])


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


class _Name(NamedTuple):
    path: list[str]  # The file's stem or number, and then its folders from the inside out.
    folded: tuple[str, ...]
    file: str | None  # The last part as it was written, if it has one suffix.

    @classmethod
    def of(cls, name: str | int) -> "_Name":
        *folders, file = _parts(_nfc(str(name)))
        path = [image_key(_bare(file)), *folders[::-1]]
        has_one_suffix = _is_file(file) and _bare(file) == _stem(file)
        return cls(path, tuple(map(str.casefold, path)), file if has_one_suffix else None)

    def file_agrees(self, other: "_Name") -> bool:
        return not (self.file and other.file) or self.file.casefold() == other.file.casefold()

    def may_be(self, other: "_Name") -> bool:
        return self.file_agrees(other) and all(
            mine == theirs for mine, theirs in zip(self.folded, other.folded, strict=False)
        )


class ImageIndex:
    """Finds the image that a name means, among the `keys` of a store or of some photos.

    A name means the image whose path has the longest ending in common with it, where one of the two is the end of the
    other. Letter case and suffix only decide between such images.

    Args:
        source: How messages name what holds the images.
        same: Whether the images at two positions are copies of each other, so that either will do.
    """

    def __init__(self, keys: Sequence[str], source: object, same: Callable[[int, int], bool] = int.__eq__):
        self.keys = keys
        self.source = source
        self._same = same
        self._known = {key: position for position, key in enumerate(keys)}

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[tuple[int, _Name]]]:
        found = defaultdict(list)
        for position, name in enumerate(map(_Name.of, self.keys)):
            for length in range(1, len(name.folded) + 1):
                found[name.folded[:length]].append((position, name))
        return found

    @cached_property
    def _top_folders(self) -> set[str]:
        return {_nfc(key.partition("/")[0]).casefold() for key in self.keys if "/" in key}

    def find(self, name: str | int) -> int:
        """The position of the image, or -1 if there is none. A name that fits several is an error."""
        if str(name) in self._known:
            return self._known[str(name)]
        wanted = _Name.of(name)
        found = self._by_ending.get(wanted.folded, [])
        for length in range(len(wanted.folded) - 1, 0, -1):
            # A folder that the source has is not one that lies around it: `test/0` is then missing, and not `0`.
            if not found and wanted.folded[length] not in self._top_folders:
                ending = self._by_ending.get(wanted.folded[:length], [])
                found = [(position, key) for position, key in ending if len(key.path) == length]
                if not (found or any(map(is_split_folder, wanted.folded[length:]))):  # `photos/0` may be `test/0`.
                    found = [
                        (n, key) for n, key in ending if len(key.path) == length + 1 and is_split_folder(key.path[-1])
                    ]
        ranks = {position: _closeness(wanted, key) for position, key in found if wanted.file_agrees(key)}
        if not ranks:
            return -1
        closest = max(ranks.values())
        first, *others = (position for position, rank in ranks.items() if rank == closest)
        for other in others:
            if not self._same(first, other):
                raise UpdnError(
                    f"Image {name!r} could be {self.keys[first]!r} or {self.keys[other]!r} in {self.source}. "
                    "Rename or move one of the two or, if their folders differ, give the folder in the questions."
                )
        self._known[str(name)] = first
        return first

    def resolve(self, names: Iterable[str]) -> dict[str, int | UpdnError]:
        """What `find` gives or raises for each name. Names that can't both mean the image that they fit are errors."""
        found = {name: attempt(self.find, name) for name in names}
        claims = defaultdict(list)
        for name, position in found.items():
            if isinstance(position, int) and position >= 0:
                claims[position].append(name)
        for position, rivals in claims.items():
            for name, other in permutations(rivals, 2):
                if not _Name.of(name).may_be(_Name.of(other)):
                    found[name] = UpdnError(
                        f"{name!r} and {other!r} are two images, but {self.source} has only "
                        f"{self.keys[position]!r} for both. Use a folder that holds both photos, or a store of it."
                    )
        return found


def _closeness(wanted: _Name, key: _Name) -> tuple[bool, ...]:
    same_case = all(mine == theirs for mine, theirs in zip(wanted.path, key.path, strict=False))
    return same_case, len(wanted.path) == len(key.path), wanted.file is not None and wanted.file == key.file
