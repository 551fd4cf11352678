"""`FeedbackService`: pass each step of the model to the monitor, store the result, and return lines for the model.

Its output is only advice, so a failure of a store is logged, and never fails the turn or the hook.
"""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from cortex.config.settings import Settings
from cortex.feedback.details import NEW_SESSION_AFTER, PLAIN, Details, Job, Rules, check_kind, is_long_program
from cortex.feedback.traces import ERROR_WINDOW, MonitorRecord, export
from cortex.monitor import scoring
from cortex.monitor.events import PROGRAM, Event, Observation
from cortex.monitor.observations import observe
from cortex.monitor.scoring import Memory
from cortex.store.database import Database
from cortex.store.observations import Observations
from cortex.types import CortexError
from cortex.util import log
from cortex.util.terminal import storable

if TYPE_CHECKING:
    from cortex.fabric.fabric import LazyFabric
    from cortex.feedback.learning import SessionLearning

_ALWAYS_READ = 4  # this many of a step's newest events are read even if the time budget is spent
_EXPORT_EVERY = 2.0  # seconds
_NOTE_ON_PROMPT = ("claude", "codex")  # harnesses; the name starts the ids of their sessions
_MOST_JOBS = 8
_LONGEST_JOB = 2000  # characters
_encode = msgspec.msgpack.Encoder().encode


class _Timed(NamedTuple):
    seen: Observation
    seconds: float  # spent on reading the event
    size: int  # of its output
    details: Details


class _JudgedStep(NamedTuple):
    turn: int
    observed: list[_Timed]
    stored: bytes | None  # the memory by which it was judged
    records: list[MonitorRecord]
    memory: Memory  # with the step in it


