"""Open and read files by their real paths, which the gate has judged. No link is followed (see `util/paths.py`)."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from cortex.util.paths import failure, open_directory, pinned, resolve
from cortex_prompts import render
from cortex_sdk.devices import DEVICES

QuickOpener = Callable[[str, int], int]
"""Opens a path in one system call that follows no link, or returns a negative number: `kernel.open_without_links`.

Callers pass it in because it needs ctypes, which costs a hook more to import than it would save.
"""

_SAFE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_ALLOWED_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_DIRECTORY
_BATCH_BYTES = 8 << 20


def open_file(real: str, flags: int = os.O_RDONLY, mode: int = 0o666, opener: QuickOpener | None = None) -> int:
    """Opens only a regular file, since a pipe or a terminal could keep the host waiting for ever."""
    descriptor, _ = _open_plain(real, flags, mode, opener)
    os.set_blocking(descriptor, True)
    return descriptor


def open_pipe(real: str) -> int | None:
    """Open a named pipe without blocking, or return None for any other file. `rmtree` opens whatever it meets."""
    with pinned(real) as (directory, name):
        is_pipe = stat.S_ISFIFO(os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode)
        return os.open(name, _SAFE_FLAGS, dir_fd=directory) if is_pipe else None


def read(real: str, limit: int, opener: QuickOpener | None = None) -> bytes:
    """The whole file. Raises OSError if it has more than `limit` bytes."""
    descriptor, size = _open_plain(real, os.O_RDONLY, 0, opener)
    try:
        if size > limit or len(data := _whole(descriptor, size, limit + 1)) > limit:
            raise failure(errno.EFBIG, render("effects.file_too_large", limit=f"{limit / (1 << 20):g}"))
        return data
    finally:
        os.close(descriptor)


def read_start(real: str, count: int, lines: int | None = None) -> tuple[bytes, bool]:
    """Up to `count` bytes, or fewer once they hold more than so many lines; and whether the file goes on."""
    with _opened(real) as descriptor:
        parts: list[bytes] = []
        size = seen = 0
        while size <= count and (lines is None or seen <= lines):
            if not (part := os.read(descriptor, min(1 << 20, count + 1 - size))):
                return b"".join(parts), False
            parts.append(part)
            size += len(part)
            seen += 0 if lines is None else part.count(b"\n") - part.count(b"\0")  # UTF-16 has false line feeds
        return b"".join(parts)[:count], True


class Batch:
    """Reads many files, and resolves each of their directories only once."""

    def __init__(self, base: str, names: list[str]) -> None:
        directories: dict[str, tuple[str, str]] = {}
        self.spelled, self.real = [], []
        self._locations: list[tuple[str, str]] = []
        for given in names:
            head, slash, name = given.rpartition("/")
            if (directory := directories.get(head + slash)) is None:
                spelled = os.path.join(base, head + slash, "")
                directory = directories[head + slash] = spelled, os.path.join(resolve(spelled), "")
            self.spelled.append(directory[0] + name)
            self.real.append(directory[1] + name)
            self._locations.append((directory[1], name))

    def read(self, limit: int) -> list[bytes | int]:
        """Each file's content or errno, for as many files as fit in a batch.

        A link at the end of a path gives ELOOP, since its target has not been judged.
        """
        contents: list[bytes | int] = []
        current, handle, bytes_left = "", -1, _BATCH_BYTES
        try:
            for directory, name in self._locations:
                try:
                    if directory != current:
                        opened = open_directory(directory[:-1] or "/")
                        if handle >= 0:
                            os.close(handle)
                        current, handle = directory, opened
                    descriptor = os.open(name, _SAFE_FLAGS, dir_fd=handle)
                    try:
                        found = os.fstat(descriptor)
                        if not stat.S_ISREG(found.st_mode) or found.st_size > limit:
                            raise failure(errno.EFBIG if stat.S_ISREG(found.st_mode) else errno.EISDIR)
                        data = _whole(descriptor, found.st_size, limit)
                    finally:
                        os.close(descriptor)
                except OSError as error:
                    contents.append(error.errno or errno.EIO)
                    continue
                contents.append(data)
                if (bytes_left := bytes_left - len(data)) < 0:
                    break
        finally:
            if handle >= 0:
                os.close(handle)
        return contents


@contextlib.contextmanager
def _opened(real: str) -> Iterator[int]:
    descriptor = open_file(real)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_plain(real: str, flags: int, mode: int, opener: QuickOpener | None) -> tuple[int, int]:
    """The descriptor, and the file's size."""
    descriptor = -1
    if opener and flags == os.O_RDONLY and stat.S_ISREG(os.lstat(real).st_mode):
        descriptor = opener(real, _SAFE_FLAGS | os.O_CLOEXEC)
    if descriptor < 0:
        with pinned(real) as (directory, name):
            with contextlib.suppress(FileNotFoundError):
                _require_plain(real, os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode, flags)
            descriptor = os.open(name, flags & _ALLOWED_FLAGS | _SAFE_FLAGS, mode & 0o777, dir_fd=directory)
    try:
        found = os.fstat(descriptor)
        _require_plain(real, found.st_mode, 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, found.st_size


def _whole(descriptor: int, size: int, most: int) -> bytes:
    """Reads to the end, since a file that grows, or one in /proc, does not have the size that it reports."""
    parts = [os.read(descriptor, size + 1)]
    left = most - len(parts[0]) if len(parts[0]) != size else 0
    while left > 0 and (part := os.read(descriptor, min(left, 1 << 16))):
        parts.append(part)
        left -= len(part)
    return b"".join(parts)


def _require_plain(real: str, mode: int, flags: int) -> None:
    if flags & os.O_EXCL:
        raise failure(errno.EEXIST)
    if stat.S_ISDIR(mode):
        raise failure(errno.EISDIR)
    if stat.S_ISLNK(mode):
        raise failure(errno.ELOOP)
    if not (stat.S_ISREG(mode) or real in DEVICES):
        raise failure(errno.EINVAL, render("effects.not_a_file"))
