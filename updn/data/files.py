"""Find and open users' files, plain, gzipped or inside a zip."""

import gzip
import json
import os
import re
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
PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif .jp2 .ppm .pgm .heic .heif .dcm".split()  # noqa: SIM905
)

MAX_FILE_BYTES = 2_000_000_000  # For files that are read whole. Features are streamed.

_NUMBERED = re.compile(r"(?:coco_[a-z-]+\d{4}_)?0*(\d+)", re.IGNORECASE | re.ASCII)


def image_key(name: str | int) -> str:
    """What identifies an image: its file's stem, or its number if that is a COCO name or all digits."""
    stem = str(name).strip().replace("\\", "/").rpartition("/")[2]
    base, dot, suffix = stem.rpartition(".")
    if dot + suffix.lower() in PHOTO_SUFFIXES:
        stem = base
    numbered = _NUMBERED.fullmatch(stem)
    return numbered[1] if numbered else stem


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


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(value, indent=indent, ensure_ascii=False).encode() + b"\n")


def read_json(path: Path, newest_version: int | None = None) -> Any:
    """Read a JSON file that updn wrote, refusing a format newer than `newest_version`."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UpdnError(f"{path}: missing or damaged ({brief(error)}).") from error
    if newest_version is not None:
        version = value.get("format_version") if isinstance(value, dict) else None
        if not isinstance(version, int):
            raise UpdnError(f"{path}: not a file that updn wrote.")
        if version > newest_version:
            raise UpdnError(f"{path} has format version {version}, from a newer updn. Upgrade updn to open it.")
    return value


def cache_folder() -> Path:
    """Where downloads and derived files are kept: `UPDN_CACHE`, or `updn` in the Hugging Face cache."""
    from huggingface_hub.constants import HF_HOME

    return Path(os.environ.get("UPDN_CACHE") or Path(HF_HOME) / "updn").expanduser()
