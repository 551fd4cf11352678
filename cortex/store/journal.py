"""The journal, the one record of what happened: turns, and the operations in each.

`cortex log`, `cortex stats`, the web pages and undo read it. Turns are written through `gate.recorder.TurnRecorder`,
which masks secrets; only an undo or a rollback, which has no operations, writes its turn here directly.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import chain, count
from typing import TYPE_CHECKING, Literal, NewType

from msgspec import Struct
from msgspec.structs import astuple

from cortex.store import clock
from cortex.store.database import WAY_OUT, Database, DiskFullError, as_list
from cortex.types import CortexError
from cortex.util.lazy import psutil
from cortex.util.terminal import storable

if TYPE_CHECKING:
    from cortex.monitor.events import Role

Outcome = Literal[
    "",  # it passed, and ran
    "observed",  # the rules objected, but the mode is `observe`, so it ran
    "modified",  # it ran as a rule changed it
    "asked",  # it waits for approval, or a harness asked and has reported no result
    "approved",
    "refused",
    "failed",  # a harness's tool ran, and reported an error
    "timed out",
]
DetailedOutcome = NewType("DetailedOutcome", str)


def failed(cause: str) -> DetailedOutcome:
    """The outcome of an operation that Cortex could not perform."""
    return DetailedOutcome(f"failed: {cause}")


def started_job(name: str) -> DetailedOutcome:
    return DetailedOutcome(f"started as the job {name}")


class Entry(Struct, gc=False):
    """One operation, and what became of it."""

    at: float
    kind: str
    target: str  # a command, or paths
    action: str = "pass"
    rules: str = ""  # joined by commas
    reason: str = ""
    outcome: Outcome | DetailedOutcome = ""
    exit_code: int | None = None
    output: str = ""  # the end of a command's output
    id: int | None = None  # once it is stored


class TurnEnd(Struct, gc=False):
    """How a turn ended."""

    status: str
    duration: float  # seconds
    text: str  # what the model read
    changed: list[str] = []
    output: bytes | None = b""  # all that was printed; None where that is in the file at `output_path`
    printed: int = 0  # bytes
    handled: int = 0  # bytes of files and command output that the program was given, for `cortex stats`


class TurnRecord(Struct):
    """A turn as it is read back."""

    turn: int
    session: str
    started: float
    status: str  # a Result's, or `running`, or `interrupted` where the host died
    duration: float
    code: str
    text: str
    changed: list[str]


AFTER_ALL = (1 << 63) - 1  # a number that no turn reaches
_COLUMNS = "id, session, started, status, duration, code, text, changed, host"
_TURN = f"SELECT {_COLUMNS} FROM turns"
_ENTRY = "at, kind, target, action, rules, reason, outcome, exit_code, output"
_READS_AT_ONCE = 50


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.transaction = database.transaction

    def begin(self, session: str, code: str) -> int:
        statement = "INSERT INTO turns (session, host, code, started, boot, booted) VALUES (?, ?, ?, ?, ?, ?)"
        try:
            with self._database.transaction() as connection:
                cursor = connection.execute(statement, (storable(session), this_host(), storable(code), *clock.now()))
        except DiskFullError as error:  # the reserve is used up too
            raise DiskFullError(f"the turn cannot be recorded, since {error}. {WAY_OUT}") from None
        return cursor.lastrowid or 0

    def record(self, turn: int, entries: Sequence[Entry]) -> None:
        """Store new entries, and bring stored ones up to date."""
        with self._database.transaction() as connection:
            newest = connection.execute("SELECT coalesce(max(id), 0) FROM operations").fetchone()[0]
            ids = dict(zip((id(entry) for entry in entries if entry.id is None), count(newest + 1), strict=False))
            rows = [(entry.id or ids[id(entry)], turn, *astuple(entry)[:-1]) for entry in entries]
            statement = f"REPLACE INTO operations (id, turn, {_ENTRY}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            try:
                connection.executemany(statement, rows)
            except UnicodeEncodeError:
                connection.executemany(statement, [[storable(v) if type(v) is str else v for v in row] for row in rows])
        for entry, row in zip(entries, rows, strict=True):
            entry.id = row[0]

    def record_reads(self, turn: int, times: Sequence[float], targets: Sequence[str]) -> None:
        """Store reads that passed. A statement with many rows takes half the time for each."""
        values: list[object] = [*chain.from_iterable(zip(times, map(storable, targets), strict=True))]
        with self._database.transaction() as connection:
            for rows in (_READS_AT_ONCE, 1):
                size, places = 2 * rows, ", ".join(["(?1, ?, 'read', ?, 'pass', '', '', '', NULL, '')"] * rows)
                batches = [(turn, *values[at : at + size]) for at in range(0, len(values) - size + 1, size)]
                if batches:
                    connection.executemany(f"INSERT INTO operations (turn, {_ENTRY}) VALUES {places}", batches)
                    del values[: len(batches) * size]

    def finish(self, turn: int, end: TurnEnd) -> None:
        changed = json.dumps(end.changed) if end.changed else "[]"  # spares most hooks the import of `json`
        self._database.execute(
            "UPDATE turns SET status = ?, duration = ?, text = ?, changed = ?, output = ?, printed = ?, handled = ? "
            "WHERE id = ?",
            (end.status, max(end.duration, 0), storable(end.text), changed, end.output, end.printed, end.handled, turn),
        )
        if end.output is None:
            with contextlib.suppress(OSError):
                size = os.path.getsize(self.output_path(turn))
                self._database.execute("UPDATE workspace SET files = files + ?", (size,))

    def set_changed(self, turn: int, changed: list[str]) -> None:
        self._database.execute("UPDATE turns SET changed = ? WHERE id = ?", (json.dumps(changed), turn))

    def close_interrupted(self) -> list[TurnRecord]:
        """The turns whose host has died. Each is returned only once."""
        running = [_turn_record(*row) for row in self._database.execute(f"{_TURN} WHERE status = 'running'")]
        if not (dead := [turn for turn in running if turn.status == "interrupted"]):
            return []
        with self._database.transaction() as connection:
            connection.execute("UPDATE workspace SET files = NULL")  # their outputs were not counted
            statement = "UPDATE turns SET status = 'interrupted' WHERE id = ? AND status = 'running'"
            return [turn for turn in dead if connection.execute(statement, (turn.turn,)).rowcount]

    def has_result(self, session: str, since: float) -> bool:
        """Whether a program of this session that began after `since` got a result. Only recent turns are searched."""
        query = """
            SELECT 1 FROM turns LEFT JOIN checkpoints ON checkpoints.turn = turns.id
            WHERE id > (SELECT max(id) FROM turns) - 5000 AND session = ? AND turns.started > ?
                AND status NOT IN ('running', 'cancelled', 'interrupted') AND reverses IS NULL AND job_of IS NULL
            ORDER BY id DESC LIMIT 1
        """
        return bool(self._database.execute(query, (storable(session), since)))

    def count(self) -> int:
        return int(self._database.execute("SELECT total(count) FROM totals WHERE status != ''")[0][0])

    def turns(self, limit: int, session: str | None = None, skip: int = 0, before: int = AFTER_ALL) -> list[TurnRecord]:
        """The newest first, of those whose number is below `before`."""
        if skip and session is None:
            ends = "SELECT (SELECT min(id) FROM turns), (SELECT max(id) FROM turns)"
            oldest, newest = self._database.execute(ends)[0]
            if newest is not None and newest - oldest + 1 == self.count():  # without gaps, nothing need be read
                before, skip = min(before, newest + 1) - skip, 0
        query = f"{_TURN} WHERE id < ?1 AND {_of_session(session)} ORDER BY id DESC LIMIT ?3 OFFSET ?4"
        rows = self._database.execute(query, (before, session and storable(session), limit, skip))
        return [_turn_record(*row) for row in rows]

    def numbers(self, before: int, after: int = 0, session: str | None = None) -> Iterator[int]:
        """The numbers of the turns between two others, the newest first."""
        query = f"SELECT id FROM turns WHERE id < ?1 AND {_of_session(session)} AND id > ?3 ORDER BY id DESC LIMIT 500"
        while rows := self._database.execute(query, (before, session and storable(session), after)):
            yield from (number for (number,) in rows)
            before = rows[-1][0]

    def among(
        self,
        numbers: Collection[int],
        session: str | None = None,
        statuses: Collection[str] = (),
        rules: Collection[str] = (),
        is_wanted: Callable[[str], bool] | None = None,
    ) -> list[TurnRecord]:
        """Those of these turns with one of the statuses, one of the rules and a change to a wanted path; newest first.

        A filter that is empty lets every turn through. A change to git's state counts as one to the path `.git`.
        """
        conditions, values = [f"id IN ({', '.join(map(str, numbers))})"], list[str]()
        if session is not None:
            conditions.append("+session = ?")  # the plus keeps SQLite from going through a whole session
            values.append(storable(session))
        if statuses:
            stored = {*statuses, "running"} if "interrupted" in statuses else statuses  # its host may have died since
            conditions.append(f"+status IN ({', '.join('?' * len(stored))})")
            values += stored
        if rules:
            fired = " OR ".join(["instr(',' || rules || ',', ?)"] * len(rules))
            conditions.append(f"EXISTS (SELECT 1 FROM operations WHERE turn = turns.id AND rules != '' AND ({fired}))")
            values += (f",{storable(rule)}," for rule in rules)
        changed_git = "0"
        if is_wanted:
            if is_wanted(".git"):
                changed_git = "EXISTS (SELECT 1 FROM checkpoints WHERE turn = turns.id AND git IS NOT NULL)"
            conditions.append(f"(changed != '[]' OR {changed_git})")
        query = f"SELECT {changed_git}, {_COLUMNS} FROM turns WHERE {' AND '.join(conditions)} ORDER BY id DESC"
        found = []
        for in_git, *row in self._database.execute(query, values):
            turn = _turn_record(*row)
            has_path = is_wanted is None or in_git or any(map(is_wanted, turn.changed))
            if has_path and (not statuses or turn.status in statuses):
                found.append(turn)
        return found

    def turn(self, number: int) -> TurnRecord:
        rows = self._database.execute(f"{_TURN} WHERE id = ?", (number,)) if abs(number) < 1 << 63 else []
        if not rows:
            newest = self.turns(1)
            known = f"the newest is {newest[0].turn}" if newest else "it has none yet"
            if newest and 0 < number < newest[0].turn:
                known += ", and older turns are pruned"
            raise CortexError(f"this project has no turn {number}; {known}")
        return _turn_record(*rows[0])

    def ages(self, longest: float, first: int = 0) -> dict[int, float]:
        """The seconds since each turn from `first` on began, even if the clock has been set. See `clock.ages`."""
        query = "SELECT id, started, boot, booted FROM turns WHERE id >= ? ORDER BY id DESC"
        rows = self._database.execute(query, (first,))
        ages = clock.ages((clock.Moment(*row[1:]) for row in rows), longest)
        return {row[0]: age for row, age in zip(rows, ages, strict=True)}

    def entries(self, turn: int) -> list[Entry]:
        rows = self._database.execute(f"SELECT {_ENTRY}, id FROM operations WHERE turn = ? ORDER BY id", (turn,))
        return [Entry(*row) for row in rows]

    def commands(self, turn: int) -> list[str]:
        """The commands that a turn ran or was refused, and its calls of outside tools."""
        query = "SELECT DISTINCT target FROM operations WHERE turn = ? AND kind IN ('shell', 'tool')"
        return [target for (target,) in self._database.execute(query, (turn,))]

    def rules(self, turn: int) -> list[str]:
        """The rules and groups that fired in a turn, in order."""
        rows = self._database.execute(
            "SELECT rules FROM operations WHERE turn = ? AND rules != '' ORDER BY id", (turn,)
        )
        return list(dict.fromkeys(name for (rules,) in rows for name in rules.split(",")))

    def failed_checks(self, turn: int) -> list["Role"]:
        """The kinds of check, such as `tests`, that a turn ran and left failing."""
        from cortex.monitor.failed_checks import Command, failed_checks  # a hook does not need it

        rows = self._database.execute(
            "SELECT target, output, coalesce(exit_code, nullif(outcome IN ('failed', 'timed out'), 0)) AS code "
            "FROM operations WHERE turn = ? AND kind = 'shell' AND (code IS NOT NULL OR output != '') ORDER BY id",
            (turn,),
        )
        return failed_checks(map(Command._make, rows)) if rows else []

    def approved_before(self, kind: str, target: str, session: str, agent: str = "") -> int | None:
        """The newest recent turn of the session, or of any run of a saved agent, that did this with approval."""
        runs = f"{agent}-{'?' * 16}" if agent else ""  # as their ids are made
        rows = self._database.execute(
            "SELECT max(turn) FROM operations JOIN turns ON turns.id = turn "
            "WHERE turn > (SELECT max(id) - 1000 FROM turns) AND (session = ? OR session GLOB ?) "
            "AND kind = ? AND target = ? AND at > ? "
            "AND action = 'ask' AND outcome NOT IN ('refused', 'observed', 'asked') AND outcome NOT LIKE 'failed:%'",
            (storable(session), runs, kind, storable(target), time.time() - 24 * 3600),
        )
        turn: int | None = rows[0][0]
        return turn

    def verdict_counts(self, turn: int | None = None) -> dict[str, int]:
        """How many operations had each action, in one turn or in all."""
        if turn is None:
            query = "SELECT action, sum(count) FROM totals WHERE status = '' AND count GROUP BY action"
            return dict(self._database.execute(query))
        query = "SELECT action, count(*) FROM operations WHERE turn = ? GROUP BY action"
        return dict(self._database.execute(query, (turn,)))

    def rule_counts(self) -> list[tuple[list[str], int]]:
        """Each set of rules that fired together, and on how many operations."""
        rows = self._database.execute("SELECT rules, count FROM rule_totals WHERE count ORDER BY rules")
        return [(rules.split(","), count) for rules, count in rows]

    def output_path(self, turn: int) -> str:
        return os.path.join(self._database.directory, "output", str(turn))

    def output(self, turn: int) -> bytes:
        self.turn(turn)
        kept: bytes | None = self._database.execute("SELECT output FROM turns WHERE id = ?", (turn,))[0][0]
        if kept is not None:
            return kept
        try:
            with open(self.output_path(turn), "rb") as file:
                return file.read()
        except FileNotFoundError:
            raise CortexError(f"no output is kept for turn {turn}") from None


def _of_session(session: str | None) -> str:
    """A condition on the second parameter. With an `OR` for both cases, SQLite would not use the index."""
    return "?2 IS NULL" if session is None else "session = ?2"


def _turn_record(
    turn: int, session: str, started: float, status: str, duration: float, code: str, text: str, changed: str, host: str
) -> TurnRecord:
    if status == "running" and not is_alive(host):
        status = "interrupted"
    return TurnRecord(turn, session, started, status, duration, code, text, as_list(changed))


def this_host() -> str:
    """Identifies this process, so that others can tell whether its running turns are still alive."""
    return _identity(os.getpid())


def is_alive(host: str) -> bool:
    return bool(host) and _identity.__wrapped__(int(host.partition(":")[0])) == host


@cache
def _identity(pid: int) -> str:
    """The process id with its start time, since ids are reused. Empty if the process has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return "" if fields[0] == b"Z" else f"{pid}:{int(fields[19])}"
    except OSError:
        try:
            return f"{pid}:{psutil.Process(pid).create_time():.0f}"
        except psutil.Error:
            return ""
