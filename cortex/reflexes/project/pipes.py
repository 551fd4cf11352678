"""Talk to one process of a reflex, and never wait for it beyond a deadline."""

import os
import select
import time
from collections.abc import Callable

from cortex.sandbox.child import Child
from cortex_prompts import render

_MAX_UNREAD = 16 << 20
_MAX_EXCHANGE = 10  # seconds, for all the answers about one operation
_CHUNK = 1 << 16


class BrokenReflexError(Exception):
    """The process is of no further use. The message says why."""


class Pipes:
    def __init__(self, start: Callable[[list[int]], Child]) -> None:
        (stdin, self._input), (self._output, stdout), (self._errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._open = {self._input, self._output, self._errors}
        try:
            self._child = start([stdin, stdout, stderr])
        except BaseException:
            self._close(*self._open)
            raise
        finally:
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)
        os.set_blocking(self._input, False)
        self._unsent = memoryview(b"")
        self._unread = bytearray()
        self._read_crash_dump = b""
        self._lines = 0

    def exchange(self, data: bytes, count: int, patience: float) -> list[bytes]:
        """Send the data, and return `count` lines, each of which may take `patience` seconds."""
        self._send(data)
        began = progressed = time.monotonic()
        while (lines := self._lines) < count:
            if self._output not in self._open:
                raise self._ended(self._child.wait(0.2))
            if (left := min(progressed + patience, began + _MAX_EXCHANGE) - time.monotonic()) <= 0:
                raise BrokenReflexError(render("project.hung"))
            self._pump(left)
            if self._lines > lines:
                progressed = time.monotonic()
        *answers, rest = bytes(self._unread).split(b"\n", count)
        if rest.strip():
            raise BrokenReflexError(render("project.rubbish", text=excerpt(self._unread)))
        self._unread, self._lines = bytearray(), 0
        return answers

    def finish(self, data: bytes, patience: float) -> tuple[bytes, str]:
        """Send the data as the whole input. Returns the whole output, and what went wrong if the exit code says so."""
        self._send(data)
        deadline = time.monotonic() + patience
        while (left := deadline - time.monotonic()) > 0:
            if not self._unsent:
                self._close(self._input)
            has_ended = self._output not in self._open
            exit_code = self._child.wait(left if has_ended else 0)
            # A child that it left may hold the pipe open, so the exit counts too.
            if not self._pump(0 if has_ended or exit_code is not None else min(left, 0.02)) and exit_code is not None:
                return bytes(self._unread), str(self._ended(exit_code)) if exit_code else ""
        raise BrokenReflexError(render("project.hung"))

    def stop(self) -> None:
        self._close(*self._open)
        self._child.stop()

    def _send(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._write()

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent = memoryview(b"")

    def _pump(self, timeout: float) -> bool:
        """Returns whether any pipe was ready."""
        poller = select.poll()
        for pipe in self._open:
            if pipe != self._input or self._unsent:
                poller.register(pipe, select.POLLOUT if pipe == self._input else select.POLLIN)
        ready = poller.poll(timeout * 1000)
        for pipe, _ in ready:
            if pipe == self._input:
                self._write()
            elif not (data := os.read(pipe, _CHUNK)):
                self._close(pipe)
            elif pipe == self._errors:
                self._read_crash_dump = (self._read_crash_dump + data)[-2000:]
            else:
                self._unread += data
                self._lines += data.count(b"\n")
        if len(self._unread) > _MAX_UNREAD:
            raise BrokenReflexError(render("project.rubbish", text=excerpt(self._unread)))
        return bool(ready)

    def _ended(self, exit_code: int | None) -> BrokenReflexError:
        self._pump(0)
        said = " ".join(self._read_crash_dump.decode("utf-8", "replace").split())[-200:]
        return BrokenReflexError(
            render("project.ended", code="?" if exit_code is None else exit_code, said=said).strip()
        )

    def _close(self, *pipes: int) -> None:
        for pipe in self._open.intersection(pipes):
            self._open.remove(pipe)
            os.close(pipe)


def excerpt(output: bytes | bytearray) -> str:
    return " ".join(output[:400].decode("utf-8", "replace").split())[:100]
