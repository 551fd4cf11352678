"""The commands of one turn: run them under the limits, and end them with the turn."""

import contextlib
import os
import select
import signal
import stat
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cortex.effects.limits import Watched
from cortex.effects.shell import Shell
from cortex.sandbox.child import Child, Sink, drain
from cortex.sandbox.streams import Bounded, input_within
from cortex_prompts import render

_TAIL = 4096


class Launch(NamedTuple):
    """How to start a command that the gate has authorized."""

    argv: list[bytes]
    cwd: str
    env: Mapping[bytes, bytes]
    unconfined: bool
    umask: int | None = None
    revealed: tuple[str, ...] = ()


class CommandExit(NamedTuple):
    stdout: bytes
    stderr: bytes
    exit_code: int
    timed_out: bool
    duration: float
    stop_reason: str = ""  # why Cortex killed it, if it did
    overflowed: bool = False  # it was killed for too much output


class Spawned(NamedTuple):
    child: Child
    settled: threading.Event  # it has exited, and what it wrote to files or to the turn's output is there


class Commands:
    """Safe to share between threads. After `stop_all`, a command that still starts is killed at once."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._lock = threading.Lock()
        self._children: set[Child] = set()
        self._threads: list[threading.Thread] = []
        self._ended = False
        self._exited: set[Child] = set()  # within the limits, but what they left running may still pass one
        self._disk_note = ""
        self.spawned: dict[int, Spawned] = {}
        self.left_running = 0  # commands that the end of the turn cut short

    def run(
        self,
        launch: Launch,
        stdin: bytes,
        timeout: float | None,
        max_bytes: int,
        copies: tuple[Sink, Sink] | None = None,
    ) -> CommandExit:
        """Run a command for `sh`, and wait for its exit. `copies` get its stdout and stderr as they are read."""
        started = time.monotonic()
        profile, env = self._shell.prepare(launch.argv, launch.cwd, launch.env, launch.unconfined, launch.revealed)
        watched = self._shell.limits.before_start()
        child, out, err = self._shell.supervisor.start_piped(profile, launch.argv, launch.cwd, env, stdin, launch.umask)
        self._adopt(child, watched)
        stdout, stderr = Bounded(child, max_bytes), Bounded(child, max_bytes)
        sinks: dict[int, Sink] = {out: stdout.add, err: stderr.add}
        if copies:
            sinks = {out: _both(stdout.add, copies[0]), err: _both(stderr.add, copies[1])}
        exit_code = child.collect(sinks, timeout)
        if timed_out := exit_code is None:
            child.signal(signal.SIGTERM)
            child.collect(sinks, 0.3)
            child.stop()
            exit_code = child.collect(sinks)
        assert exit_code is not None
        self._discard_rest(sinks)
        if reason := self._after_exit(child, watched):
            exit_code = exit_code or -signal.SIGKILL  # it may have exited as soon as it had started too much
        overflowed = stdout.overflowed or stderr.overflowed
        duration = time.monotonic() - started
        return CommandExit(stdout.data(), stderr.data(), exit_code, timed_out, duration, reason, overflowed)

    def spawn(
        self, launch: Launch, streams: list[int], merged: bool, printed: int, on_exit: Callable[[CommandExit], None]
    ) -> int:
        """Start a process for `subprocess`. `printed` is the pipe with the turn's output.

        Its output passes through here, so that the program sees the end of it when the process exits, even if a
        child that it left behind holds on.
        """
        started = time.monotonic()
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as handed_over:
            relays = []
            ends = []
            for stream in streams[1:2] if merged else streams[1:]:
                pipe, end = os.pipe()
                handed_over.callback(os.close, end)
                on_failure.callback(os.close, pipe)
                relays.append(_Relay(pipe, os.dup(stream)))
                on_failure.callback(relays[-1].close)
                ends.append(end)
            profile, env = self._shell.prepare(launch.argv, launch.cwd, launch.env, launch.unconfined, launch.revealed)
            handed_over.callback(os.close, stdin := input_within(profile, streams[0]))
            given = [stdin, ends[0], ends[-1]]
            watched = self._shell.limits.before_start()
            watched.outputs = tuple(relay.target for relay in relays)
            child = self._shell.supervisor.start(profile, launch.argv, launch.cwd, env, given, launch.umask)
            on_failure.pop_all()
        settled = threading.Event()
        if any(relay.is_read_by_program(printed) for relay in relays):
            settled.set()  # the program may wait for the exit first, and read afterwards
        self.spawned[child.pid] = Spawned(child, settled)

        def relay_all() -> None:
            sinks: dict[int, Sink] = {}
            sinks.update({relay.pipe: relay.sink(sinks) for relay in relays})
            try:
                exit_code = child.collect(sinks)
                assert exit_code is not None
                if reason := self._after_exit(child, watched):
                    relays[-1].write(f"\n{reason}\n".encode())
                tails = relays[0].tail, b"" if merged else relays[1].tail
                on_exit(CommandExit(*tails, exit_code, False, time.monotonic() - started, reason))
            finally:
                watched.outputs = ()
                for relay in relays:
                    relay.close()
                settled.set()
                self._discard_rest(sinks)

        self._adopt(child, watched)
        self.in_background(relay_all)
        return child.pid

    def watch_memory(self) -> None:
        with self._lock:
            self._children = {child for child in self._children if not child.gone}
            self._exited = {child for child in self._exited if child in self._children or child.stop_reason}
            children = set(self._children)
        self._shell.limits.check_memory(children)

    def notes(self) -> list[str]:
        """Lines for the turn's result, on limits that no command's own result could name."""
        with self._lock:
            reasons = sorted({child.stop_reason for child in self._exited if child.stop_reason})
        notes = [render("limits.stopped_later", reason=reason) for reason in reasons]
        return [*notes, self._disk_note] if self._disk_note else notes

    @property
    def has_processes(self) -> bool:
        with self._lock:
            return any(child.has_processes for child in self._children)

    def stop_all(self) -> None:
        with self._lock:
            self._ended = True
            children = self._children | self._shell.helpers
        for child in children:
            self.left_running += child not in self._shell.helpers and child.has_processes
            child.stop()

    def join(self) -> None:
        """Wait for the threads that relay output."""
        deadline = time.monotonic() + 2  # a process that runs as another user cannot be killed
        while self._threads:
            self._threads.pop().join(max(0, deadline - time.monotonic()))

    def _after_exit(self, child: Child, watched: Watched) -> str:
        """Returns why the command was stopped, if it was. Its processes have then gone."""
        note = self._shell.limits.after_exit(child, watched)
        if reason := child.stop_reason:
            child.stop()
        with self._lock:
            if note:
                self._disk_note = note
            if not reason:
                self._exited.add(child)
        return reason

    def _adopt(self, child: Child, watched: Watched) -> None:
        self._shell.limits.watch(child, watched)
        with self._lock:
            self._children.add(child)
            too_late = self._ended
        if too_late:
            child.stop()

    def _discard_rest(self, sinks: dict[int, Sink]) -> None:
        """What a command left running lives until the turn ends, and must not block on a full pipe until then."""
        if sinks:
            self.in_background(lambda: drain(dict.fromkeys(sinks, lambda _: None)))

    def in_background(self, job: Callable[[], None]) -> None:
        thread = threading.Thread(target=job, daemon=True)
        thread.start()
        self._threads.append(thread)


def _both(first: Sink, second: Sink) -> Sink:
    def pass_on(data: bytes) -> None:
        first(data)
        second(data)

    return pass_on


class _Relay:
    """Passes a command's output on to a descriptor of the program's, and keeps the end of it."""

    def __init__(self, pipe: int, target: int) -> None:
        self.pipe = pipe
        self.tail = b""
        self.target = target

    def is_read_by_program(self, printed: int) -> bool:
        found = os.fstat(self.target)
        is_stream = stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)
        return is_stream and not os.path.samestat(found, os.fstat(printed))

    def sink(self, sinks: dict[int, Sink]) -> Sink:
        def pass_on(data: bytes) -> None:
            self.tail = (self.tail + data[-_TAIL:])[-_TAIL:]
            if not self.write(data):  # the reader has gone, and the command should learn that as it would directly
                del sinks[self.pipe]
                os.close(self.pipe)

        return pass_on

    def write(self, data: bytes) -> bool:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.target, rest) :]
            except BlockingIOError:
                poller = select.poll()
                poller.register(self.target, select.POLLOUT)
                poller.poll()
            except OSError:
                return False
        return True

    def close(self) -> None:
        os.close(self.target)
