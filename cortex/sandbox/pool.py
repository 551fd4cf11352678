"""The host's side of the zygote, the process that forks workers. `cortex_sdk.worker.zygote` is the other side.

A few workers are always forked and confined ahead of time, so a turn does not wait for Python to start.
"""

import contextlib
import marshal
import os
import signal
import socket
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from cortex.sandbox import process_tree
from cortex.sandbox.backends import Backend
from cortex.sandbox.child import readable
from cortex.sandbox.supervisor import SandboxError, start_module
from cortex.util import log
from cortex_sdk import wire

_SPARE_WORKERS = 3


class Worker(NamedTuple):
    """A confined process that waits for one program."""

    pid: int
    channel: socket.socket  # carries the protocol of `cortex_sdk.wire`
    output: int  # the pipe with its stdout and stderr
    zygote: int  # the id of its parent

    def kill(self, number: int = signal.SIGKILL) -> None:
        process_tree.kill_child(self.pid, self.zygote, number)


class Pool:
    """Hands out workers. The zygote starts on first use, and again if it was killed."""

    def __init__(self, root: str, environ: Mapping[bytes, bytes], backend: Backend) -> None:
        self._setup = marshal.dumps((root, dict(environ), backend.worker_setup()))
        self._zygote: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> socket.socket:
        """Start the zygote unless it runs, without waiting for it. Returns the socket on which workers arrive."""
        if self._zygote is None:
            control, theirs = socket.socketpair()
            with theirs:
                process = start_module(
                    "cortex_sdk.worker.zygote", theirs, stdin=subprocess.PIPE, stderr=subprocess.PIPE
                )
            log.debug("started the zygote process %s", process.pid)
            assert process.stdin
            self._zygote = process, control
            control.settimeout(60)
            with contextlib.suppress(ConnectionError), process.stdin:
                process.stdin.write(self._setup)
                control.sendall(wire.PID.pack(0) * _SPARE_WORKERS)
        return self._zygote[1]

    def take(self) -> Worker:
        """A fresh worker, which the caller must `release`. Raises SandboxError if even a new zygote gives none."""
        last_error = ""
        for _ in range(2):
            for _ in range(_SPARE_WORKERS + 1):
                if (worker := self._receive()) is None:
                    break
                if _is_usable(worker):
                    return worker
                self.release(worker)
            last_error = self.close()
            log.debug("the zygote gave no worker: %s", last_error)
        raise SandboxError(f"no worker could be started: {last_error or 'they were killed'}")

    def release(self, worker: Worker) -> None:
        """Kill a worker, and have the zygote reap it and fork a replacement."""
        worker.kill()
        worker.channel.close()
        os.close(worker.output)
        if self._zygote:
            with contextlib.suppress(OSError):
                self._zygote[1].sendall(wire.PID.pack(worker.pid))

    def close(self) -> str:
        """End the zygote and its workers. Returns the last line of its stderr, which explains a crash."""
        if self._zygote is None:
            return ""
        (process, control), self._zygote = self._zygote, None
        assert process.stderr
        with contextlib.suppress(OSError):
            control.shutdown(socket.SHUT_RDWR)
        control.close()
        os.set_blocking(process.stderr.fileno(), False)
        with process.stderr:
            # The zygote kills and reaps its workers and then exits, which closes this pipe.
            if not readable([process.stderr.fileno()], 5):
                process_tree.kill(-process.pid)
            stderr = process.stderr.read() or b""
        process.kill()
        process.wait()
        return stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]

    def _receive(self) -> Worker | None:
        """The next worker that the zygote has sent, or None if the zygote has gone."""
        try:
            message, descriptors, _, _ = socket.recv_fds(self.start(), wire.PID.size, 2)
        except (ConnectionError, TimeoutError):
            return None
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            os.set_blocking(descriptor, False)
        if len(descriptors) < 2:
            for descriptor in descriptors:
                os.close(descriptor)
            return None
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptors[0])
        channel.setblocking(False)
        assert self._zygote
        return Worker(wire.PID.unpack(message)[0], channel, descriptors[1], self._zygote[0].pid)


def _is_usable(worker: Worker) -> bool:
    """False for a worker that died silently. One that sent an error is handed out, so that the turn reports it."""
    try:
        return bool(worker.channel.recv(1, socket.MSG_PEEK))
    except BlockingIOError:
        return True
    except ConnectionError:
        return False
