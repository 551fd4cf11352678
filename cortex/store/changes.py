"""The tables that record what each turn did to files. `cortex.history` explains how they are used.

A turn gets a checkpoint when it is first about to change something. While the checkpoint is open, the turn's rows in
`changes` hold only the old version of each path that it has announced. Ending it replaces them with the real changes.
"""

import json
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cortex.store.database import Database, as_list
from cortex.util.terminal import storable


class Version(NamedTuple):
    """What a path holds at one moment."""

    mode: int = 0  # with the file's type; 0 where there is nothing
    content: bytes = b""  # the digest of a file or of a link's text


class Change(NamedTuple):
    """What one path held before and after a turn."""

    path: str  # relative to the workspace
    old: Version
    new: Version
    shared: bool = False  # another session changed it too, while the turn ran


class Checkpoint(NamedTuple):
    """The record of a turn that changes files. Times are seconds since the epoch."""

    turn: int
    host: str  # the process that will end it; empty for a hook's, which a later hook process ends
    started: float
    ended: float | None  # None while it is open
    snapshot: bytes | None  # the digest of the workspace before its first command; kept only while it is open
    scanned: float | None  # when that snapshot was taken
    alive: float | None  # the last heartbeat of its process
    limits: list[str]  # sentences that say what an undo will leave as it is
    losses: list[str]  # sentences that name what the turn changed and an undo cannot restore
    reverses: int | None  # for an undo or a rollback, the first turn that it takes back


class Announced(NamedTuple):
    """What a path held before a turn first changed it."""

    version: Version
    at: float


class OtherChange(NamedTuple):
    """A path that another turn has announced or changed."""

    path: str
    at: float
    ended: float | None  # when that turn ended; None while its checkpoint is open
    host: str  # that turn's process


_CHECKPOINT = "SELECT turn, host, started, ended, snapshot, scanned, alive, limits, losses, reverses FROM checkpoints"
# While a checkpoint is open, its `sequence` is that of the newest one that had ended when it was opened.
_NEWEST = "(SELECT coalesce(max(sequence), 0) FROM checkpoints)"
# Whether a checkpoint holds files that either a job or somebody else wrote. Removing files does not count.
IS_DOUBTFUL = "(doubtful AND EXISTS (SELECT 1 FROM changes WHERE changes.turn = checkpoints.turn AND new_mode))"


