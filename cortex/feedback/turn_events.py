"""Operations as the monitor's events, for programs and hooks alike."""

import re
import sys
import time
from collections import deque
from collections.abc import Callable

from cortex.monitor.events import PROGRAM, Event
from cortex.types import Operation

_LONGEST = 1 << 18  # characters at each end of an output
_IMPORT = r"(?m)(?:^|; ?) {0,16}(?:from|import) (\w+)"
_SLEEPS = ("sleep(", ".wait(", "sh.job(")


class TurnEvents:
    """Gathers a turn's events. A program may make millions, so only the newest of each kind are kept."""

    def __init__(self) -> None:
        self.reads: deque[Operation] = deque(maxlen=3)
        self._changes: deque[tuple[float, Operation]] = deque(maxlen=8)
        self._commands: deque[tuple[float, Event]] = deque(maxlen=24)

    def changed(self, op: Operation) -> None:
        self._changes.append((time.monotonic(), op))

    def ran(self, tool: str, command: str, output: str, exit_code: int | None) -> None:
        self._commands.append((time.monotonic(), of_call(tool, command, output, exit_code)))

    def last_failure(self) -> Event | None:
        """The newest command, if it failed."""
        return next((event for _, event in list(self._commands)[-1:] if event.exit_code), None)

    def collect(self, code: str, shown: str, error: str, short: Callable[[str], str]) -> list[Event]:
        """The events in order, with one for the program itself. `shown` is what it printed and returned."""
        timed = [*self._commands, *((at, of_change(op, short)) for at, op in list(self._changes))]
        events = [event for _, event in sorted(timed, key=lambda pair: pair[0])]
        if error:
            return [*events, Event(PROGRAM, code, output=error, exit_code=1)]
        if not (events or self.reads):
            return []
        if shown and (own := sorted(set(re.findall(_IMPORT, code)) - sys.stdlib_module_names)):
            # It ran the project's own code, as a script would.
            events.append(Event("Bash", f"python -c 'import {', '.join(own)}'", output=shown))
        paths = [short(op.paths[0]) for op in list(self.reads) if op.paths]
        return [Event(PROGRAM, code, paths, output=shown, exit_code=0), *events]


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
