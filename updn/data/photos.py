"""Find the photo that an image's name means, in folders, zips and Parquet files."""

import json
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash
from tqdm.auto import tqdm

from updn.cache import cache_folder
from updn.data.files import SourceFile, list_files
from updn.data.image_names import PHOTO_SUFFIXES, ImageIndex, image_keys, is_split_folder
from updn.data.tables.columns import check_columns
from updn.errors import UpdnError
from updn.outputs import read_json, replacing, write_json

Sources = str | Path | Sequence[str | Path]

_LISTING = "listing.json"


@dataclass(frozen=True)
class PhotoFile:
    """One photo, still unread. `open_photo(photo.read(), photo.where)` decodes it."""

    key: str
    where: str  # How messages name it.
    read: Callable[[], bytes]  # Any thread may call it.
    stamp: str | None = None  # What changes with the content, for a photo that is not a file of its own.

    def state(self) -> str:
        """A text that any edit changes, even one that keeps the file's size and date. Empty if there is no file."""
        if self.stamp:
            return f"{self.where} {self.stamp}"
        try:
            found = os.stat(self.where)  # noqa: PTH116 - A Path would double the time.
        except OSError:
            return ""
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


class Photos:
    """The photos in files, folders, zips, Parquet files or Hub data sets.

    Args:
        columns: For embedded images, `{"image_id": column}` if that has an unusual name.
        files: The `source_files` of each source, if they have been listed already.
    """

    def __init__(
        self,
        sources: Sources,
        columns: Mapping[str, str] | None = None,
        files: Sequence[Sequence[SourceFile]] | None = None,
    ):
        self.label = ", ".join(map(str, each_source(sources)))
        places = [str(Path(source).expanduser().absolute()) for source in each_source(sources)]
        self.digest = xxhash.xxh3_128_hexdigest(json.dumps(places).encode())  # Of where they are, not what they hold.
        plain: dict[str, SourceFile] = {}
        embedded: list[PhotoFile] = []
        for source, listed in zip(each_source(sources), files or map(source_files, each_source(sources)), strict=True):
            if not (found := photo_files(listed)):
                raise UpdnError(f"{source}: no photos here.")
            for file in found:
                if file.suffix == ".parquet":
                    embedded += _embedded(file, check_columns(columns or {}))
                else:
                    plain[file.label] = file
        keys = image_keys(distinct_paths(list(plain.values())))
        self.files = [PhotoFile(key, f.label, f.read, f.stamp) for key, f in zip(keys, plain.values(), strict=True)]
        self.files += embedded
        first: dict[str, int] = {}
        for position, photo in enumerate(self.files):
            if not self._same(earlier := first.setdefault(photo.key, position), position):
                raise UpdnError(
                    f"{photo.where}: image {photo.key!r} already came from {self.files[earlier].where}, "
                    "as a different photo. Give each photo its own name or id."
                )
        self.files = [self.files[position] for position in first.values()]
        self.index = ImageIndex([photo.key for photo in self.files], self.label, self._same)

    def _same(self, position: int, other: int) -> bool:
        return position == other or self.files[position].read() == self.files[other].read()

    def find(self, names: Iterable[str | int]) -> list[PhotoFile | UpdnError]:
        """Each name's photo, or the error that says why it has none. Pass all of a data set's names at once."""
        names = list(names)
        return [
            found
            if isinstance(found, UpdnError)
            else self.files[found]
            if found >= 0
            else UpdnError(f"{self.label} has no photo for image {name!r}.")
            for name, found in zip(names, self.index.resolve(names), strict=True)
        ]

    def hashes(self, photos: Iterable[PhotoFile]) -> dict[str, str]:
        """The hash of each photo's content, by key, or "" if it can't be read. Untouched files are read only once."""
        path, memory = cache_folder() / "photos" / f"{self.digest}.json", {}
        with suppress(UpdnError):
            memory = read_json(path)
        states = {photo: photo.state() for photo in photos}
        new = [photo for photo, state in states.items() if memory.get(photo.key, [None])[0] != state or not state]
        for photo in tqdm(new, "reading photos", unit=" photos", leave=False, delay=2, disable=None):
            try:
                memory[photo.key] = [states[photo], xxhash.xxh3_64_hexdigest(photo.read())]
            except UpdnError:
                memory[photo.key] = ["", ""]
        if new:
            with suppress(OSError):  # The cache may be read-only.
                write_json(path, memory, indent=None)
        return {photo.key: memory[photo.key][1] for photo in states}


