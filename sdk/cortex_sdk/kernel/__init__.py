"""The Linux calls that confine a process. The worker and the supervisor both use them."""

import ctypes
import os
import struct
import sys
from functools import cache

from cortex_sdk.kernel.syscalls import NUMBERS

libc = ctypes.CDLL(None, use_errno=True)

SET_PDEATHSIG, SET_DUMPABLE, SET_NAME, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 4, 15, 36, 38
_OPENAT2, _CURRENT_DIRECTORY, _HOW_SIZE = map(ctypes.c_long, (437, -100, 24))
_RESTRICT_SELF = ctypes.c_long(446)
_NO_MAGIC_LINKS, _NO_SYMLINKS = 2, 4
_CLOSE_ON_EXEC = 1
ABI_LIMIT = "CORTEX_LANDLOCK_ABI"  # a variable that makes Cortex act as on an older kernel, for tests


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, argument: int | bytes) -> None:
    """Does nothing on systems other than Linux."""
    if sys.platform == "linux":
        zero = ctypes.c_ulong(0)
        checked(libc.prctl(option, ctypes.c_ulong(argument) if isinstance(argument, int) else argument, *[zero] * 3))


def restrict_self(ruleset: int) -> None:
    """Enforce a Landlock ruleset. The process must have no_new_privs set."""
    checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))


def keep_capabilities(numbers: tuple[int, ...]) -> None:
    """Drop all others. With no_new_privs, even root does not get them back by running a program."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable; twice, for 64 bits
    checked(libc.capget(header, sets))
    kept = sets[1] & sum(1 << number for number in numbers)
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def open_without_links(path: str, flags: int) -> int:
    """In one call, and with no race. Negative if that fails, or on a system without `openat2`."""
    if not _kernel_abi():
        return -1
    how = struct.pack("QQQ", flags, 0, _NO_SYMLINKS)
    return int(libc.syscall(_OPENAT2, _CURRENT_DIRECTORY, os.fsencode(path), how, _HOW_SIZE))


def open_directory(base: int, path: bytes) -> int:
    """A handle on a directory. Links in /proc are refused, since they depend on who follows them."""
    how = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _NO_MAGIC_LINKS)
    return checked(libc.syscall(_OPENAT2, ctypes.c_long(base), path, how, _HOW_SIZE))


def rename(source_directory: int, source: bytes, target_directory: int, target: bytes, flags: int) -> None:
    checked(libc.syscall(NUMBERS["renameat2"], source_directory, source, target_directory, target, flags))


def memory_file(name: bytes) -> int:
    """A file that lives only in memory, or -1. Pythons that were built against an old libc lack `os.memfd_create`."""
    return int(libc.syscall(NUMBERS["memfd_create"], name, _CLOSE_ON_EXEC)) if _is_known_system() else -1


def landlock_version() -> int:
    """0 where this system cannot confine: no Landlock, or a processor for which there is no seccomp filter."""
    limit = os.environ.get(ABI_LIMIT, "")
    return min(_kernel_abi(), int(limit)) if limit.isdecimal() and int(limit) else _kernel_abi()


@cache
def _kernel_abi() -> int:
    if not _is_known_system():
        return 0
    return max(0, int(libc.syscall(ctypes.c_long(444), None, ctypes.c_long(0), ctypes.c_long(1))))


@cache
def _is_known_system() -> bool:
    """Whether `syscalls.py` has this system's numbers."""
    return sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64") and sys.maxsize > 1 << 32
