"""Open a project's database, bring it to the current format, and share it between threads."""

import contextlib
import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from cortex.config.paths import project_directory
from cortex.store.schema import MIGRATIONS
from cortex.types import CortexError


class StoreError(CortexError):
    """The database cannot be read or written: it is damaged, locked for too long, or on a full disk."""


class Database:
    def __init__(self, root: str) -> None:
        self.directory = project_directory(root)
        self.path = os.path.join(self.directory, "history.db")
        self._lock = threading.RLock()
        try:
            os.makedirs(self.directory, mode=0o700, exist_ok=True)
            self._connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"{self.path} cannot be opened: {error}. CORTEX_HOME moves Cortex's data") from None
        try:
            self._prepare()
        except BaseException:
            self._connection.close()
            raise

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        with self._lock:
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._explained(error) from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing. An inner one joins the outer."""
        with self._lock:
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
        with self._lock:
            self._connection.close()

    def _prepare(self) -> None:
        if self._version() < len(MIGRATIONS):
            # SQLite does not wait for the lock that a change of journal mode needs, so openers queue up here.
            with open(os.path.join(self.directory, "history.lock"), "wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self.execute("PRAGMA journal_mode = WAL")
                with self.transaction() as connection:
                    for step in MIGRATIONS[self._version() :]:
                        for statement in step:
                            connection.execute(statement)
                    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute(f"PRAGMA journal_size_limit = {16 << 20}")

    def _version(self) -> int:
        version: int = self.execute("PRAGMA user_version")[0][0]
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.path} was written by a newer Cortex (format {version}); upgrade to use it")
        return version

    def _explained(self, error: sqlite3.Error) -> StoreError:
        is_damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        advice = "; move it away to start a new history" if is_damaged else ""
        with contextlib.suppress(OSError):
            advice += "; its disk is full" * ((disk := os.statvfs(self.directory)).f_bavail * disk.f_frsize < 1 << 17)
        return StoreError(f"{self.path}: {error}{advice}")


def as_list(stored: str) -> list[str]:
    """A JSON array. Most are empty, and a hook is quicker without `json`."""
    if stored == "[]":
        return []
    import json

    return list(json.loads(stored))


def storable(text: str) -> str:
    """SQLite takes only valid text, and a file name or a program need not be that."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
