"""Queries across turns, for reviewing them: which sessions changed files, and which belong to one conversation."""

import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cortex.store.changes import Change, Version
from cortex.store.database import Database
from cortex.util.terminal import storable

_SHELL_SESSION = "default"  # that of `cortex run`, which lasts as long as the project


class ChangingTurn(NamedTuple):
    """A turn that has a checkpoint."""

    turn: int
    session: str
    is_running: bool
    reverses: int | None  # for an undo or a rollback, the first turn that it takes back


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

    def changing_turns(self, first: int) -> list[ChangingTurn]:
        """The turns from `first` on that have a checkpoint, oldest first, but for the rollbacks of transactions."""
        rows = self._execute(
            "SELECT turn, session, ended IS NULL AND status = 'running', reverses "
            "FROM checkpoints JOIN turns ON id = turn WHERE turn >= ? AND NOT nested ORDER BY turn",
            (first,),
        )
        return [ChangingTurn(turn, session, bool(running), reverses) for turn, session, running, reverses in rows]

    def all_changes(self) -> Iterator[Change]:
        """Those of every turn, oldest first."""
        query = "SELECT path, old_mode, old_content, new_mode, new_content FROM changes ORDER BY turn"
        for path, old_mode, old, new_mode, new in self._execute(query):
            yield Change(os.fsdecode(path), Version(old_mode, old), Version(new_mode or 0, new or b""))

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
