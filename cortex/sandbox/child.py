"""The host's handle on one running command."""

import contextlib
import math
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable

import psutil

from cortex.sandbox import process_tree
from cortex.sandbox.ipc import ALL_GONE, REPORT

Sink = Callable[[bytes], None]

_CHUNK = 1 << 18
_POLL_INTERVAL = 0.1  # seconds; another thread may take the exit's report before this one wakes up
_PIPE_CAPACITY = 1 << 20  # the most that an exited command can have left unread


class Child:
    """It lives, with all that it starts, until `stop` or the end of the host."""

    def __init__(self, status_socket: socket.socket, sweep: Callable[[], None]) -> None:
        self._status_socket = status_socket
        self._sweep = sweep
        self._lock = threading.Lock()
        self._stopped = self._is_gone = False
        self._exit_code: int | None = None
        self.stop_reason = ""
        report = status_socket.recv(REPORT.size, socket.MSG_WAITALL)
        if len(report) < REPORT.size:
            sweep()
            raise ConnectionError("the command's keeper has gone")
        self._reaper, pid = REPORT.unpack(report)
        self.pid: int = pid

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit code, or None if the command is still running after the timeout."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while self._exit_code is None:
            if readable([self._status_socket.fileno()], max(min(deadline - time.monotonic(), _POLL_INTERVAL), 0)):
                with self._lock:
                    if self._exit_code is None:
                        self._exit_code = self._read_exit()
            elif time.monotonic() >= deadline:
                break
        return self._exit_code

    def collect(self, sinks: dict[int, Sink], timeout: float | None = None) -> int | None:
        """Pass on output until the command exits: a child that it leaves may hold the pipes open for ever.

        Pipes that reach their end are closed, and removed from `sinks`.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while self._exit_code is None:
            if (left := deadline - time.monotonic()) <= 0:
                return None
            for ready in readable([*sinks, self._status_socket.fileno()], min(left, _POLL_INTERVAL)):
                if ready in sinks:
                    _forward(ready, sinks)
                else:
                    self.wait()
        for pipe in list(sinks):
            passed = 0
            while pipe in sinks and passed < _PIPE_CAPACITY and readable([pipe], 0):
                passed += _forward(pipe, sinks)
        return self._exit_code

    def outlast(self, sinks: dict[int, Sink], timeout: float) -> bool:
        """After the exit, pass on the output of what the command left behind. Returns whether any of that is left."""
        for ready in readable([*sinks, self._status_socket.fileno()], timeout):
            if ready in sinks:
                _forward(ready, sinks)
        return not self.gone

    def signal(self, number: int) -> None:
        if self.wait(0) is None:
            process_tree.kill(-self.pid, number)

    @property
    def gone(self) -> bool:
        """Whether the command and all that it started have ended."""
        if not self._is_gone and self.wait(0) is not None and readable([self._status_socket.fileno()], 0):
            final_byte = b""
            with contextlib.suppress(OSError):
                final_byte = self._status_socket.recv(1, socket.MSG_PEEK)
            if final_byte != ALL_GONE:
                self._sweep()
            self._is_gone = True
        return self._is_gone

    @property
    def has_processes(self) -> bool:
        return not self.gone and bool(process_tree.children(self._reaper))

    def memory(self, *, exact: bool = False) -> int:
        """Bytes in use. The quick count has shared pages once for each process, so it is never too low."""
        total = 0
        for pid in process_tree.descendants(self._reaper):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                quick = process.memory_info().rss
                with contextlib.suppress(psutil.AccessDenied):
                    quick = getattr(process.memory_full_info(), "pss", quick) if exact else quick
                total += quick
        return total

    def stop(self, reason: str = "") -> None:
        """Kill the command and its descendants, and wait until they have gone."""
        if self._exit_code is None and not self._stopped:
            self.stop_reason = reason
        self._stopped = True
        with contextlib.suppress(OSError):
            self._status_socket.shutdown(socket.SHUT_WR)
        if self.wait(1) is None or not readable([self._status_socket.fileno()], 1) or not self.gone:
            process_tree.kill(self._reaper)  # a command may have frozen it
            self.wait(5)
            self._sweep()

    def _read_exit(self) -> int:
        report = b""
        with contextlib.suppress(ConnectionError):
            report = self._status_socket.recv(REPORT.size, socket.MSG_WAITALL)
        if len(report) == REPORT.size:
            return int(REPORT.unpack(report)[1])
        if not self._stopped:
            process_tree.kill(-self.pid)
            self._sweep()
        return -signal.SIGKILL

    def __del__(self) -> None:
        # Not in `stop`: other threads may still be waiting on the descriptor.
        self._status_socket.close()


def _forward(pipe: int, sinks: dict[int, Sink]) -> int:
    if data := os.read(pipe, _CHUNK):
        sinks[pipe](data)
    else:
        del sinks[pipe]
        os.close(pipe)
    return len(data)


def drain(sinks: dict[int, Sink]) -> None:
    """Pass on output until every writer has gone."""
    while sinks:
        for ready in readable(list(sinks), None):
            _forward(ready, sinks)


def readable(descriptors: list[int], timeout: float | None) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [ready for ready, _ in poller.poll(None if timeout is None else min(timeout, 86_400) * 1000)]
