"""Serve one worker until its program ends, or until it has to be stopped.

One loop reads calls and output and watches the limits. Quick calls are answered in it. Those that may take long go
to threads, so that nothing a program asks for can keep the watchdog waiting.
"""

import contextlib
import os
import re
import select
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, Protocol

import psutil

from cortex.result import Status
from cortex.sandbox import process_tree
from cortex.sandbox.child import readable
from cortex.sandbox.framing import Descriptor, Frame, Inbox, Outbox, ProtocolError
from cortex.sandbox.pool import Worker
from cortex.util.deadline import Deadline
from cortex_sdk import errors, wire

_TICK = 0.05
_NEAR_LIMIT = 128 << 20
_MAX_BACKLOG = 64 << 20
_MAX_PENDING = 2048
_PROGRAM_LINE = re.compile(rf'File "{wire.PROGRAM}", line (\d+)'.encode())
_FATAL = re.compile(rb"Fatal Python error: (.{1,300})")

_this_thread = threading.local()


class RetryInThread(BaseException):
    pass


def retry_in_thread() -> None:
    """In the loop, start the current call again in a thread. It must not have had any effect yet."""
    if getattr(_this_thread, "is_loop", False):
        raise RetryInThread


class Host(Protocol):
    deadline: Deadline

    def serve(self, frame: Frame) -> Any: ...
    def print(self, data: bytes) -> None: ...
    def watch(self) -> None: ...


class WorkerExit(NamedTuple):
    status: Status
    finish: wire.Finish | None = None  # None where the worker was stopped, or died
    value_text: bytes = b""
    line: int | None = None  # of the program, as it was stopped
    cause: str = ""


class Wakeup:
    """Wakes the loop from another thread."""

    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_end, b".")

    def __del__(self) -> None:
        os.close(self.descriptor)
        os.close(self._write_end)


class WorkerLoop:
    def __init__(self, worker: Worker, host: Host, threads: Executor, wakeup: Wakeup, max_blob: int) -> None:
        self._worker, self._host, self._threads, self._wakeup = worker, host, threads, wakeup
        self._inbox, self._outbox = Inbox(worker.channel, max_blob), Outbox(worker.channel)
        self.pending: set[Future[None]] = set()

    def run(self, start: tuple[Any, ...], max_memory: int, is_cancelled: Callable[[], bool]) -> WorkerExit:
        self._outbox.send(0, tuple(start))
        _this_thread.is_loop = True
        try:
            return self._loop(max_memory, is_cancelled)
        except ProtocolError:
            return self._died()
        finally:
            _this_thread.is_loop = False
            process_tree.kill(self._worker.pid)
            self._outbox.close()
            self._inbox.close()
            for _ in range(32):  # a pipe's worth; commands may still be writing
                if not self._take_output():
                    break

    def _loop(self, max_memory: int, is_cancelled: Callable[[], bool]) -> WorkerExit:
        channel, output, deadline = self._worker.channel.fileno(), self._worker.output, self._host.deadline
        poller = select.poll()
        for descriptor in (channel, output, self._wakeup.descriptor):
            poller.register(descriptor, select.POLLIN)
        tick, has_answered = _TICK, False
        next_watch = time.monotonic() + tick
        while not is_cancelled():
            if (left := deadline.left()) <= 0:
                return self._stop("timeout")
            is_overloaded = self._outbox.backlog > _MAX_BACKLOG or len(self.pending) > _MAX_PENDING
            poller.modify(
                channel, (0 if is_overloaded else select.POLLIN) | (select.POLLOUT if self._outbox.backlog else 0)
            )
            happened = (has_answered and wire.spin_poll(poller)) or poller.poll(min(left, tick) * 1000)
            has_answered = False
            for ready, events in happened:
                if ready == output:
                    if not self._take_output() and events & select.POLLHUP:
                        poller.unregister(output)
                elif ready != channel:
                    os.read(ready, 4096)
                elif events == select.POLLOUT:
                    self._outbox.flush()
                elif worker_exit := self._take_calls(is_cancelled):
                    return worker_exit
                else:
                    has_answered = not self.pending
            if time.monotonic() > next_watch:
                if (used := self._memory()) > max_memory:
                    return self._stop("memory")
                self._host.watch()
                # Python that runs out of memory a few bytes at a time cannot say where, so get there first.
                tick = _TICK / 5 if used > max_memory - _NEAR_LIMIT else _TICK
                next_watch = time.monotonic() + tick
        return self._stop("cancelled")

    def _take_calls(self, is_cancelled: Callable[[], bool]) -> WorkerExit | None:
        if not self._inbox.receive():
            return self._died()
        for frame in self._inbox.frames():
            if isinstance(frame.call, wire.Finish):
                return WorkerExit(frame.call.status, frame.call, frame.blob)
            try:
                self._answer(frame)
            except RetryInThread:
                self.pending.add(future := self._threads.submit(self._answer_in_thread, frame))
                future.add_done_callback(self.pending.discard)
            if self._inbox.unread and (is_cancelled() or self._host.deadline.left() <= 0):
                break
        return None

    def _answer(self, frame: Frame) -> None:
        try:
            value = self._host.serve(frame)
        except Exception as error:
            self._outbox.send(frame.number, (False, errors.flatten(error)))
        else:
            if isinstance(value, Descriptor):
                self._outbox.send(frame.number, (True, None), value)
            else:
                # `marshal` refuses a named tuple, so the worker gets its fields in order.
                self._outbox.send(frame.number, (True, tuple(value) if isinstance(value, tuple) else value))
        for descriptor in frame.descriptors:
            os.close(descriptor)

    def _answer_in_thread(self, frame: Frame) -> None:
        self._answer(frame)
        if self._outbox.backlog:
            self._wakeup.ring()

    def _take_output(self) -> bool:
        try:
            data = os.read(self._worker.output, 1 << 16)
        except BlockingIOError:
            return False
        self._host.print(data)
        return bool(data)

    def _memory(self) -> int:
        try:
            return psutil.Process(self._worker.pid).memory_info().rss
        except psutil.Error:
            return 0

    def _stop(self, status: Status) -> WorkerExit:
        self._host.deadline.is_over = True
        process_tree.kill(self._worker.pid, signal.SIGUSR1)
        return WorkerExit(status, line=_running_line(self._read_crash_dump()))

    def _died(self) -> WorkerExit:
        dump = self._read_crash_dump()
        fatal = _FATAL.search(dump)
        return WorkerExit(
            "crashed", line=_running_line(dump), cause=fatal[1].decode("utf-8", "replace") if fatal else ""
        )

    def _read_crash_dump(self) -> bytes:
        deadline = time.monotonic() + 0.3
        while (left := deadline - time.monotonic()) > 0 and readable([self._worker.channel.fileno()], left):
            del self._inbox.unread[: -1 << 18]
            if not self._inbox.receive():
                break
        return bytes(self._inbox.unread[-1 << 18 :])


def _running_line(dump: bytes) -> int | None:
    """The program's innermost line in the main thread, which comes last; else in any other."""
    for stack in reversed(re.split(rb"[Tt]hread(?: 0x|\n)", dump)):
        if found := _PROGRAM_LINE.search(stack):
            return int(found[1][:9])
    return None
