"""The rows of the fabric, for `Fabric` and for what Cortex builds on it."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cortex.fabric import canonical_json, strength
from cortex.fabric.storage import Database
from cortex.fabric.strength import Reflex

_COLUMNS = "id, type, features, response, hits, misses, misses_in_a_row, hardened, created_at, last_used"


class Table:
    def __init__(self, database: Database, half_life: float, clock: Callable[[], float]) -> None:
        self.database, self.half_life, self.clock = database, half_life, clock

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        return self.database.run(lambda connection: connection.execute(statement, values).fetchall())

    def select(self, condition: str = "1", values: Sequence[object] = ()) -> list[Reflex]:
        """The strongest first; of equals, the one used last."""
        query, now = f"SELECT {_COLUMNS} FROM reflexes WHERE {condition}", self.clock()
        found = self.database.run(lambda db: [self._reflex(now, *row) for row in db.execute(query, values).fetchall()])
        return sorted(found, key=lambda reflex: (-reflex.strength, -reflex.last_used, -reflex.id))

    def rivals(self, kind: str, features: Mapping[str, Any]) -> list[Reflex]:
        return self.select("trigger_hash = ?", (canonical_json.trigger_of(kind, features),))

    def add(self, kind: str, features: Mapping[str, Any], response: object, *, imported: bool = False) -> int:
        """The id of this reflex, which starts with no record if it is new."""
        trigger, spelled = canonical_json.trigger_of(kind, features), canonical_json.canonical(features).decode()
        key, now = canonical_json.key_of(trigger, response), self.clock()

        def work(connection: sqlite3.Connection) -> int:
            if found := self.rows("SELECT id FROM reflexes WHERE key_hash = ?", (key,)):
                return int(found[0][0])
            cursor = connection.execute(
                "INSERT INTO reflexes (type, key_hash, trigger_hash, features, response, imported, created_at, "
                "last_used) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (kind, key, trigger, spelled, canonical_json.dump(response), imported, now, now),
            )
            return cursor.lastrowid or 0

        return self.database.run(work, write=True)

    def count(self, number: int, success: bool, at: float | None = None) -> None:
        """One more outcome, unless the reflex has been forgotten meanwhile."""

        def work(connection: sqlite3.Connection) -> None:
            query = "SELECT hits, misses, misses_in_a_row, hardened, last_used FROM reflexes WHERE id = ?"
            for hits, misses, in_a_row, hardened, last_used in self.rows(query, (number,)):
                used = self.clock() if at is None else max(at, last_used) if hits or misses else at
                hits, misses, in_a_row = (hits + 1, misses, 0) if success else (hits, misses + 1, in_a_row + 1)
                hardened = strength.is_hardened(bool(hardened), hits, misses, in_a_row)
                connection.execute(
                    "UPDATE reflexes SET hits = ?, misses = ?, misses_in_a_row = ?, hardened = ?, strength = ?, "
                    "last_used = ? WHERE id = ?",
                    (hits, misses, in_a_row, hardened, strength.earned(hits, misses), used, number),
                )

        self.database.run(work, write=True)

    def remove(self, choose: Callable[[], list[Reflex]]) -> list[Reflex]:
        def work(connection: sqlite3.Connection) -> list[Reflex]:
            chosen = choose()
            connection.executemany("DELETE FROM reflexes WHERE id = ?", [(reflex.id,) for reflex in chosen])
            return chosen

        return self.database.run(work, write=True)

    def weak(self) -> list[Reflex]:
        return [reflex for reflex in self.select("NOT hardened") if reflex.strength < strength.PRUNED]

    def is_uncounted(self, mark: bytes) -> bool:
        """True once for each mark. Ask in the write that does the counting."""
        statement = "INSERT OR IGNORE INTO counted VALUES (?)"
        return self.database.run(lambda connection: connection.execute(statement, (mark,)).rowcount > 0, write=True)

    def _reflex(self, now: float, number: int, kind: str, features: str, response: str, *record: Any) -> Reflex:
        hits, misses, in_a_row, hardened, created_at, last_used = record
        current = strength.decayed(strength.earned(hits, misses), hardened, now - last_used, self.half_life)
        standing = current, hits, misses, in_a_row, bool(hardened), strength.is_served(current, hits + misses, in_a_row)
        return Reflex(
            number, kind, canonical_json.load(features), canonical_json.load(response), *standing, created_at, last_used
        )
