"""The host's side of the zygote, which keeps a few confined workers ready."""

import contextlib
import marshal
import os
import socket
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from cortex.sandbox import process_tree
from cortex.sandbox.backends import Backend
from cortex.sandbox.child import readable
from cortex.sandbox.supervisor import SandboxError, start_module
from cortex_sdk import wire

_SPARE_WORKERS = 3


class Worker(NamedTuple):
    pid: int
    channel: socket.socket
    output: int


class Pool:
    """Starts its zygote on first use, and again if that was killed."""

    def __init__(self, root: str, environ: Mapping[bytes, bytes], backend: Backend) -> None:
        self._setup = marshal.dumps((root, dict(environ), backend.worker_setup()))
        self._zygote: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> socket.socket:
        if self._zygote is None:
            control, theirs = socket.socketpair()
            with theirs:
                process = start_module(
                    "cortex_sdk.worker.zygote", theirs, stdin=subprocess.PIPE, stderr=subprocess.PIPE
                )
            assert process.stdin
            self._zygote = process, control
            control.settimeout(60)
            with contextlib.suppress(ConnectionError), process.stdin:
                process.stdin.write(self._setup)
                control.sendall(wire.PID.pack(0) * _SPARE_WORKERS)
        return self._zygote[1]

    def take(self) -> Worker:
        last_error = ""
        for _ in range(2):
            for _ in range(_SPARE_WORKERS + 1):
                if (worker := self._receive()) is None:
                    break
                if _is_waiting(worker):
                    return worker
                self.release(worker)
            last_error = self.close()
        raise SandboxError(f"no worker could be started: {last_error or 'they were killed'}")

    def release(self, worker: Worker) -> None:
        process_tree.kill(worker.pid)
        worker.channel.close()
        os.close(worker.output)
        if self._zygote:
            with contextlib.suppress(OSError):
                self._zygote[1].sendall(wire.PID.pack(worker.pid))

    def close(self) -> str:
        """Returns the zygote's last words, if it had any."""
        if self._zygote is None:
            return ""
        (process, control), self._zygote = self._zygote, None
        assert process.stderr
        with contextlib.suppress(OSError):
            control.shutdown(socket.SHUT_RDWR)
        control.close()
        os.set_blocking(process.stderr.fileno(), False)
        with process.stderr:
            # It kills and reaps its workers, and then exits; its end of this pipe closes with it.
            if not readable([process.stderr.fileno()], 5):
                process_tree.kill(-process.pid)
            stderr = process.stderr.read() or b""
        process.kill()
        process.wait()
        return stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]

    def _receive(self) -> Worker | None:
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
        return Worker(wire.PID.unpack(message)[0], channel, descriptors[1])


def _is_waiting(worker: Worker) -> bool:
    """One that failed to confine itself has said why, and is handed out so that the turn reports it."""
    try:
        return bool(worker.channel.recv(1, socket.MSG_PEEK))
    except BlockingIOError:
        return True
    except ConnectionError:
        return False
