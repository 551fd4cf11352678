"""The fabric's SQLite file: its format, its connection, and the queries on its table.

`FabricDatabase` runs work on the file. What the fabric holds can be learned again, so a damaged file is renamed and
replaced with an empty one. `Table` reads and writes the learned responses, one in each row.

A row has two hashes. `trigger_hash` covers the type and the features, and rows that share it are rivals: different
responses to the same situation. `key_hash` also covers the response, and is unique.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from cortex.fabric import canonical_json, strength
from cortex.fabric.served import ServedRows
from cortex.fabric.strength import Reflex
from cortex.store.database import IN_MEMORY, Migration, SqliteStore, is_corruption
from cortex.types import CortexError
from cortex.util import log
from cortex_prompts import render

T = TypeVar("T")

_APPLICATION_ID = 0x43784662  # "CxFb"
# The columns of the Reflex Fabric project's table. Such a file has no version, and is converted when it is opened.
_ORIGINAL = ("type", "key_hash", "features", "response", "hits", "misses", "hardened", "created_at", "last_used")
_SELECTED = "id, type, features, response, hits, misses, misses_in_a_row, hardened, created_at, last_used"

_FIRST_FORMAT = (
    """CREATE TABLE reflexes (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        type TEXT NOT NULL,
        key_hash TEXT UNIQUE NOT NULL,  -- of the type, the features and the response
        features TEXT NOT NULL,  -- JSON
        response TEXT NOT NULL,  -- JSON
        strength REAL DEFAULT 0.5,  -- before decay
        hits INT DEFAULT 0,
        misses INT DEFAULT 0,
        hardened INT DEFAULT 0,
        created_at INT NOT NULL,
        last_used INT NOT NULL,
        trigger_hash BLOB NOT NULL,  -- of the type and the features
        misses_in_a_row INT NOT NULL DEFAULT 0,
        description TEXT,  -- only a saved program has one
        imported INT NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX rivals ON reflexes (trigger_hash)",
    # This index holds every column that a lookup reads, so a lookup never touches the table.
    """CREATE INDEX served ON reflexes (trigger_hash, strength, hardened, last_used, response)
        WHERE strength >= 0.8 AND hits + misses >= 5 AND misses_in_a_row < 2""",
    "CREATE INDEX programs ON reflexes (trigger_hash) WHERE description IS NOT NULL",
    "CREATE TABLE counted (mark BLOB PRIMARY KEY) WITHOUT ROWID",  # outcomes that must not be counted again
    f"PRAGMA application_id = {_APPLICATION_ID}",
)


class FabricError(CortexError):
    """The fabric's file cannot be used.

    It is closed, locked for longer than the timeout, on a full disk, written by a newer Cortex, or another program's
    database. The message names the cause. A damaged file does not raise this: it is replaced.

    >>> from cortex.fabric import Fabric
    >>> fabric = Fabric(":memory:")
    >>> fabric.close()
    >>> fabric.reflexes()
    Traceback (most recent call last):
    cortex.fabric.storage.FabricError: the fabric is closed
    """


def _column_names(connection: sqlite3.Connection) -> set[str]:
    return {row[1] for row in connection.execute("PRAGMA table_info(reflexes)")}


def _create(connection: sqlite3.Connection) -> None:
    """Make the first format, in an empty file or in one with Reflex Fabric's table."""
    if has_original := bool(_column_names(connection)):
        connection.execute("ALTER TABLE reflexes RENAME TO original_reflexes")
    for statement in _FIRST_FORMAT:
        connection.execute(statement)
    if has_original:
        _convert_original(connection)


def _convert_original(connection: sqlite3.Connection) -> None:
    """Copy Reflex Fabric's rows, with new hashes and with their plain-text responses as JSON. Bad rows are skipped."""
    rows = connection.execute(f"SELECT {', '.join(_ORIGINAL)} FROM original_reflexes ORDER BY hits DESC").fetchall()
    for kind, _, features, response, hits, misses, hardened, created_at, last_used in rows:
        with log.log_errors("a row of the original table was not converted", ValueError, TypeError, RecursionError):
            features, hits, misses = json.loads(features), max(int(hits or 0), 0), max(int(misses or 0), 0)
            trigger = canonical_json.trigger_of(kind, features)
            key = canonical_json.key_of(trigger, response)
            identity = kind, key, canonical_json.dump(features), canonical_json.dump(response)
            hardened = strength.is_hardened(bool(hardened), hits, misses, 0)
            record = hits, misses, hardened, float(created_at), float(last_used)
            connection.execute(
                f"INSERT OR IGNORE INTO reflexes ({', '.join(_ORIGINAL)}, strength, trigger_hash) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*identity, *record, strength.earned(hits, misses), trigger),
            )


