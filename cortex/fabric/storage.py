"""The fabric's file: open it, share it between threads, and set it aside if it is damaged."""

import contextlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from cortex.fabric import canonical_json, strength
from cortex.fabric.strength import Reflex, earned, is_hardened
from cortex.types import CortexError
from cortex.util.locks import locking
from cortex_prompts import render

APPLICATION = 0x43784662  # "CxFb"
# Reflex Fabric's own table, which has no version.
ORIGINAL = ("type", "key_hash", "features", "response", "hits", "misses", "hardened", "created_at", "last_used")

_FIRST = (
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
    # All that a lookup reads, so that it searches one tree.
    """CREATE INDEX served ON reflexes (trigger_hash, strength, hardened, last_used, response)
        WHERE strength >= 0.8 AND hits + misses >= 5 AND misses_in_a_row < 2""",
    "CREATE INDEX programs ON reflexes (trigger_hash) WHERE description IS NOT NULL",
    "CREATE TABLE counted (mark BLOB PRIMARY KEY) WITHOUT ROWID",  # what training must not count again
)


def columns(connection: sqlite3.Connection) -> set[str]:
    return {row[1] for row in connection.execute("PRAGMA table_info(reflexes)")}


def _create(connection: sqlite3.Connection) -> None:
    if has_original := bool(columns(connection)):
        connection.execute("ALTER TABLE reflexes RENAME TO original_reflexes")
    for statement in _FIRST:
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION}")
    if has_original:
        _adopt(connection)


def _adopt(connection: sqlite3.Connection) -> None:
    """Its hashes are not ours, and its responses are plain text. A row that makes no sense stays where it is."""
    rows = connection.execute(f"SELECT {', '.join(ORIGINAL)} FROM original_reflexes ORDER BY hits DESC").fetchall()
    for kind, _, features, response, hits, misses, hardened, created_at, last_used in rows:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            features, hits, misses = json.loads(features), max(int(hits or 0), 0), max(int(misses or 0), 0)
            trigger = canonical_json.trigger_of(kind, features)
            identity = (
                kind,
                canonical_json.key_of(trigger, response),
                canonical_json.dump(features),
                canonical_json.dump(response),
            )
            record = hits, misses, is_hardened(bool(hardened), hits, misses, 0), float(created_at), float(last_used)
            connection.execute(
                f"INSERT OR IGNORE INTO reflexes ({', '.join(ORIGINAL)}, strength, trigger_hash) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*identity, *record, earned(hits, misses), trigger),
            )


MIGRATIONS: tuple[Callable[[sqlite3.Connection], None], ...] = (_create,)


T = TypeVar("T")


class FabricError(CortexError):
    """The store cannot be used: it is closed, locked for too long, on a full disk, or not a fabric that we know."""


class FabricDatabase:
    def __init__(self, path: str, timeout: float, on_notice: Callable[[str], object]) -> None:
        self.path = path if path == ":memory:" else os.path.realpath(os.path.expanduser(path))
        self.lock = threading.RLock()
        self._timeout, self._on_notice = timeout, on_notice
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._is_closed = self._is_working = False
        self.cursor: sqlite3.Cursor  # for lookups, under the lock
        self.run(lambda _: None)

    def run(self, work: Callable[[sqlite3.Connection], T], *, write: bool = False) -> T:
        """A write is all or nothing, and inner work joins the outer. On damage it is done again, on a new store."""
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
                    self._set_aside(error)
                    return self._attempt(work, write)
            except (sqlite3.Error, OSError) as error:
                raise FabricError(f"{self.path}: {error}") from None

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
            self._disconnect()

    def _attempt(self, work: Callable[[sqlite3.Connection], T], write: bool) -> T:
        if self._inode != self._current_inode():  # another process has set it aside
            self._disconnect()
        connection = self._connection or self._connect()
        self._is_working = True
        try:
            if write:
                connection.execute("BEGIN IMMEDIATE")
            with connection:
                return work(connection)
        finally:
            self._is_working = False

    def _connect(self) -> sqlite3.Connection:
        with self._turnstile():
            connection = sqlite3.connect(
                self.path, timeout=self._timeout, isolation_level=None, check_same_thread=False
            )
            self._inode = self._current_inode()
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
        self._connection, self.cursor = connection, connection.cursor()
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        version, application = (
            connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "application_id")
        )
        if application != APPLICATION:
            is_empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchall()
            if version or not (is_empty or columns(connection).issuperset(ORIGINAL)):
                raise FabricError(f"{self.path} is a database of something else, not a fabric")
        if version > len(MIGRATIONS):
            raise FabricError(f"{self.path} was written by a newer Cortex (format {version}); upgrade to use it")
        if version < len(MIGRATIONS):
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                for step in MIGRATIONS[version:]:
                    step(connection)
                connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -32768")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _set_aside(self, why: Exception) -> None:
        with self._turnstile():
            self._disconnect()
            if self._inode != self._current_inode():
                return
            aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
            for suffix in ("-wal", "-shm", ""):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(self.path + suffix, aside + suffix)
        self._on_notice(render("fabric.damaged", why=why, path=aside))

    @contextlib.contextmanager
    def _turnstile(self) -> Iterator[None]:
        """SQLite waits neither for a change of journal mode nor for a rename, so openers queue on the directory."""
        if self.path == ":memory:":
            yield
            return
        os.makedirs(directory := os.path.dirname(self.path), mode=0o700, exist_ok=True)
        descriptor, deadline = os.open(directory, os.O_RDONLY), time.monotonic() + self._timeout
        try:
            with locking(descriptor, lambda: time.monotonic() > deadline) as taken:
                if not taken:
                    raise FabricError(f"{self.path}: another process keeps its directory locked")
                yield
        finally:
            os.close(descriptor)

    def _current_inode(self) -> int | None:
        try:
            return os.stat(self.path).st_ino
        except OSError:
            return None


def _is_damage(error: Exception) -> bool:
    return (
        not isinstance(error, sqlite3.Error)
        or getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        or str(error).startswith(("no such ", "Could not decode", "unsupported file format"))
    )


_COLUMNS = "id, type, features, response, hits, misses, misses_in_a_row, hardened, created_at, last_used"


class Table:
    def __init__(self, database: FabricDatabase, half_life: float, clock: Callable[[], float]) -> None:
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
