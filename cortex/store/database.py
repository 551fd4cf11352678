"""SQLite files with a format version: `SqliteStore` opens and migrates one, and `Database` is a project's.

The version is SQLite's `user_version`, and equals the number of migrations that have been applied. A file with a
higher version than this release knows is refused, and left as it is.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from cortex.config.paths import Workspace
from cortex.store.schema import MIGRATIONS
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import NewerFormatError, check_format

IN_MEMORY = ":memory:"
_TIMEOUT = 30  # seconds to wait for another writer
_NEARLY_FULL = 128 << 10  # free bytes on the disk

# Takes a database from one version to the next. Each part is an SQL statement, or a function of the connection.
Migration = Sequence[str | Callable[[sqlite3.Connection], None]]


class StoreError(CortexError):
    """The database cannot be read or written: it is damaged, locked for too long, or on a full disk."""


class SqliteStore:
    """Opens a SQLite file in WAL mode, and brings it to the current format.

    A subclass sets the class variables, calls `_connect`, and decides how statements run and what to do about damage.
    Threads share the one connection, and hold `lock` while they use it.
    """

    migrations: ClassVar[Sequence[Migration]]
    error: ClassVar[type[CortexError]]  # raised for a newer format, and for a lock that is not released in time
    creation_pragmas: ClassVar[Sequence[str]] = ()  # those that must precede the first table
    connection_pragmas: ClassVar[Sequence[str]] = ()

    def __init__(self, path: str, timeout: float) -> None:
        self.path = path
        self.directory = os.path.dirname(path)
        self.lock = threading.RLock()
        self._timeout = timeout
        self._has_directory_lock = False

    def _connect(self) -> sqlite3.Connection:
        """A connection to the file, which is made or migrated if need be. Raises `error`, sqlite3.Error or OSError."""
        if self.path != IN_MEMORY:
            os.makedirs(self.directory, mode=0o700, exist_ok=True)
        connection = sqlite3.connect(self.path, timeout=self._timeout, isolation_level=None, check_same_thread=False)
        try:
            self._check_identity(connection)
            if self._version(connection) < len(self.migrations):
                self._migrate(connection)
            for pragma in ("synchronous = NORMAL", *self.connection_pragmas):
                connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_identity(self, connection: sqlite3.Connection) -> None:
        """A subclass raises here if the file belongs to another program. Nothing has been written to it yet."""

    def _version(self, connection: sqlite3.Connection) -> int:
        return checked_version(connection, self.path, self.migrations, self.error)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with self._directory_lock():
            for pragma in (*self.creation_pragmas, "journal_mode = WAL"):
                connection.execute(f"PRAGMA {pragma}")
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                version = self._version(connection)  # another process may have migrated it meanwhile
                log.debug("migrating %s from format %s to %s", self.path, version, len(self.migrations))
                apply_migrations(connection, self.migrations[version:])
                connection.execute(f"PRAGMA user_version = {len(self.migrations)}")

    @contextlib.contextmanager
    def _directory_lock(self) -> Iterator[None]:
        """Excludes other processes from steps for which SQLite does not wait: a change of journal mode, and a rename.

        The lock is on the directory, so that it stays valid when the file is replaced. It may be nested.
        """
        if self.path == IN_MEMORY or self._has_directory_lock:
            yield
            return
        from cortex.util.locks import locking  # a hook needs it only on a project's first use

        os.makedirs(self.directory, mode=0o700, exist_ok=True)
        descriptor, deadline = os.open(self.directory, os.O_RDONLY), time.monotonic() + self._timeout
        try:
            with locking(descriptor, lambda: time.monotonic() > deadline) as taken:
                if not taken:
                    raise self.error(f"{self.path}: another process keeps its directory locked")
                self._has_directory_lock = True
                yield
        finally:
            self._has_directory_lock = False
            os.close(descriptor)


def checked_version(
    connection: sqlite3.Connection,
    path: str,
    migrations: Sequence[Migration],
    error: type[CortexError] = NewerFormatError,
) -> int:
    """The database's format version. Raises `error` if it is newer than `migrations` reach. It only reads."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    check_format(path, version, len(migrations), error)
    return version


def apply_migrations(connection: sqlite3.Connection, migrations: Sequence[Migration]) -> None:
    for migration in migrations:
        for part in migration:
            if isinstance(part, str):
                connection.execute(part)
            else:
                part(connection)


def is_corruption(error: sqlite3.Error) -> bool:
    """Whether SQLite says that the file is damaged, or is no database."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


class Database(SqliteStore):
    """A project's `history.db`. Every failure is raised as StoreError, and a damaged file is left for the user."""

    migrations = MIGRATIONS
    error = StoreError
    creation_pragmas = ("auto_vacuum = INCREMENTAL",)
    connection_pragmas = (f"journal_size_limit = {16 << 20}",)

    def __init__(self, root: str) -> None:
        self.workspace = Workspace(root, create=True)
        super().__init__(os.path.join(self.workspace.directory, "history.db"), _TIMEOUT)
        try:
            self._connection = self._connect()
        except (OSError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorname", "") != "SQLITE_CANTOPEN":
                raise self._explained(error) from None
            raise StoreError(f"{self.path} cannot be opened: {error}. CORTEX_HOME moves Cortex's data") from None

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement, and return all its rows."""
        with self.lock:
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._explained(error) from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commits the block's writes together, or none of them. A nested transaction is part of the outer one."""
        with self.lock:
            try:
                if self._connection.in_transaction:
                    yield self._connection
                    return
                self._connection.execute("BEGIN IMMEDIATE")
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                raise self._explained(error) from None

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def _explained(self, error: sqlite3.Error) -> StoreError:
        advice = "; move it away to start a new history" if is_corruption(error) else ""
        with contextlib.suppress(OSError):
            disk = os.statvfs(self.directory)
            if disk.f_bavail * disk.f_frsize < _NEARLY_FULL:
                advice += "; its disk is full"
        return StoreError(f"{self.path}: {error}{advice}")


def as_list(stored: str) -> list[str]:
    """Decode a column that holds a JSON array. Most are empty, which spares a hook the import of `json`."""
    if stored == "[]":
        return []
    import json

    return list(json.loads(stored))
