"""The summaries and the index that keep the pages quick in a long history. Work is counted in SQLite's steps."""

import contextlib
import importlib
import random
import sqlite3
import urllib.parse
from pathlib import Path

import pytest

from cortex.history import turn_search
from cortex.history.net_changes import PathPattern
from cortex.history.turn_search import MOST_MISSES, TurnFilter, find, find_page
from cortex.store.database import Database
from cortex.store.journal import Entry, Journal, TurnEnd
from cortex.store.observations import Observations
from cortex.web import reflexes, review, sessions, turns
from cortex.web.state import Project
from support import CHECKOUT


@pytest.fixture
def database(root):
    with contextlib.closing(Database(str(root))) as opened:
        yield opened


def add(database, *programs, changed=()):
    journal = Journal(database)
    with database.transaction():
        for program in programs:
            journal.finish(journal.begin("s", program), TurnEnd("ok", 0, "", list(changed)))


def numbers(page):
    return [turn.turn for turn in page.turns]


def test_no_page_does_more_work_in_a_longer_history(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    benchmark, connect, steps = importlib.import_module("benchmarks.pages"), sqlite3.connect, []

    def counting(*args, **options):
        connection = connect(*args, **options)
        connection.set_progress_handler(lambda: steps.append(1), 10)
        return connection

    def work(project, address):
        path, _, query = address.partition("?")
        values = {name: int(text) if text.isdigit() else text for name, text in urllib.parse.parse_qsl(query)}
        show = {
            "/turns": lambda: turns.list_turns(project, **values),
            "/turns/3": lambda: review.show_turn(project, 3),
            "/session": lambda: sessions.show_session(project, (values["id"],)),
            "/reflexes": lambda: reflexes.show_reflexes(project, **values),
        }[path]
        show()
        steps.clear()
        page = show().body.decode()
        assert "Searched back" not in page and "Nothing was searched" not in page, address
        return len(steps), page.count('id="turn-')

    found = []
    monkeypatch.setattr(turn_search, "_INDEXING_SECONDS", 600)
    monkeypatch.setattr(sqlite3, "connect", counting)
    for size in (500, 4000):
        (root := tmp_path / str(size)).mkdir()
        benchmark.fill(root, size)
        # The list of sessions stops counting a session's turns at a number above the smaller size.
        addresses = [one for row in benchmark.pages(size).values() for one in row if one != "/sessions"]
        found.append({address: work(Project("key", str(root), {}), address) for address in addresses})
    for (few, few_rows), (address, (many, many_rows)) in zip(found[0].values(), found[1].items(), strict=True):
        assert many <= 2 * few and many_rows == few_rows, address
    for often, oldest, *never in list(benchmark.FILTERS.values())[:5]:
        shown = [found[1][f"/turns?{query}"][1] for query in (often, oldest, never[0])]
        assert shown in ([50, 1, 0], [50, 2, 0]), often  # the oldest turn's undo changed its file too


def test_the_index_finds_all_that_reading_every_turn_does(root, database):
    pick, journal = random.Random(1), Journal(database)

    def text(longest):
        return "".join(pick.choices("aAb/._ %\"'*é\u0301ß\n\0日\udcff", k=pick.randint(1, longest)))

    def name():
        return "/".join(pick.choices(["a", "B", "ab.c", "[a]", "é", "\udcff"], k=pick.randint(1, 3)))

    matches = 0
    for _ in range(6):
        for _ in range(20):
            add(database, text(30), changed=[name()])
        for turn in pick.sample(range(1, journal.count()), 5):  # a late result of a harness's tool
            journal.record(turn, [Entry(0, "shell", text(30))])
            journal.set_changed(pick.randint(1, turn), [name(), name()])
        globs = [name(), f"*{name()}", f"**/{name()}", f"{name()}/**/?", f"{name()}*", "a\\b*", "[[]a]"]
        paths = [TurnFilter(paths=[PathPattern(glob, str(root))]) for glob in globs]
        for wanted in [*(TurnFilter(text(4)) for _ in range(30)), *paths]:
            expected = find(database, wanted, 500)
            assert find_page(database, wanted, 500).turns == expected, wanted
            matches += len(expected)
    assert matches > 1000


def test_without_an_index_a_search_says_how_far_it_looked_and_goes_on(database):
    Path(database.directory, "search.db").mkdir()
    add(database, "needle", *["hay"] * (MOST_MISSES + 9))
    first = find_page(database, TurnFilter("needle"), 50)
    assert first == ([], 11, True)
    assert (numbers(rest := find_page(database, TurnFilter("needle"), 50, first.next)), rest.next) == ([1], None)


def test_an_index_that_is_damaged_newer_or_of_another_history_does_no_harm(database):
    def found(text):
        return numbers(find_page(database, TurnFilter(text), 50))

    index = Path(database.directory, "search.db")
    add(database, "one", "two", "three")
    assert found("one") == [1]
    database.execute("DELETE FROM turns")
    database.execute("DELETE FROM sqlite_sequence WHERE name = 'turns'")
    add(database, "two", "one", "three")
    assert found("one") == [2]
    index.write_text("no longer SQLite" * 100)
    assert found("one") == found("one") == [2] and index.read_bytes().startswith(b"SQLite")
    with contextlib.closing(sqlite3.connect(index)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = index.read_bytes()
    assert found("one") == [2] and index.read_bytes() == before


def test_the_index_shrinks_after_pruning(database):
    add(database, *(random.Random(number).randbytes(200).hex() for number in range(600)), "last")
    find_page(database, TurnFilter("last"), 50)
    size = (index := Path(database.directory, "search.db")).stat().st_size
    database.execute("DELETE FROM turns WHERE id < 590")
    assert numbers(find_page(database, TurnFilter("last"), 50)) == [601] and index.stat().st_size < size / 2


def test_sessions_with_one_record_come_last(root, database):
    observations = Observations(database)
    for name in "abacb":
        observations.add(name, 1, [b""], b"")
    assert observations.sessions(5) == ["b", "a", "c"] and [row.id for row in observations.newest(5, "a")] == [1, 3]
    database.execute("DELETE FROM observations WHERE id IN (4, 5)")
    assert observations.sessions(5) == ["a", "b"]
