"""`fs.query`: the SQL layer directly, and the gate, undo and limits in real turns."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest

from cortex import Session
from cortex.effects import sqlite_process
from cortex.session.services import TurnRequest
from support import tree_of, value

SCHEMA = """
CREATE TABLE orders(id INTEGER PRIMARY KEY, total REAL CHECK (total >= 0));
CREATE TABLE items(id INTEGER PRIMARY KEY, orders_id REFERENCES orders ON DELETE CASCADE);
INSERT INTO orders VALUES (1, 5), (2, 20);
INSERT INTO items VALUES (7, 1);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def make(path, mode="delete"):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {mode}; {SCHEMA}")
    return path


@contextlib.contextmanager
def held(path, sql):
    """Another process has run this SQL, and keeps the database open."""
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", code, path, sql], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


def request(path, sql, parameters=()):
    # No limit on memory, since SQLite would keep it for the rest of this process.
    return str(path), path.name, sql, parameters if isinstance(parameters, dict) else list(parameters), 50, 10_000, 0


def read(path, sql, parameters=()):
    return sqlite_process.read(*request(path, sql, parameters))


def write(path, sql, parameters=()):
    assert read(path, sql, parameters) is None
    return sqlite_process.write(*request(path, sql, parameters))


def totals(path):
    return [row["total"] for row in read(path, "SELECT total FROM orders")]


@pytest.fixture
def shop(root):
    return make(root / "shop.db")


def test_values_and_parameters(shop):
    assert read(shop, "SELECT * FROM orders WHERE total > ?", [10]) == [{"id": 2, "total": 20}]
    assert read(shop, "SELECT :b AS b, NULL AS n; -- why", {"b": b"\0\xff"}) == [{"b": b"\0\xff", "n": None}]
    assert read(shop, "SELECT CAST(x'636166e9' AS TEXT) AS t") == [{"t": "caf\udce9"}]
    assert read(shop, "SELECT o.id, i.id, 0 AS id_2 FROM orders o JOIN items i ON o.id = orders_id") == [
        {"id": 1, "id_3": 7, "id_2": 0}
    ]
    assert read(shop, "SELECT ?, '?;'; /* ; */ SELECT ? AS last;;", [1, 2]) == [{"last": 2}]


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN QUERY PLAN DELETE FROM orders WHERE id = 1",
        "SELECT 'DROP TABLE orders'",
        "PRAGMA table_info(orders)",
        "SELECT * FROM pragma_table_info('orders'), json_each('[1]')",
        "CREATE TEMP TABLE t AS SELECT * FROM orders; SELECT * FROM t",
        "BEGIN; SELECT 1; COMMIT",
    ],
)
def test_what_only_looks_like_a_write_is_a_read(shop, sql):
    assert read(shop, sql)


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize(
    "sql",
    [
        "/* SELECT */ WITH x AS (SELECT 1) DELETE FROM orders WHERE id IN x",
        "SELECT 1; REPLACE INTO orders VALUES (1, 1)",
        "PRAGMA user_version = 3",
        "PRAGMA journal_mode = wal",
        "VACUUM",
        "ANALYZE",
    ],
)
def test_a_write_is_recognised_and_not_made_by_a_read(root, mode, sql):
    path = make(root / "a.db", mode)
    before = tree_of(root)
    assert read(path, sql) is None
    assert tree_of(root) == before
    write(path, sql)


def test_a_read_of_a_wal_database_changes_and_creates_nothing(root, tmp_path):
    path = make(root / "a #?%.db", "wal")
    before = tree_of(root)
    assert (totals(path), read(path, "PRAGMA journal_mode")) == ([5, 20], [{"journal_mode": "wal"}])
    assert tree_of(root) == before

    def check():
        before = tree_of(root)
        assert totals(path) == [5, 20, 30]
        assert read(path, "DELETE FROM orders WHERE id = 1") is None
        assert tree_of(root) == before

    with held(path, "INSERT INTO orders VALUES (3, 30); BEGIN; INSERT INTO orders VALUES (4, 40)"):
        check()
    check()  # its owner was killed
    path.with_name(path.name + "-shm").unlink()
    check()


def test_several_statements_are_all_or_none(shop):
    for sql in (
        "UPDATE orders SET total = 1 WHERE id = 1; INSERT INTO orders VALUES (3, -1)",
        "BEGIN; UPDATE orders SET total = 1 WHERE id = 1; COMMIT; SELECT nonsense",
        "BEGIN; UPDATE orders SET total = 1 WHERE id = 1",
        "INSERT OR FAIL INTO orders VALUES (3, 3), (4, -1)",
        f"{ENDLESS} INSERT INTO orders SELECT i + 2, 1 FROM n LIMIT 51 RETURNING id",
    ):
        with pytest.raises(ValueError):
            write(shop, sql)
        assert totals(shop) == [5, 20], sql
    assert write(shop, "BEGIN; DELETE FROM orders; SELECT count(*) AS n FROM orders; ROLLBACK") == [{"n": 0}]
    assert totals(shop) == [5, 20]


def test_triggers_returning_and_statements_that_need_no_transaction(shop):
    script = """
        PRAGMA foreign_keys = ON;
        CREATE TRIGGER t AFTER DELETE ON orders BEGIN UPDATE orders SET total = 0; SELECT ';'; END;
        DELETE FROM orders WHERE id = ? RETURNING total;
        VACUUM;
    """
    assert write(shop, script, [1]) == [{"total": 5}]
    assert (totals(shop), read(shop, "SELECT * FROM items")) == ([0], [])


