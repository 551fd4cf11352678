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
from functools import cached_property
from typing import Any, ClassVar

from cortex.config.paths import FABRIC_FILE, Workspace
from cortex.store import reserve
from cortex.store.schema import MIGRATIONS
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import NewerFormatError, check_format

IN_MEMORY = ":memory:"
WAY_OUT = "Delete something there without Cortex, or set CORTEX_HOME to a directory on another disk"
_TIMEOUT = 30  # seconds to wait for another writer
_NEARLY_FULL = 128 << 10  # free bytes on the disk
_PAGE = 4096
_MOST_IN_LOG = 128 << 10  # bytes by which the database may have grown in its log alone
_SMALL_FILES = 32 << 10  # bytes that are kept free for Cortex's other files

# Takes a database from one version to the next. Each part is an SQL statement, or a function of the connection.
Migration = Sequence[str | Callable[[sqlite3.Connection], None]]


class StoreError(CortexError):
    """The database cannot be read or written: it is damaged, locked for too long, or on a full disk."""


class DiskFullError(StoreError):
    """There is no room on the disk of the data directory."""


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
        self.reserve = reserve.Reserve()
        self._free_room_to_open()
        self.workspace = Workspace(root, create=True)
        super().__init__(os.path.join(self.workspace.directory, "history.db"), _TIMEOUT)
        self._is_reserved = False
        self._pages = 0  # of the database, when `_back_new_pages` last looked
        self._is_closed = False
        self._open()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        """`_open` sets the attribute, so this runs only after `release`."""
        if self._is_closed:
            raise StoreError(f"{self.path} is closed")
        self._free_room_to_open()
        self._is_reserved = False
        self._open()
        return self._connection

    def _free_room_to_open(self) -> None:
        if self.reserve.free() < reserve.SIZE:
            self.reserve.release()

    def _open(self) -> None:
        try:
            self._connection = self._connect()
            self._make_room()
        except (OSError, sqlite3.Error) as error:
            if self.reserve.free() < _NEARLY_FULL:
                raise DiskFullError(f"{self.path} cannot be opened, since its disk is full. {WAY_OUT}") from None
            if isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorname", "") != "SQLITE_CANTOPEN":
                raise self._explained(error) from None
            raise StoreError(f"{self.path} cannot be opened: {error}. CORTEX_HOME moves Cortex's data") from None

    def has_fabric(self) -> bool:
        """Whether the project has learned anything. Its fabric lies beside this file, and is slow to import."""
        return os.path.exists(os.path.join(self.directory, FABRIC_FILE))

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @property
    def known_size(self) -> int:
        """The database's bytes as of this connection's last transaction, without its log."""
        return self._pages * _PAGE

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement, and return all its rows."""
        with self.lock:
            try:
                was_in_transaction = self._connection.in_transaction
                try:
                    return self._connection.execute(statement, values).fetchall()
                except sqlite3.OperationalError as error:
                    if was_in_transaction or not self._is_full(error):
                        raise
                self._make_room()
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
                self._make_room()
                self._connection.execute("BEGIN IMMEDIATE")
                with self._connection:
                    yield self._connection
                    pages = self._connection.execute("PRAGMA page_count").fetchone()[0]  # while it needs no lock
                self._back_new_pages(pages)
            except sqlite3.Error as error:
                raise self._explained(error) from None

    def execute_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement for each row. Even deleting takes room in the log, so on a full disk it commits in parts."""
        try:
            with self.transaction() as connection:
                connection.executemany(statement, rows)
        except DiskFullError:
            if len(rows) < 2:
                raise
            self.execute_each(statement, rows[: len(rows) // 2])
            self.execute_each(statement, rows[len(rows) // 2 :])

    def shrink(self) -> None:
        """Give unused pages and the log back to the file system, as far as there is room for doing so."""
        with self.lock, contextlib.suppress(DiskFullError):
            self._empty_log()
            self.reserve.balance(reserve.HEADROOM)
            # Moving a page takes room in the log, so a full disk gets its space back in steps.
            while (unused := self.execute("PRAGMA freelist_count")[0][0]) and self._empty_log():
                pages = int(min(unused, max(self.reserve.free() / _PAGE / 4, 1)))
                try:  # `execute` would stop after the first page
                    self._connection.executescript(f"PRAGMA incremental_vacuum({pages})")
                except sqlite3.Error as error:
                    raise self._explained(error) from None
                if self.execute("PRAGMA freelist_count")[0][0] >= unused:
                    break
            self._empty_log()

    def release(self) -> None:
        """Close the file until its next use, unless the disk is so full that it might not open again."""
        with self.lock:
            if self.reserve.free() >= reserve.SIZE + reserve.HEADROOM and "_connection" in vars(self):
                vars(self).pop("_connection").close()

    def close(self) -> None:
        with self.lock:
            self._is_closed = True
            if "_connection" in vars(self):
                self._connection.close()
            if not self._is_reserved:
                self.reserve.balance(0)  # or whatever is filling the disk would take it

    def _empty_log(self) -> bool:
        """Returns whether it did. Another process may be reading from the log."""
        return self._has_room_for_log() and not self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def _make_room(self) -> None:
        """See to it that a small transaction can be written: into a log that starts over, or out of the reserve."""
        if self.reserve.free() >= reserve.SIZE + reserve.HEADROOM:
            if not self._is_reserved:
                self.reserve.balance(reserve.HEADROOM)
            self._is_reserved = True
            return
        self._is_reserved = False
        self._connection.execute("PRAGMA secure_delete = FAST")  # some builds write zeros over all that is deleted
        self.reserve.balance(reserve.HEADROOM)
        if self._checkpoint():
            self.reserve.balance(max(reserve.HEADROOM - _file_size(f"{self.path}-wal"), _SMALL_FILES))

    def _back_new_pages(self, pages: int) -> None:
        """Move new pages from the log to the file. If the disk filled up first, the log could never start over."""
        if pages != self._pages and pages * _PAGE - _file_size(self.path) > _MOST_IN_LOG:
            self._checkpoint()
        self._pages = pages

    def _checkpoint(self) -> bool:
        """Copy the log into the file, without waiting for anyone. Returns whether all of it was copied."""
        with contextlib.suppress(sqlite3.OperationalError):
            if self._has_room_for_log():
                is_busy, pages, copied = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                return not is_busy and pages == copied
        return False

    def _has_room_for_log(self) -> bool:
        """A copy that fails half way would use up the last free space for nothing."""
        pages: int = self._connection.execute("PRAGMA page_count").fetchone()[0]
        return pages * _PAGE - _file_size(self.path) <= self.reserve.free()

    def _is_full(self, error: sqlite3.Error) -> bool:
        name = getattr(error, "sqlite_errorname", "")
        return name == "SQLITE_FULL" or (name.startswith("SQLITE_IOERR") and self.reserve.free() < _NEARLY_FULL)

    def _explained(self, error: sqlite3.Error) -> StoreError:
        if self._is_full(error):
            return DiskFullError(f"the disk of {self.directory} is full")
        advice = "; move it away to start a new history" if is_corruption(error) else ""
        return StoreError(f"{self.path}: {error}{advice}")


def _file_size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def as_list(stored: str) -> list[str]:
    """Decode a column that holds a JSON array. Most are empty, which spares a hook the import of `json`."""
    if stored == "[]":
        return []
    import json

    return list(json.loads(stored))
