"""The fabric's file: open it, share it between threads, and set it aside if it is damaged."""

import contextlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from cortex.fabric import schema
from cortex.types import CortexError
from cortex.util.locks import locking
from cortex_prompts import say

T = TypeVar("T")


class FabricError(CortexError):
    """The store cannot be used: it is closed, locked for too long, on a full disk, or not a fabric that we know."""


class Database:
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
        if application != schema.APPLICATION:
            is_empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchall()
            if version or not (is_empty or schema.columns(connection).issuperset(schema.ORIGINAL)):
                raise FabricError(f"{self.path} is a database of something else, not a fabric")
        if version > len(schema.MIGRATIONS):
            raise FabricError(f"{self.path} was written by a newer Cortex (format {version}); upgrade to use it")
        if version < len(schema.MIGRATIONS):
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                for step in schema.MIGRATIONS[version:]:
                    step(connection)
                connection.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")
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
        self._on_notice(say("fabric.damaged", why=why, path=aside))

    @contextlib.contextmanager
    def _turnstile(self) -> Iterator[None]:
        """SQLite waits neither for a change of journal mode nor for a rename, so openers queue on the folder."""
        if self.path == ":memory:":
            yield
            return
        os.makedirs(folder := os.path.dirname(self.path), mode=0o700, exist_ok=True)
        descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + self._timeout
        try:
            with locking(descriptor, lambda: time.monotonic() > deadline) as taken:
                if not taken:
                    raise FabricError(f"{self.path}: another process keeps its folder locked")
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
