"""Small files: write one atomically, read one that has a format version, and tell by `stat` that one is unchanged."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from operator import attrgetter
from typing import TypeVar

import msgspec

from cortex.types import CortexError

Record = TypeVar("Record")

_SECOND = 1_000_000_000
_TICK = _SECOND // 25  # several ticks of the kernel's coarse clock, which dates files
_COARSE_TICK = 2 * _SECOND + _TICK  # for file systems that keep whole seconds
_LARGEST = 100 << 20  # git reads no larger ignore file
_DATABASE_ENDINGS = (".db", ".db-shm", ".sqlite", ".sqlite-shm")
# The fields of a `stat` result of which at least one changes whenever the file does.
stat_signature = attrgetter("st_ino", "st_ctime_ns", "st_mtime_ns", "st_size")


class NewerFormatError(CortexError):
    """Stored data has a format that only a later release can read."""


class _Versioned(msgspec.Struct):
    format: int = 1


def check_format(what: str, found: int, supported: int, error: type[CortexError] = NewerFormatError) -> None:
    """Refuse data that a later release wrote. `what` names the file or the record."""
    if found > supported:
        raise error(f"{what} was written by a newer Cortex (format {found}); upgrade to use it")


def read_versioned(path: str, kind: type[Record], supported: int) -> Record | None:
    """A JSON file with a `format` key, decoded as `kind`, or None if there is no such file.

    The format is checked first, since a later one may not fit `kind`. Raises NewerFormatError, OSError or
    msgspec.DecodeError.
    """
    try:
        with open(path, "rb") as file:
            content = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    check_format(path, msgspec.json.decode(content, type=_Versioned).format, supported)
    return msgspec.json.decode(content, type=kind)


@contextlib.contextmanager
def replacing(path: str, *, overwrite: bool = True) -> Iterator[str]:
    """Yields an unused path beside `path`. What the block makes there takes the place of `path` in one step.

    If the block fails, `path` stays as it was. Without `overwrite`, so does a file that is already there. This is for
    Cortex's own files; `cortex.effects.writing` writes a program's, where a directory may be swapped for a link.
    """
    with draft_in(os.path.dirname(path)) as draft:
        yield draft
        with contextlib.suppress(FileExistsError):
            (os.replace if overwrite else os.link)(draft, path)


@contextlib.contextmanager
def draft_in(directory: str) -> Iterator[str]:
    """Yields an unused path in `directory`. Whatever is still at that path when the block ends is deleted."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    draft = os.path.join(directory, f".draft-{os.urandom(6).hex()}")
    try:
        yield draft
    finally:
        remove(draft)


def remove(path: str) -> None:
    """Delete one of Cortex's own files or directories, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            import shutil  # slow to import, and seldom needed

            shutil.rmtree(path)
        else:
            os.unlink(path)


def write_atomic(path: str, content: bytes, *, mode: int = 0o600, durable: bool = False) -> None:
    """Write a file so that readers see the old content or the new, never a part. Raises OSError.

    The umask applies to `mode`. With `durable`, the content is on the disk before it takes the old file's place.
    """
    with replacing(path) as draft, open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def stamp(path: str) -> object:
    """A value that stays equal for as long as a file is unchanged, or None if it is absent. Take it before reading.

    A second change within one tick of the file system's clock would leave the times as they are. So the stamp of a file
    that has only just changed is equal to no other.
    """
    if not os.access(path, os.F_OK):  # cheaper than a failing `stat`
        return None
    now = time.time_ns()
    try:
        status = os.stat(path)
    except OSError:
        return None
    return object() if is_fresh(status, now) else stat_signature(status)


def file_identity(path: str) -> tuple[int, int] | None:
    """Its device and inode, or None if it is absent. Unlike a stamp, they stay the same when the file changes."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_fresh(status: os.stat_result, now: int) -> bool:
    """Whether a file changed so shortly before `now`, in nanoseconds, that another change might not alter its times."""
    changed, modified = status.st_ctime_ns, status.st_mtime_ns
    tick = _TICK if modified % _SECOND and changed % _SECOND else _COARSE_TICK
    return now - changed < tick or -tick < now - modified < tick


def all_unchanged(stamps: dict[str, object]) -> bool:
    """Whether every path is still there, with the stamp that is given for it."""
    try:
        return list(map(stat_signature, map(os.stat, stamps))) == list(stamps.values())
    except OSError:
        return False


def peek(path: str, size: int = _LARGEST) -> bytes:
    """Up to `size` bytes from the start of a file. It never blocks, and is empty unless the file is regular.

    A database reads as empty too. A link may lead to one of ours, and closing it would drop SQLite's locks on it.
    """
    try:
        if (os.path.realpath(path) if os.path.islink(path) else path).endswith(_DATABASE_ENDINGS):
            return b""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return b""
    try:
        status = os.fstat(descriptor)
        return os.read(descriptor, min(size, status.st_size)) if stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return b""
    finally:
        os.close(descriptor)
