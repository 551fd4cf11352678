"""Make a fork of the zygote cheap. Most of a short turn is the kernel copying the pages that its worker writes to."""

import ctypes
import os
import random
import sys
from types import SimpleNamespace

from cortex_sdk import kernel

_SMALL_SIZES = range(16, 513, 16)  # the size classes of Python's allocator
_LARGER_SIZES = (*(1 << power for power in range(15, 10, -1)), *range(1032, 23, -16))  # and those of malloc
_RUN_BYTES = 8192
_MOST_BLOCKS = 20_000  # of one size; an allocator that scatters its blocks on purpose never gives a run

_real = SimpleNamespace(fork=os.fork)  # `bootstrap` replaces it
_libc = ctypes.PyDLL(None, use_errno=True)  # its calls keep the interpreter's lock
_libc_fork = _libc.fork


def fork() -> int:
    """`os.fork` for a process that has never had a second thread.

    On Linux it skips Python's repair of locks and threads in the child. Of the handlers that modules have registered
    for a fork, only that of `random` has anything to do.
    """
    if sys.platform != "linux":
        return int(_real.fork())
    if (pid := kernel.checked(_libc_fork())) == 0:
        random.seed()
    return pid


def fill_heap_gaps() -> None:
    """Use up the free blocks between this process's objects, so that a worker's new objects lie together.

    Otherwise nearly each of them would be on another page, which would then be copied.
    """
    for allocate, sizes in ((_libc.malloc, _LARGER_SIZES), (ctypes.pythonapi.PyObject_Malloc, _SMALL_SIZES)):
        allocate.argtypes, allocate.restype = [ctypes.c_size_t], ctypes.c_size_t
        for size in sizes:
            last = run = 0
            for _ in range(_MOST_BLOCKS):
                address = allocate(size)
                run, last = run + 1 if 0 < address - last <= size + 16 else 0, address
                if run > 1 and run * size >= _RUN_BYTES:  # blocks in a row come from fresh memory
                    break