class FeedbackService:
    """The monitor and the learning of one session.

    Its memory is in the database, since hooks continue it from other processes. Nothing is learned or suggested unless
    a call is given the `rules` to judge that by.
    """

    def __init__(
        self,
        database: Database,
        root: str,
        session: str,
        settings: Settings,
        mask: Callable[[str], str],
        fabric: "LazyFabric | None" = None,
    ) -> None:
        """`fabric` is the session's open one. Without it, the file is opened for each use."""
        self._fabric = fabric
        self._database, self._root, self._session, self._settings, self._mask = database, root, session, settings, mask
        self._store = Observations(database)
        self._known: tuple[bytes, Memory] | None = None  # the memory last saved, encoded and decoded
        self._learning: SessionLearning | None = None
        self._unsaved: _JudgedStep | None = None
        self._jobs: list[Job] = []  # started since the newest event
        self._has_unexported = False  # whether there are records that the trace files lack
        self._exported = 0.0
        self.action: scoring.Action = "none"  # what the monitor did after the newest step
        self.stop_reason = ""  # why the monitor stopped the agent after the newest step, if it did

    def follow(self, code: str) -> bool:
        """If a hook has claimed this program for a harness's conversation, use that as the session from now on.

        The monitor then sees the agent's programs and its native tool calls as one sequence. Returns whether one has.
        """
        with log.log_errors("the program's claim could not be read", CortexError):
            if claimant := self._store.claimant(code):
                self._session = claimant
                return True
        return False

    def after(
        self,
        turn: int,
        events: Sequence[Event],
        *,
        waited: bool = False,
        details: Sequence[Details] = (),
        jobs: Sequence[Job] = (),
        rules: Rules | None = None,
        saves_later: bool = False,
    ) -> list[str]:
        """Judge one step of the model: the events of a program, or the one event of a native tool call.

        `waited` says that the step slept or polled. `details` go with the events, and `jobs` were started after them.
        Returns lines for the model, and sets `action` and `stop_reason`. With `saves_later`, `save` must follow.
        """
        self.action, self.stop_reason = "none", ""
        if not events or self._settings.mode == "off":
            self._jobs = [*self._jobs, *jobs][-_MOST_JOBS:]
            return []
        details = list(details or [PLAIN] * len(events))
        if self._jobs:
            details[0] = replace(details[0], jobs=(*self._jobs, *details[0].jobs))
        self._jobs = list(jobs)
        with log.log_errors("the monitor could not judge the step", CortexError):
            observed = self._observed(events, details, waited)
            if saves_later:
                self._unsaved = step = self._judged(turn, observed, self._store.memory(self._session))
            else:
                with self._database.transaction():
                    step = self._judged(turn, observed, self._store.memory(self._session))
                    self._save(turn, step.records, step.memory)
            records, memory = step.records, step.memory
            lines = []
            code = next((event.command or "" for event in events if event.tool == PROGRAM), "")
            if rules and self._may_teach(records, memory, code) and (learning := self.learning()):
                self._save_step()  # it reads the stored records
                lines = learning.after(turn, len(records), code, rules)
            if self._settings.mode == "enforce":
                if fired := next((record.found for record in reversed(records) if record.found.message), None):
                    log.debug("the monitor gave a %s after turn %s", fired.action, turn)
                    self.action = fired.action
                    self.stop_reason = fired.message.removeprefix("[cortex] ") if fired.action == "stop" else ""
                    lines.append(fired.message)
                return lines
        return []

    def save(self) -> None:
        """Store the step that `after` has left, in the caller's transaction, which saves it a commit of its own.

        A failure is raised only if SQLite has rolled that whole transaction back.
        """
        try:
            self._save_step()
        except CortexError:
            if not self._database.in_transaction:
                raise
            log.exception("the monitor's step was not stored")

    def at_stop(self) -> str:
        """A reason why the agent should not stop yet, or an empty string."""
        if self._settings.mode == "enforce" and self._settings.monitor.completion:
            with log.log_errors("the monitor could not judge the stop", CortexError), self._database.transaction():
                if message := scoring.at_stop(memory := self._memory(self._store.memory(self._session))):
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

    def is_untold(self, *, at_prompt: bool = False) -> bool:
        """Whether the step that is about to be recorded is the one at which to tell what earlier sessions have learned.

        That is the first, also after a long pause. Most harnesses show no note on a user's message, so there it is
        the step after.
        """
        shows_note = self._session.partition("-")[0] in _NOTE_ON_PROMPT
        with log.log_errors("the session's start could not be read", CortexError):
            if not self._database.has_fabric() or (at_prompt and not shows_note):
                return False
            if time.time() - self._store.last_active(self._session) > NEW_SESSION_AFTER:
                return True
            if not shows_note and self._memory(self._store.memory(self._session)).step == 1:
                return any(row.turn == 0 for row in self._store.newest(1, self._session))
        return False

    def learning(self) -> "SessionLearning | None":
        """None in the mode `off`, or if the project has gone. It loads the fabric, which most steps do not need."""
        if self._settings.mode == "off" or not self._database.workspace.is_in_place():
            return None
        from cortex.feedback.learning import SessionLearning

        if self._learning is None or self._learning.session != self._session:
            self._learning = SessionLearning(
                self._database, self._root, self._session, self._settings, self._mask, self._fabric
            )
        return self._learning

    def _may_teach(self, records: Sequence[MonitorRecord], memory: Memory, code: str) -> bool:
        """Whether there may be anything to learn from a step, or to hint at. Reading and editing never get further."""
        runs = [record for record in records if record.seen.command or record.seen.program]
        if runs and memory.failed_at > 0 and memory.failed_at >= memory.step - ERROR_WINDOW:
            return True
        for record in runs:
            seen = record.seen
            # A quiet probe fails without the monitor's knowing, so a later one may end an outage.
            if record.details.service or check_kind(seen) or (seen.role == "wait" and "curl " in seen.command):
                return True
            if code and seen.command and seen.role in ("run", "chore"):
                return True
        return is_long_program(code) and not any(record.seen.before for record in records)

    def _explained(self, details: Details, event: Event, seen: Observation) -> Details:
        """The details as they are stored: with what the output says about a failure, and with secrets masked."""
        if seen.failed or event.exit_code or (seen.command and event.exit_code is None and seen.role != "look"):
            from cortex.feedback import failures

            details = failures.explained(details, event, self._root, self._mask)
        return self._masked(details) if details.prefix or details.jobs else details

    def _masked(self, details: Details) -> Details:
        jobs = tuple((storable(self._mask(text))[:_LONGEST_JOB], self._masked(job)) for text, job in details.jobs)
        return replace(details, prefix=storable(self._mask(details.prefix)), jobs=jobs)

    def _observed(self, events: Sequence[Event], details: Sequence[Details], waited: bool) -> list[_Timed]:
        """Read the events, newest first, so that it is the oldest outputs that are skipped when time runs out."""
        deadline = time.perf_counter() + self._settings.monitor.budget_ms / 1000
        observed: list[_Timed] = []
        for event, known in zip(reversed(events), reversed(details), strict=True):
            is_late = (started := time.perf_counter()) > deadline and len(observed) >= _ALWAYS_READ
            if is_late and event.output and not (known.unfit or known.refused):
                continue
            seen = observe(event, self._mask)
            seen.waits |= waited
            seconds = time.perf_counter() - started
            observed.append(_Timed(seen, seconds, len(event.output or ""), self._explained(known, event, seen)))
        return observed[::-1]

    def _judged(self, turn: int, observed: list[_Timed], stored: bytes | None) -> _JudgedStep:
        memory, records = self._memory(stored), []
        for at, (seen, seconds, size, known) in enumerate(observed):
            started = time.perf_counter()
            found = scoring.judge(memory, seen, self._settings.monitor, same_step=at > 0)
            spent = (seconds + time.perf_counter() - started) * 1000
            records.append(MonitorRecord(seen, found, self._settings.mode, round(spent, 3), size, known))
        return _JudgedStep(turn, observed, stored, records, memory)

    def _save_step(self) -> None:
        step, self._unsaved = self._unsaved, None
        if step:
            with self._database.transaction():
                if (stored := self._store.memory(self._session)) != step.stored:  # a hook has added a step meanwhile
                    step = step._replace(memory=self._judged(step.turn, step.observed, stored).memory)
                self._save(step.turn, step.records, step.memory)

    def _memory(self, stored: bytes | None) -> Memory:
        """The session's memory. The decoded copy is reused only if no other process has changed the stored one."""
        known, self._known = self._known, None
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
