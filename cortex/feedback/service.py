"""`FeedbackService`: pass each step of the model to the monitor, store the result, and return lines for the model.

Its output is only advice, so a failure of a store is logged, and never fails the turn or the hook.
"""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from cortex.config.settings import Settings
from cortex.feedback.traces import ERROR_WINDOW, MonitorRecord, export
from cortex.monitor import scoring
from cortex.monitor.events import Event, Observation
from cortex.monitor.observations import observe
from cortex.monitor.scoring import Memory
from cortex.store.database import Database
from cortex.store.observations import Observations
from cortex.types import CortexError
from cortex.util import log

if TYPE_CHECKING:
    from cortex.feedback.error_hints import ErrorHints

_ALWAYS_READ = 4  # this many of a step's newest events are read even if the time budget is spent
_EXPORT_EVERY = 2.0  # seconds
_encode = msgspec.msgpack.Encoder().encode


class _Timed(NamedTuple):
    seen: Observation
    seconds: float  # spent on reading the event
    size: int  # of its output


class FeedbackService:
    """The monitor of one session. Its memory is in the database, since hooks continue it from other processes."""

    def __init__(
        self, database: Database, root: str, session: str, settings: Settings, mask: Callable[[str], str]
    ) -> None:
        self._database, self._root, self._session, self._settings, self._mask = database, root, session, settings, mask
        self._store = Observations(database)
        self._known: tuple[bytes, Memory] | None = None  # the memory last saved, encoded and decoded
        self._error_hints: ErrorHints | None = None
        self._has_unexported = False  # whether there are records that the trace files lack
        self._exported = 0.0
        self.action: scoring.Action = "none"  # what the monitor did after the newest step
        self.stop_reason = ""  # why the monitor stopped the agent after the newest step, if it did

    def follow(self, code: str) -> None:
        """If a hook has claimed this program for a harness's conversation, use that as the session from now on.

        The monitor then sees the agent's programs and its native tool calls as one sequence.
        """
        with log.log_errors("the program's claim could not be read", CortexError):
            self._session = self._store.claimant(code) or self._session

    def after(self, turn: int, events: Sequence[Event], *, waited: bool = False) -> list[str]:
        """Judge one step of the model: the events of a program, or the one event of a native tool call.

        `waited` says that the step slept or polled. Returns lines for the model, and sets `action` and `stop_reason`.
        """
        self.action, self.stop_reason = "none", ""
        if not events or self._settings.mode == "off":
            return []
        with log.log_errors("the monitor could not judge the step", CortexError):
            observed = self._observed(events, waited)
            with self._database.transaction():
                memory, records = self._memory(), []
                for at, (seen, seconds, size) in enumerate(observed):
                    started = time.perf_counter()
                    found = scoring.judge(memory, seen, self._settings.monitor, same_step=at > 0)
                    spent = (seconds + time.perf_counter() - started) * 1000
                    records.append(MonitorRecord(seen, found, self._settings.mode, round(spent, 3), size))
                self._save(turn, records, memory)
            # Without a recent error there is nothing to learn, and nothing to hint at.
            has_failed = memory.failed_at > 0 and memory.failed_at >= memory.step - ERROR_WINDOW
            lines = self._hints(turn, [record.seen for record in records]) if has_failed else []
            if self._settings.mode == "enforce":
                if fired := next((record.found for record in reversed(records) if record.found.message), None):
                    log.debug("the monitor gave a %s after turn %s", fired.action, turn)
                    self.action = fired.action
                    self.stop_reason = fired.message.removeprefix("[cortex] ") if fired.action == "stop" else ""
                    lines.append(fired.message)
                return lines
        return []

    def at_stop(self) -> str:
        """A reason why the agent should not stop yet, or an empty string."""
        if self._settings.mode == "enforce" and self._settings.monitor.completion:
            with log.log_errors("the monitor could not judge the stop", CortexError), self._database.transaction():
                if message := scoring.at_stop(memory := self._memory()):
                    self._save(0, [], memory)
                return message
        return ""

    def export(self, *, if_due: bool = False) -> None:
        """Bring the trace files up to date. With `if_due`, not if that was done within the last two seconds."""
        if self._has_unexported and not (if_due and time.monotonic() < self._exported + _EXPORT_EVERY):
            self._has_unexported, self._exported = False, time.monotonic()
            with log.log_errors("the trace files could not be written", CortexError, OSError):
                self._database.workspace.require_in_place()  # they may be set to lie in the project
                export(self._database, self._root, self._settings.monitor)

    def _hints(self, turn: int, step: list[Observation]) -> list[str]:
        from cortex.feedback.error_hints import ErrorHints  # it loads the fabric, which most steps do not need

        if not self._database.workspace.is_in_place():
            return []
        if self._error_hints is None or self._error_hints.session != self._session:
            self._error_hints = ErrorHints(self._database, self._root, self._session, self._settings)
        return self._error_hints.after(turn, step)

    def _observed(self, events: Sequence[Event], waited: bool) -> list[_Timed]:
        """Read the events, newest first, so that it is the oldest outputs that are skipped when time runs out."""
        deadline = time.perf_counter() + self._settings.monitor.budget_ms / 1000
        observed: list[_Timed] = []
        for event in reversed(events):
            if (started := time.perf_counter()) > deadline and len(observed) >= _ALWAYS_READ and event.output:
                continue
            seen = observe(event, self._mask)
            seen.waits |= waited
            observed.append(_Timed(seen, time.perf_counter() - started, len(event.output or "")))
        return observed[::-1]

    def _memory(self) -> Memory:
        """The session's memory. The decoded copy is reused only if no other process has changed the stored one."""
        stored, known, self._known = self._store.memory(self._session), self._known, None
        if known and known[0] == stored:
            return known[1]
        try:
            return msgspec.msgpack.decode(stored, type=Memory) if stored else Memory()
        except msgspec.MsgspecError:  # perhaps another release's; it holds only the last few steps
            log.exception("the monitor's memory could not be decoded, and starts empty")
            return Memory()

    def _save(self, turn: int, records: list[MonitorRecord], memory: Memory) -> None:
        stored = _encode(memory)
        self._store.add(self._session, turn, list(map(_encode, records)), stored)
        self._known, self._has_unexported = (stored, memory), True
