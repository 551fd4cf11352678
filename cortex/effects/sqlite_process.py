"""Open a user's SQLite file. This runs in helper processes, and `sqlite_files` is the host's side.

Every request is first tried by `read`, on a read-only connection, where SQLite itself refuses a statement that writes.
Only then is the request judged as a write, and given to `write` in a process that has the right.

SQLite makes two files beside a WAL database even to read it. So `read` opens one according to what is there:

    Beside the file     Opened with                                  Kept consistent by
    a log and an index  `readonly_shm`                               SQLite's locks
    only a log          no locks, and an index in memory             reading again if the files changed meanwhile
    no log              `immutable`                                  the same
"""

import contextlib
import errno
import os
import re
import select
import sqlite3
import stat
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from cortex.data.sql import NeedsWriting, Request, Rows, Script
from cortex.util.paths import failure
from cortex_prompts import render

_LOCK_SECONDS = 1.5
_ATTEMPTS = 5
_MAGIC = b"SQLite format 3\0"
_LOG_HEADER = 32  # bytes
_LOCKED, _SHARED = "mode=ro", "mode=ro&readonly_shm=1"
_PRIVATE, _IMMUTABLE = "mode=ro&vfs=unix-none", "mode=ro&immutable=1"
_STEPS_BETWEEN_CHECKS = 20_000


def read(*fields: Any) -> Rows | None:
    """The rows for the fields of a `Request`, or None if it has to write."""
    request = Request(*fields)
    with _explained(request), contextlib.suppress(NeedsWriting):
        if not os.path.lexists(request.path):
            _require_creation(request)
            return None
        for _ in range(_ATTEMPTS):
            before, options = _stamps(request.path), _options(request)
            try:
                rows = _read(request, options)
            except sqlite3.DatabaseError as error:
                if _code(error) == sqlite3.SQLITE_READONLY_ROLLBACK:
                    _read(request, _IMMUTABLE)  # a write may go ahead, since it recovers the file
                if _code(error) == sqlite3.SQLITE_BUSY or _stamps(request.path) == before:
                    raise
            else:
                if options in (_LOCKED, _SHARED) or _stamps(request.path) == before:
                    return rows
        raise TimeoutError(render("data.locked", name=request.name))
    return None


def write(*fields: Any) -> Rows:
    """Run and commit a request. If the host shuts its end of standard input meanwhile, it is rolled back."""
    request = Request(*fields)
    with _explained(request), _connected(request, "mode=rwc") as connection:
        connection.execute("PRAGMA cache_spill = OFF")  # killed before the commit, it then leaves the file as it was
        connection.set_progress_handler(lambda: bool(select.select([0], [], [], 0)[0]), _STEPS_BETWEEN_CHECKS)
        rows = Script(connection, request, may_write=True).run()
        with contextlib.suppress(sqlite3.OperationalError):  # so that the file itself has the change, if it can
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return rows


def _read(request: Request, options: str) -> Rows:
    with _connected(request, options) as connection:
        connection.execute("PRAGMA temp_store = MEMORY")
        rows = Script(connection, request, may_write=False).run()
    # An immutable connection does not know that the file is in WAL mode.
    is_misreported = options == _IMMUTABLE and rows == [{"journal_mode": "delete"}]
    return [{"journal_mode": "wal"}] if is_misreported else rows


def _require_creation(request: Request) -> None:
    """Raise FileNotFoundError, unless the statements would leave something in a new database."""
    with _connected(request, "mode=memory") as connection:
        try:
            Script(connection, request, may_write=True).run()
        except ValueError as error:
            if not re.search("no such (table|view|index)", str(error)) or _has_schema(connection):
                raise
        if not _has_schema(connection):
            raise failure(errno.ENOENT)


def _has_schema(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])


def _options(request: Request) -> str:
    """How to open the file for reading; see the table above."""
    mode = os.lstat(request.path).st_mode
    if not stat.S_ISREG(mode):
        raise failure(errno.EISDIR) if stat.S_ISDIR(mode) else failure(errno.EINVAL, render("effects.not_a_file"))
    with open(request.path, "rb") as file:
        header = file.read(20)
    if header and not header.startswith(_MAGIC):
        raise ValueError(render("data.not_a_database", name=request.name))
    log = request.path + "-wal"
    has_log = os.path.isfile(log)
    if not header:
        return _IMMUTABLE if has_log else _LOCKED  # SQLite would delete the log of an empty file
    if has_log and os.path.isfile(request.path + "-shm"):
        return _SHARED
    if has_log and os.path.getsize(log) > _LOG_HEADER:
        return _PRIVATE
    return _IMMUTABLE if header[19:] == b"\2" else _LOCKED


def _stamps(path: str) -> list[object]:
    stamps: list[object] = []
    for name in (path, path + "-wal"):
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(name)
            stamps.append((found.st_ino, found.st_size, found.st_mtime_ns))
    return stamps


@contextlib.contextmanager
def _connected(request: Request, options: str) -> Iterator[sqlite3.Connection]:
    if os.path.realpath(request.path) != request.path:  # it has become a link since it was judged
        raise failure(errno.ELOOP)
    uri = f"file://{quote(os.fsencode(request.path))}?{options}"
    # Without a cache of statements, the authorizer sees each one every time.
    connection = sqlite3.connect(uri, _LOCK_SECONDS, isolation_level=None, cached_statements=0, uri=True)
    with contextlib.closing(connection):
        connection.text_factory = lambda data: data.decode("utf-8", "surrogateescape")
        if options == _PRIVATE:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute(f"PRAGMA hard_heap_limit = {request.max_memory}")
        yield connection


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0)


@contextlib.contextmanager
def _explained(request: Request) -> Iterator[None]:
    """Turn SQLite's errors into built-in ones that name the file."""
    name = request.name
    try:
        yield
    except MemoryError:
        raise ValueError(render("data.sql_memory", name=name, limit=request.max_memory >> 20)) from None
    except sqlite3.Error as error:
        kind = _code(error) & 0xFF
        if _code(error) == sqlite3.SQLITE_READONLY_ROLLBACK:
            raise ValueError(render("data.hot_journal", name=name)) from None
        if kind == sqlite3.SQLITE_BUSY:
            raise TimeoutError(render("data.locked", name=name)) from None
        if kind == sqlite3.SQLITE_NOTADB:
            raise ValueError(render("data.not_a_database", name=name)) from None
        if kind in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise failure(errno.EACCES, str(error)) from None
        raise ValueError(f"{name}: {error}") from None