MIGRATIONS: tuple[Migration, ...] = ((_create,),)


class FabricDatabase(SqliteStore):
    """A connection to the fabric's file, which is made again when any process has replaced the file."""

    migrations = MIGRATIONS
    error = FabricError
    connection_pragmas = ("cache_size = -32768",)  # 32 MiB

    def __init__(self, path: str, timeout: float, on_notice: Callable[[str], object]) -> None:
        super().__init__(path if path == IN_MEMORY else os.path.realpath(os.path.expanduser(path)), timeout)
        self._on_notice = on_notice
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None  # of the file that the connection has open
        self._is_closed = self._is_working = False
        self.served: ServedRows  # `Fabric.lookup` uses it directly, under `lock`, for speed
        self.run(lambda _: None)

    def run(self, work: Callable[[sqlite3.Connection], T], *, write: bool = False) -> T:
        """Call `work` with the connection; with `write`, in a transaction. A nested call is part of the outer one.

        If the file turns out to be damaged, it is replaced and `work` is called again. Raises FabricError.
        """
        with self.lock:
            if self._is_working and self._connection:
                return work(self._connection)
            if self._is_closed:
                raise FabricError("the fabric is closed")
            try:
                try:
                    return self._attempt(work, write)
                except (sqlite3.Error, json.JSONDecodeError, UnicodeDecodeError) as error:
                    if not _is_damage(error):
                        raise
                    log.exception("%s is damaged", self.path)
                    self._set_aside(error)
                    return self._attempt(work, write)
            except (sqlite3.Error, OSError) as error:
                raise FabricError(f"{self.path}: {error}") from None

    def release(self) -> None:
        """Close the file until its next use."""
        with self.lock:
            self._disconnect()

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
            self._disconnect()

    def _attempt(self, work: Callable[[sqlite3.Connection], T], write: bool) -> T:
        if self._inode != self._current_inode():  # another process has replaced the file
            self._disconnect()
        connection = self._connection or self._reconnect()
        self._is_working = True
        try:
            if write:
                connection.execute("BEGIN IMMEDIATE")
            with connection:
                return work(connection)
        finally:
            self._is_working = False

    def _reconnect(self) -> sqlite3.Connection:
        with self._directory_lock():  # so that nobody renames the file between opening it and noting its inode
            try:
                connection = self._connect()
            finally:
                self._inode = self._current_inode()  # `_set_aside` needs it after a failure too
        self._connection, self.served = connection, ServedRows(connection, self.path, self._inode)
        return connection

    def _check_identity(self, connection: sqlite3.Connection) -> None:
        """Accepts a fabric, an empty database, and one with Reflex Fabric's table."""
        if connection.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID:
            return
        has_version = connection.execute("PRAGMA user_version").fetchone()[0]
        is_empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchall()
        if has_version or not (is_empty or _column_names(connection).issuperset(_ORIGINAL)):
            raise FabricError(f"{self.path} is a database of something else, not a fabric")

    def _disconnect(self) -> None:
        if self._connection:
            self.served.drop()
            self._connection.close()
        self._connection = None

    def _set_aside(self, why: Exception) -> None:
        """Rename the damaged file, unless another process has done so already."""
        with self._directory_lock():
            self._disconnect()
            if self._inode != self._current_inode():
                return
            aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
            for suffix in ("-wal", "-shm", ""):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(self.path + suffix, aside + suffix)
        self._on_notice(render("fabric.damaged", why=why, path=aside))

    def _current_inode(self) -> int | None:
        try:
            return os.stat(self.path).st_ino
        except OSError:
            return None


def _is_damage(error: Exception) -> bool:
    """A missing table and a value that does not decode are damage too. A lock or a full disk is not."""
    return (
        not isinstance(error, sqlite3.Error)
        or is_corruption(error)
        or str(error).startswith(("no such ", "Could not decode", "unsupported file format"))
    )


