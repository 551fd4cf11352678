"""Tell by `stat` alone that a file or directory has not changed."""

import os
import stat
import time
from operator import attrgetter

_SECOND = 1_000_000_000
_TICK = _SECOND // 25  # several ticks of the kernel's coarse clock, which dates files
_COARSE_TICK = 2 * _SECOND + _TICK  # for file systems that keep whole seconds
_LARGEST = 100 << 20  # git reads no larger ignore file
essence = attrgetter("st_ino", "st_ctime_ns", "st_mtime_ns", "st_size")


def stamp(path: str) -> object:
    """Take it before reading. Equal stamps mean equal content, and what is absent has None.

    A second change within the same tick would leave the times as they are, so a stamp that fresh equals no other.
    """
    if not os.access(path, os.F_OK):  # cheaper than a failing `stat`
        return None
    now = time.time_ns()
    try:
        status = os.stat(path)
    except OSError:
        return None
    return object() if is_fresh(status, now) else essence(status)


def is_fresh(status: os.stat_result, now: int) -> bool:
    changed, modified = status.st_ctime_ns, status.st_mtime_ns
    tick = _TICK if modified % _SECOND and changed % _SECOND else _COARSE_TICK
    return now - changed < tick or -tick < now - modified < tick


def all_hold(stamps: dict[str, object]) -> bool:
    """Whether every path is still there, and as it was."""
    try:
        return list(map(essence, map(os.stat, stamps))) == list(stamps.values())
    except OSError:
        return False


def peek(path: str, size: int = _LARGEST) -> bytes:
    """A file's start. Empty for whatever is not a readable, regular file."""
    try:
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
