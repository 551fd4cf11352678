"""Linux's queues of file events, inotify and fanotify, read without a thread.

The kernel queues an event before the call that caused it returns, so reading a queue misses nothing. A library that
delivers events from a thread cannot promise that.

`reports_all_changes` says where events can be trusted. Editors and build tools need the user's watches too, so
checkpoints keep to `spare_watches`, and a search to `small_share_of_watches`.
"""

import contextlib
import errno
import os
import struct
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

# From inotify(7). fanotify(7) gives the events that it shares the same numbers.
ENTRIES = 0x40 | 0x80 | 0x100 | 0x200  # moved from, moved to, created, deleted
WRITTEN = 0x2 | 0x8  # modified, or closed after it was open for writing
ATTRIBUTES, MOVED_FROM, DELETED_SELF = 0x4, 0x40, 0x400
OVERFLOW, IGNORED, IS_DIRECTORY = 0x4000, 0x8000, 0x40000000
_ONLY_DIRECTORY, _DONT_FOLLOW, _ADD_TO_MASK = 0x1000000, 0x2000000, 0x20000000
_FILE_EVENTS = WRITTEN | ATTRIBUTES | DELETED_SELF
_INOTIFY_EVENT = struct.Struct("iIII")  # watch, mask, cookie and the length of the name that follows

_FANOTIFY_FLAGS = 0x1 | 0x2 | 0x200  # close on exec, do not block, identify files by their handles
_ADD_MARK = 0x1 | 0x4  # and do not follow a link
_FANOTIFY_EVENT = struct.Struct("I4xQ8x")  # its length and mask
_HANDLE_AT = _FANOTIFY_EVENT.size + 12  # after a header and the file system's id
_HANDLE = struct.Struct("I4x")  # the length of what follows
_LARGEST_HANDLE, _ONLY_TO_COMPARE, _CURRENT_DIRECTORY = 128, 0x200, -100

# From statfs(2). On others, such as NFS, FUSE and a virtual machine's shared folders, files may change without this
# kernel's knowledge.
_LOCAL_FILE_SYSTEMS = {
    0xEF53: "ext2, ext3 and ext4",
    0x58465342: "XFS",
    0x9123683E: "Btrfs",
    0xCA451A4E: "bcachefs",
    0xF2F52010: "F2FS",
    0x2FC12FC1: "ZFS",
    0x01021994: "tmpfs",
    0x794C7630: "overlayfs",
}


class Event(NamedTuple):
    key: int | bytes  # what `add_directory` or `add_file` returned
    mask: int
    name: str  # of an entry of the watched directory; empty if the event is about the watched thing itself


class _Queue:
    """Raises OSError if the system has no such queue to give."""

    _descriptor = -1

    def __init__(self) -> None:
        import ctypes  # slow to import, and a hook never gets here

        self._ctypes, self._libc = ctypes, ctypes.CDLL(None, use_errno=True)
        self.is_at_limit = False  # the user has run out of watches, so other programs cannot get any either

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close

    def _open(self, function: str, *flags: int) -> None:
        if not hasattr(self._libc, function):
            raise OSError(errno.ENOSYS, f"there is no {function}")
        self._descriptor = getattr(self._libc, function)(*flags)
        if self._descriptor < 0:
            raise OSError(self._ctypes.get_errno(), f"{function} failed")

    def _succeeded(self, result: int) -> bool:
        if result < 0 and self._ctypes.get_errno() == errno.ENOSPC:
            self.is_at_limit = True
        return result >= 0

    def _blocks(self) -> Iterator[bytes]:
        with contextlib.suppress(BlockingIOError):
            while True:
                yield (data := os.read(self._descriptor, 1 << 16))
                if len(data) < 1 << 15:  # that was all, and a busy writer must not keep the caller here
                    return


class Inotify(_Queue):
    """A file or directory has one watch, whatever path it is added by. No link is followed."""

    def __init__(self) -> None:
        super().__init__()
        self._open("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def add_directory(self, path: str, mask: int) -> int | None:
        return self._add(path, mask | _ONLY_DIRECTORY)

    def add_file(self, path: str) -> int | None:
        """Report its changes under any of its names, and new links to it."""
        return self._add(path, _FILE_EVENTS | _ADD_TO_MASK)  # a directory may just have taken its place

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch)

    def events(self) -> Iterator[Event]:
        for data in self._blocks():
            at = 0
            while at < len(data):
                watch, mask, _, length = _INOTIFY_EVENT.unpack_from(data, at)
                at += _INOTIFY_EVENT.size + length
                yield Event(watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0")))

    def _add(self, path: str, mask: int) -> int | None:
        watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask | _DONT_FOLLOW)
        return watch if self._succeeded(watch) else None


