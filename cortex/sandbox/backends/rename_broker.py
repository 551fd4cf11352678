"""Rename and link between directories for confined commands, on kernels with Landlock ABI 1 (Linux 5.13 to 5.18).

That ABI refuses every such call with EXDEV, which breaks `git mv`, cargo and most package managers. So a seccomp
filter hands the calls to a thread of the launcher that started before Landlock was applied. The thread performs a
call if both directories are writable, as later ABIs would allow. Every other call goes on to the kernel, where
Landlock judges it, so a doubt or a failure here never allows more.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import queue
import stat
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from cortex.sandbox.backends import Profile
from cortex_sdk import kernel
from cortex_sdk.kernel import seccomp

# From linux/seccomp.h.
_RECEIVE, _SEND, _IS_WAITING = 0xC0502100, 0xC0182101, 0x40082102
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, negative errno, flags
_CONTINUE = 1

_CURRENT_DIRECTORY, _PATH_MAX = -100, 4096
_RENAME_FLAGS = 1 | 2  # RENAME_NOREPLACE, RENAME_EXCHANGE
_LINK_FOLLOW = 0x400


class _Call(NamedTuple):
    """Any of the five calls, in the form of `renameat2` or `linkat`."""

    is_link: bool
    source_base: int
    source: bytes
    target_base: int
    target: bytes
    flags: int


class RenameBroker:
    """A thread in the launcher that is not under Landlock, and renames and links for its commands."""

    def __init__(self, profile: Profile) -> None:
        """Start the thread. Do so before applying Landlock, which spares threads that already exist."""
        self._is_writable = dict.fromkeys(_identities(profile.writable), True)
        self._is_writable |= dict.fromkeys(_identities(profile.protected), False)
        self._listeners: queue.SimpleQueue[int] = queue.SimpleQueue()
        # For each thread, a call that was performed but whose answer a signal cut off, with its errno.
        self._interrupted: dict[int, tuple[_Call, int]] = {}
        threading.Thread(target=self._serve, daemon=True).start()

    def take_over(self) -> None:
        """Route the calling thread's renames and links, and those of its later children, to the broker."""
        try:
            listener = seccomp.install(seccomp.rename_filter(), listen=True)
        except OSError:
            return  # A process can have only one listener. Commands then get EXDEV, and a hint that explains it.
        self._listeners.put(listener)
        launcher = os.getpid()
        # A reaper that held the listener would leave its command waiting for ever if the launcher were killed.
        os.register_at_fork(after_in_child=lambda: os.close(listener) if os.getppid() == launcher else None)

    def _serve(self) -> None:
        listener = self._listeners.get()
        while True:
            notification = bytearray(_NOTIFICATION.size)
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # the caller got a signal meanwhile
                fcntl.ioctl(listener, _RECEIVE, notification)
                self._answer(listener, notification)

    def _answer(self, listener: int, notification: bytearray) -> None:
        request_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        try:
            call = _read_call(thread, seccomp.name_of(number), arguments)
            fcntl.ioctl(listener, _IS_WAITING, struct.pack("Q", request_id))  # fails if the caller is gone
            earlier, code = self._interrupted.pop(thread, (None, None))
            if call != earlier:
                code = self._perform(thread, call)
        except (OSError, ValueError, OverflowError):
            code = None
        if code is None:
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(request_id, 0, 0, _CONTINUE))
            return
        try:
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(request_id, 0, -code, 0))
        except FileNotFoundError:
            self._interrupted[thread] = call, code  # the kernel restarts the call, which must not happen twice

    def _perform(self, thread: int, call: _Call) -> int | None:
        """Make the call if it is allowed. Returns its errno, 0 for success, or None to leave it to the kernel."""
        with (
            _parent(thread, call.source_base, call.source) as (source, old),
            _parent(thread, call.target_base, call.target) as (target, new),
        ):
            if os.path.sameopenfile(source, target) or not (self._may_write(source) and self._may_write(target)):
                return None
            if call.flags & ~(_LINK_FOLLOW if call.is_link else _RENAME_FLAGS):
                return None
            if call.is_link and call.flags and stat.S_ISLNK(os.lstat(old, dir_fd=source).st_mode):
                return None  # the link's target may lie anywhere
            try:
                if call.is_link:
                    os.link(old, new, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
                else:
                    kernel.rename(source, old, target, new, call.flags)
            except OSError as error:
                return error.errno or errno.EIO
            return 0

    def _may_write(self, directory: int) -> bool:
        """The nearest writable or protected directory above it decides. As in Landlock, inodes count, not names."""
        path, below = ".", None
        while (identity := _identity(os.stat(path, dir_fd=directory))) != below:
            if identity in self._is_writable:
                return self._is_writable[identity]
            path, below = f"{path}/..", identity
        return False


def _read_call(thread: int, name: str, arguments: list[int]) -> _Call:
    """Copy a waiting call's arguments out of the calling thread's memory."""
    if name in ("rename", "link"):
        arguments = [_CURRENT_DIRECTORY, arguments[0], _CURRENT_DIRECTORY, arguments[1]]
    flags = arguments[4] & 0xFFFFFFFF if name in ("renameat2", "linkat") else 0
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        source, target = (os.pread(memory, _PATH_MAX, arguments[at]) for at in (1, 3))
    finally:
        os.close(memory)
    source_base, target_base = (ctypes.c_int(arguments[at]).value for at in (0, 2))
    return _Call("link" in name, source_base, source[: source.index(0)], target_base, target[: target.index(0)], flags)


@contextlib.contextmanager
def _parent(thread: int, base: int, path: bytes) -> Iterator[tuple[int, bytes]]:
    """Resolve a path as another thread would. Yields its open parent directory, and its last name with any final
    slashes.
    """
    cut = path.rstrip(b"/").rfind(b"/") + 1
    if not path.strip(b"/"):
        raise ValueError("the path has no last name")
    start = "cwd" if base == _CURRENT_DIRECTORY or path.startswith(b"/") else f"fd/{base}"
    with contextlib.ExitStack() as opened:
        opened.callback(os.close, origin := os.open(f"/proc/{thread}/{start}", os.O_PATH))
        opened.callback(os.close, directory := kernel.open_directory(origin, path[:cut] or b"."))
        yield directory, path[cut:]


def _identities(paths: tuple[str, ...]) -> list[tuple[int, int]]:
    return [_identity(os.stat(path)) for path in paths if os.path.isdir(path)]


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
