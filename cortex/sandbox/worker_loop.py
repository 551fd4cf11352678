"""Serve one worker until its program ends, or until it has to be stopped. `cortex_sdk.wire` describes the protocol.

One loop reads the worker's calls and output, and enforces the turn's time limit, memory limit and cancellation. It must
never block, or a program could escape those limits by asking for something slow. Yet most calls take only microseconds,
and handing each to a thread would cost more than the call itself.

So every call starts in the loop, and moves to a thread only if it turns out to be slow: see `retry_in_thread`.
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

from cortex.result import Status
from cortex.sandbox.child import readable
from cortex.sandbox.framing import Descriptor, Frame, Inbox, Outbox, ProtocolError
from cortex.sandbox.zygote import Worker
from cortex.util import log
from cortex.util.deadline import Deadline
from cortex.util.lazy import psutil
from cortex_sdk import errors, wire
from cortex_sdk.spin_wait import Spinner

_TICK = 0.05  # seconds between checks of memory
_NEAR_LIMIT = 128 << 20  # within this many bytes of the limit, memory is checked more often
# Beyond either of these, the loop reads no further calls until the worker's earlier ones are done with.
_MAX_BACKLOG = 64 << 20  # bytes of replies that the worker has not read
_MAX_PENDING = 2048  # calls in threads
_DUMP_WAIT = 1  # seconds that a stopped or crashed worker has to write its stack
# These find the facts in the stack dump that Python's `faulthandler` writes.
_PROGRAM_LINE = re.compile(rf'File "{wire.PROGRAM}", line (\d+)'.encode())
_FATAL = re.compile(rb"Fatal Python error: (.{1,300})")

_this_thread = threading.local()


class RetryInThread(BaseException):
    """Unwinds a handler for `retry_in_thread`. It is no `Exception`, so that `except Exception` lets it pass."""


def retry_in_thread() -> None:
    """Make sure that the code after this line does not run in the worker loop. Call it before blocking.

    In the loop's thread it raises `RetryInThread`. The loop catches that, and has a pool thread run the same call's
    handler again from its first line. In any other thread it does nothing, so the second run passes this line and goes
    on:

        if not is_ready():      # runs twice: first in the loop, then in a thread
            retry_in_thread()
            wait_until_ready()  # runs once, in the thread

    Whatever the handler did before this line therefore happens twice, and must be safe to repeat. An exception is used
    because the need to block often shows deep inside a handler, as when a rule wants the user's approval.
    """
    if getattr(_this_thread, "is_loop", False):
        raise RetryInThread


class Host(Protocol):
    """What the loop needs from the turn that it serves."""

    deadline: Deadline

    def serve(self, frame: Frame) -> Any:
        """Handle a call and return the reply. An exception is sent to the program instead."""

    def print(self, data: bytes) -> None:
        """Take what the program wrote to stdout or stderr."""

    def watch(self) -> None:
        """Make the turn's own periodic checks. It is called in the loop, about every 50 ms."""


class WorkerExit(NamedTuple):
    """How a worker's turn ended."""

    status: Status
    finish: wire.Finish | None = None  # None where the worker was stopped, or died
    value_text: bytes = b""  # the program's value, as the model reads it
    line: int | None = None  # the program's line that was running when it was stopped or died
    cause: str = ""  # of a crash


class Wakeup:
    """A pipe with which another thread interrupts the loop's `poll`."""

    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_end, b".")

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # at exit, `os` may have been cleared
        close(self.descriptor)
        close(self._write_end)


