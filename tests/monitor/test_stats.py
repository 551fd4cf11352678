"""The running totals of `cortex stats` equal a count of every row."""

import contextlib
import sqlite3
from collections import Counter

from cortex import Session
from cortex.config.settings import Monitor
from cortex.feedback import traces
from cortex.store.database import Database, apply_migrations
from cortex.store.journal import Entry, Journal
from cortex.store.schema import MIGRATIONS
from support import cortex


def checked_stats(root):
    with contextlib.closing(Database(str(root))) as database:
        found = traces.gather(database, str(root), Monitor())
        turns = database.execute("SELECT status, text, handled, printed FROM turns")
        operations = database.execute("SELECT kind, action FROM operations")
        actions = [record.action for _, record in traces.all_records(database) if record.action != "none"]
    assert found.turns == Counter(turn[0] for turn in turns)
    assert found.operations == Counter(kind for kind, _ in operations)
    assert found.verdicts == Counter(action for _, action in operations)
    assert list(found.interventions.items()) == list(Counter(actions).items())
    assert found.bytes_shown == sum(len(turn[1].encode()) for turn in turns)
    assert found.bytes_kept_out == sum(max(max(sizes) - len(text.encode()), 0) for _, text, *sizes in turns)
    return found


def work(root):
    with Session(root) as session:
        session.run("write('a.txt', 'é' * 5000); print(read('a.txt')[:9], 'stop nudge')")
        session.undo()
        session.run("sh('git push --force')")
        for _ in range(9):
            session.run("sh('cat stop', check=True)")


def test_the_totals_follow_turns_rewritten_operations_and_pruning(root, monkeypatch):
    work(root)
    found = checked_stats(root)
    assert found.interventions and found.bytes_kept_out and len(found.verdicts) > 1 and len(found.turns) > 1
    with contextlib.closing(Database(str(root))) as database:
        journal, entry = Journal(database), Entry(0, "shell", "ls", "ask")
        journal.record(1, [entry])
        entry.action = "modify"
        journal.record(1, [entry])
    assert checked_stats(root).verdicts["modify"] == 1
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "0.000000001")
    assert cortex(root, "gc").returncode == 0
    assert sum(checked_stats(root).turns.values()) < sum(found.turns.values())


def test_a_migrated_database_gives_the_same_figures(root, tmp_path):
    work(root)
    before = checked_stats(root)
    with contextlib.closing(Database(str(root))) as database:
        path = database.path
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db", isolation_level=None)) as old:
        apply_migrations(old, MIGRATIONS[:1])
        old.execute("PRAGMA user_version = 1")
        old.execute("ATTACH ? AS new", (path,))
        for table in ("turns", "operations", "observations"):
            columns = ", ".join(row[1] for row in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        old.execute("INSERT INTO main.counters SELECT * FROM new.counters WHERE name != 'listed'")
    (tmp_path / "old.db").replace(path)
    assert checked_stats(root) == before
