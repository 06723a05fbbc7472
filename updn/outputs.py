"""The one way that updn writes: never over an input or a stranger's file, and only once the new output is whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import xxhash
from filelock import AcquireReturnProxy, FileLock, Timeout

from updn.errors import UpdnError, brief
from updn.sources import Source, local_path


def content_hash(content: bytes) -> str:
    """A hash that stays the same when Git or Windows changes a file's line ends."""
    return xxhash.xxh3_64_hexdigest(content.replace(b"\r\n", b"\n"))


def json_hash(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def hashed(digest: object) -> dict[str, object] | None:
    """How a run's identity holds a content."""
    return {"hash": digest} if digest else None


def is_ours(path: Path, signs: Collection[bytes | str]) -> bool:
    """Whether updn wrote a file, and so may replace it.

    Args:
        signs: Bytes that only such a file has near its start, or the `content_hash` of one as it was written.
    """
    try:
        with path.open("rb") as stream:
            start = stream.read(4096)
            if any(isinstance(sign, bytes) and sign in start for sign in signs):
                return True
            return any(isinstance(sign, str) for sign in signs) and content_hash(start + stream.read()) in signs
    except OSError:
        return False


def check_output(
    path: Source,
    *,
    overwrite: bool = False,
    inputs: Iterable[object] = (),
    signs: Collection[bytes | str] = (),
    option: str = "--output",
) -> Path:
    """The file `path`, if it may be written. Call this before the work, and `replacing` after it.

    Args:
        inputs: The files and folders that the command reads. No file of theirs is ever replaced.
        signs: Those of a file that updn wrote for this same purpose, which needs no `overwrite`. See `is_ours`.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        raise UpdnError(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}. Name a file as {option}.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UpdnError(f"{path} can't be written: {folder} is not a folder that you may write to.")
    if not path.exists():
        return path
    ours = is_ours(path, signs)
    # A file of ours may lie in a folder that is read, as a report does in its study's.
    places = [path] if ours else [path, folder, *folder.resolve().parents, *path.resolve().parents]
    if any(source.samefile(place) for source in filter(None, map(local_path, inputs)) for place in places):
        raise UpdnError(f"{option} would overwrite {path}, which is an input. Choose another file.")
    if not (overwrite or ours):
        raise UpdnError(f"{path} exists. Choose another {option}, or pass --overwrite.")
    return path


def check_folder(path: Path, kind: str, marker: str, overwrite: bool, begun: bool) -> None:
    """Refuse a folder that holds anything but an output that was `begun` there or, if asked, a finished one.

    Args:
        kind: What messages call the output, such as "feature store".
        marker: The JSON file that is written last.
    """
    if is_ours(path / marker, [b'"format_version"']) or (begun and (path / marker).exists()):
        if not overwrite:
            raise UpdnError(f"{path} is a finished {kind}. Choose another --output, or pass --overwrite.")
    elif path.exists() and not begun and (not path.is_dir() or any(path.glob("[!.]*"))):
        raise UpdnError(f"{path} exists and is not a {kind}. Choose a new or empty folder as --output.")


def only_writer(lock: Path, refusal: str) -> AcquireReturnProxy:
    """Hold a lock file for the length of a `with` block, unless another process does."""
    try:
        return FileLock(lock, timeout=0).acquire()
    except Timeout:
        raise UpdnError(refusal) from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all. It keeps the permissions of the one that it replaces."""
    temporary = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as stream:
            with suppress(OSError):  # There is none, or the file system has no permissions.
                shutil.copymode(path, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden folder in which to write an output whole, for `replace_files`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as temporary:
        yield Path(temporary)


def replace_files(
    staged: Path, folder: Path, marker: str, outdated: Iterable[Path] = (), leave: Collection[str] = ()
) -> None:
    """Move the whole output in `staged` into `folder`, whose other files stay.

    The `marker` file, which says that the output is whole, is the first to go and the last to arrive. All old files
    go before any new one arrives, so that an interruption never leaves a mix of the two.

    Args:
        outdated: Files of the earlier output that the new one may not have.
        leave: Names in `staged` that are no part of the output.
    """
    names = [path.relative_to(staged) for path in staged.rglob("*") if path.is_file()]
    names = sorted((name for name in names if name.as_posix() not in leave), key=lambda name: name == Path(marker))
    for name in names:
        with (staged / name).open("r+b") as stream:
            os.fsync(stream.fileno())
    for path in [folder / marker, *outdated, *(folder / name for name in names)]:
        path.unlink(missing_ok=True)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staged / name, folder / name)  # `folder` may be a mount of its own.


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    with replacing(path) as stream:
        # A file name that is not UTF-8 holds surrogates, whose backslash form is JSON's own.
        stream.write(json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")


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