class WorkerLoop:
    """Serves one worker for one turn. `pending` holds the calls that are running in threads."""

    _host: Host

    def __init__(self, worker: Worker, start: wire.Start, threads: Executor, wakeup: Wakeup, max_blob: int) -> None:
        """Sends the program. The worker compiles it, but runs none of it until `run` watches its limits."""
        self.worker, self._threads, self._wakeup = worker, threads, wakeup
        self._inbox, self._outbox = Inbox(worker.channel, max_blob), Outbox(worker.channel)
        self.pending: set[Future[None]] = set()
        self._outbox.send(0, tuple(start))

    def run(self, host: Host, max_memory: int, is_cancelled: Callable[[], bool]) -> WorkerExit:
        """Let the program run, and serve its calls until the turn ends. The worker is always killed then."""
        self._host = host
        self._outbox.send(0, (True, None))
        _this_thread.is_loop = True
        try:
            return self._loop(max_memory, is_cancelled)
        except ProtocolError:
            log.debug("the worker %s sent something that is not a frame", self.worker.pid)
            return self._died()
        finally:
            _this_thread.is_loop = False
            self.worker.kill()
            self._outbox.close()
            self._inbox.close()
            for _ in range(32):  # enough to empty the pipe, but bounded, since commands may still be writing
                if not self._take_output():
                    break

    def _loop(self, max_memory: int, is_cancelled: Callable[[], bool]) -> WorkerExit:
        channel, output, deadline = self.worker.channel.fileno(), self.worker.output, self._host.deadline
        poller = select.poll()
        for descriptor in (channel, output, self._wakeup.descriptor):
            poller.register(descriptor, select.POLLIN)
        tick, has_answered, spinner, watched = _TICK, False, Spinner(), select.POLLIN
        next_watch = time.monotonic() + tick
        while not is_cancelled():
            if (left := deadline.left()) <= 0:
                return self._stop("timeout")
            backlog = self._outbox.backlog
            is_overloaded = backlog > _MAX_BACKLOG or len(self.pending) > _MAX_PENDING
            if (wanted := (0 if is_overloaded else select.POLLIN) | (select.POLLOUT if backlog else 0)) != watched:
                poller.modify(channel, watched := wanted)
            # A program that was just answered often calls again at once, so poll briefly before sleeping.
            happened = (has_answered and spinner.poll(poller)) or poller.poll(min(left, tick) * 1000)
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
                # A worker that fills its memory with small objects has none left for a traceback, and knows only its
                # top-level line. Checking more often near the limit lets the host stop it first, at the innermost one.
                tick = _TICK / 5 if used > max_memory - _NEAR_LIMIT else _TICK
                next_watch = time.monotonic() + tick
        return self._stop("cancelled")

    def _take_calls(self, is_cancelled: Callable[[], bool]) -> WorkerExit | None:
        """Answer the calls that have arrived. Returns how the worker ended, if it has."""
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
            if not isinstance(error, errors.Denied):  # the gate has logged a refusal, and it is no failure
                log.exception("the call %s raised", type(frame.call).__name__)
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
        """Pass on one read of the worker's output. Returns whether there was any."""
        try:
            data = os.read(self.worker.output, 1 << 16)
        except BlockingIOError:
            return False
        self._host.print(data)
        return bool(data)

    def _memory(self) -> int:
        try:
            return psutil.Process(self.worker.pid).memory_info().rss
        except psutil.Error:
            return 0

    def _stop(self, status: Status) -> WorkerExit:
        """Signal the worker to dump its stack and die, so that the result can name the running line."""
        log.debug("stopping the worker %s: %s", self.worker.pid, status)
        self._host.deadline.is_over = True
        self.worker.kill(signal.SIGUSR1)
        return WorkerExit(status, line=_running_line(self._read_crash_dump()))

    def _died(self) -> WorkerExit:
        """Describe a worker that went away, or broke the protocol, before it sent `Finish`."""
        dump = self._read_crash_dump()
        if fatal := _FATAL.search(dump):
            log.debug("the worker %s crashed: %s", self.worker.pid, dump[fatal.start() :].decode("utf-8", "replace"))
        return WorkerExit(
            "crashed", line=_running_line(dump), cause=fatal[1].decode("utf-8", "replace") if fatal else ""
        )

    def _read_crash_dump(self) -> bytes:
        """The end of what a dying worker writes to its socket."""
        deadline = time.monotonic() + _DUMP_WAIT
        while (left := deadline - time.monotonic()) > 0 and readable([self.worker.channel.fileno()], left):
            del self._inbox.unread[: -1 << 18]
            if not self._inbox.receive():
                break
            # A worker that is busy in C code writes its stack but does not exit, so the line is enough.
            start = self._inbox.unread.rfind(b"Current thread")
            if start >= 0 and _PROGRAM_LINE.search(self._inbox.unread, start):
                break
        return bytes(self._inbox.unread[-1 << 18 :])


def _running_line(dump: bytes) -> int | None:
    """The program's innermost line in a stack dump: in the main thread, which comes last, else in any other."""
    for stack in reversed(re.split(rb"[Tt]hread(?: 0x|\n)", dump)):
        if found := _PROGRAM_LINE.search(stack):
            return int(found[1][:9])
    return None
