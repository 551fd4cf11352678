"""The standard library's file calls, done by the host through the gate.

Looking at names and sizes needs no stand-in, because the confinement allows it.
"""

import _io
import abc
import builtins
import contextlib
import errno
import fcntl
import io
import os
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from cortex_sdk import channel, wire
from cortex_sdk.channel import AnyPath, absolute, ask_about
from cortex_sdk.errors import Denied

LIBRARY = tuple({os.path.dirname(os.__file__) + "/", *(f"{path}/" for path in sys.path if path.endswith("-dynload"))})
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_STREAMS = {b"/dev/stdin": 0, b"/dev/stdout": 1, b"/dev/stderr": 2, b"/dev/fd/1": 1, b"/dev/fd/2": 2}

_real = types.SimpleNamespace(open=builtins.open, os_open=os.open, open_code=_io.open_code, umask=os.umask)
_umask = 0  # the program's own; the host's applies as well
unflushed: weakref.WeakSet[Any] = weakref.WeakSet()
check_content = False  # set where the program holds a mask, which must not reach a file


def stand_ins() -> dict[Any, Callable[..., Any]]:
    return {
        builtins.open: open,
        _io.open_code: open_code,
        os.open: open_descriptor,
        os.mkdir: mkdir,
        os.unlink: unlink,
        os.remove: unlink,
        os.rmdir: rmdir,
        os.rename: rename,
        os.replace: rename,
        os.symlink: symlink,
        os.link: link,
        os.chmod: chmod,
        os.fchmod: chmod,
        os.utime: utime,
        os.truncate: truncate,
        os.umask: umask,
    }


def open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> Any:
    opened = _real.open(file, mode, buffering, encoding, errors, newline, closefd, opener or _opener)
    if opened.writable():
        unflushed.add(opened)
        if check_content and not isinstance(file, int):
            _judge_writes(opened, absolute(file))
    return opened


class _LikeFileIO(abc.ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _io.FileIO) if cls is FileIO else super().__instancecheck__(instance)


class FileIO(io.FileIO, metaclass=_LikeFileIO):
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def open_code(path: str) -> Any:
    if channel.line is None or is_library(path):
        return _real.open_code(path)
    if path.endswith(".pyc"):  # it may be older than an edit made within the same second
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return open(path, "rb")


def is_library(path: str) -> bool:
    return path.startswith(LIBRARY) and "/../" not in path


def open_descriptor(path: AnyPath, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    if channel.line is None:
        return int(_real.os_open(path, flags, mode, dir_fd=dir_fd))
    whole = _at(path, dir_fd)
    if whole in _STREAMS:
        return os.dup(_STREAMS[whole])
    if not flags & WRITING and os.path.isdir(whole):
        return int(_real.os_open(path, flags | os.O_DIRECTORY, dir_fd=dir_fd))
    descriptor = ask_about(wire.Open(whole, flags, mode & ~_umask), path)
    if descriptor is None:  # the kernel had no room to hand it over
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), os.fspath(path))
    return int(descriptor)


def mkdir(path: AnyPath, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    whole = _at(path, dir_fd)
    if os.path.lexists(whole):  # `exist_ok` on a folder outside the workspace changes nothing, and is no refusal
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
    ask_about(wire.MakeFolder(whole, mode & ~_umask, parents=False), path)


def unlink(path: AnyPath, *, dir_fd: int | None = None) -> None:
    ask_about(wire.Remove(_at(path, dir_fd), files=True, folders=False), path)


def rmdir(path: AnyPath, *, dir_fd: int | None = None) -> None:
    ask_about(wire.Remove(_at(path, dir_fd), files=False, folders=True), path)


def rename(src: AnyPath, dst: AnyPath, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    ask_about(wire.Move(_at(src, src_dir_fd), _at(dst, dst_dir_fd), parents=False), src, dst)


def symlink(src: AnyPath, dst: AnyPath, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    ask_about(wire.Link(os.fsencode(src), _at(dst, dir_fd), symbolic=True), src, dst)


def link(
    src: AnyPath,
    dst: AnyPath,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    ask_about(wire.Link(_at(src, src_dir_fd), _at(dst, dst_dir_fd), symbolic=False), src, dst)


def chmod(path: AnyPath | int, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    whole = _at(path, dir_fd)
    if follow_symlinks or not os.path.islink(whole):
        ask_about(wire.SetMode(whole, mode), whole if isinstance(path, int) else path)


def utime(
    path: AnyPath | int,
    times: tuple[float, float] | None = None,
    *,
    ns: tuple[int, int] | None = None,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    whole = _at(path, dir_fd)
    when = (round(times[0] * 1e9), round(times[1] * 1e9)) if times else ns
    ask_about(wire.SetTimes(whole, when, follow_symlinks), whole if isinstance(path, int) else path)


def truncate(path: AnyPath | int, length: int) -> None:
    with open(path, "r+b", closefd=not isinstance(path, int)) as file:
        file.truncate(length)


def umask(mask: int) -> int:
    global _umask
    _umask = mask
    return int(_real.umask(mask))


def whole_trees(rmtree: Callable[..., None]) -> Callable[..., None]:
    """`shutil.rmtree` is judged as one recursive delete, before any of it happens."""

    def remove_tree(path: AnyPath, ignore_errors: bool = False, *handlers: Any, **options: Any) -> None:
        try:
            whole = _at(path, options.get("dir_fd"))
            ask_about(wire.Remove(whole, files=False, folders=True, recursive=True), path)
        except Denied:
            if not ignore_errors:
                raise
        except OSError:
            rmtree(path, ignore_errors, *handlers, **options)  # for its errors and its handlers

    vars(remove_tree).update(vars(rmtree))
    return remove_tree


def flush_all() -> None:
    for file in list(unflushed):
        with contextlib.suppress(ValueError):  # closed
            file.flush()


def _opener(path: AnyPath, flags: int) -> int:
    return open_descriptor(path, flags, 0o666)


def _judge_writes(file: Any, path: bytes) -> None:
    held = weakref.ref(file)  # no cycle, so that a file that nobody closes is still closed at once

    def write(data: Any) -> int:
        channel.ask(wire.Propose(path), data.encode("utf-8", "replace") if isinstance(data, str) else bytes(data))
        return int(type(held()).write(held(), data))  # type: ignore[union-attr]

    file.write = write


def _at(path: AnyPath | int, folder: int | None) -> bytes:
    if isinstance(path, int):
        return _path_of(path)
    return absolute(path if folder is None else os.path.join(_path_of(folder), os.fsencode(path)))


def _path_of(descriptor: int) -> bytes:
    if sys.platform == "darwin":
        return fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
    fcntl.fcntl(descriptor, fcntl.F_GETFD)  # raises for one that is not open
    return os.readlink(b"/proc/self/fd/%d" % descriptor)
