"""Pass a session's records to each kind of learning, live or in `cortex fabric train`, and collect the suggestions.

Both read the monitor's stored records, since hooks in other processes add to a session. Each outcome has a mark that is
the same either way, so it counts once whichever comes first.
"""

import contextlib
import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from cortex.config.settings import Settings
from cortex.fabric.fabric import LazyFabric
from cortex.feedback import approvals, error_hints, failures, project_commands, recurring
from cortex.feedback.actions import Action, Past
from cortex.feedback.details import NEW_SESSION_AFTER, PLAIN, Details, Rules, check_kind
from cortex.feedback.knowledge import Knowledge, Sighting, mark_of
from cortex.feedback.traces import ERROR_WINDOW, MonitorRecord, all_records, decoded
from cortex.monitor.events import PROGRAM, Event, Observation
from cortex.monitor.observations import observe
from cortex.store.database import Database
from cortex.store.observations import Row
from cortex.types import CortexError
from cortex.util import log
from cortex.util.terminal import storable

_MOST_HINTS = 2  # for one step
# A session's newest records after a cursor. It looks at no more than 5,000, however quiet the session has been.
_RECENT = (
    "SELECT * FROM observations WHERE id > max(?, (SELECT max(id) FROM observations) - 5000) AND session = ? "
    "ORDER BY id DESC LIMIT ?"
)
_TIMES = (
    "SELECT at FROM observations WHERE id > (SELECT max(id) FROM observations) - 5000 AND session = ? ORDER BY id DESC"
)
_OBJECTIONS = "SELECT turn, target, outcome FROM operations WHERE action IN ('ask', 'deny')"


class _Record(NamedTuple):
    seen: Observation
    details: Details
    sighting: Sighting


def _record(row: Row, stored: MonitorRecord) -> _Record:
    return _Record(stored.seen, stored.details, Sighting(row.session, mark_of(row.id, row.session, row.at), row.at))


class _Learner:
    """Learns from the steps of one session, which it is given in order."""

    def __init__(self) -> None:
        self._past, self._newest = Past(), 0.0

    def skip(self, record: _Record) -> None:
        """Take in a record that is not to be learned from now."""
        self._past.actions.extend(self._actions_of(record))

    def learn(self, knowledge: Knowledge, step: Sequence[_Record], code: str) -> list[Action]:
        """Learn from one step, whose program was `code`. Returns its actions."""
        past, done = self._past.actions, []
        for record in step:
            for action in self._actions_of(record):
                if action.details is record.details and (action.seen.command or action.seen.program):
                    self._count(knowledge, action, record.sighting.mark, record.sighting.at)
                past.append(action)
                done.append(action)
        if step and not any(record.details.refused for record in step):
            last = step[-1].sighting
            recurring.learn(knowledge, past, done, code, last._replace(mark=mark_of("C", last.mark)))
        return done

    def _actions_of(self, record: _Record) -> list[Action]:
        """After a long pause, what came before is forgotten."""
        at = record.sighting.at or 0
        if at - self._newest > NEW_SESSION_AFTER:
            self._past.actions.clear()
        self._newest = at
        return self._past.parts(record.seen, record.details)

    def _count(self, knowledge: Knowledge, action: Action, mark: bytes, at: float | None) -> None:
        past = self._past.actions
        errors = list(error_hints.error_outcomes(knowledge, past, action))
        others = [
            *error_hints.service_outcomes(knowledge, past, action),
            *project_commands.check_outcomes(knowledge, past, action),
            *(project_commands.set_up_outcomes(knowledge, past, action) if len(past) < ERROR_WINDOW else ()),
        ]
        if errors or others or action.has_failed or check_kind(action.seen):
            knowledge.count(mark, errors, at)
            knowledge.count(mark_of("IRP", mark), others, at)  # apart, since earlier releases marked only the errors


