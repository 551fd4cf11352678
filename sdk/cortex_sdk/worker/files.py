"""The standard library's file calls, done by the host through the gate. `open_files.py` has those that open one.

Looking at names and sizes needs no stand-in, because the confinement allows it.
"""

import errno
import fcntl
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from cortex_sdk import wire
from cortex_sdk.channel import AnyPath, absolute, ask_about
from cortex_sdk.errors import Denied

LIBRARY = tuple({os.path.dirname(os.__file__) + "/", *(f"{path}/" for path in sys.path if path.endswith("-dynload"))})
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_real = types.SimpleNamespace(umask=os.umask)
_umask = 0  # the program's own; the host's applies as well


def stand_ins() -> dict[Any, Callable[..., Any]]:
    return {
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


def is_library(path: str) -> bool:
    return path.startswith(LIBRARY) and "/../" not in path


def mkdir(path: AnyPath, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    whole = located(path, dir_fd)
    if os.path.lexists(whole):  # `exist_ok` on a folder outside the workspace changes nothing, and is no refusal
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
    ask_about(wire.MakeFolder(whole, mode & ~_umask, parents=False), path)


def unlink(path: AnyPath, *, dir_fd: int | None = None) -> None:
    ask_about(wire.Remove(located(path, dir_fd), files=True, folders=False), path)


def rmdir(path: AnyPath, *, dir_fd: int | None = None) -> None:
    ask_about(wire.Remove(located(path, dir_fd), files=False, folders=True), path)


def rename(src: AnyPath, dst: AnyPath, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    ask_about(wire.Move(located(src, src_dir_fd), located(dst, dst_dir_fd), parents=False), src, dst)


def symlink(src: AnyPath, dst: AnyPath, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    ask_about(wire.Link(os.fsencode(src), located(dst, dir_fd), symbolic=True), src, dst)


def link(
    src: AnyPath,
    dst: AnyPath,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    ask_about(wire.Link(located(src, src_dir_fd), located(dst, dst_dir_fd), symbolic=False), src, dst)


def chmod(path: AnyPath | int, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> None:
    whole = located(path, dir_fd)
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
    whole = located(path, dir_fd)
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
            whole = located(path, options.get("dir_fd"))
            ask_about(wire.Remove(whole, files=False, folders=True, recursive=True), path)
        except Denied:
            if not ignore_errors:
                raise
        except OSError:
            rmtree(path, ignore_errors, *handlers, **options)  # for its errors and its handlers

    vars(remove_tree).update(vars(rmtree))
    return remove_tree


def located(path: AnyPath | int, folder: int | None) -> bytes:
    if isinstance(path, int):
        return _path_of(path)
    return absolute(path if folder is None else os.path.join(_path_of(folder), os.fsencode(path)))


def _path_of(descriptor: int) -> bytes:
    if sys.platform == "darwin":
        return fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
    fcntl.fcntl(descriptor, fcntl.F_GETFD)  # raises for one that is not open
    return os.readlink(b"/proc/self/fd/%d" % descriptor)
