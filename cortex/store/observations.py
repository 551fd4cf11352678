"""The monitor's tables: a record for each event, each session's memory, and claims on programs.

Records and memories are only bytes here. `cortex.feedback` encodes and decodes them.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from cortex.store.database import Database
from cortex.util.terminal import storable

_CLAIM_SECONDS = 3600


class Row(NamedTuple):
    """One stored record of the monitor."""

    id: int
    session: str
    turn: int  # 0 for a user's message
    at: float
    data: bytes


class Observations:
    """Queries on the tables `observations`, `monitors` and `claims`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def memory(self, session: str) -> bytes | None:
        """The monitor's encoded memory of a session, if it has one."""
        rows = self._database.execute("SELECT memory FROM monitors WHERE session = ?", (storable(session),))
        return rows[0][0] if rows else None

    def last_active(self, session: str) -> float:
        """When the session's memory was last saved, or 0."""
        rows = self._database.execute("SELECT at FROM monitors WHERE session = ?", (storable(session),))
        return rows[0][0] if rows else 0

    def claim(self, session: str, code: str) -> None:
        """Note that the harness's conversation `session` is about to send this program.

        A hook knows the conversation and the MCP server does not. The server finds it by the program's text.
        """
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM claims WHERE abs(at - ?) > ?", (time.time(), _CLAIM_SECONDS))
            connection.execute("REPLACE INTO claims VALUES (?, ?, ?)", (_digest(code), storable(session), time.time()))

    def claimant(self, code: str) -> str | None:
        """The session that claimed this program, if any. Asking uses the claim up."""
        rows = self._database.execute("SELECT session FROM claims WHERE digest = ?", (_digest(code),))
        if rows:
            self._database.execute("DELETE FROM claims WHERE digest = ?", (_digest(code),))
        return rows[0][0] if rows else None

    def add(self, session: str, turn: int, records: Sequence[bytes], memory: bytes) -> None:
        """Append a step's records, and replace the session's memory, in one transaction."""
        with self._database.transaction() as connection:
            name, now = storable(session), time.time()
            statement = "INSERT INTO observations (session, turn, at, data) VALUES (?, ?, ?, ?)"
            connection.executemany(statement, [(name, turn, now, data) for data in records])
            connection.execute(
                "INSERT INTO monitors VALUES (?1, ?2, ?3) ON CONFLICT (session) DO UPDATE SET at = ?2, memory = ?3",
                (name, now, memory),
            )

    def after(self, cursor: int, limit: int = -1, session: str | None = None) -> list[Row]:
        """The rows whose id is above `cursor`, oldest first. A negative `limit` means all."""
        query = "SELECT * FROM observations WHERE id > ?1 AND (?3 IS NULL OR session = ?3) ORDER BY id LIMIT ?2"
        return list(map(Row._make, self._database.execute(query, (cursor, limit, session and storable(session)))))

    def newest(self, count: int, session: str | None = None) -> list[Row]:
        """The last `count` rows, oldest first."""
        condition = "?2 IS NULL" if session is None else "session = ?2"  # with an OR, SQLite would not use the index
        query = f"SELECT * FROM observations WHERE {condition} ORDER BY id DESC LIMIT ?1"
        return list(map(Row._make, reversed(self._database.execute(query, (count, session and storable(session))))))

    def sessions(self, limit: int) -> list[str]:
        """Session ids, most recently active first. Those with one record, too few for a timeline, come last."""
        query = "SELECT session FROM observed_sessions ORDER BY count > 1 DESC, newest DESC LIMIT ?"
        return [name for (name,) in self._database.execute(query, (limit,))]


def _digest(code: str) -> bytes:
    return hashlib.sha256(code.encode("utf-8", "replace")).digest()
