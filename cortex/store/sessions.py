"""Queries across turns, for reviewing them: which sessions changed files, and which belong to one conversation."""

import math
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cortex.store.changes import IS_DOUBTFUL, Change, Version
from cortex.store.database import Database
from cortex.util.terminal import storable

_SHELL_SESSION = "default"  # that of `cortex run`, which lasts as long as the project
MOST_COUNTED = 1000  # turns of a session
_SCANNED = 1500  # turns
_NEARBY = 200  # turns with changes, on each side of a session's last turn
_CHANGING = (
    f"SELECT turn, session, ended IS NULL AND status = 'running', reverses, {IS_DOUBTFUL} "
    "FROM turns JOIN checkpoints ON turn = id WHERE NOT nested"
)


class ChangingTurn(NamedTuple):
    """A turn that has a checkpoint."""

    turn: int
    session: str
    is_running: bool
    reverses: int | None  # for an undo or a rollback, the first turn that it takes back
    is_doubtful: bool  # a job may have made its changes, or somebody else


class Mark(NamedTuple):
    """A point in the history: the checkpoint that had ended last. A later history may lack it, after pruning."""

    sequence: int
    started: float


class Extent(NamedTuple):
    """A session's first and last turn."""

    first: int
    last: int


class Summary(NamedTuple):
    """A session in a list of them."""

    name: str
    last: int  # its newest turn
    turns: int  # how many it has, up to `MOST_COUNTED`