class Table:
    """Queries on the table `reflexes`. `half_life` is in seconds, and `clock()` gives seconds since the epoch."""

    def __init__(self, database: FabricDatabase, half_life: float, clock: Callable[[], float]) -> None:
        self.database, self.half_life, self.clock = database, half_life, clock

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement, and return all its rows."""
        return self.database.run(lambda connection: connection.execute(statement, values).fetchall())

    def select(self, condition: str = "1", values: Sequence[object] = ()) -> list[Reflex]:
        """The records that meet an SQL condition: the strongest first, and among equals the most recently used."""
        query, now = f"SELECT {_SELECTED} FROM reflexes WHERE {condition}", self.clock()
        found = self.database.run(lambda db: [self._reflex(now, row) for row in db.execute(query, values).fetchall()])
        return sorted(found, key=lambda reflex: (-reflex.strength, -reflex.last_used, -reflex.id))

    def rivals(self, kind: str, features: Mapping[str, Any]) -> list[Reflex]:
        """Every response that is recorded for these features, the strongest first."""
        return self.select("trigger_hash = ?", (canonical_json.trigger_of(kind, features),))

    def weak(self) -> list[Reflex]:
        """The records that `Fabric.maintain` removes."""
        return [reflex for reflex in self.select("NOT hardened") if reflex.strength < strength.PRUNED]

    def add(self, kind: str, features: Mapping[str, Any], response: object, *, imported: bool = False) -> int:
        """Insert a response with no hits or misses, unless it is there already. Returns its id."""
        trigger, encoded = canonical_json.trigger_of(kind, features), canonical_json.canonical(features).decode()
        key, now = canonical_json.key_of(trigger, response), self.clock()

        def work(connection: sqlite3.Connection) -> int:
            if found := self.rows("SELECT id FROM reflexes WHERE key_hash = ?", (key,)):
                return int(found[0][0])
            cursor = connection.execute(
                "INSERT INTO reflexes (type, key_hash, trigger_hash, features, response, imported, created_at, "
                "last_used) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (kind, key, trigger, encoded, canonical_json.dump(response), imported, now, now),
            )
            return cursor.lastrowid or 0

        return self.database.run(work, write=True)

    def count(self, id: int, success: bool, at: float | None = None) -> None:
        """Count a hit or a miss, unless the row is gone. `at` is when it happened, if that was not just now."""

        def work(connection: sqlite3.Connection) -> None:
            query = "SELECT hits, misses, misses_in_a_row, hardened, last_used FROM reflexes WHERE id = ?"
            for hits, misses, in_a_row, hardened, last_used in self.rows(query, (id,)):
                used = self.clock() if at is None else at
                if at is not None and (hits or misses):  # an old outcome does not make the row look unused
                    used = max(at, last_used)
                hits, misses, in_a_row = (hits + 1, misses, 0) if success else (hits, misses + 1, in_a_row + 1)
                hardened = strength.is_hardened(bool(hardened), hits, misses, in_a_row)
                connection.execute(
                    "UPDATE reflexes SET hits = ?, misses = ?, misses_in_a_row = ?, hardened = ?, strength = ?, "
                    "last_used = ? WHERE id = ?",
                    (hits, misses, in_a_row, hardened, strength.earned(hits, misses), used, id),
                )

        self.database.run(work, write=True)

    def remove(self, choose: Callable[[], list[Reflex]]) -> list[Reflex]:
        """Delete and return what `choose` selects. It is called inside the transaction."""

        def work(connection: sqlite3.Connection) -> list[Reflex]:
            chosen = choose()
            connection.executemany("DELETE FROM reflexes WHERE id = ?", [(reflex.id,) for reflex in chosen])
            return chosen

        return self.database.run(work, write=True)

    def mark_counted(self, mark: bytes) -> bool:
        """Remember the id of an event, and return whether it is new. Call it in the transaction that counts it."""
        statement = "INSERT OR IGNORE INTO counted VALUES (?)"
        return self.database.run(lambda connection: connection.execute(statement, (mark,)).rowcount > 0, write=True)

    def is_counted(self, mark: bytes) -> bool:
        return bool(self.rows("SELECT 1 FROM counted WHERE mark = ?", (mark,)))

    def _reflex(self, now: float, row: Sequence[Any]) -> Reflex:
        id, kind, features, response, hits, misses, in_a_row, hardened, created_at, last_used = row
        current = strength.decayed(strength.earned(hits, misses), hardened, now - last_used, self.half_life)
        return Reflex(
            id=id,
            type=kind,
            features=canonical_json.load(features),
            response=canonical_json.load(response),
            strength=current,
            hits=hits,
            misses=misses,
            misses_in_a_row=in_a_row,
            hardened=bool(hardened),
            served=strength.is_served(current, hits + misses, in_a_row),
            created_at=created_at,
            last_used=last_used,
        )
