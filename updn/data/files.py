"""Find and open users' files, plain, gzipped or inside a zip."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import xxhash

from updn.errors import UpdnError, brief

# Formats that Pillow can't read are listed too, so that they are reported and not passed over.

MAX_FILE_BYTES = 2_000_000_000  # For files that are read whole. Features are streamed.


@dataclass(frozen=True)
class SourceFile:
    """One file, wherever it lies."""

    path: PurePosixPath  # Relative to what the user named, without any ".gz".
    label: str  # How messages name it.
    opener: Callable[[], IO[bytes]]
    gzipped: bool = False
    stamp: str | None = None  # What identifies the content, where that is known without reading it.

    @classmethod
    def of(cls, path: str, label: str, opener: Callable[[], IO[bytes]], stamp: str | None = None) -> "SourceFile":
        gzipped = path.lower().endswith(".gz")
        return cls(PurePosixPath(path[:-3] if gzipped else path), label, opener, gzipped, stamp)

    def version(self) -> str:
        """A text that changes whenever the content does."""
        if self.stamp:
            return self.stamp
        digest = xxhash.xxh3_128()
        with replace(self, gzipped=False).open() as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The decompressed bytes. A failure to read them names the file."""
        try:
            with self.opener() as stream:
                yield gzip.GzipFile(fileobj=stream) if self.gzipped else stream
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
            raise UpdnError(f"{self.label}: can't be read; it may be truncated ({brief(error)}).") from error

    def read(self) -> bytes:
        with self.open() as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UpdnError(f"{self.label}: over the limit of {MAX_FILE_BYTES:,} bytes for one file.")
        return content

    def is_short_tsv(self) -> bool:
        """Whether this is a TSV file of questions. One of features has rows of many kilobytes."""
        with self.open() as stream:
            return self.suffix == ".tsv" and all(len(stream.readline(20_000)) < 20_000 for _ in range(2))

    def text(self) -> str:
        try:
            text = self.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UpdnError(f"{self.label}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
        start = text[:1000].lstrip()
        if "\0" in start:
            raise UpdnError(f"{self.label}: not UTF-8 text. Save the file as UTF-8.")
        if not text or text.isspace():
            raise UpdnError(f"{self.label}: the file is empty.")
        if start.lower().startswith(("<!doctype", "<html", "<?xml")):
            raise UpdnError(f"{self.label}: this is a web page, not data. Download the file again.")
        return text


def list_files(source: str | Path) -> list[SourceFile]:
    """Every visible file at or under `source`, in a fixed order, with zips opened up."""
    root = Path(source).expanduser()
    if not root.exists():
        raise UpdnError(f"{source}: no such file or folder.")
    if not root.is_dir():
        return _expand(root, root.name)
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = sorted(filter(_visible, subfolders))
        for name in sorted(filter(_visible, names)):
            path = Path(folder, name)
            files += _expand(path, path.relative_to(root).as_posix())
    return files


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "~$"))


def _expand(path: Path, relative: str) -> list[SourceFile]:
    if path.suffix.lower() != ".zip":
        return [SourceFile.of(relative, str(path), lambda: path.open("rb"))]
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UpdnError(
            f"{path}: not a whole zip file. It may be truncated, empty or an error page: download it again."
        ) from None
    return [
        SourceFile.of(name, f"{path}/{name}", partial(archive.open, name), f"crc {archive.getinfo(name).CRC}")
        for name in sorted(archive.namelist())
        if not name.endswith("/") and all(map(_visible, PurePosixPath(name).parts))
    ]
