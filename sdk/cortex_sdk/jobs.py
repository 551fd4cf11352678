"""`sh.start` and `sh.job`: commands that go on in the background, between turns. The host owns them.

Saved `state` can hold a `Job` or a `Waited`, so the module path, class names and attributes must not change.
"""

import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, wire
from cortex_sdk.checks.scanning import ESCAPE
from cortex_sdk.shell import CommandLine, Completed, Word, describe, seconds

_MAX_OUTPUT = 1 << 20  # what the host keeps of a job's output
_TERMINAL_CODES = rf"{ESCAPE}|\r(?=\n)"
_OVERLAP = 1 << 14  # a match may start this many bytes before the newest output


class Waited(Completed):
    """What `Job.wait` returns. It is true if what was waited for has happened.

    It has the fields of `sh`'s result, and `matched`, which is None without `until`. All output is in `stdout`, and
    `exit_code` is None while the job runs.
    """

    matched: bool | None = None  # None without `until`

    @property
    def ok(self) -> bool:
        return bool(self.matched) if self.matched is not None else super().ok

    def __bool__(self) -> bool:
        return self.matched if self.matched is not None else not self.timed_out

    def __contains__(self, text: str) -> bool:
        return text in self.stdout

    def _asdict(self) -> dict[str, Any]:
        return {**super()._asdict(), "matched": self.matched}


class Job:
    """A command that goes on between turns, as `sh.start` returns it.

    It has `name`, `running` and `exit_code` (None while it runs). Its stdout and stderr are one text, of which the last
    MiB is kept.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def running(self) -> bool:
        return bool(channel.request(wire.JobStatus(self.name))[0])

    @property
    def exit_code(self) -> int | None:
        exit_code: int | None = channel.request(wire.JobStatus(self.name))[1]
        return exit_code

    def read(self, *, new: bool = False) -> str:
        """The output so far; with `new`, only what has come since the last `read` or `wait`."""
        data, end, _, _ = channel.request(wire.JobOutput(self.name, None if new else 0, 0, pauses_deadline=False))
        text = str(data, "utf-8", "replace")
        is_cut = len(data) == _MAX_OUTPUT and end > _MAX_OUTPUT
        return f"{render('sdk.job_output_cut')}\n{text}" if is_cut else text

    def wait(
        self, until: str | re.Pattern[str] | None = None, timeout: float | None = None, *, new: bool = False
    ) -> Waited:
        """Block until the output matches the regular expression `until`, the command exits, or `timeout` passes.

        A timeout does not raise. The result has `matched`, `timed_out`, `exit_code` (None while it runs) and `stdout`.
        `new` is as for `read`.
        """
        pattern = re.compile(until, re.MULTILINE) if isinstance(until, str) else until
        deadline = time.monotonic() + (math.inf if timeout is None else timeout and (seconds(timeout) or 0))
        output, since, matched = b"", None if new else 0, False
        while True:
            left = max(0, min(deadline - time.monotonic(), 60))
            call = wire.JobOutput(self.name, since, left, pauses_deadline=timeout is not None)
            data, since, exit_code, duration = channel.request(call)
            output = output[-_MAX_OUTPUT:] + data
            if pattern:
                latest = str(output[-len(data) - _OVERLAP :], "utf-8", "replace")
                matched = bool(pattern.search(latest) or pattern.search(re.sub(_TERMINAL_CODES, "", latest)))
            if matched or exit_code is not None or time.monotonic() >= deadline:
                break
        waited = Waited(self.name, output[-_MAX_OUTPUT:], b"", exit_code, not matched and exit_code is None, duration)
        waited.matched = matched if pattern else None
        return waited

    def stop(self) -> None:
        """End the command and all that it started: SIGTERM, and SIGKILL two seconds later."""
        channel.request(wire.StopJob(self.name))

    def __repr__(self) -> str:
        return f"Job({self.name!r})"


def start(
    command: CommandLine,
    *,
    name: str | None = None,
    cwd: Word | None = None,
    env: Mapping[str, object] | None = None,
    unconfined: bool = False,
    reveal: Word | Iterable[Word] = (),
) -> Job:
    """Start a command that outlives the turn, such as a server. `name` lets `sh.job` find it; the rest is as for `sh`.

    The job has `wait(until=regex, timeout=)`, `read()`, `stop()`, `running` and `exit_code`. Raises ValueError if a
    running job has the name, RuntimeError if too many jobs run, and Denied if the command is refused.

    Example:
        job = sh.start("echo ready; sleep 600", name="server")
        job.wait(until="ready", timeout=30).matched
    """
    call = wire.StartJob(describe(command, cwd, env, reveal), name and _checked_name(name), bool(unconfined))
    return Job(channel.request(call))


def job(name: str) -> Job:
    """The job that this or an earlier turn started under this name. Raises KeyError if there is none.

    Example:
        sh.start("sleep 600", name="watcher")
        sh.job("watcher").stop()
    """
    channel.request(wire.JobStatus(_checked_name(name)))
    return Job(name)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or len(name) > 100 or not name.isprintable():
        raise ValueError(f"a job's name must be a short string, not {name!r:.120}")
    return name
