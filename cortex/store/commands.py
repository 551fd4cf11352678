"""The table of the harnesses' own commands that may still change files. `history.native.commands` explains its use.

A row has two writers. Hooks note what the harness reports, without a lock, in columns of their own. Whoever holds the
recovery lock writes `progress` and `snapshot`.
"""

import os
import time
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec

from cortex.store import clock
from cortex.store.changes import Change, Version
from cortex.store.database import Database, as_list
from cortex.util.terminal import storable

# What the harness has reported. After `forked` the command has ended, but may have left processes running.
Result = Literal["", "ended", "forked", "background"]
Phase = Literal["active", "parked", "passed"]


class Held(NamedTuple):
    """The place among the turns of changes that are held back; see `cortex.history.native.command_turns`."""

    turn: int
    sequence: int


class Progress(msgspec.Struct):
    """What is known of a command, and how far its changes are recorded. Paths are relative to the workspace."""

    names: list[bytes]  # the paths and globs that it is seen to change; a final slash leaves out what is below
    is_bounded: bool  # it is given no other path
    started: clock.Moment
    part: int  # the turn that holds its newest changes
    phase: Phase = "active"
    is_background: bool = False
    seen: float = 0  # when it was last known to be running
    scanned: float = 0  # when its baseline was taken
    sequence: int = 0  # of the checkpoint that had ended last by then
    olds: dict[bytes, tuple[int, bytes]] = {}  # versions that belong to the baseline, but are not in its snapshot
    outside: dict[bytes, str] = {}  # the `stat` of each path outside the workspace that it names
    held: list[Held] = []
    only_removes: bool = False  # it can neither make nor edit a file
    stopped_at: float = 0  # when `Command.stopped` was first seen

    @property
    def clock_jump(self) -> float:
        """The seconds by which the clock has been set forward since the command began, as far as that is known."""
        now = clock.now()
        return (now.booted or 0) - (self.started.booted or 0) if now.boot == self.started.boot else 0


class Command(msgspec.Struct, eq=False):
    turn: int
    session: str
    result: Result
    stopped: Literal["", "stop", "prompt"]  # the first such event of its conversation since it began
    since: float  # it did not run before this time
    until: float | None  # when it ended, if that is known
    snapshot: bytes | None  # its baseline; None if none was taken in time
    progress: Progress


class Commands:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, turn: int, session: str, names: list[bytes], is_bounded: bool, only_removes: bool) -> None:
        progress = msgspec.msgpack.encode(Progress(names, is_bounded, clock.now(), turn, only_removes=only_removes))
        statement = "INSERT INTO commands (turn, session, progress) VALUES (?, ?, ?)"
        self._database.execute(statement, (turn, storable(session), progress))

    def all(self) -> list[Command]:
        """Oldest first."""
        query = "SELECT turn, session, result, stopped, since, until, snapshot, progress FROM commands ORDER BY turn"
        rows = self._database.execute(query)
        fields: list[list[Any]] = [[*row[:-1], msgspec.msgpack.decode(row[-1], type=Progress)] for row in rows]
        return [Command(*values) for values in fields]

    def get(self, turn: int) -> Command | None:
        return next((command for command in self.all() if command.turn == turn), None)

    def report_result(self, turn: int, result: Result, since: float) -> None:
        statement = "UPDATE commands SET result = ?, since = ?, until = ? WHERE turn = ?"
        self._database.execute(statement, (result, since, time.time(), turn))

    def report_end(self, turn: int, until: float) -> None:
        """Note when a command that got no result was declined or interrupted."""
        self._database.execute("UPDATE commands SET until = ? WHERE turn = ? AND result = ''", (until, turn))

    def report_stop(self, session: str, moment: str) -> None:
        statement = "UPDATE commands SET stopped = ? WHERE session = ? AND stopped = ''"
        self._database.execute(statement, (moment, storable(session)))

    def save(self, command: Command) -> None:
        values = (command.snapshot, msgspec.msgpack.encode(command.progress), command.turn)
        self._database.execute("UPDATE commands SET snapshot = ?, progress = ? WHERE turn = ?", values)

    def remove(self, turn: int) -> None:
        self._database.execute("DELETE FROM commands WHERE turn = ?", (turn,))


class Amendments:
    """Queries on `checkpoints` and `changes` for adding to turns that have ended, which only commands do."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def last_sequence(self) -> int:
        """The place of the checkpoint that ended last, in the order in which they ended."""
        return int(self._execute("SELECT max(sequence) FROM checkpoints")[0][0] or 0)

    def ended_after(self, sequence: int) -> list[int]:
        query = "SELECT turn FROM checkpoints WHERE sequence > ? AND ended IS NOT NULL AND NOT nested ORDER BY sequence"
        return [turn for (turn,) in self._execute(query, (sequence,))]

    def sequence_of(self, turn: int) -> int | None:
        """None until its checkpoint has ended."""
        rows = self._execute("SELECT sequence FROM checkpoints WHERE turn = ? AND ended IS NOT NULL", (turn,))
        return next((sequence for (sequence,) in rows), None)

    def set_sequence(self, turn: int, sequence: int) -> None:
        self._execute("UPDATE checkpoints SET sequence = ? WHERE turn = ?", (sequence, turn))

    def paths_after(self, turn: int, sequence: int | None, up_to: Held | None) -> set[str]:
        """The paths of the turns and held portions that began after this turn, or ended after it."""
        query = (
            "SELECT path FROM changes LEFT JOIN checkpoints USING (turn) WHERE new_mode IS NOT NULL AND turn IN "
            "(SELECT turn FROM changes WHERE turn > ?1 UNION SELECT turn FROM checkpoints WHERE sequence > ?2) "
            "AND (?3 IS NULL OR turn < ?3 AND coalesce(sequence, 0) <= ?4)"
        )
        return {os.fsdecode(path) for (path,) in self._execute(query, (turn, sequence, *(up_to or (None, None))))}

    def reserve_turn(self) -> int:
        """A number that no other turn will get."""
        self._execute("UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'turns'")
        return int(self._execute("SELECT seq FROM sqlite_sequence WHERE name = 'turns'")[0][0])

    def add_turn(self, turn: int, session: str, code: str) -> None:
        """Make a finished turn with a reserved number."""
        statement = "INSERT INTO turns (id, session, host, code, status, output, started, boot, booted) "
        self._execute(f"{statement} VALUES (?, ?, '', ?, 'ok', x'', ?, ?, ?)", (turn, session, code, *clock.now()))

    def hold(self, turn: int, changes: Iterable[Change]) -> None:
        for path, old, new, shared in changes:
            row = (turn, os.fsencode(path), time.time(), *old, *new, shared)
            self._execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def drop_held(self, turn: int) -> None:
        self._execute("DELETE FROM changes WHERE turn = ? AND turn NOT IN (SELECT turn FROM checkpoints)", (turn,))

    def set_old(self, turn: int, path: str, old: Version) -> None:
        """Announce a path anew, with another version."""
        statement = "UPDATE changes SET old_mode = ?, old_content = ?, at = ? WHERE turn = ? AND path = ?"
        self._execute(statement, (*old, time.time(), turn, os.fsencode(path)))

    def add_limit(self, turn: int, limit: str) -> None:
        limits = as_list(self._execute("SELECT limits FROM checkpoints WHERE turn = ?", (turn,))[0][0])
        stored = msgspec.json.encode([storable(one) for one in (*limits, limit)]).decode()
        self._execute("UPDATE checkpoints SET limits = ? WHERE turn = ?", (stored, turn))
