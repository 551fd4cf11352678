"""The stream of JSON messages to and from a server's process, and the limits on that process."""

import contextlib
import json
import re
import select
import socket
import threading
from collections.abc import Callable
from typing import Any

from cortex.sandbox.child import Child

Message = dict[str, Any]

_HEADER = re.compile(rb"Content-Length: *(\d{1,12})\r\n(?:[^\r\n]+\r\n)*\r\n", re.IGNORECASE)
_MAX_MESSAGE_BYTES = 64 << 20
_MAX_HEADER_BYTES = 1 << 16
_KEPT_OF_STDERR = 2000


class ServerError(Exception):
    """The server cannot be used. The message says why, as the end of a sentence that starts with its name."""


class ServerEnded(ServerError):
    """Its process has gone, so a new one may do better."""


class Connection:
    """One server process. The caller's thread does all reading and writing, and only while it waits for a message.

    `start` gets the descriptors for stdin, stdout and stderr. `check` is called often during a wait, and raises to end
    it; each user of the connection sets its own.
    """

    def __init__(self, start: Callable[[list[int]], Child], max_memory: int) -> None:
        self._socket, theirs = socket.socketpair()
        self._stderr, their_stderr = socket.socketpair()
        with theirs, their_stderr, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            on_failure.enter_context(self._stderr)
            self._child = start([theirs.fileno(), theirs.fileno(), their_stderr.fileno()])
            on_failure.pop_all()
        self._socket.setblocking(False)
        self.check: Callable[[], None] = lambda: None
        self._incoming, self._outgoing, self._last_errors = bytearray(), bytearray(), b""
        self._has_stderr = True
        self._closed = threading.Event()
        threading.Thread(target=self._watch_memory, args=(max_memory,), daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._closed.is_set() and self._child.wait(0) is None

    def send(self, data: bytes) -> None:
        """Queue the data. It goes out during `receive`, so that neither side can block the other."""
        self._outgoing += data

    def receive(self) -> Message:
        while True:
            self.check()
            if header := _HEADER.search(self._incoming, 0, _MAX_HEADER_BYTES):
                if (size := int(header[1])) > _MAX_MESSAGE_BYTES:
                    raise ServerError("sent a message that is too large")
                if len(self._incoming) >= (end := header.end() + size):
                    body = self._incoming[header.end() : end]
                    del self._incoming[:end]
                    return _decode(body)
            elif len(self._incoming) > _MAX_HEADER_BYTES:
                raise ServerError("does not follow its protocol")
            self._exchange()

    def close(self) -> None:
        self._closed.set()
        self._child.stop()
        self._socket.close()
        self._stderr.close()

    def _exchange(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN | (select.POLLOUT if self._outgoing else 0))
        if self._has_stderr:
            poller.register(self._stderr, select.POLLIN)
        events = dict(poller.poll(50))
        if self._stderr.fileno() in events:
            data = self._stderr.recv(1 << 16)
            self._last_errors, self._has_stderr = (self._last_errors + data)[-_KEPT_OF_STDERR:], bool(data)
        ready = events.get(self._socket.fileno(), 0)
        try:
            if ready & ~select.POLLOUT:
                if not (data := self._socket.recv(1 << 18)):
                    raise self._ended()
                self._incoming += data
            elif ready:
                del self._outgoing[: self._socket.send(self._outgoing)]
            elif not self.is_alive:
                raise self._ended()
        except BlockingIOError:
            pass
        except ConnectionError:
            raise self._ended() from None

    def _ended(self) -> ServerError:
        exit_code = self._child.wait(1)
        if self._child.stop_reason:
            return ServerError(self._child.stop_reason)
        with contextlib.suppress(OSError):
            self._last_errors += self._stderr.recv(_KEPT_OF_STDERR, socket.MSG_DONTWAIT)
        lines = self._last_errors.decode(errors="replace").strip().splitlines()
        cause = next((line for line in lines if "error" in line.lower()), "".join(lines[-1:]))
        return ServerEnded(f"ended with exit code {exit_code}" + (f" ({cause.strip()[:160]})" if cause else ""))

    def _watch_memory(self, limit: int) -> None:
        """A server also works between turns, when nothing else looks at it."""
        while not self._closed.wait(1) and not self._child.gone:
            if self._child.memory() > limit and self._child.memory(exact=True) > limit:
                self._child.stop("used more memory than limits.command_memory_mb")


def _decode(body: bytearray) -> Message:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(body), dict):
            return message
    raise ServerError("does not follow its protocol")
