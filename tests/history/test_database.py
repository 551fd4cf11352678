"""Opening and migrating a SQLite file, which the project's database and the fabric share."""

import contextlib
import fcntl
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex.store.database import SqliteStore, StoreError

FIRST = ("CREATE TABLE t (a)", "INSERT INTO t VALUES ('first')")
SECOND = (lambda connection: connection.execute("INSERT INTO t VALUES ('second')"),)


def opened(path, *steps, timeout=30):
    """The version and the rows, after opening the file with these migrations."""

    class Store(SqliteStore):
        migrations, error = steps, StoreError

    with contextlib.closing(Store(str(path), timeout)._connect()) as connection:
        rows = [a for (a,) in connection.execute("SELECT a FROM t")]
        return connection.execute("PRAGMA user_version").fetchone()[0], rows


def test_each_migration_runs_once_however_many_open_the_file(tmp_path):
    path = tmp_path / "new" / "a.db"
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: opened(path, FIRST), range(8))) == [(1, ["first"])] * 8
        assert list(pool.map(lambda _: opened(path, FIRST, SECOND), range(8))) == [(2, ["first", "second"])] * 8
    with pytest.raises(StoreError, match=r"newer Cortex \(format 2\)"):
        opened(path, FIRST)


def test_a_failed_migration_changes_nothing(tmp_path):
    opened(tmp_path / "a.db", FIRST)
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        opened(tmp_path / "a.db", FIRST, SECOND, ("DROP TABLE missing",))
    assert opened(tmp_path / "a.db", FIRST) == (1, ["first"])


def test_only_a_migration_waits_for_the_directory_lock(tmp_path):
    opened(tmp_path / "a.db", FIRST)
    descriptor = os.open(tmp_path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        assert opened(tmp_path / "a.db", FIRST, timeout=0) == (1, ["first"])
        with pytest.raises(StoreError, match="keeps its directory locked"):
            opened(tmp_path / "a.db", FIRST, SECOND, timeout=0)
    finally:
        os.close(descriptor)
