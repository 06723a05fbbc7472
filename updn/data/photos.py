"""Find the photo that an image's name means, in folders, zips and Parquet files."""

import json
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xxhash

from updn.cache import Cache, cache_folder
from updn.data.columns import check_columns
from updn.data.files import SourceFile, list_files
from updn.data.image_names import PHOTO_SUFFIXES, ImageIndex, image_keys, is_split_folder
from updn.data.tables.finding import hub_files
from updn.data.tables.readers import embedded_photos
from updn.errors import UpdnError
from updn.outputs import json_hash, replacing
from updn.sources import Columns, Source, each, local_path


class PhotoFile(NamedTuple):
    """One photo, still unread. `open_photo(photo.read(), photo.where)` decodes it."""

    key: str
    where: str  # How messages name it.
    read: Callable[[], bytes]  # Any thread may call it.
    stamp: str | None = None  # What changes with the content, for a photo that is not a file of its own.
    missing: bool = False  # Whether no photo was found for the name. `stamp` then says why.

    def state(self) -> str:
        """A text that any edit changes, even one that keeps the file's size and date. Empty if there is no file."""
        if self.stamp:
            return f"{self.where} {self.stamp}"
        try:
            found = os.stat(self.where)  # noqa: PTH116 - A Path would double the time.
        except OSError:
            return ""
        return f"{self.where} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"

    def content_hash(self) -> str:
        """Empty if the photo can't be read."""
        try:
            return xxhash.xxh3_64_hexdigest(self.read())
        except UpdnError:
            return ""


class Photos:
    """The photos in files, folders, zips, Parquet files or Hub data sets.

    Args:
        columns: For embedded images, `{"image_id": column}` if that has an unusual name.
    """

    def __init__(self, sources: Source | Sequence[Source], columns: Columns | None = None):
        sources = each(sources)
        self.label = ", ".join(map(str, sources))
        places = [str(Path(source).expanduser().absolute()) for source in sources]
        self.digest = json_hash(places)  # Of where they are, not what they hold.
        plain: dict[str, SourceFile] = {}
        embedded = []
        for source in sources:
            found = photo_files(source_files(source))
            if not found:
                raise UpdnError(f"{source}: no photos here.")
            for file in found:
                if file.suffix == ".parquet":
                    embedded += _embedded(file, check_columns(columns))
                else:
                    plain[file.label] = file
        keys = image_keys(distinct_paths(plain.values()))
        photos = [PhotoFile(key, f.label, f.read, f.stamp) for key, f in zip(keys, plain.values(), strict=True)]
        by_key: dict[str, PhotoFile] = {}
        for photo in photos + embedded:
            first = by_key.setdefault(photo.key, photo)
            if first is not photo and first.read() != photo.read():
                raise UpdnError(
                    f"{photo.where}: image {photo.key!r} already came from {first.where}, "
                    "as a different photo. Give each photo its own name or id."
                )
        self.files = list(by_key.values())
        self.index = ImageIndex(list(by_key), self.label, self._same)

    def _same(self, position: int, other: int) -> bool:
        return self.files[position].read() == self.files[other].read()

    def find(self, names: Collection[str], skip_bad: bool = True) -> list[PhotoFile]:
        """Each distinct name's photo, under that name. Pass all of a data set's names at once.

        With `skip_bad`, a name that has no photo gets one that can't be read.
        """
        photos = []
        for name, found in self.index.resolve(names).items():
            if found == -1:
                found = UpdnError(f"{self.label} has no photo for image {name!r}.")
            if isinstance(found, UpdnError):
                photos.append(PhotoFile(name, name, partial(_refuse, found), str(found), missing=True))
            else:
                photos.append(self.files[found]._replace(key=name))
        reasons = [photo.stamp for photo in photos if photo.missing]
        if reasons and not skip_bad:
            lacking = f"{len(reasons):,} of {len(photos):,} images lack their photo."
            raise UpdnError(f"{reasons[0]} {lacking} Fix that, or pass --skip-bad.")
        return photos

    def hashes(self, photos: Iterable[PhotoFile]) -> dict[str, str]:
        """The `content_hash` of each photo, by key. Untouched files are read only once."""
        states = {photo: photo.state() for photo in photos}
        by_state = {state: photo for photo, state in states.items() if state}

        def read(batch: list[str]) -> list[bytes]:
            return [by_state[state].content_hash().encode() for state in batch]

        values = Cache("photo-hashes-1").values(self.digest, list(by_state), read, 2000, "reading photos")
        cached = dict(zip(by_state, values, strict=True))
        # A photo that has no state, or that could not be read before, is read now.
        return {photo.key: cached.get(state, b"").decode() or photo.content_hash() for photo, state in states.items()}


def _refuse(error: UpdnError) -> bytes:
    raise error


def source_files(source: Source) -> list[SourceFile]:
    """The files at a path, or else in the Hub data set of that name."""
    return list_files(source) if local_path(source) else hub_files(str(source))


def photo_files(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The photos among one source's files, or else the Parquet files that may hold them."""
    return [f for f in files if f.suffix in PHOTO_SUFFIXES] or [f for f in files if f.suffix == ".parquet"]


def distinct_paths(files: Collection[SourceFile]) -> list[str]:
    """Each file's path within its source, after the source's own name where that tells it from another's file.

    It does if two sources have the same path, and if a source is one split's, as `train/` is.
    """
    paths = [str(file.path) for file in files]
    clash = len(set(paths)) < len(paths)
    starts = [Path(file.label).parts[: -len(file.path.parts)] for file in files]
    roots = {start: Path(os.path.normpath(Path(*start).absolute())) for start in set(starts)}
    names = {}
    for start, root in roots.items():
        around = os.path.commonpath(list(roots.values())) if clash else root.parent
        names[start] = root.relative_to(around).as_posix().removesuffix(".zip")
    return [
        f"{names[start]}/{path}"
        if clash or (is_split_folder(names[start]) and not is_split_folder(path.partition("/")[0]))
        else path
        for start, path in zip(starts, paths, strict=True)
    ]


def _embedded(table: SourceFile, columns: Columns) -> list[PhotoFile]:
    """A Parquet file gives no single row cheaply, so its photos are unpacked once, into a zip in the cache."""
    path = cache_folder() / "photos" / f"{json_hash([str(Path(table.label).absolute()), columns])}.zip"
    listing_name = json_hash([table.label, table.version()])  # A zip without this file is outdated.
    if not (zipfile.is_zipfile(path) and zipfile.Path(path, listing_name).exists()):
        with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            listing: dict[tuple[str, str], str] = {}
            for where, key, content in embedded_photos(table, columns):
                stamp = xxhash.xxh3_128_hexdigest(content)
                if (key, stamp) not in listing:
                    archive.writestr(str(len(listing)), content)
                    listing[key, stamp] = where
            archive.writestr(listing_name, json.dumps(list(listing.items())))
    archive = zipfile.ZipFile(path)
    rows = json.loads(archive.read(listing_name))
    return [PhotoFile(key, where, partial(archive.read, str(n)), stamp) for n, ((key, stamp), where) in enumerate(rows)]
