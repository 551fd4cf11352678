"""Named commands that go on running between turns, until they are stopped or the host ends."""

import contextlib
import fcntl
import os
import signal
import sys
import termios
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cortex.effects.commands import Launch
from cortex.effects.job_activity import ActivityMeter
from cortex.effects.limits import CommandLimits, Watched
from cortex.effects.shell import Shell
from cortex.sandbox.child import Child, Sink
from cortex.store.jobs import Ending
from cortex_prompts import render

KEPT = 1 << 20  # the end of each job's output
_MAX_RUNNING = 32
_MAX_ENDED = 32
_MEASURE_INTERVAL = 0.1  # seconds; a person's edit this close to a job's write is harder to tell from it
_MEMORY_INTERVAL = 0.25


class Writes(NamedTuple):
    """What is known in advance of a job that may write."""

    root: str  # the workspace
    written: list[bytes]  # globs of the paths in it that the command is seen to write
    removed: list[bytes]


class Job:
    """`writes` is None for a command that is known only to read, and such a job has no `meter`."""

    def __init__(self, name: str, command: str, turn: int, child: Child, pipe: int, writes: Writes | None) -> None:
        self.name, self.command, self.turn = name, command, turn
        self.globs = (writes.written, writes.removed) if writes else ([], [])
        self.meter = ActivityMeter(child.reaper, writes.root, self._output_size) if writes else None
        self.on_measured: Callable[[], None] | None = None  # called in the job's thread
        self.exit_code: int | None = None
        self.seen = 0  # how many bytes of its output a program has read
        self.is_end_known = False  # whether the model has been told that it ended
        self.is_stop_known = False  # and at which limit
        self._child = child
        self._started = time.monotonic()
        self._ended: float | None = None
        self._changed = threading.Condition()
        self._tail = bytearray()
        self._size = 0
        self._pipe = pipe
        self._sinks: dict[int, Sink] = {pipe: self._add}
        self._is_stopped = False
        self._is_over = threading.Event()
        self._next_measurement = self._next_memory_check = 0.0

    @property
    def running(self) -> bool:
        return self.exit_code is None or self._child.has_processes

    @property
    def stop_reason(self) -> str:
        """The limit at which it was stopped, if any."""
        return self._child.stop_reason

    @property
    def duration(self) -> float:
        return (self._ended or time.monotonic()) - self._started

    def output(self, since: int, timeout: float) -> tuple[bytes, int, int | None]:
        """What came after `since`, as far as it is kept; where it ends; and the exit code as of then."""
        with self._changed:
            self._changed.wait_for(lambda: self._size > since or self.exit_code is not None, timeout)
            count = min(self._size - since, KEPT)
            return bytes(self._tail[-count:]) if count > 0 else b"", self._size, self.exit_code

    def stop(self, grace: float) -> None:
        """Send SIGTERM, and after `grace` seconds kill it."""
        if self.meter and self.running:
            self.meter.measure_before_stop()
            self._is_stopped = True
        self._child.signal(signal.SIGTERM)
        self._child.wait(grace)
        self._child.stop()
        self._is_over.wait(5)
        self.is_end_known = True

    def follow(self, limits: CommandLimits, watched: Watched, on_end: Callable[[], None]) -> None:
        """The body of the job's thread: gather its output and watch its processes, until they are all gone."""
        sinks, interval = self._sinks, _MEASURE_INTERVAL if self.meter else _MEMORY_INTERVAL
        try:
            while (exit_code := self._child.collect(sinks, interval)) is None:
                self._watch(limits)
            limits.after_exit(self._child, watched)
            if reason := self.stop_reason:
                self._add(f"\n{reason}\n".encode())
                exit_code = exit_code or -signal.SIGKILL
            with self._changed:
                self.exit_code, self._ended = exit_code, time.monotonic()
                self._changed.notify_all()
            while self._child.outlast(sinks, interval):  # a server that put itself into the background
                self._watch(limits)
            if self.stop_reason != reason:
                self._add(f"\n{self.stop_reason}\n".encode())
        finally:
            while sinks:
                os.close(sinks.popitem()[0])
            try:
                self._measure("stopped" if self._is_stopped else "failed" if self.exit_code else "succeeded")
                on_end()
            finally:
                self._is_over.set()

    def wait_if_ending(self) -> None:
        """If its processes have ended, wait until its thread has noted that."""
        if not self.running:
            self._is_over.wait(5)

    def release(self) -> bool:
        """If it is over, close its last descriptor. Returns whether it is."""
        if is_over := self._is_over.is_set():
            self._child.close_if_gone()
        return is_over

    def _measure(self, ending: Ending = "") -> None:
        if self.meter:
            self.meter.measure(ending)
            if self.on_measured:
                self.on_measured()

    def _output_size(self) -> int:
        """The bytes that it has written to its output, including those that are still in the pipe."""
        unread = bytes(4)
        if self._sinks:
            unread = fcntl.ioctl(self._pipe, termios.FIONREAD, unread)
        return self._size + int.from_bytes(unread, sys.byteorder)

    def _watch(self, limits: CommandLimits) -> None:
        if self._is_stopped and self.exit_code is not None:
            return  # what it left running is being killed, and measuring that would split its last period
        if (now := time.monotonic()) >= self._next_measurement:
            self._next_measurement = now + _MEASURE_INTERVAL / 2
            self._measure()
        if now < self._next_memory_check:
            return
        self._next_memory_check = now + _MEMORY_INTERVAL * 0.75
        limits.check_memory([self._child])

    def _add(self, data: bytes) -> None:
        with self._changed:
            self._tail += data
            self._size += len(data)
            if len(self._tail) > 2 * KEPT:
                del self._tail[:-KEPT]
            self._changed.notify_all()


