"""Restrict a worker where the kernel cannot confine it: an audit hook refuses calls that would bypass the host.

The unconfined back end names this module in `worker_setup`. It stops accidents, not a program that is written to get
out, because audit hooks are no security boundary.
"""

import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from cortex_prompts import render
from cortex_sdk.worker import files, open_files
from cortex_sdk.worker.blocked_calls import is_in_memory, refuse

# Modules that reach the system without raising audit events.
_MODULES = {"ctypes", "_ctypes", "_posixsubprocess", "_posixshmem", "_dbm", "_gdbm", "_tkinter", "readline"}
_MODULES |= {"_xxsubinterpreters", "_interpreters", "_testcapi", "_testinternalcapi"}
# The replaced functions never raise these audit events, so code that does has bypassed them.
_EVENTS = {
    *("os.chmod", "os.chown", "os.chflags", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"),
    *("os.utime", "os.setxattr", "os.removexattr", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"),
    *("os.killpg", "socket.bind", "socket.connect", "socket.sendto", "resource.prlimit", "sqlite3.load_extension"),
}


def prepare() -> Callable[[], None]:
    """The function with which each worker restricts itself."""
    return restrict


def restrict() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in _MODULES]:
        del sys.modules[name]
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event in _EVENTS or event.startswith("ctypes."):
        refuse(f"use {event}")
    elif event == "open":
        _check_open(*details)
    elif event == "import":
        if details[0].partition(".")[0] in _MODULES or (details[1] and not files.is_library(details[1])):
            raise ImportError(render("sdk.cannot", what=f"import {details[0]}"), name=details[0])
    elif (event == "socket.__new__" and details[1] != socket.AF_UNIX) or (
        event == "socket.sendmsg" and details[1] is not None
    ):
        refuse(render("sdk.network"))
    elif event == "sqlite3.connect" and not is_in_memory(details[0]):
        refuse(render("sdk.sqlite"))
    elif event == "os.kill" and details[0] != os.getpid():
        refuse("signal other processes")


def _check_open(path: Any, _mode: object, flags: int) -> None:
    """Only `open_files` may open files freely. Other code may read the standard library."""
    caller = sys._getframe(2).f_code.co_filename
    if isinstance(path, int) or caller == open_files.__file__:
        return
    if flags & files.WRITING or not files.is_library(os.fsdecode(path)):
        refuse("open a file that way")
