"""Format 3 adds summaries of the journal. They must equal a count of the rows, in a history of any earlier format."""

import contextlib
import gzip
import time
from pathlib import Path

import pytest

from cortex import Session
from cortex.config.paths import project_directory
from cortex.history.turn_search import TurnFilter, find, find_page
from cortex.store.database import Database
from cortex.store.journal import Entry, Journal
from cortex.store.observations import Observations
from cortex.web.turn_rows import rows
from support import cortex, make_files

STORES = sorted(Path(__file__).parent.glob("v*/**/history.db.gz"))


@pytest.fixture(params=STORES, ids=lambda path: "-".join(path.relative_to(Path(__file__).parent).parts[:-1]))
def database(request, root, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "1000000")
    make_files(project_directory(str(root)), {"history.db": gzip.decompress(request.param.read_bytes())})
    with contextlib.closing(Database(str(root))) as opened:
        yield opened


def check_summaries(database):
    journal, run = Journal(database), database.execute
    rules = run("SELECT rules, count(*) FROM operations WHERE rules != '' GROUP BY rules")
    assert journal.rule_counts() == [(names.split(","), count) for names, count in rules]
    assert journal.verdict_counts() == dict(run("SELECT action, count(*) FROM operations GROUP BY action"))
    assert journal.count() == run("SELECT count(*) FROM turns")[0][0]
    sessions = run("SELECT session FROM observations GROUP BY session ORDER BY count(*) > 1 DESC, max(id) DESC")
    assert Observations(database).sessions(100) == [name for (name,) in sessions]
    for wanted in (TurnFilter("sh"), TurnFilter(rules=["late"]), TurnFilter(statuses=["undone", "tests-failed"])):
        assert find_page(database, wanted, 100).turns == find(database, wanted, 100)


def test_the_summaries_follow_every_way_of_writing(database, root, monkeypatch):
    assert database.execute("PRAGMA user_version") == [(3,)] and Journal(database).count()
    check_summaries(database)
    with Session(root) as session:
        session.run("sh('git push --force')")
    entries = [Entry(0, "shell", "a", "ask", "early"), Entry(0, "shell", "b", "deny", "early"), Entry(0, "read", "c")]
    for rules in ("early", "late", "", "early,late"):
        entries[0].rules = entries[2].rules = rules
        Journal(database).record(1, entries)  # REPLACE, after the first time
        check_summaries(database)
    for statement in (
        "INSERT INTO turns (session, started, host, code, status) VALUES ('new', 1, '', 'sh()', 'ok')",
        "INSERT INTO operations VALUES (NULL, 2, 0, 'shell', 'pytest', 'deny', 'late', '', '', 1, '')",
        "UPDATE operations SET rules = 'late' WHERE id % 2",
        "INSERT INTO observations (session, turn, at, data) SELECT 'new', turn, at, data FROM observations",
        "UPDATE observations SET session = 'moved' WHERE id % 3 = 0",
        "DELETE FROM observations WHERE id % 2",
    ):
        database.execute(statement)
        check_summaries(database)
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "1")
    database.execute("UPDATE turns SET started = ? - (id = 1) * 3 * 86400, boot = 'one', booted = 0", (time.time(),))
    assert cortex(root, "gc").returncode == 0 and not database.execute("SELECT 1 FROM turns WHERE id = 1")
    check_summaries(database)
    assert not database.execute("SELECT 1 FROM edits WHERE turn NOT IN (SELECT id FROM turns)")


@pytest.mark.parametrize("database", [path for path in STORES if "second" in path.parts], indirect=True)
def test_tests_that_failed_under_an_earlier_release_are_marked(database):
    (failed,) = find_page(database, TurnFilter(statuses=["tests-failed"]), 50).turns
    assert (failed.status, rows(database, [failed], str)[0].failed) == ("ok", ["tests"])