class SessionIndex:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def has(self, session: str) -> bool:
        return bool(self._execute("SELECT 1 FROM turns WHERE session = ? LIMIT 1", (storable(session),)))

    def next_turn(self) -> int:
        rows = self._execute("SELECT seq FROM sqlite_sequence WHERE name = 'turns'")
        return int(rows[0][0]) + 1 if rows else 1

    def oldest_turn(self) -> tuple[int, str] | None:
        """Its number and its session."""
        return next(iter(self._execute("SELECT id, session FROM turns ORDER BY id LIMIT 1")), None)

    def extent(self, session: str) -> Extent | None:
        query = "SELECT (SELECT min(id) FROM turns WHERE session = ?1), (SELECT max(id) FROM turns WHERE session = ?1)"
        first, last = self._execute(query, (storable(session),))[0]
        return Extent(first, last) if first else None

    def recent(self, limit: int, before: int) -> list[Summary]:
        """The sessions whose last turn is below `before`, the most recent first.

        Where sessions are short, the newest turns name enough of them. Otherwise they are few, and the index is walked
        from each name to the next.
        """
        newest = f"SELECT session FROM turns WHERE id < ?1 ORDER BY id DESC LIMIT {_SCANNED}"
        of_all = (
            "SELECT min(session) FROM turns UNION ALL "
            "SELECT (SELECT min(session) FROM turns WHERE session > name) FROM names WHERE name IS NOT NULL"
        )
        for names in (f"SELECT DISTINCT session FROM ({newest})", of_all):
            rows = self._execute(
                f"WITH RECURSIVE names (name) AS ({names}) "
                "SELECT name, (SELECT max(id) FROM turns WHERE session = name) AS last FROM names "
                "WHERE last < ?1 ORDER BY last DESC LIMIT ?2",
                (before, limit),
            )
            if len(rows) == limit:
                break
        count = f"SELECT count(*) FROM (SELECT 1 FROM turns WHERE session = ? LIMIT {MOST_COUNTED})"
        return [Summary(name, last, self._execute(count, (name,))[0][0]) for name, last in rows]

    def turns(self, sessions: Collection[str], limit: int, before: int) -> list[int]:
        """The numbers of these sessions' newest turns before one, the newest first."""
        query = "SELECT id FROM turns WHERE session = ? AND id < ? ORDER BY id DESC LIMIT ?"
        found = {turn for name in sessions for (turn,) in self._execute(query, (storable(name), before, limit))}
        return sorted(found, reverse=True)[:limit]

    def neighbours(self, session: str, turn: int) -> tuple[int | None, int | None]:
        """The session's turns before and after one of them."""
        own = "FROM turns WHERE session = ?1 AND id"
        query = f"SELECT (SELECT max(id) {own} < ?2), (SELECT min(id) {own} > ?2)"
        before, after = self._execute(query, (storable(session), turn))[0]
        return before, after

    def changing_turns(self, first: int, last: float = math.inf, session: str | None = None) -> list[ChangingTurn]:
        """The turns in a range that have a checkpoint, oldest first, but for the rollbacks of transactions."""
        own, values = ("", ()) if session is None else ("AND session = ?", (storable(session),))
        rows = self._execute(f"{_CHANGING} AND id BETWEEN ? AND ? {own} ORDER BY id", (first, last, *values))
        return list(map(ChangingTurn._make, rows))

    def undos(self, after: int) -> list[tuple[int, int]]:
        """The undos and rollbacks after a turn, oldest first, each with the first turn that it takes back."""
        query = "SELECT turn, reverses FROM checkpoints INDEXED BY reversals WHERE reverses IS NOT NULL AND turn > ?"
        return sorted(self._execute(query, (after,)))

    def mark(self) -> Mark | None:
        query = "SELECT sequence, started FROM checkpoints WHERE +ended IS NOT NULL ORDER BY sequence DESC LIMIT 1"
        return next(map(Mark._make, self._execute(query)), None)

    def has_mark(self, mark: Mark) -> bool:
        return bool(self._execute("SELECT 1 FROM checkpoints WHERE sequence = ? AND started = ?", mark))

    def changes_after(self, mark: Mark | None) -> Iterator[Change]:
        """Those of the turns that have ended since then or are still open, oldest first."""
        query = (
            "SELECT path, old_mode, old_content, new_mode, new_content FROM changes WHERE turn IN "
            "(SELECT turn FROM checkpoints WHERE sequence > ? UNION SELECT turn FROM checkpoints WHERE ended IS NULL) "
            "ORDER BY turn"
        )
        for path, old_mode, old, new_mode, new in self._execute(query, (mark.sequence if mark else -1,)):
            yield Change(os.fsdecode(path), Version(old_mode, old), Version(new_mode or 0, new or b""))

    def has_changed(self, sessions: Collection[str], sequence: int) -> bool:
        """Whether these sessions have changed a file since the mark with that sequence, or an undo has reached them."""
        rows = self._execute(
            "SELECT session, turn, reverses FROM checkpoints CROSS JOIN turns ON id = turn "
            "WHERE sequence > ? AND +ended IS NOT NULL AND listed",
            (sequence,),
        )
        names = set(map(storable, sessions))
        return any(name in names or (reverses and self._reaches(turn, sessions)) for name, turn, reverses in rows)

    def _reaches(self, undo: int, sessions: Collection[str]) -> bool:
        """Whether an undo spans a turn of these sessions, itself or through the undos that it spans."""
        query, first = "SELECT min(reverses) FROM checkpoints WHERE turn BETWEEN ? AND ?", undo
        while (earlier := self._execute(query, (first, undo))[0][0]) and earlier < first:
            first = earlier
        return any(turn >= first for turn in self.turns(sessions, 1, undo))

    def concurrent(self, session: str) -> list[str]:
        """Other sessions that changed files while this one lasted. Only the turns around its end are searched."""
        if not (own := self.extent(session)):
            return []
        query = "SELECT session FROM checkpoints CROSS JOIN turns ON id = turn WHERE listed AND reverses IS NULL AND "
        sides = ("turn <= ? ORDER BY turn DESC", "turn > ? ORDER BY turn")
        names = (name for side in sides for (name,) in self._execute(f"{query}{side} LIMIT {_NEARBY}", (own.last,)))
        extents = {name: self.extent(name) for name in dict.fromkeys(names) if name != storable(session)}
        return [name for name, one in extents.items() if one and one.first < own.last and own.first < one.last]

    def changed_between(self, path: str, earlier: int, later: int) -> tuple[int, str] | None:
        """The newest turn between two others that changed a path, and its session."""
        rows = self._execute(
            "SELECT turn, session FROM changes JOIN checkpoints USING (turn) JOIN turns ON id = turn "
            "WHERE turn > ? AND turn < ? AND path = ? AND NOT nested ORDER BY turn DESC LIMIT 1",
            (earlier, later, os.fsencode(path)),
        )
        return next(iter(rows), None)

    def changing_sessions(self, first: int = 0) -> dict[str, int]:
        """The sessions that changed files from a turn on, the most recent first, each with its first change."""
        rows = self._execute(
            "SELECT session, min(turn) FROM checkpoints JOIN turns ON id = turn "
            "WHERE turn >= ? AND listed AND reverses IS NULL GROUP BY session ORDER BY max(turn) DESC",
            (first,),
        )
        return dict(rows)

    def companions(self, session: str, candidates: Collection[str]) -> list[str]:
        """The candidates that belong to the same conversation as this session.

        A harness's own tools are recorded in a session of its hooks, and its programs in that of the MCP server. The
        monitor's records link the two. Where it has none, the sign is that their turns alternate.
        """
        hooked = {name for (name,) in self._execute("SELECT DISTINCT session FROM calls")}
        linked = self._execute(
            "SELECT DISTINCT observations.session, turns.session FROM observations JOIN turns ON turns.id = turn "
            "WHERE observations.session != turns.session AND ? IN (observations.session, turns.session)",
            (session,),
        )
        if found := {name for pair in linked for name in pair} - {session}:
            return [name for name in candidates if name in found]
        rows = self._execute("SELECT session, min(id), max(id) FROM turns GROUP BY session")
        spans = {name: (first, last) for name, first, last in rows}
        start, end = spans[session]
        return [
            name
            for name in candidates
            if (name in hooked) != (session in hooked) and _SHELL_SESSION not in (name, session)
            if spans[name][0] < end and start < spans[name][1]
        ]