class SessionLearning:
    """Learns and suggests for one live session. A failure of the fabric is logged, and costs only the suggestions."""

    def __init__(
        self,
        database: Database,
        root: str,
        session: str,
        settings: Settings,
        mask: Callable[[str], str],
        fabric: LazyFabric | None,
    ) -> None:
        self._database, self._root, self.session, self._settings, self._mask = database, root, session, settings, mask
        self._fabric = fabric
        self._notices: list[str] = []  # about a damaged file
        self._learner, self._cursor = _Learner(), 0
        self._suggests = settings.mode == "enforce" and settings.fabric.hints

    def after(self, turn: int, count: int, code: str, rules: Rules) -> list[str]:
        """Learn from a step whose `count` records are stored already. Returns hints for the failures that it left."""
        hints: list[str] = []
        step = self._catch_up(turn, count)
        with self._knowledge(rules) as knowledge:
            actions = self._learner.learn(knowledge, step, code)
            if self._suggests and knowledge.exists():
                hints = list(self._hints(knowledge, actions))[:_MOST_HINTS]
        return self._with_notices(hints)

    def at_stop(self, rules: Rules) -> None:
        """Learn from the commands with which the agent has ended, since a hook does not look at each of them."""
        records = [_record(*pair) for pair in decoded(self._recent(ERROR_WINDOW))]
        while records and not (records[-1].seen.command and records[-1].seen.role in ("run", "chore")):
            records.pop()
        learner = _Learner()
        for record in records[:-1]:
            learner.skip(record)
        with self._knowledge(rules) as knowledge:
            learner.learn(knowledge, records[-1:], "")

    def after_answers(self, turns: Sequence[int], rules: Rules) -> None:
        """Learn from the user's answers in these turns, which are in the journal already."""
        with self._knowledge(rules) as knowledge:
            approvals.learn(knowledge, self._database, turns)

    def introduction(self, rules: Rules) -> list[str]:
        """What a session is told at its start."""
        lines: list[str] = []
        with self._knowledge(rules) as knowledge:
            lines = project_commands.introduction(knowledge) if self._suggests else []
        return self._with_notices(lines)

    def programs(self, rules: Rules) -> list[str]:
        """The notice about saved programs. Those that a program has saved are listed whatever `fabric.hints` says."""
        lines: list[str] = []
        with self._knowledge(rules) as knowledge:
            lines = recurring.offer(knowledge, self._start if self._suggests else lambda: 0)
        return self._with_notices(lines)

    def proposal(self, command: str, rules: Rules) -> str:
        """For the user, beside a question about this command."""
        with self._knowledge(rules) as knowledge:
            return approvals.proposal(knowledge, command, self._start()) if self._suggests else ""
        return ""

    @contextlib.contextmanager
    def _knowledge(self, rules: Rules) -> Iterator[Knowledge]:
        fabric = self._fabric or LazyFabric(self._root, self._settings)
        try:
            with log.log_errors("the fabric could not be used", CortexError):
                yield Knowledge(fabric, self._root, rules, self._mask)
        finally:
            self._notices += fabric.notices()
            if not self._fabric:
                fabric.close()

    def _with_notices(self, lines: list[str]) -> list[str]:
        notices, self._notices = self._notices, []
        return [*lines, *notices] if self._settings.mode == "enforce" else lines

    def _recent(self, count: int, cursor: int = 0) -> list[Row]:
        return list(map(Row._make, reversed(self._database.execute(_RECENT, (cursor, storable(self.session), count)))))

    def _catch_up(self, turn: int, count: int) -> list[_Record]:
        """Read the session's new records. Returns those of this turn, and only remembers the others."""
        step = []
        for row, stored in decoded(self._recent(ERROR_WINDOW + count, self._cursor)):
            self._cursor = row.id
            if row.turn == turn:
                step.append(_record(row, stored))
            else:
                self._learner.skip(_record(row, stored))
        return step

    def _start(self) -> float:
        """When the session began. Except for error fixes, it is not told what it has found out itself."""
        start = time.time()
        for (at,) in self._database.execute(_TIMES, (storable(self.session),)):
            if start - at > NEW_SESSION_AFTER:
                break
            start = at
        return start

    def _hints(self, knowledge: Knowledge, step: Sequence[Action]) -> Iterator[str]:
        """A hint for each command or program whose last run in the step failed, without repeating a response."""
        given: list[object] = []
        for action in {action.identity: action for action in step}.values():
            if action.has_failed:
                start = self._start() if action.details.service or action.details.cannot_start else 0
                for suggest in (error_hints.best_fix, project_commands.other_command):
                    if (found := suggest(knowledge, action, start)) and found[0].response not in given:
                        given.append(found[0].response)
                        yield found[1]


# cortex fabric train


class Trained(NamedTuple):
    """The result of training. The field names are keys of `--json` output."""

    events: int
    learned: int  # hits and misses
    known: int  # events that had been counted before


def train_on_journal(knowledge: Knowledge, database: Database) -> Trained:
    """Learn from all recorded sessions."""
    objections: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for turn, target, outcome in database.execute(_OBJECTIONS):
        objections[turn][target.strip()] = outcome
    learners: defaultdict[str, _Learner] = defaultdict(_Learner)
    events = 0
    for (session, turn), pairs in groupby(all_records(database), lambda pair: (pair[0].session, pair[0].turn)):
        step = [_with_journal(_record(*pair), objections.get(turn, {}), knowledge.root) for pair in pairs]
        has_program = any(record.seen.program for record in step)
        rows = database.execute("SELECT code FROM turns WHERE id = ?", (turn,)) if has_program else []
        learners[session].learn(knowledge, step, rows[0][0] if rows else "")
        events += len(step)
    approvals.learn(knowledge, database)
    return Trained(events, knowledge.learned, knowledge.known)


def _with_journal(record: _Record, objections: dict[str, str], root: str) -> _Record:
    """Earlier releases stored no details. `objections` has the outcome of what the rules objected to in the turn."""
    seen = record.seen
    if record.details != PLAIN:
        return record
    outcomes = [outcome for target, outcome in objections.items() if seen.program or target == seen.command]
    details = Details(refused="refused" in outcomes, unfit=bool(outcomes))
    if seen.failed and not outcomes:
        details = failures.explained(details, Event("Bash", seen.command, output=seen.error_line), root, str)
    return record._replace(details=details)


def train_on_events(knowledge: Knowledge, files: Iterable[Sequence[Event]]) -> Trained:
    """Learn from files of events, each of which is one session.

    A mark hashes the event and all before it. So a copy of a file adds nothing, and a longer one adds only its end.
    """
    count = 0
    for events in files:
        so_far, marks = hashlib.blake2b(digest_size=16), []
        for event in events:
            so_far.update(ascii(msgspec.structs.astuple(event)).encode())
            marks.append(so_far.digest())
        learner, count = _Learner(), count + len(events)
        for event, mark in zip(events, marks, strict=True):
            seen = observe(event, knowledge.mask)
            details = _of_event(knowledge, event, seen)
            code = event.command or "" if event.tool == PROGRAM else ""
            learner.learn(knowledge, [_Record(seen, details, Sighting(so_far.hexdigest(), mark, None))], code)
    return Trained(count, knowledge.learned, knowledge.known)


def _of_event(knowledge: Knowledge, event: Event, seen: Observation) -> Details:
    """A file has no verdicts. If the rules would stop a command that failed, it was refused, in whatever words."""
    if seen.role == "user":
        return PLAIN
    if seen.command and (seen.failed or event.exit_code) and not knowledge.rules.allows_command(seen.command):
        return Details(refused=True)
    return failures.explained(PLAIN, event, knowledge.root, knowledge.mask)