class Fanotify(_Queue):
    """Watches single files on the file system of `directory`, out of a quota that editors do not use.

    Any user may since Linux 5.13, but most containers forbid it.
    """

    def __init__(self, directory: str) -> None:
        super().__init__()
        self._open("fanotify_init", _FANOTIFY_FLAGS, os.O_RDONLY)
        self._mask, self._mount = self._ctypes.c_uint64(_FILE_EVENTS), self._ctypes.create_string_buffer(8)
        self._handle = self._ctypes.create_string_buffer(_HANDLE.size + _LARGEST_HANDLE)
        for self._handle_flags in (_ONLY_TO_COMPARE, 0):  # the first is from Linux 6.5
            if self.add_file(directory):  # this mask reports nothing of a directory
                return
        self.close()
        raise OSError(errno.EOPNOTSUPP, f"fanotify cannot watch {directory}")

    def add_file(self, path: str) -> bytes | None:
        """As `Inotify.add_file`."""
        name, libc = os.fsencode(path), self._libc
        _HANDLE.pack_into(self._handle, 0, _LARGEST_HANDLE)
        if libc.name_to_handle_at(_CURRENT_DIRECTORY, name, self._handle, self._mount, self._handle_flags) < 0:
            return None
        result = libc.fanotify_mark(self._descriptor, _ADD_MARK, self._mask, _CURRENT_DIRECTORY, name)
        return _handle_in(self._handle.raw, 0) if self._succeeded(result) else None

    def events(self) -> Iterator[Event]:
        for data in self._blocks():
            at = 0
            while at < len(data):
                length, mask = _FANOTIFY_EVENT.unpack_from(data, at)
                yield Event(_handle_in(data, at + _HANDLE_AT) if length > _HANDLE_AT else b"", mask, "")
                at += length


def _handle_in(data: bytes, at: int) -> bytes:
    return data[at : at + _HANDLE.size + _HANDLE.unpack_from(data, at)[0]]


def reports_all_changes(path: str) -> bool:
    """Whether a path is on a file system that is known to raise an event for each change."""
    if sys.platform != "linux":
        return False
    import ctypes  # slow to import, and a hook never gets here

    status = (ctypes.c_ulong * 32)()  # the type comes first, and stays 0 after a failure
    ctypes.CDLL(None).statfs(os.fsencode(path), status)
    return status[0] & 0xFFFFFFFF in _LOCAL_FILE_SYSTEMS


def spare_watches(kind: Literal["inotify", "fanotify"]) -> int:
    """How many watches a new queue may have, so that half of the user's queues and watches stay free for others.

    fanotify has few other users, and only a tenth of its watches is left. The kernel does not tell how many are in
    use, so this counts those of the user's processes that it can see.
    """
    queues = watches = 0
    for info in _queues_in_use(kind):
        queues, watches = queues + 1, watches + info.count(b" ino:")
    if kind == "inotify":
        most_queues, most_watches = _limit(kind, "instances"), _limit(kind, "watches") // 2
    else:
        most_queues, most_watches = _limit(kind, "groups"), _limit(kind, "marks") * 9 // 10
    return max(most_watches - watches, 0) if queues < most_queues // 2 else 0


def small_share_of_watches() -> int:
    """How many inotify watches a queue may have without `spare_watches`, whose count is too slow for a search."""
    return _limit("inotify", "watches") // 8


def _limit(kind: str, what: str) -> int:
    """The lower of the system's limit and the user namespace's; 0 if there is neither."""
    found = []
    for path in (f"/proc/sys/fs/{kind}/max_user_{what}", f"/proc/sys/user/max_{kind}_{what}"):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            found.append(int(file.read()))
    return min(found, default=0)


def _queues_in_use(kind: str) -> Iterator[bytes]:
    """The kernel's description of each, which has a line for each watch."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        numbers = []
        with contextlib.suppress(OSError):
            numbers = os.listdir(f"/proc/{pid}/fd") if os.stat(f"/proc/{pid}").st_uid == os.geteuid() else []
        for number in numbers:
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{number}") in (f"anon_inode:{kind}", f"anon_inode:[{kind}]"):
                    with open(f"/proc/{pid}/fdinfo/{number}", "rb") as file:
                        yield file.read()
