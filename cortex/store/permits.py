"""Refused operations that the user can allow, each for one retry, with `cortex allow`."""

import os
import time
from typing import NamedTuple

from cortex.store.database import Database
from cortex.types import CortexError
from cortex.util.terminal import storable

_LIFETIME = 24 * 3600
# A permit from the future has ended too, or setting the clock back would make it last. Parameter 1 is the time.
_IS_VALID = f"expires BETWEEN ?1 AND ?1 + {_LIFETIME + 3600}"


class Permit(NamedTuple):
    id: str
    description: str
    expires: float
    granted: bool


class Permits:
    def __init__(self, database: Database) -> None:
        self._database = database

    def offer(self, fingerprint: str, description: str) -> str:
        """The id under which the user can grant this operation. It stays the same until it is used or expires."""
        with self._database.transaction() as connection:
            connection.execute(f"DELETE FROM permits WHERE NOT {_IS_VALID}", (time.time(),))
            values = (os.urandom(4).hex(), fingerprint, storable(description), time.time() + _LIFETIME)
            connection.execute("INSERT OR IGNORE INTO permits VALUES (?, ?, ?, ?, 0, NULL, '')", values)
            return str(connection.execute("SELECT id FROM permits WHERE fingerprint = ?", (fingerprint,)).fetchone()[0])

    def grant(self, permit: str) -> str:
        """Returns what is now allowed."""
        with self._database.transaction() as connection:
            values = (time.time(), storable(permit))
            connection.execute(f"UPDATE permits SET granted = 1 WHERE {_IS_VALID} AND id = ?2", values)
            row = connection.execute(
                f"SELECT description FROM permits WHERE {_IS_VALID} AND id = ?2", values
            ).fetchone()
        if row is None:
            raise CortexError(f"nothing waits under the id {permit!r} in this project; an id lasts a day, for one use")
        return str(row[0])

    def waiting(self) -> list[Permit]:
        """Those that are not used yet, the newest first."""
        query = f"SELECT id, description, expires, granted FROM permits WHERE {_IS_VALID} ORDER BY rowid DESC"
        return list(map(Permit._make, self._database.execute(query, (time.time(),))))

    def withdraw(self, permit: str) -> None:
        self._database.execute("DELETE FROM permits WHERE id = ?", (storable(permit),))

    def use(self, fingerprint: str) -> bool:
        """Spend the granted permit with this fingerprint. Returns whether there was one."""
        with self._database.transaction() as connection:
            statement = f"DELETE FROM permits WHERE {_IS_VALID} AND fingerprint = ?2 AND granted"
            return connection.execute(statement, (time.time(), fingerprint)).rowcount > 0