@pytest.mark.parametrize("start", ["", "INSERT INTO orders VALUES (3, 3); "])
@pytest.mark.parametrize(
    "sql",
    [
        "ATTACH '{0}' AS other",
        "ATTACH '{0}' || '' AS other",
        "VACUUM INTO '{0}'",
        "SELECT load_extension('{0}')",
        "PRAGMA temp_store_directory = '{0.parent}'",
    ],
)
def test_no_other_file_is_reached(shop, root, start, sql):
    before, sql = tree_of(root), start + sql.format(root / "other.db")
    with pytest.raises(ValueError, match=r"refused|does not allow"):
        (write if start else read)(shop, sql)
    assert tree_of(root) == before


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM order_", r"shop.db: no such table: order_. Tables: items, orders\.$"),
        ("SELECT price FROM orders", r"no such column: price. Columns: orders\(id, total\)\.$"),
        ("INSERT INTO orders(price) VALUES (1)", r"Columns: orders\(id, total\)"),
        ("SELEKT 1", "syntax error"),
        (".tables", "sqlite_master"),
        ("SELECT ?", "bindings"),
        (f"{ENDLESS} SELECT i FROM n", "more than 50 rows"),
        ("SELECT zeroblob(20000)", "larger than"),
    ],
)
def test_errors_name_the_cause(shop, sql, message):
    with pytest.raises(ValueError, match=message):
        read(shop, sql)


def test_files_that_cannot_be_queried(shop, root, monkeypatch):
    (root / "a.txt").write_text("text")
    with pytest.raises(ValueError, match=r"a\.txt is not a SQLite database"):
        read(root / "a.txt", "CREATE TABLE t(a)")
    with pytest.raises(IsADirectoryError):
        read(root, "SELECT 1")
    for sql in ("SELECT 1", "INSERT INTO t VALUES (1)", "DROP TABLE IF EXISTS t"):
        with pytest.raises(FileNotFoundError):
            read(root / "missing.db", sql)
    monkeypatch.setattr(sqlite_process, "_LOCK_SECONDS", 0.01)
    with held(shop, "BEGIN EXCLUSIVE"), pytest.raises(TimeoutError, match="locked"):
        totals(shop)


def test_an_interrupted_write_is_recovered_only_by_a_write(shop):
    with held(shop, f"PRAGMA cache_size = 1; BEGIN; {ENDLESS} INSERT INTO orders SELECT i + 2, 1 FROM n LIMIT 9000"):
        pass
    with pytest.raises(ValueError, match="interrupted"):
        totals(shop)
    write(shop, "VACUUM")
    assert totals(shop) == [5, 20]


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_write_is_undone_byte_for_byte(session, root, mode):
    path = make(root / "shop.db", mode)
    with held(path, "INSERT INTO orders VALUES (3, 30)"):
        pass  # in WAL mode, this leaves the row in the log alone
    before = tree_of(root)
    insert = "fs.query('shop.db', 'INSERT INTO orders VALUES (?, ?) RETURNING id', (4, True))"
    assert value(session, insert) == [{"id": 4}]
    assert totals(path) == [5, 20, 30, 1]
    session.undo()
    assert tree_of(root) == before
    assert not session.run(f"{insert}; fs.query('new/a.db', 'CREATE TABLE t(a)'); 1 / 0", atomic=True).ok
    assert "ZeroDivisionError" in session.run(f"with transaction():\n    {insert}\n    1 / 0").text
    assert tree_of(root) == before


def test_sql_is_judged_as_the_sqlite3_command_is(root, shop, outside, home):
    asked = []
    shutil.copy(shop, root / ".env")
    make(outside / "a.db")
    with Session(root, approve=lambda request: bool(asked.append(request))) as session:
        for sql in ("DROP TABLE items", "SELECT 1; delete from orders", "-- all\nUPDATE orders SET total = 0"):
            assert session.run(f"fs.query('shop.db', {sql!r})").status == "denied"
            assert (asked[-1].rule, sql in asked.pop().description) == ("protect-databases", True)
        assert session.run("fs.query('shop.db', 'DELETE FROM orders WHERE id = 2')").ok
        assert not asked
        history = next((home / "cortex").rglob("history.db"))
        for path, sql in ((".env", "SELECT 1"), (history, "SELECT 1"), (outside / "a.db", "CREATE TABLE t(a)")):
            assert session.run(f"fs.query({str(path)!r}, {sql!r})").status == "denied"
        assert value(session, f"len(fs.query({str(outside / 'a.db')!r}, 'SELECT * FROM orders'))") == 2
    assert totals(shop) == [5]


def test_read_only_mode_allows_only_reads(session, root):
    make(root / "a.db", "wal")
    before = tree_of(root)
    statuses = [
        session._runner.run(TurnRequest(f"fs.query('a.db', {sql!r})", None, False, {}, read_only=True)).status
        for sql in ("SELECT * FROM orders ORDER BY total", "INSERT INTO orders VALUES (3, 3)")
    ]
    assert (statuses, tree_of(root)) == (["ok", "denied"], before)


def test_an_endless_statement_ends_with_the_turn(session, root, shop):
    before = tree_of(root)
    for start in ("", "DELETE FROM orders WHERE id = 1;"):
        result = session.run(f"fs.query('shop.db', '{start} {ENDLESS} SELECT max(i) FROM n')", timeout=0.7)
        assert result.status == "timeout"
    assert tree_of(root) == before
    assert (
        "caf" in session.run("""print(*fs.query('shop.db', "SELECT CAST(x'636166e9' AS TEXT) t")[0].values())""").text
    )
