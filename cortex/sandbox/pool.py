"""One session's workers. It takes them from the host's zygote, and tells each its workspace and variables.

A worker that has been told those serves no other session.
"""

import contextlib
import marshal
import socket
from collections.abc import Mapping

from cortex.sandbox import zygote
from cortex.sandbox.backends import Backend
from cortex.sandbox.supervisor import SandboxError
from cortex.sandbox.zygote import Worker, Zygote
from cortex_sdk import wire

_ATTEMPTS = 2 * (zygote.SPARE_WORKERS + 2)  # every waiting worker may have been killed, and then the zygote too


class Pool:
    """Hands out workers, for one thread at a time. Between turns it keeps the next one ready."""

    def __init__(self, root: str, environ: Mapping[bytes, bytes], backend: Backend) -> None:
        assignment = marshal.dumps((root, dict(environ)))
        self._assignment = wire.PID.pack(len(assignment)) + assignment
        self._setup = backend.worker_setup()
        self._zygote: Zygote | None = None
        self._next: Worker | None = None

    def start(self) -> None:
        """Start the zygote unless it runs, without waiting for it."""
        self._joined().start()

    def take(self) -> Worker:
        """A fresh worker, which the caller must `release`. Raises SandboxError if even a new zygote gives none."""
        source, has_restarted = self._joined(), False
        for _ in range(_ATTEMPTS):
            worker, self._next = self._next, None
            try:
                worker = worker or self._assigned(source.receive())
            except OSError as error:
                raise SandboxError(f"no worker could be started: {error.strerror or error}") from None
            if worker and _is_usable(worker):
                return worker
            if worker:
                source.discard(worker)
            elif has_restarted:
                break
            else:
                has_restarted = True
        raise SandboxError(f"no worker could be started: {source.last_error or 'they were killed'}")

    def release(self, worker: Worker) -> None:
        """Have the zygote reap a worker, and fork a replacement."""
        if source := self._zygote:
            source.discard(worker)
            self._next = self._next or self._assigned(source.receive_if_ready())
        else:  # the session was closed during the turn
            worker.close()

    def rest(self) -> None:
        """Give back the worker that is kept ready."""
        worker, self._next = self._next, None
        if worker and self._zygote:
            self._zygote.discard(worker)

    def hang_up(self) -> None:
        """For a host that will run no more turns in any session: the zygote starts to end now."""
        if self._zygote:
            self._zygote.hang_up()

    def close(self) -> None:
        """The zygote ends too, unless another session uses it."""
        self.rest()
        source, self._zygote = self._zygote, None
        if source:
            zygote.leave(source)

    def _joined(self) -> Zygote:
        self._zygote = self._zygote or zygote.join(self._setup)
        return self._zygote

    def _assigned(self, worker: Worker | None) -> Worker | None:
        if worker:
            with contextlib.suppress(OSError):  # it has died, which `_is_usable` finds
                if (sent := worker.channel.send(self._assignment)) < len(self._assignment):
                    worker.channel.settimeout(10)
                    try:
                        worker.channel.sendall(self._assignment[sent:])
                    finally:
                        worker.channel.setblocking(False)
        return worker


def _is_usable(worker: Worker) -> bool:
    """False for a worker that died silently. One that sent an error is handed out, so that the turn reports it."""
    try:
        return bool(worker.channel.recv(1, socket.MSG_PEEK))
    except BlockingIOError:
        return True
    except ConnectionError:
        return False
