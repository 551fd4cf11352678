"""Finds the served rows of a trigger: by a query at first, and in a copy in memory once lookups are frequent.

Most of a query's time goes to the locks that begin and end its transaction. The copy needs none, and is still never out
of date. Every commit, by any process, rewrites the header of SQLite's index of the log (the `-shm` file, described at
https://sqlite.org/walformat.html) before it returns, and each lookup reads that header. If it differs:

- after a commit by another connection, which `PRAGMA data_version` tells, the copy is dropped;
- after this connection's own, only the rows that it wrote are read again. Temporary SQL triggers note them.
"""

import contextlib
import os
import sqlite3
from collections.abc import Sequence

Row = tuple[bytes, str, float, int, float]  # trigger_hash, response, strength, hardened, last_used

_FROM = "FROM reflexes INDEXED BY served WHERE strength >= 0.8 AND hits + misses >= 5 AND misses_in_a_row < 2"
_ALL = f"SELECT trigger_hash, response, strength, hardened, last_used {_FROM}"
_ONE = f"SELECT NULL, response, strength, hardened, last_used {_FROM} AND trigger_hash = ?"
_NOTED = {
    "INSERT": "written(new.trigger_hash)",
    "UPDATE": "written(old.trigger_hash), written(new.trigger_hash)",
    "DELETE": "written(old.trigger_hash)",
}
_HEADER = 48  # bytes
_LEAST_LOOKUPS = 64  # before a copy is considered, so that a hook never makes one
# A copy is made after one lookup for so many rows, with no write by others in that time. Once such a write has cost us
# a copy, the next one waits until the queries have taken about as long as copying does.
_ROWS_PER_LOOKUP, _ROWS_PER_LOOKUP_LATER = 32, 4
_MAX_BYTES, _BYTES_PER_ROW = 64 << 20, 350
_MOST_WRITTEN = 1000  # triggers that are read again one by one


class ServedRows:
    """The served rows of one connection. Hold the connection's lock for every call. Methods raise sqlite3.Error."""

    def __init__(self, connection: sqlite3.Connection, path: str, inode: int | None) -> None:
        self._connection, self._cursor = connection, connection.cursor()
        self._path, self._inode = path, inode
        self._copy: dict[bytes, Sequence[Row]] | None = None
        self._index = -1  # the descriptor of the `-shm` file, which belongs to SQLite
        self._header = b""  # as it was before the copy was last brought up to date
        self._data_version: int | None = None
        self._written: set[bytes] = set()  # by this connection, since then
        self._has_triggers = False
        self._rows_per_lookup = _ROWS_PER_LOOKUP
        self._wait = self._lookups_left = _LEAST_LOOKUPS

    def of(self, trigger: bytes) -> Sequence[Row]:
        """The rows that are served for a trigger, before any decay. Their first column is of no use."""
        if (copy := self._copy) is None:
            self._lookups_left -= 1
            if self._lookups_left < 0:
                self._consider_copying()
        elif (os.pread(self._index, _HEADER, 0) == self._header and not self._written) or self._catch_up(copy):
            return copy.get(trigger, ())
        return self._cursor.execute(_ONE, (trigger,)).fetchall()

    def drop(self) -> None:
        """Give back the copy's memory. Call it before closing the connection, which closes the `-shm` file."""
        self._copy, self._lookups_left = None, self._wait
        self._written.clear()

    def _catch_up(self, copy: dict[bytes, Sequence[Row]]) -> bool:
        """Returns whether the copy is now up to date."""
        if self._connection.in_transaction:  # what it has written may yet be rolled back
            return False
        header = os.pread(self._index, _HEADER, 0)
        if self._have_others_written() or len(self._written) > _MOST_WRITTEN:
            self._rows_per_lookup = _ROWS_PER_LOOKUP_LATER
            self.drop()
            return False
        for trigger in self._written:
            if rows := self._cursor.execute(_ONE, (trigger,)).fetchall():
                copy[trigger] = rows
            else:
                copy.pop(trigger, None)
        self._written.clear()
        self._header = header
        return True

    def _have_others_written(self) -> bool:
        """Since the last call. The first call says yes."""
        before, self._data_version = self._data_version, self._cursor.execute("PRAGMA data_version").fetchall()[0][0]
        return bool(self._data_version != before)

    def _consider_copying(self) -> None:
        self.drop()
        if self._connection.in_transaction or self._have_others_written():
            return
        waited, count = self._wait, self._cursor.execute("SELECT count(*) FROM reflexes").fetchall()[0][0]
        self._wait = max(count // self._rows_per_lookup, _LEAST_LOOKUPS)
        if waited < self._wait:
            self._lookups_left = self._wait - waited
        elif not self._make_copy():
            self._wait = self._lookups_left = 4 * max(count, waited)

    def _make_copy(self) -> bool:
        if self._index < 0:
            self._index = _descriptor_of_index(self._path, self._inode)
        size = f"SELECT total(length(response)) + {_BYTES_PER_ROW} * count(*) {_FROM}"
        if self._index < 0 or self._cursor.execute(size).fetchall()[0][0] > _MAX_BYTES:
            return False
        if not self._has_triggers:
            self._connection.create_function("written", 1, self._written.add)
            for event, calls in _NOTED.items():
                self._cursor.execute(
                    f"CREATE TEMP TRIGGER IF NOT EXISTS on_{event} AFTER {event} ON reflexes BEGIN SELECT {calls}; END"
                )
            self._has_triggers = True
        self._header = os.pread(self._index, _HEADER, 0)  # first, so that a commit in between shows as a change
        copy: dict[bytes, Sequence[Row]] = {}
        for row in self._cursor.execute(_ALL):
            copy[row[0]] = (*copy[row[0]], row) if row[0] in copy else (row,)
        self._copy = copy
        return True


def _descriptor_of_index(path: str, inode: int | None) -> int:
    """The descriptor by which SQLite has a database's `-shm` file open, or -1 unless that is certain.

    We must not open the file ourselves: closing any descriptor of it would drop all of this process's locks on it.
    SQLite has one for all the connections of a process, and keeps it until the last of them closes.
    """
    found = []
    with contextlib.suppress(OSError):
        wanted = os.stat(f"{path}-shm")
        if inode is None or os.stat(path).st_ino != inode:  # the database is in memory, or has been replaced
            return -1
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), wanted):
                    found.append(descriptor)
    return found[0] if len(found) == 1 else -1
