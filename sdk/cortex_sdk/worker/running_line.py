"""Find the line that a program had reached when it was stopped, or ran out of memory.

A stack dump or a traceback usually has it. Neither does if the program waits in a coroutine, which is on no stack, or
has filled its memory so that no traceback could be built. So the program's top-level frame is kept from its start: a
frame knows its line while it waits, and after it has ended.
"""

import ast
import faulthandler
import os
import signal
import sys
import traceback
from types import FrameType, TracebackType
from typing import Any

from cortex_sdk import channel
from cortex_sdk.wire import PROGRAM

_KEEP_FRAME = "<keep frame>"  # not an identifier, so no name in a program can clash with it

_top_frame: FrameType | None = None


def keep_top_frame(tree: ast.Module, namespace: dict[str, Any]) -> None:
    """Make the program's first step a call that keeps its frame."""

    def keep() -> None:
        global _top_frame
        _top_frame = sys._getframe(1)
        del namespace[_KEEP_FRAME]

    for index, node in enumerate(tree.body):
        if not _must_come_first(node):
            name = ast.copy_location(ast.Name(_KEEP_FRAME, ast.Load()), node)
            tree.body.insert(index, ast.copy_location(ast.Expr(ast.copy_location(ast.Call(name, [], []), node)), node))
            namespace[_KEEP_FRAME] = keep
            return


def _must_come_first(node: ast.stmt) -> bool:
    """Whether it may be a docstring, or is an import from `__future__`."""
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def forget_top_frame() -> None:
    """Call this once the program has ended, as its last line is not to blame for a later stop."""
    global _top_frame
    _top_frame = None


def with_line(error: MemoryError) -> MemoryError:
    """The error with a traceback that reaches the program, and without the others that the lack of memory caused."""
    error.__suppress_context__ = True
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    if _top_frame and PROGRAM not in files:
        return error.with_traceback(TracebackType(None, _top_frame, _top_frame.f_lasti, _top_frame.f_lineno))
    return error


def dump_on_signal(descriptor: int) -> None:
    """On SIGUSR1 from the host, write each thread's stack to the descriptor, even from inside C code, and exit."""
    signal.signal(signal.SIGUSR1, _add_top_frame_and_exit)
    faulthandler.register(signal.SIGUSR1, descriptor, chain=True)


def _add_top_frame_and_exit(_number: int, frame: FrameType | None) -> None:
    """Add the kept frame to the dump, in `faulthandler`'s format, unless the main thread's stack has a better line."""
    try:
        while frame and frame.f_code.co_filename != PROGRAM:
            frame = frame.f_back
        if channel.connection and _top_frame and not frame:
            channel.connection.sendall(f'Thread\n  File "{PROGRAM}", line {_top_frame.f_lineno} in\n'.encode())
    finally:
        os._exit(1)