class Jobs:
    """A session's jobs, by name."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock = threading.RLock()
        self._count = 0

    def check_can_start(self, name: str | None) -> None:
        if name in self._jobs and self._jobs[name].running:
            raise ValueError(render("effects.job_running", name=repr(name)))
        if len(self.running()) >= _MAX_RUNNING:
            raise RuntimeError(render("effects.too_many_jobs", limit=_MAX_RUNNING))

    def start(
        self,
        shell: Shell,
        launch: Launch,
        name: str | None,
        command: str,
        turn: int,
        writes: Writes | None,
        on_end: Callable[[], None],
    ) -> Job:
        profile, env = shell.prepare(launch.argv, launch.cwd, launch.env, launch.unconfined, launch.revealed)
        # With buffered output, a Python server would say that it is ready only as it exits.
        env = {b"PYTHONUNBUFFERED": b"1", **env}
        with self._lock, contextlib.ExitStack() as handed_over, contextlib.ExitStack() as undo:
            self.check_can_start(name)
            pipe, end = os.pipe()
            undo.callback(os.close, pipe)
            handed_over.callback(os.close, end)
            handed_over.callback(os.close, null := os.open(os.devnull, os.O_RDONLY))
            watched = shell.limits.before_start()
            child = shell.supervisor.start(profile, launch.argv, launch.cwd, env, [null, end, end], launch.umask)
            undo.pop_all()
            shell.limits.watch(child, watched)
            while not name:
                self._count += 1
                name = "" if f"job{self._count}" in self._jobs else f"job{self._count}"
            for old in [job for job in self._jobs.values() if not job.running][:-_MAX_ENDED]:
                del self._jobs[old.name]
            job = self._jobs[name] = Job(name, command, turn, child, pipe, writes)
        threading.Thread(target=job.follow, args=(shell.limits, watched, on_end), daemon=True).start()
        return job

    def get(self, name: str) -> Job:
        if (job := self._jobs.get(name)) is None:
            raise KeyError(render("effects.no_job", name=name, names=", ".join(self._jobs) or "none"))
        return job

    def running(self) -> list[Job]:
        return [job for job in list(self._jobs.values()) if job.running]

    def started_by(self, turn: int) -> list[Job]:
        return [job for job in list(self._jobs.values()) if job.turn == turn]

    def notes(self) -> list[str]:
        """Lines for a turn's result. They list the running jobs each time, and a job that has ended once."""
        notes = []
        if running := self.running():
            commands = (job.command if len(job.command) <= 60 else f"{job.command[:60]}…" for job in running)
            listed = ", ".join(f"{job.name} ({command})" for job, command in zip(running, commands, strict=True))
            notes.append(render("effects.jobs", jobs=listed))
        for job in list(self._jobs.values()):
            if not (job.is_end_known or job in running):
                job.is_end_known = True
                notes.append(render("effects.job_ended", name=repr(job.name), code=job.exit_code))
            if job.stop_reason and job not in running and not job.is_stop_known:
                job.is_stop_known = True
                notes.append(render("limits.job_stopped", name=repr(job.name), reason=job.stop_reason))
        return notes

    def release(self) -> bool:
        """Give back what the ended jobs hold, apart from their output. Returns whether all have ended."""
        return all([job.release() for job in list(self._jobs.values())])  # noqa: C419

    def stop(self, turn: int | None = None) -> None:
        """Stop all jobs, or those that one turn started."""
        for job in self.running():
            if turn in (None, job.turn):
                job.stop(0.2)
