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
    turn: int | None  # the newest one that was refused; None if an earlier release stored the permit
    details: str  # an encoded `gate.previews.Preview`, or empty


class Permits:
    def __init__(self, database: Database) -> None:
        self._database = database

    def offer(self, fingerprint: str, description: str, turn: int | None = None, details: str = "") -> str:
        """The id under which the user can grant this operation.

        The id and the place in `waiting` stay the same until it is used or expires. The rest is brought up to date.
        """
        with self._database.transaction() as connection:
            connection.execute(f"DELETE FROM permits WHERE NOT {_IS_VALID}", (time.time(),))
            values = (os.urandom(4).hex(), fingerprint, storable(description), time.time() + _LIFETIME)
            connection.execute(
                "INSERT INTO permits (id, fingerprint, description, expires, turn, details) "
                "VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
                "ON CONFLICT (fingerprint) DO UPDATE SET description = ?3, turn = ?5, details = ?6 WHERE NOT granted",
                (*values, turn, details),
            )
            return str(connection.execute("SELECT id FROM permits WHERE fingerprint = ?", (fingerprint,)).fetchone()[0])

    def set_turn(self, fingerprint: str, turn: int) -> None:
        self._database.execute("UPDATE permits SET turn = ? WHERE fingerprint = ?", (turn, fingerprint))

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

    def waiting(self) -> list[str]:
        """The ids of those that are not used yet, the oldest first."""
        query = f"SELECT id FROM permits WHERE {_IS_VALID} ORDER BY rowid"
        return [id for (id,) in self._database.execute(query, (time.time(),))]

    def find(self, permit: str) -> Permit | None:
        """None if it has been used or withdrawn, or has expired."""
        query = f"SELECT {', '.join(Permit._fields)} FROM permits WHERE {_IS_VALID} AND id = ?2"
        return next(map(Permit._make, self._database.execute(query, (time.time(), storable(permit)))), None)

    def withdraw(self, permit: str) -> None:
        self._database.execute("DELETE FROM permits WHERE id = ?", (storable(permit),))

    def use(self, fingerprint: str) -> bool:
        """Spend the granted permit with this fingerprint. Returns whether there was one."""
        with self._database.transaction() as connection:
            statement = f"DELETE FROM permits WHERE {_IS_VALID} AND fingerprint = ?2 AND granted"
            return connection.execute(statement, (time.time(), fingerprint)).rowcount > 0
