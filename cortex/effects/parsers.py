"""Helper processes that parse for the host process.

A parser is native code that works on whatever a repository holds, and it keeps the interpreter's lock while it runs. In
a process of its own it cannot crash or stall the host, it can be killed when the turn ends, and several can use several
cores. The processes start on first use, may write nothing, have bounded memory, and are kept for later calls.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cortex.sandbox import ipc
from cortex.sandbox.child import Child, readable
from cortex_prompts import render
from cortex_sdk import errors

StartModule = Callable[[str, socket.socket], Child]
CancelCheck = Callable[[], None]  # raises if the work should stop

_MAX_PROCESSES = 8
_POLL_SECONDS = 0.05


class ParserDied(RuntimeError):
    """The process crashed, was killed, or passed its limit on memory or processor time. The next call gets another."""


class ParserPool:
    """A session's parser processes. Threads may share it.

    A function is named as `module:function`, so that the host need not import it. Its arguments and its result are
    plain data, which `marshal` accepts. What it raises is raised here, as the nearest built-in exception.
    """

    def __init__(self, start: StartModule) -> None:
        self.size = min(os.cpu_count() or 1, _MAX_PROCESSES)
        self._start = start
        self._lock = threading.Lock()
        self._idle: list[tuple[Child, socket.socket]] = []
        self._slots = threading.Semaphore(self.size)
        self._closings = 0

    def call(self, function: str, arguments: Sequence[Any], check_cancelled: CancelCheck) -> Any:
        """Raises ParserDied. At most `size` calls run at once, and others wait."""
        check_cancelled()
        while not self._slots.acquire(timeout=_POLL_SECONDS):
            check_cancelled()
        try:
            return self._call(function, arguments, check_cancelled)
        finally:
            self._slots.release()

    def _call(self, function: str, arguments: Sequence[Any], check_cancelled: CancelCheck) -> Any:
        closings = self._closings
        child, connection = self._take()
        try:
            ipc.send(connection, (function, tuple(arguments)))
            while not readable([connection.fileno()], _POLL_SECONDS):
                check_cancelled()
            succeeded, value, has_grown = ipc.receive(connection)[0]
        except BaseException as error:
            _stop(child, connection)
            if isinstance(error, (EOFError, ConnectionError)):
                raise ParserDied(render("effects.parser_died")) from None
            raise
        with self._lock:
            if is_kept := not has_grown and closings == self._closings:
                self._idle.append((child, connection))
        if not is_kept:
            _stop(child, connection)
        if succeeded:
            return value
        raise errors.rebuild(*value)

    def map(self, function: str, calls: Sequence[Sequence[Any]], check_cancelled: CancelCheck) -> list[Any]:
        """The results of several calls, in order. They run in parallel."""
        if len(calls) < 2:
            return [self.call(function, arguments, check_cancelled) for arguments in calls]
        with ThreadPoolExecutor(self.size) as threads:
            return list(threads.map(lambda arguments: self.call(function, arguments, check_cancelled), calls))

    def close(self) -> None:
        """End the idle processes now, and the busy ones after their calls. A later call starts a new one."""
        with self._lock:
            self._closings += 1
            while self._idle:
                _stop(*self._idle.pop())

    def _take(self) -> tuple[Child, socket.socket]:
        with self._lock:
            while self._idle:
                child, connection = self._idle.pop()
                if child.wait(0) is None:
                    return child, connection
                _stop(child, connection)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            child = self._start("cortex.effects.parser_process", theirs)
            on_failure.pop_all()
        return child, ours


def _stop(child: Child, connection: socket.socket) -> None:
    connection.close()
    child.stop()
