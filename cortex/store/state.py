"""The table behind a program's `state`, which keeps values between the turns of a session.

The values are pickles, and are only bytes here. Unpickling can run code, so only a sandboxed worker ever does it.
"""

from collections.abc import Mapping

from cortex.store.database import Database
from cortex.util.terminal import storable


class SavedState:
    """The stored keys and values of one session."""

    def __init__(self, database: Database, session: str) -> None:
        self._database = database
        self._session = storable(session)

    def sizes(self) -> dict[str, int]:
        """Each key with its value's size, oldest key first."""
        query = "SELECT key, size FROM state WHERE session = ? ORDER BY rowid"
        return dict(self._database.execute(query, (self._session,)))

    def get(self, key: str) -> bytes | None:
        rows = self._database.execute("SELECT value FROM state WHERE session = ? AND key = ?", (self._session, key))
        return rows[0][0] if rows else None

    def save(self, changes: Mapping[str, bytes]) -> None:
        """Store these values in one transaction. An empty value deletes its key."""
        with self._database.transaction() as connection:
            for key, value in changes.items():
                if value:
                    connection.execute(
                        "INSERT INTO state VALUES (?1, ?2, ?3, ?4) "
                        "ON CONFLICT (session, key) DO UPDATE SET size = ?3, value = ?4",
                        (self._session, key, len(value), value),
                    )
                else:
                    connection.execute("DELETE FROM state WHERE session = ? AND key = ?", (self._session, key))
