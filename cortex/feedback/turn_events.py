"""Operations as the monitor's events, for programs and hooks alike."""

import re
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from cortex.feedback.details import PLAIN, Details, Job
from cortex.monitor.events import PROGRAM, Event
from cortex.types import Operation

_LONGEST = 1 << 18  # characters at each end of an output
_LONGEST_PREFIX = 300
_IMPORT = r"(?m)(?:^|; ?) {0,16}(?:from|import) (\w+)"
_SLEEPS = ("sleep(", ".wait(", "sh.job(")


class Step(NamedTuple):
    """What one program did."""

    events: list[Event]
    details: list[Details]  # for each event
    jobs: list[Job]  # those that it started after its last command


class _Command(NamedTuple):
    at: float
    event: Event
    details: Details
    op: Operation | None


class TurnEvents:
    """Gathers a turn's events. A program may make millions, so only the newest of each kind are kept."""

    def __init__(self) -> None:
        self.reads: deque[Operation] = deque(maxlen=3)
        self._changes: deque[tuple[float, Operation]] = deque(maxlen=8)
        self._commands: deque[_Command] = deque(maxlen=24)
        self._jobs: deque[Job] = deque(maxlen=8)
        self._denied: deque[Operation] = deque(maxlen=24)  # commands that the sandbox stopped
        self.has_blocked_connection = False  # which command made it is not known

    def changed(self, op: Operation) -> None:
        self._changes.append((time.monotonic(), op))

    def ran(self, event: Event, details: Details = PLAIN, op: Operation | None = None) -> None:
        if self._jobs:
            jobs, self._jobs = self._jobs, deque(maxlen=8)
            details = replace(details, jobs=tuple(jobs))
        self._commands.append(_Command(time.monotonic(), event, details, op))

    def started(self, command: str, details: Details) -> None:
        """A job has started. That is no event for the monitor, so it goes with the next one."""
        self._jobs.append((command, replace(details, in_background=True)))

    def denied(self, op: Operation) -> None:
        """The sandbox refused this command something."""
        self._denied.append(op)

    def last_failure(self) -> Event | None:
        """The newest command, if it failed."""
        return next((one.event for one in list(self._commands)[-1:] if one.event.exit_code), None)

    def collect(self, code: str, shown: str, error: str, short: Callable[[str], str], whole: Details) -> Step:
        """The events in order, with one for the program itself, whose details are `whole`.

        `shown` is what the program printed and returned.
        """
        changes = (_Command(at, of_change(op, short), PLAIN, None) for at, op in list(self._changes))
        timed = sorted([*self._commands, *changes], key=lambda one: one.at)
        events, details, jobs = [one.event for one in timed], list(map(self._details_of, timed)), list(self._jobs)
        if self._denied or self.has_blocked_connection:
            whole = replace(whole, refused=True)
        if error:
            return Step([*events, Event(PROGRAM, code, output=error, exit_code=1)], [*details, whole], jobs)
        if not (events or self.reads):
            return Step([], [], jobs)
        if shown and "import" in code and (own := sorted(set(re.findall(_IMPORT, code)) - sys.stdlib_module_names)):
            # It ran the project's own code, as a script would.
            events.append(Event("Bash", f"python -c 'import {', '.join(own)}'", output=shown))
            details.append(PLAIN)
        paths = [short(op.paths[0]) for op in list(self.reads) if op.paths]
        return Step([Event(PROGRAM, code, paths, output=shown, exit_code=0), *events], [whole, *details], jobs)

    def _details_of(self, one: _Command) -> Details:
        is_denied = any(op is one.op for op in list(self._denied))
        if one.event.exit_code and (is_denied or self.has_blocked_connection):
            return replace(one.details, refused=True)
        return replace(one.details, unfit=True) if is_denied else one.details


def details_of(op: Operation, root: str, base_env: Mapping[str, str], has_objection: bool) -> Details:
    """How a command was run. `base_env` has the variables that every command gets."""
    is_elsewhere, is_unfit = op.cwd not in ("", root), has_objection or op.unconfined or bool(op.stdin or op.revealed)
    changed = [pair for pair in op.env.items() if base_env.get(pair[0]) != pair[1]] if op.env else []
    if not (is_elsewhere or changed):
        return Details(unfit=True) if is_unfit else PLAIN
    import shlex

    prefix = f"cd {shlex.quote(op.cwd.removeprefix(f'{root}/'))} && " if is_elsewhere else ""
    if variables := " ".join(f"{name}={shlex.quote(value)}" for name, value in sorted(changed)):
        prefix += f"export {variables} && " if re.search(r"[;&|$(\n]", op.command) else f"{variables} "
    return Details(prefix, unfit=is_unfit) if len(prefix) <= _LONGEST_PREFIX else Details(unfit=True)


def waits(code: str) -> bool:
    """Whether a program looks like polling, where the same result again is no loop."""
    return any(call in code for call in _SLEEPS)


def decode_output(*outputs: bytes) -> str:
    """The outputs joined and decoded, without the middle of a very long one."""
    ends = (part if len(part) <= 2 * _LONGEST else part[:_LONGEST] + b"\n" + part[-_LONGEST:] for part in outputs)
    return b"\n".join(filter(None, ends)).decode("utf-8", "replace")


def of_call(tool: str, command: str, output: str, exit_code: int | None) -> Event:
    """A call of an outside tool, or a command if `tool` is empty."""
    return Event(tool or "Bash", command, output=output, exit_code=exit_code)


def of_change(
    op: Operation, short: Callable[[str], str], output: str | None = None, exit_code: int | None = 0
) -> Event:
    """A change to files. `short` makes a path relative to the workspace."""
    old, new = (None if part is None else decode_output(part) for part in (op.replaced, op.content))
    return Event(
        "Write" if old is None else "Edit",
        paths=list(map(short, op.paths)),
        old=old,
        new=new,
        output=output,
        exit_code=exit_code,
    )
