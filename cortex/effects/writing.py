"""Change files by their real paths, which the gate has judged. No link is followed (see `util/paths.py`)."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from cortex.effects.reading import open_file
from cortex.util.paths import failure, open_directory, pinned
from cortex_prompts import render


@contextlib.contextmanager
def replacing(real: str, mode: int | None = None, *, even_read_only: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the path's place in one step, once it is complete. It keeps the old one's owner and mode."""
    with pinned(real, make_directories=True) as (directory, name):
        old = _replaceable(directory, name)
        if old and not (even_read_only or os.access(name, os.W_OK, dir_fd=directory)):
            raise failure(errno.EACCES)
        draft = f".cortex-{os.urandom(6).hex()}.tmp"
        descriptor, is_named = _open_draft(directory, draft)
        try:
            with open(descriptor, "wb") as file:
                if old and (old.st_uid, old.st_gid) != (os.geteuid(), os.getegid()):
                    with contextlib.suppress(OSError):
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                if (mode := stat.S_IMODE(old.st_mode) if old and mode is None else mode) is not None:
                    os.fchmod(descriptor, mode)
                yield file
                file.flush()
                if not is_named:
                    os.link(f"/proc/self/fd/{descriptor}", draft, dst_dir_fd=directory)
            os.replace(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=directory)
            raise


def write(real: str, data: bytes) -> None:
    with replacing(real) as file:
        file.write(data)


def append(real: str, data: bytes) -> None:
    make_directory(os.path.dirname(real), 0o777, parents=True)
    descriptor = open_file(real, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    size = os.fstat(descriptor).st_size
    try:
        write_all(descriptor, data)
    except OSError:
        os.ftruncate(descriptor, size)  # a full disk leaves no half line
        raise
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def copy(source: str, target: str) -> None:
    import shutil  # slow to import, and seldom needed

    with open(open_file(source), "rb") as original:
        found = os.fstat(original.fileno())
        if not stat.S_ISREG(found.st_mode):
            raise failure(errno.EINVAL, render("effects.not_a_file"))
        with replacing(target, found.st_mode & 0o777) as file:
            shutil.copyfileobj(original, file, 1 << 20)


def make_directory(real: str, mode: int, *, parents: bool) -> None:
    if parents:
        os.close(open_directory(real, make=True))
        return
    with pinned(real) as (directory, name):
        os.mkdir(name, mode & 0o1777, dir_fd=directory)


def remove(real: str, *, files: bool, directories: bool, recursive: bool) -> None:
    with pinned(real) as (directory, name):
        is_directory = stat.S_ISDIR(os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode)
        if is_directory and directories and recursive:
            import shutil

            shutil.rmtree(name, dir_fd=directory)
        elif directories and (is_directory or not files):
            os.rmdir(name, dir_fd=directory)
        else:
            os.unlink(name, dir_fd=directory)


def move(source: str, target: str, *, parents: bool) -> None:
    with pinned(source) as (old_directory, old_name):
        os.stat(old_name, dir_fd=old_directory, follow_symlinks=False)  # no directories are made for a missing source
        with pinned(target, make_directories=parents) as (new_directory, new_name):
            os.replace(old_name, new_name, src_dir_fd=old_directory, dst_dir_fd=new_directory)


def hard_link(source: str, target: str) -> None:
    with pinned(source) as (old_directory, old_name), pinned(target) as (new_directory, new_name):
        os.link(old_name, new_name, src_dir_fd=old_directory, dst_dir_fd=new_directory, follow_symlinks=False)


def symbolic_link(text: bytes, real: str) -> None:
    with pinned(real) as (directory, name):
        os.symlink(text, name, dir_fd=directory)


def set_mode(real: str, mode: int) -> None:
    with pinned(real) as (directory, name):
        try:
            os.chmod(name, mode & 0o7777, dir_fd=directory, follow_symlinks=False)
        except (NotImplementedError, ValueError):  # how Python reports a link, and an old libc
            if stat.S_ISLNK(os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode):
                raise failure(errno.ELOOP) from None
            os.chmod(name, mode & 0o7777, dir_fd=directory)


def set_owner(real: str, user: int, group: int) -> None:
    with pinned(real) as (directory, name):
        os.chown(name, user, group, dir_fd=directory, follow_symlinks=False)


def make_pipe(real: str, mode: int) -> None:
    with pinned(real) as (directory, name):
        os.mkfifo(name, mode & 0o777, dir_fd=directory)


@contextlib.contextmanager
def creating(real: str, mode: int, umask: int | None) -> Iterator[int]:
    """Yields the mode with which the block makes the path, and afterwards applies the program's umask to it.

    The host process cannot simply take on that umask, since its threads share one.
    """
    if umask is None or os.path.lexists(real):
        yield mode
        return
    yield mode & ~umask
    made = os.lstat(real).st_mode
    if made & 0o777 != mode & ~umask & 0o777:
        set_mode(real, made & 0o7000 | mode & ~umask & 0o777)


def set_times(real: str, nanoseconds: tuple[int, int] | None) -> None:
    with pinned(real) as (directory, name):
        if nanoseconds is None:
            os.utime(name, dir_fd=directory, follow_symlinks=False)
        else:
            os.utime(name, ns=nanoseconds, dir_fd=directory, follow_symlinks=False)


def _replaceable(directory: int, name: str) -> os.stat_result | None:
    try:
        old = os.stat(name, dir_fd=directory, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise failure(errno.EISDIR)
    if not stat.S_ISREG(old.st_mode):
        raise failure(errno.EINVAL, render("effects.not_a_file"))
    return old


def _open_draft(directory: int, name: str) -> tuple[int, bool]:
    """A descriptor of a new file, and whether it has a name yet. A killed host leaves no unnamed file behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=directory), False
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory), True
