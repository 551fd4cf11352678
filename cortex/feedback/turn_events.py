"""A turn's operations as the monitor's events. A program may make millions, so only the newest of each sort count."""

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
    def __init__(self) -> None:
        self.reads: deque[Operation] = deque(maxlen=3)
        self._changes: deque[tuple[float, Operation]] = deque(maxlen=8)
        self._commands: deque[tuple[float, Event]] = deque(maxlen=24)

    def changed(self, op: Operation) -> None:
        self._changes.append((time.monotonic(), op))

    def ran(self, tool: str, command: str, output: str, exit_code: int | None) -> None:
        self._commands.append((time.monotonic(), Event(tool, command, output=output, exit_code=exit_code)))

    def last_failure(self) -> Event | None:
        """The newest command, if it failed."""
        return next((event for _, event in list(self._commands)[-1:] if event.exit_code), None)

    def events(self, code: str, shown: str, error: str, short: Callable[[str], str]) -> list[Event]:
        """`shown` is what the program printed and gave."""
        timed = [*self._commands, *((at, _of_change(op, short)) for at, op in list(self._changes))]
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
    return any(call in code for call in _SLEEPS)


def as_text(*outputs: bytes) -> str:
    ends = (part if len(part) <= 2 * _LONGEST else part[:_LONGEST] + b"\n" + part[-_LONGEST:] for part in outputs)
    return b"\n".join(filter(None, ends)).decode("utf-8", "replace")


def _of_change(op: Operation, short: Callable[[str], str]) -> Event:
    old, new = (None if part is None else as_text(part) for part in (op.replaced, op.content))
    return Event("Write" if old is None else "Edit", paths=list(map(short, op.paths)), old=old, new=new, exit_code=0)
