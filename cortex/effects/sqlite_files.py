"""Run SQL that writes, in a process of its own. `sqlite_process` is that process's side.

The host never opens a user's database through SQLite: a query can run for ever, and a file can be made to crash it.
"""

import contextlib
import socket
from collections.abc import Callable, Sequence
from typing import Any

from cortex.effects.shell import Shell
from cortex.sandbox import ipc
from cortex.sandbox.child import readable
from cortex_prompts import render
from cortex_sdk import errors

READ = "cortex.effects.sqlite_process:read"
SIDE_FILES = ("-wal", "-shm", "-journal")  # what SQLite appends to a database's name

_WRITE = "cortex.effects.sqlite_process:write"
_ROLLBACK_SECONDS = 1


def write(shell: Shell, request: Sequence[Any], is_over: Callable[[], bool]) -> Any:
    """The rows of a `sql.Request`. It runs in a parser process that may write where commands may."""
    profile = shell.profile(False)._replace(network=False)
    ours, theirs = socket.socketpair()
    with ours, contextlib.ExitStack() as stack:
        with theirs:
            child = shell.start_module("cortex.effects.parser_process", theirs, profile)
        stack.callback(child.stop)
        try:
            ipc.send(ours, (_WRITE, tuple(request)))
            while not readable([ours.fileno()], 0.02):
                if is_over():
                    # A process that is killed leaves its journal behind, so it first gets a moment to roll back.
                    ours.shutdown(socket.SHUT_WR)
                    readable([ours.fileno()], _ROLLBACK_SECONDS)
                    raise InterruptedError("the turn has ended")
            succeeded, value, _ = ipc.receive(ours)[0]
        except (EOFError, ConnectionError):
            raise RuntimeError(render("effects.parser_died")) from None
    if succeeded:
        return value
    raise errors.rebuild(*value)
