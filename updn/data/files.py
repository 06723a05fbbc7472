"""Find and open users' files, plain, gzipped or inside a zip."""

import gzip
import hashlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import xxhash

from updn.errors import UpdnError, brief

MAX_FILE_BYTES = 2_000_000_000  # For files that are read whole. Features are streamed.
_GZIPPED = re.compile(r"(?i)\.gz$")


@dataclass(frozen=True)
class SourceFile:
    """One file, wherever it lies."""

    name: str  # Its path, relative to what the user named or to its zip.
    label: str  # How messages name it.
    opener: Callable[[], IO[bytes]]
    stamp: str | None = None  # What identifies the content, where that is known without reading it.
    archive: str = ""  # Its zip, relative to what the user named, without ".zip".
    seeker: Callable[[], IO[bytes]] | None = None  # Opens a remote file for reading parts, without fetching it all.
    split: str | None = None  # The one that the Hub lists it under.

    @cached_property
    def path(self) -> PurePosixPath:
        """Its name without any ".gz"."""
        return PurePosixPath(_GZIPPED.sub("", self.name))

    @property
    def full_path(self) -> PurePosixPath:
        return self.archive / self.path

    def version(self) -> str:
        """A text that changes whenever the content does."""
        if self.stamp:
            return self.stamp
        with self.open(decompress=False) as stream:
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @contextmanager
    def open(self, decompress: bool = True) -> Iterator[Any]:
        """Its bytes. A failure to read them names the file."""
        try:
            with self.opener() as stream:
                yield gzip.GzipFile(fileobj=stream) if decompress and _GZIPPED.search(self.name) else stream
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
            raise UpdnError(f"{self.label}: can't be read; it may be truncated ({brief(error)}).") from error

    def read(self) -> bytes:
        content = io.BytesIO()
        with self.open() as stream:
            while block := stream.read(1 << 20):
                if content.tell() + content.write(block) > MAX_FILE_BYTES:
                    raise UpdnError(f"{self.label}: over the limit of {MAX_FILE_BYTES:,} bytes for one file.")
        return content.getvalue()

    def is_short_tsv(self) -> bool:
        """Whether this is a TSV file of questions. One of features has rows of many kilobytes."""
        with self.open() as stream:
            return self.suffix == ".tsv" and all(len(stream.readline(20_000)) < 20_000 for _ in range(2))

    def text(self) -> str:
        text = decode(self.read())
        start = text[:1000].lstrip()
        if "\0" in start:
            raise UpdnError(f"{self.label}: not text in UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8.")
        if not text or text.isspace():
            raise UpdnError(f"{self.label}: the file is empty.")
        if start.lower().startswith(("<!doctype", "<html", "<?xml")):
            raise UpdnError(f"{self.label}: this is a web page, not data. Download the file again.")
        return text


def decode(content: bytes) -> str:
    """The text, in the encoding that its byte-order mark names, or else in UTF-8, or else in Windows-1252."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def lines_of(text: str) -> list[str]:
    """The lines of a text with their ends as they are. `io.StringIO` would take four bytes a character."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="").readlines()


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
    label = str(path).encode(errors="backslashreplace").decode()  # A file's name may not be UTF-8.
    if path.suffix.lower() != ".zip":
        return [SourceFile(relative, label, lambda: path.open("rb"))]
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UpdnError(
            f"{path}: not a whole zip file. It may be truncated, empty or an error page: download it again."
        ) from None
    files = []
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        name = member.filename
        with suppress(UnicodeError):  # macOS writes names in UTF-8 without saying so.
            name = name if member.flag_bits & 0x800 else name.encode("cp437").decode()
        if not member.is_dir() and all(map(_visible, PurePosixPath(name).parts)):
            opener = partial(archive.open, member)
            files.append(SourceFile(name, f"{label}/{name}", opener, f"crc {member.CRC}", relative[:-4]))
    return files
