"""`FeedbackService`, the room's way in. It never raises for a store that fails: advice is not worth a turn."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec

from cortex.config.settings import Settings
from cortex.feedback.error_hints import WINDOW
from cortex.feedback.traces import MonitorRecord, export
from cortex.monitor import scoring
from cortex.monitor.events import Event, Observation
from cortex.monitor.observations import observe
from cortex.monitor.scoring import Memory
from cortex.store.database import Database
from cortex.store.observations import Observations
from cortex.types import CortexError

if TYPE_CHECKING:
    from cortex.feedback.error_hints import ErrorHints

_ALWAYS_READ = 4  # the newest events of a step, whatever the time budget
_EXPORT_EVERY = 2.0  # seconds
_encode = msgspec.msgpack.Encoder().encode


class FeedbackService:
    def __init__(
        self, database: Database, root: str, session: str, settings: Settings, mask: Callable[[str], str]
    ) -> None:
        self._database, self._root, self._session, self._settings, self._mask = database, root, session, settings, mask
        self._store = Observations(database)
        self._known: tuple[bytes, Memory] | None = None
        self._lessons: ErrorHints | None = None
        self._has_news = False
        self._exported = 0.0
        self.action: scoring.Action = "none"  # after the newest step
        self.stop_reason = ""  # why the monitor stopped the agent after the newest step, if it did

    def follow(self, code: str) -> None:
        """If a hook has announced this program, count it with that agent's own tool calls, as are later ones."""
        with contextlib.suppress(CortexError):
            self._session = self._store.claimant(code) or self._session

    def after(self, turn: int, events: Sequence[Event], *, waited: bool = False) -> list[str]:
        """Take in one step of the model: a program's events, or a native tool's one. Returns lines for the model."""
        self.action, self.stop_reason = "none", ""
        if not events or self._settings.mode == "off":
            return []
        with contextlib.suppress(CortexError):
            observed = self._observed(events, waited)
            with self._database.transaction():
                memory, records = self._memory(), []
                for at, (seen, seconds, size) in enumerate(observed):
                    started = time.perf_counter()
                    found = scoring.judge(memory, seen, self._settings.monitor, same_step=at > 0)
                    spent = (seconds + time.perf_counter() - started) * 1000
                    records.append(MonitorRecord(seen, found, self._settings.mode, round(spent, 3), size))
                self._save(turn, records, memory)
            has_failed = 0 < memory.failed_at >= memory.step - WINDOW  # without an error there is nothing to learn
            hints = self._hints(turn, [record.seen for record in records]) if has_failed else []
            if self._settings.mode == "enforce":
                spoken = [record.found for record in records if record.found.message][-1:]
                self.action = spoken[0].action if spoken else "none"
                if self.action == "stop":
                    self.stop_reason = spoken[0].message.removeprefix("[cortex] ")
                return [*hints, *(found.message for found in spoken)]
        return []

    def at_stop(self) -> str:
        """Why the agent should not stop yet, or nothing."""
        if self._settings.mode == "enforce" and self._settings.monitor.completion:
            with contextlib.suppress(CortexError), self._database.transaction():
                if message := scoring.at_stop(memory := self._memory()):
                    self._save(0, [], memory)
                return message
        return ""

    def export(self, *, if_due: bool = False) -> None:
        """Bring the trace files up to date."""
        if self._has_news and not (if_due and time.monotonic() < self._exported + _EXPORT_EVERY):
            self._has_news, self._exported = False, time.monotonic()
            with contextlib.suppress(CortexError, OSError):
                export(self._database, self._root, self._settings.monitor)

    def _hints(self, turn: int, step: list[Observation]) -> list[str]:
        from cortex.feedback.error_hints import ErrorHints

        if self._lessons is None or self._lessons.session != self._session:
            self._lessons = ErrorHints(self._database, self._root, self._session, self._settings)
        return self._lessons.after(turn, step)

    def _observed(self, events: Sequence[Event], waited: bool) -> list[tuple[Observation, float, int]]:
        deadline = time.perf_counter() + self._settings.monitor.budget_ms / 1000
        observed: list[tuple[Observation, float, int]] = []
        for event in reversed(events):
            if (started := time.perf_counter()) > deadline and len(observed) >= _ALWAYS_READ and event.output:
                continue
            seen = observe(event, self._mask)
            seen.waits |= waited
            observed.append((seen, time.perf_counter() - started, len(event.output or "")))
        return observed[::-1]

    def _memory(self) -> Memory:
        """Another process may have moved the session on."""
        stored, known, self._known = self._store.memory(self._session), self._known, None
        if known and known[0] == stored:
            return known[1]
        try:
            return msgspec.msgpack.decode(stored, type=Memory) if stored else Memory()
        except msgspec.MsgspecError:  # another version's; it is only the recent past
            return Memory()

    def _save(self, turn: int, records: list[MonitorRecord], memory: Memory) -> None:
        stored = _encode(memory)
        self._store.add(self._session, turn, list(map(_encode, records)), stored)
        self._known, self._has_news = (stored, memory), True
