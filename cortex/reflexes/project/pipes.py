"""Talk to one process of a project rule over its standard streams, without ever waiting past a deadline."""

import os
import select
import time
from collections.abc import Callable

from cortex.sandbox.child import Child
from cortex_prompts import render
from cortex_sdk.spin_wait import Spinner

_MAX_UNREAD = 16 << 20
_MAX_EXCHANGE_SECONDS = 10  # for all the answers about one operation
_CHUNK = 1 << 16


class BrokenReflexError(Exception):
    """A rule's process has exited, hung or answered nonsense, and cannot be used again. The message says which."""


class Pipes:
    """A running process, and the pipes to it. `start` gets its stdin, stdout and stderr as descriptors."""

    def __init__(self, start: Callable[[list[int]], Child]) -> None:
        (stdin, self._input), (self._output, stdout), (self._errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._open = {self._input, self._output, self._errors}
        self._poller, self._spinner = select.poll(), Spinner()
        for pipe in (self._output, self._errors):
            self._poller.register(pipe, select.POLLIN)
        self._awaits_room = False  # whether the poller has the input too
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
        self._stderr_tail = b""
        self._unread_lines = 0

    def exchange(self, data: bytes, count: int, timeout: float) -> list[bytes]:
        """Send the data, and return `count` lines, each of which may take `timeout` seconds."""
        self._send(data)
        began = progressed = time.monotonic()
        while (lines := self._unread_lines) < count:
            if self._output not in self._open:
                raise self._exit_error(self._child.wait(0.2))
            if (left := min(progressed + timeout, began + _MAX_EXCHANGE_SECONDS) - time.monotonic()) <= 0:
                raise BrokenReflexError(render("project.hung"))
            self._pump(left)
            if self._unread_lines > lines:
                progressed = time.monotonic()
        *answers, rest = bytes(self._unread).split(b"\n", count)
        if rest.strip():
            raise BrokenReflexError(render("project.bad_answer", text=excerpt(self._unread)))
        self._unread, self._unread_lines = bytearray(), 0
        return answers

    def finish(self, data: bytes, timeout: float) -> tuple[bytes, str]:
        """Send the data as the whole input. Returns the whole output, and a message if the exit code is not 0."""
        self._send(data)
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            if not self._unsent:
                self._close(self._input)
            has_ended = self._output not in self._open
            exit_code = self._child.wait(left if has_ended else 0)
            # A process that it left behind may hold the pipe open, so its exit also ends the output.
            if not self._pump(0 if has_ended or exit_code is not None else min(left, 0.02)) and exit_code is not None:
                return bytes(self._unread), str(self._exit_error(exit_code)) if exit_code else ""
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
        """Wait until a pipe is ready, and write or read what it allows. Returns whether any was ready."""
        if bool(self._unsent and self._input in self._open) != self._awaits_room:
            self._watch_input(not self._awaits_room)
        ready = (timeout and self._spinner.poll(self._poller)) or self._poller.poll(timeout * 1000)
        for pipe, _ in ready:
            if pipe == self._input:
                self._write()
            elif not (data := os.read(pipe, _CHUNK)):
                self._close(pipe)
            elif pipe == self._errors:
                self._stderr_tail = (self._stderr_tail + data)[-2000:]
            else:
                self._unread += data
                self._unread_lines += data.count(b"\n")
        if len(self._unread) > _MAX_UNREAD:
            raise BrokenReflexError(render("project.bad_answer", text=excerpt(self._unread)))
        return bool(ready)

    def _watch_input(self, awaits_room: bool) -> None:
        self._awaits_room = awaits_room
        if awaits_room:
            self._poller.register(self._input, select.POLLOUT)
        else:
            self._poller.unregister(self._input)

    def _exit_error(self, exit_code: int | None) -> BrokenReflexError:
        self._pump(0)
        stderr = " ".join(self._stderr_tail.decode("utf-8", "replace").split())[-200:]
        return BrokenReflexError(
            render("project.ended", code="?" if exit_code is None else exit_code, stderr=stderr).strip()
        )

    def _close(self, *pipes: int) -> None:
        for pipe in self._open.intersection(pipes):
            self._open.remove(pipe)
            if pipe != self._input:
                self._poller.unregister(pipe)
            os.close(pipe)


def excerpt(output: bytes | bytearray) -> str:
    """The start of a process's output on one line, for a message."""
    return " ".join(output[:400].decode("utf-8", "replace").split())[:100]
