"""The host's handle on one running command, and functions that read its output from pipes."""

import contextlib
import math
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable

from cortex.sandbox import process_tree
from cortex.sandbox.ipc import ALL_GONE, REPORT
from cortex.util.lazy import psutil

Sink = Callable[[bytes], None]

_CHUNK = 1 << 18
_POLL_INTERVAL = 0.1  # seconds; another thread may take the exit's report before this one wakes up
_PIPE_CAPACITY = 1 << 20  # the most that an exited command can have left unread


class Child:
    """A command that `Supervisor.start` has started. It lives, with all that it starts, until `stop` or the host's end.

    The handle reads the reaper's reports from the status socket (see `ipc`). Any thread may use it. `kill_orphans` is
    called when the reaper turns out to have been killed, since nobody else would then end the command's processes.
    """

    def __init__(self, status_socket: socket.socket, kill_orphans: Callable[[], None]) -> None:
        self._status_socket = status_socket
        self._kill_inherited = kill_orphans
        self._lock = threading.Lock()
        self._stopped = self._is_gone = False
        self._exit_code: int | None = None
        self.stop_reason = ""
        self._signalled: set[psutil.Process] = set()
        report = status_socket.recv(REPORT.size, socket.MSG_WAITALL)
        if len(report) < REPORT.size:
            kill_orphans()
            raise ConnectionError("the command's reaper has gone")
        self._reaper, pid = REPORT.unpack(report)
        self.pid: int = pid

    @property
    def reaper(self) -> int:
        """The id of the process above all of the command's."""
        return int(self._reaper)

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
        """Give each pipe's output to its sink until the command exits. Returns what `wait` does.

        It does not wait for the pipes to end, since a process that the command leaves behind may hold them open for
        ever. Pipes that do end are closed, and removed from `sinks`.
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
        """After the exit, forward the output of processes that the command left. Returns whether any still run."""
        for ready in readable([*sinks, self._status_socket.fileno()], timeout):
            if ready in sinks:
                _forward(ready, sinks)
        return not self.gone

    def signal(self, number: int) -> None:
        """Signal the command's process group, unless the command has exited."""
        if self.wait(0) is None:
            # Without subreapers, init takes a child in a session of its own once this signal has ended its parent.
            for pid in process_tree.at_risk_of_loss(self._reaper):
                with contextlib.suppress(psutil.Error):
                    self._signalled.add(psutil.Process(pid))
            process_tree.kill(-self.pid, number)

    @property
    def gone(self) -> bool:
        """Whether the command and all that it started have ended."""
        if not self._is_gone and self.wait(0) is not None and readable([self._status_socket.fileno()], 0):
            final_byte = b""
            with contextlib.suppress(OSError):
                final_byte = self._status_socket.recv(1, socket.MSG_PEEK)
            if final_byte != ALL_GONE:
                self._kill_orphans()
            self._is_gone = True
        return self._is_gone

    @property
    def has_processes(self) -> bool:
        return not self.gone and bool(process_tree.children(self._reaper))

    def memory(self, *, exact: bool = False) -> int:
        """The bytes that its processes use. Without `exact` it is quick, and counts shared pages once for each."""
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
        if not (self._stopped or self.stop_reason):
            self.stop_reason = reason
        self._stopped = True
        if self._status_socket.fileno() < 0:  # see `close_if_gone`
            return
        with contextlib.suppress(OSError):
            self._status_socket.shutdown(socket.SHUT_WR)
        if self.wait(1) is None or not readable([self._status_socket.fileno()], 1) or not self.gone:
            process_tree.kill(self._reaper)  # a command may have stopped it with SIGSTOP
            self.wait(5)
            self._kill_orphans()
        for process in self._signalled.copy():
            with contextlib.suppress(psutil.Error):
                process.kill()  # psutil checks that the id has not been reused

    def close_if_gone(self) -> None:
        """Close the socket of a command that has ended, while no other thread waits for it. The handle still works."""
        if self.gone:
            self._status_socket.close()

    def _kill_orphans(self) -> None:
        # A dying reaper's socket closes before the supervisor inherits its children, and until then they are spared.
        deadline = time.monotonic() + 1
        while process_tree.children(self._reaper) and time.monotonic() < deadline:
            time.sleep(0.001)
        self._kill_inherited()

    def _read_exit(self) -> int:
        report = b""
        with contextlib.suppress(ConnectionError):
            report = self._status_socket.recv(REPORT.size, socket.MSG_WAITALL)
        if len(report) == REPORT.size:
            return int(REPORT.unpack(report)[1])
        if not self._stopped:
            process_tree.kill_group(self.pid, self._reaper)
            self._kill_orphans()
        return -signal.SIGKILL

    def __del__(self) -> None:
        # Not in `stop`: other threads may still be waiting on the descriptor.
        self._status_socket.close()


def _forward(pipe: int, sinks: dict[int, Sink]) -> int:
    """Give one read from the pipe to its sink, or close the pipe at its end. Returns the number of bytes."""
    if data := os.read(pipe, _CHUNK):
        sinks[pipe](data)
    else:
        del sinks[pipe]
        os.close(pipe)
    return len(data)


def drain(sinks: dict[int, Sink]) -> None:
    """Give each pipe's output to its sink until every writer has gone."""
    while sinks:
        for ready in readable(list(sinks), None):
            _forward(ready, sinks)


def readable(descriptors: list[int], timeout: float | None) -> list[int]:
    """The descriptors that have data or have ended, after waiting up to `timeout` seconds for one."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [ready for ready, _ in poller.poll(None if timeout is None else min(timeout, 86_400) * 1000)]
