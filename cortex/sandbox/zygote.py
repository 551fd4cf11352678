"""The host's side of a zygote, the process that forks workers. `cortex_sdk.worker.zygote` is the other side.

A host's sessions share one, since it knows nothing of any of them: a worker learns its workspace and variables from
the session that takes it (`pool`). A few workers are forked and confined ahead of time.
"""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess
import threading
from typing import NamedTuple

from cortex.sandbox import process_tree
from cortex.sandbox.interpreters import inheritance, start_connected
from cortex.util import log

SPARE_WORKERS = 3
_PID = struct.Struct("<i")  # as `wire.PID`, which would delay `cortex run`'s start of the zygote by its imports
_FORK = _PID.pack(0)


class Worker(NamedTuple):
    """A confined process that waits for one program."""

    pid: int
    channel: socket.socket  # carries the protocol of `cortex_sdk.wire`
    output: int  # the pipe with its stdout and stderr
    zygote: int  # the id of its parent

    def kill(self, number: int = signal.SIGKILL) -> None:
        process_tree.kill_child(self.pid, self.zygote, number)

    def close(self) -> None:
        self.channel.close()
        os.close(self.output)


class Zygote:
    """Get one with `join`, and `leave` it afterwards. The process starts on first use, and again if it was killed.

    Threads may share it. `discard` takes no lock, since the garbage collector may close a session at any point.
    """

    def __init__(self, setup: str) -> None:
        self._setup = setup
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._ordered = 0  # workers that have been asked for, and not yet received
        self.users = 0
        self.last_error = ""  # why the process before this one ended

    def start(self) -> None:
        """Start the process unless it runs, and ask for the spare workers that are missing. It does not wait."""
        with self._lock:
            if self._process is None:
                self._launch()
            self._order(SPARE_WORKERS)

    def receive(self) -> Worker | None:
        """The next worker, or None if the process had gone. Raises OSError if the system has no room for one."""
        with self._lock:
            if self._process is None:
                self.start()
            self._order(1)
            return self._receive()

    def receive_if_ready(self) -> Worker | None:
        """A spare worker, if that takes no waiting. The spares are then made up again."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            worker = None
            if self._control and _is_readable(self._control.fileno(), 0):
                with contextlib.suppress(OSError):
                    worker = self._receive()
            self._order(SPARE_WORKERS)
            return worker
        finally:
            self._lock.release()

    def discard(self, worker: Worker) -> None:
        """Close a worker's descriptors, and have the zygote kill and reap it."""
        worker.close()
        self._send(_PID.pack(worker.pid))

    def hang_up(self) -> None:
        """Have the process and all its workers end, without waiting for that."""
        if control := self._control:
            with contextlib.suppress(OSError):
                control.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        """End the process and all its workers."""
        with self._lock:
            self.hang_up()
            process, control, self._process, self._control = self._process, self._control, None, None
            if not (process and control and process.stderr):
                return
            self._ordered = 0
            control.close()
            os.set_blocking(process.stderr.fileno(), False)
            with process.stderr:
                # The zygote kills and reaps its workers and then exits, which closes this pipe.
                if not _is_readable(process.stderr.fileno(), 5):
                    process_tree.kill(-process.pid)
                stderr = process.stderr.read() or b""
            process.kill()
            process.wait()
            self.last_error = stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]

    def _launch(self) -> None:
        self._process, control = start_connected("cortex_sdk.worker.zygote", self._setup, stderr=subprocess.PIPE)
        log.debug("started the zygote process %s", self._process.pid)
        control.settimeout(60)
        self._control = control

    def _order(self, wanted: int) -> None:
        if self._control and self._ordered < wanted:
            missing, self._ordered = wanted - self._ordered, wanted
            self._send(_FORK * missing)

    def _send(self, message: bytes) -> None:
        if control := self._control:
            with contextlib.suppress(OSError):  # the next `receive` finds that it has gone
                control.sendall(message)

    def _receive(self) -> Worker | None:
        assert self._control and self._process
        message = b""
        self._ordered -= 1  # first, since after Ctrl-C one worker too many is harmless, and one too few is not
        with contextlib.suppress(ConnectionError, TimeoutError):
            message, descriptors, _, _ = socket.recv_fds(self._control, _PID.size, 2)
        if not message:
            self.stop()
            log.debug("the zygote has gone: %s", self.last_error)
            return None
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        (pid,) = _PID.unpack(message)
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        if len(descriptors) < 2:
            for descriptor in descriptors:
                os.close(descriptor)
            self._send(message)
            raise OSError("this process has too many open files")
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptors[0])
        channel.setblocking(False)
        os.set_blocking(descriptors[1], False)
        return Worker(pid, channel, descriptors[1], self._process.pid)


_lock = threading.RLock()
_zygotes: dict[object, Zygote] = {}


def join(setup: str) -> Zygote:
    """The zygote whose workers confine themselves with the module `setup`.

    It is shared only while a new one would inherit the same from this process.
    """
    key, new = (setup, inheritance()), Zygote(setup)
    with _lock:
        zygote = _zygotes.setdefault(key, new)
        zygote.users += 1
    return zygote


def leave(zygote: Zygote) -> None:
    """The last to leave ends the process."""
    with _lock:
        zygote.users -= 1
        if zygote.users:
            return
        for key in [key for key, known in list(_zygotes.items()) if known is zygote]:
            del _zygotes[key]
    zygote.stop()


def _forget() -> None:
    global _lock
    _lock = threading.RLock()
    _zygotes.clear()


os.register_at_fork(after_in_child=_forget)  # a fork of the host needs zygotes of its own


def _is_readable(descriptor: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))