def each_source(sources: Sources) -> list[str | Path]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(dict.fromkeys(sources))


def source_files(source: str | Path) -> list[SourceFile]:
    """The files at a path, or else in the Hub data set of that name."""
    if (path := Path(source).expanduser()).exists():
        return list_files(path)
    from updn.data.tables.remote import hub_files

    return [file for file, _ in hub_files(str(source))]


def photo_files(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The photos among one source's files, or else the Parquet files that may hold them."""
    return [f for f in files if f.suffix in PHOTO_SUFFIXES] or [f for f in files if f.suffix == ".parquet"]


def distinct_paths(files: Sequence[SourceFile]) -> list[str]:
    """Each file's path within its source, after the source's own name where that tells it from another's file.

    It does if two sources have the same path, and if a source is one split's, as `train/` is.
    """
    paths = [str(file.path) for file in files]
    starts = [Path(file.label).parts[: -len(file.path.parts)] for file in files]
    roots = {start: Path(os.path.normpath(Path(*start).absolute())) for start in set(starts)}
    if len(set(paths)) < len(paths):
        around = os.path.commonpath(list(roots.values()))
        names = {start: root.relative_to(around).as_posix().removesuffix(".zip") for start, root in roots.items()}
        return [f"{names[start]}/{path}" for start, path in zip(starts, paths, strict=True)]
    names = {start: name for start, root in roots.items() if is_split_folder(name := root.name.removesuffix(".zip"))}
    return [
        f"{names[start]}/{path}" if start in names and not is_split_folder(path.partition("/")[0]) else path
        for start, path in zip(starts, paths, strict=True)
    ]


def _embedded(table: SourceFile, columns: Mapping[str, str]) -> list[PhotoFile]:
    """A Parquet file gives no single row cheaply, so its photos are unpacked once, into a zip in the cache."""
    from updn.data.tables.parquet import embedded_photos

    name = xxhash.xxh3_128_hexdigest(json.dumps([str(Path(table.label).absolute()), columns], sort_keys=True).encode())
    path, version = cache_folder() / "photos" / f"{name}.zip", f"{table.label} {table.version()}"
    with suppress(OSError, zipfile.BadZipFile):
        if (photos := _unpacked(path, version)) is not None:
            return photos
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        listing: dict[tuple[str, str], str] = {}
        for item in embedded_photos(table, columns):
            if (item.key, stamp := xxhash.xxh3_128_hexdigest(item.content)) not in listing:
                archive.writestr(str(len(listing)), item.content)
                listing[item.key, stamp] = item.where
        archive.writestr(_LISTING, json.dumps([version, list(listing.items())]))
    return _unpacked(path, version) or []


def _unpacked(path: Path, version: str) -> list[PhotoFile] | None:
    archive = zipfile.ZipFile(path)
    found, listing = json.loads(archive.read(_LISTING))
    if found != version:
        archive.close()
        return None
    return [
        PhotoFile(key, where, partial(archive.read, str(n)), stamp) for n, ((key, stamp), where) in enumerate(listing)
    ]


def require_photos(found: Collection[PhotoFile | UpdnError]) -> None:
    """Refuse, before any work, what `Photos.find` gave if some images have no photo."""
    if errors := [error for error in found if isinstance(error, UpdnError)]:
        lacking = f"{len(errors):,} of {len(found):,} images lack their photo."
        raise UpdnError(f"{errors[0]} {lacking} Fix that, or pass --skip-bad.")