class ChangeLog:
    """Queries on the tables `checkpoints` and `changes`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, turn: int, host: str, reverses: int | None, started: float | None = None) -> None:
        """Open a checkpoint, unless the turn has one. `reverses` is the turn that an undo or rollback takes back.

        `started` is for changes that are recorded afterwards: when the first of them may have been made.
        """
        statement = "INSERT OR IGNORE INTO checkpoints (turn, host, started, reverses, sequence) "
        statement += f"VALUES (?, ?, ?, ?, {_NEWEST})"
        self._database.execute(statement, (turn, host, started or time.time(), reverses))

    def announce(self, turn: int, olds: Mapping[str, Version]) -> None:
        """Record paths that are about to change. Announcing one again updates its time, but not its old version."""
        with self._database.transaction() as connection:
            now = time.time()
            connection.executemany(
                "INSERT INTO changes (turn, path, at, old_mode, old_content) VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (turn, path) DO UPDATE SET at = excluded.at",
                [(turn, os.fsencode(path), now, *old) for path, old in olds.items()],
            )

    def announced(self, turn: int) -> dict[str, Announced]:
        rows = self._database.execute("SELECT path, old_mode, old_content, at FROM changes WHERE turn = ?", (turn,))
        return {os.fsdecode(path): Announced(Version(mode, content), at) for path, mode, content, at in rows}

    def set_snapshot(self, turn: int, snapshot: bytes, scanned: float) -> None:
        statement = "UPDATE checkpoints SET snapshot = ?, scanned = ?, alive = ? WHERE turn = ?"
        self._database.execute(statement, (snapshot, scanned, time.time(), turn))

    def set_alive(self, turn: int) -> None:
        """Record a heartbeat."""
        self._database.execute("UPDATE checkpoints SET alive = ? WHERE turn = ?", (time.time(), turn))

    def end(
        self,
        turn: int,
        changes: Iterable[Change],
        listed: int,
        limits: list[str],
        ended: float,
        losses: Sequence[str] = (),
    ) -> None:
        """End a checkpoint with its final changes. `listed` is how many of them are worth undoing."""
        with self._database.transaction() as connection:
            times = dict(connection.execute("SELECT path, at FROM changes WHERE turn = ?", (turn,)))
            connection.execute("DELETE FROM changes WHERE turn = ?", (turn,))
            rows = [(os.fsencode(path), old, new, shared) for path, old, new, shared in changes]
            connection.executemany(
                "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(turn, path, times.get(path, ended), *old, *new, shared) for path, old, new, shared in rows],
            )
            connection.execute(
                "UPDATE checkpoints SET ended = ?, snapshot = NULL, listed = ?, limits = ?, losses = ?, "
                f"sequence = {_NEWEST} + 1 WHERE turn = ?",
                (ended, listed, json.dumps(limits), json.dumps(list(losses)), turn),
            )

    def set_git_changes(self, turn: int, words: list[str]) -> None:
        self._database.execute("UPDATE checkpoints SET git = ? WHERE turn = ?", (json.dumps(words), turn))

    def git_changes(self, turn: int) -> list[str]:
        """What a turn changed of git's state, in words."""
        rows = self._database.execute("SELECT git FROM checkpoints WHERE turn = ? AND git IS NOT NULL", (turn,))
        return as_list(rows[0][0]) if rows else []

    def mark_fully_reversed(self, turn: int, also: Iterable[int] = ()) -> None:
        """Record that this undo or rollback took back the whole of the turn that it reverses, and of these too."""
        with self._database.transaction() as connection:
            connection.execute("UPDATE checkpoints SET whole = 1 WHERE turn = ?", (turn,))
            connection.executemany("INSERT INTO rewinds VALUES (?, ?)", [(other, turn) for other in also])

    def mark_nested(self, turn: int) -> None:
        """Record that this rollback took back a transaction of a turn that went on."""
        self._database.execute("UPDATE checkpoints SET nested = 1 WHERE turn = ?", (turn,))

    def checkpoint(self, turn: int) -> Checkpoint | None:
        return next(iter(self._checkpoints("turn = ?", turn)), None)

    def with_losses(self, after: int) -> list[Checkpoint]:
        """Those of later turns that changed something which an undo cannot restore."""
        return self._checkpoints("turn > ? AND losses != '[]'", after)

    def unended(self) -> list[Checkpoint]:
        return self._checkpoints("ended IS NULL")

    def changes(self, turn: int) -> list[Change]:
        """The changes of an ended checkpoint, sorted by path."""
        rows = self._database.execute(
            "SELECT path, old_mode, old_content, new_mode, new_content, shared FROM changes "
            "WHERE turn = ? AND new_mode IS NOT NULL",
            (turn,),
        )
        return sorted(map(_change, rows))

    def turns_since(self, first: int, sessions: Collection[str] = ()) -> list[int]:
        """The turns from `first` on that have a checkpoint, oldest first; of these sessions, if any are given.

        The rollback of a transaction is left out, since its turn's changes already include it. So is a turn with
        files that either a job or somebody else wrote, unless it only removed files.
        """
        rows = self._database.execute(
            "SELECT turn, session FROM checkpoints JOIN turns ON id = turn "
            f"WHERE turn >= ? AND NOT nested AND NOT {IS_DOUBTFUL} ORDER BY 1",
            (first,),
        )
        wanted = set(map(storable, sessions))
        return [turn for turn, session in rows if not wanted or session in wanted]

    def repository_changes(self, first: int) -> list[tuple[int, Change]]:
        """The changes to git directories from a turn on, each with its turn. Like `turns_since`, oldest first."""
        rows = self._database.execute(
            "SELECT turn, path, old_mode, old_content, new_mode, new_content, shared FROM checkpoints "
            "JOIN changes USING (turn) WHERE turn >= ? AND NOT nested AND new_mode IS NOT NULL "
            "AND substr(path, -1) = x'2f' ORDER BY turn",
            (first,),
        )
        return [(row[0], _change(row[1:])) for row in rows]

    def ended_since(self, turn: int) -> list[int]:
        """The turns that came after this one or ran at the same time, in the order in which they ended."""
        rows = self._database.execute(
            "SELECT turn FROM checkpoints WHERE ended IS NOT NULL AND NOT nested "
            "AND (turn > ?1 OR ended >= (SELECT started FROM checkpoints WHERE turn = ?1)) ORDER BY sequence",
            (turn,),
        )
        return [turn for (turn,) in rows]

    def of_others(self, turn: int, since: float) -> list[OtherChange]:
        """The paths of the other turns that are open, or ended after `since`.

        The clock may have been set back, so one that ended before this turn's checkpoint was opened is left out,
        whatever its time. A turn and its own undo or rollback do not count as others to each other.
        """
        rows = self._database.execute(
            "SELECT path, at, ended, host FROM checkpoints CROSS JOIN changes USING (turn) "
            "WHERE (ended IS NULL OR ended >= ?2) AND turn != ?1 AND reverses IS NOT ?1 "
            "AND (ended IS NULL OR sequence > (SELECT coalesce(sequence, 0) FROM checkpoints WHERE turn = ?1)) "
            "AND turn IS NOT (SELECT reverses FROM checkpoints WHERE turn = ?1)",
            (turn, since),
        )
        return [OtherChange(os.fsdecode(path), at, ended, host) for path, at, ended, host in rows]

    def only_by_operations(self, path: str, since: float, last_turn: int) -> bool:
        """Whether the turns that changed a path since then all announced it before they ran any command."""
        query = "SELECT min(coalesce(at < coalesce(scanned, ended), 1)) FROM changes JOIN checkpoints USING (turn) "
        query += "WHERE path = ? AND at >= ? AND turn <= ?"
        return bool(self._database.execute(query, (os.fsencode(path), since, last_turn))[0][0])

    def undone_by(self, turn: int) -> int | None:
        """The turn that has taken this one back, if any. An undo that has itself been undone does not count."""
        return self._undone_by(turn, {})

    def newest_to_undo(self, session: str | None) -> int | None:
        """The newest turn whose changes still stand, other than undos, rollbacks and the writes of jobs."""
        rows = self._database.execute(
            "SELECT turn FROM checkpoints JOIN turns ON id = turn "
            "WHERE listed AND reverses IS NULL AND job_of IS NULL AND (?1 IS NULL OR session = ?1) ORDER BY turn DESC",
            (session and storable(session),),
        )
        known: dict[int, int | None] = {}
        return next((turn for (turn,) in rows if self._undone_by(turn, known) is None), None)

    def _undone_by(self, turn: int, known: dict[int, int | None]) -> int | None:
        if turn not in known:
            undos = self._database.execute(
                "SELECT turn FROM checkpoints WHERE reverses = ?1 AND whole "
                "UNION SELECT undo FROM rewinds WHERE turn = ?1 ORDER BY 1 DESC",
                (turn,),
            )
            known[turn] = next((undo for (undo,) in undos if self._undone_by(undo, known) is None), None)
        return known[turn]

    def _checkpoints(self, condition: str, *values: object) -> list[Checkpoint]:
        rows = self._database.execute(f"{_CHECKPOINT} WHERE {condition}", values)
        return [Checkpoint._make((*row[:-3], as_list(row[-3]), as_list(row[-2]), row[-1])) for row in rows]


def _change(row: Sequence[Any]) -> Change:
    return Change(os.fsdecode(row[0]), Version(*row[1:3]), Version(*row[3:5]), bool(row[5]))
