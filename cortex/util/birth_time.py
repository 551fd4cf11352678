"""When a file was created. Renaming or changing a file keeps its birth time, and a copy gets a new one."""

import os
import sys

_CURRENT_DIRECTORY, _NO_FOLLOW, _NO_AUTOMOUNT = -100, 0x100, 0x800
_STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = 0x800, 256, 80
_STATX_NUMBERS = {"x86_64": 332, "aarch64": 291, "riscv64": 291}  # for a C library without the function


def birth_time(path: str) -> float | None:
    """Seconds since the epoch, or None if the path is missing or its file system keeps no birth times.

    A link is not followed. On Linux the first call imports ctypes, which is too slow for a hook's usual path.
    """
    if sys.platform == "linux":
        return _from_statx(path)
    try:
        born: float = getattr(os.lstat(path), "st_birthtime", 0)
    except OSError:
        return None
    return born if born > 0 else None


def _from_statx(path: str) -> float | None:
    import ctypes
    import struct

    from cortex_sdk.kernel import libc

    result = ctypes.create_string_buffer(_STATX_SIZE)
    arguments = (_CURRENT_DIRECTORY, os.fsencode(path), _NO_FOLLOW | _NO_AUTOMOUNT, _STATX_BTIME, result)
    if hasattr(libc, "statx"):
        failed = libc.statx(*arguments)
    else:
        number = _STATX_NUMBERS.get(os.uname().machine)
        failed = number is None or libc.syscall(number, *arguments)
    if failed or not struct.unpack_from("I", result)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", result, _BTIME_OFFSET)
    return seconds + nanoseconds / 1e9 if seconds > 0 else None
