"""Frequent lookups are answered from a copy in memory, which is never out of date."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys

import pytest

from cortex.config.settings import Settings
from cortex.fabric import Fabric, FabricError, served
from cortex.fabric.fabric import LazyFabric, table_of

DAY = 86_400


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "reflexes.db")


@pytest.fixture
def fabric(path):
    with Fabric(path) as opened:
        teach(opened, 0, ["old"])
        assert queries_after_many_lookups(opened) == 0
        yield opened


def teach(fabric, number, response):
    for _ in range(5):
        fabric.observe("R", {"n": number}, response)


def answer(fabric, number):
    hit = fabric.lookup("R", {"n": number})
    return hit and hit.response


def queries(fabric, *numbers):
    """How many statements it takes to look these up."""
    statements = []
    connection = table_of(fabric).database.run(lambda connection: connection)
    connection.set_trace_callback(statements.append)
    for number in numbers:
        answer(fabric, number)
    connection.set_trace_callback(None)
    return len(statements)


def queries_after_many_lookups(fabric):
    queries(fabric, *[-1] * 200)
    return queries(fabric, 0, 1)


def test_a_write_by_another_process_is_seen_by_the_next_lookup(fabric, path):
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None).executescript(sys.argv[2])"
    for statements, expected in [
        ("""UPDATE reflexes SET response = '"new"'""", "new"),
        ("""UPDATE reflexes SET response = '"newer"'; PRAGMA wal_checkpoint(TRUNCATE)""", "newer"),
        ("""UPDATE reflexes SET response = '"newest"'; PRAGMA wal_checkpoint(TRUNCATE)""", "newest"),
        ("DELETE FROM reflexes", None),
    ]:
        assert queries_after_many_lookups(fabric) == 0
        subprocess.run([sys.executable, "-I", "-c", code, path, statements], check=True)
        assert answer(fabric, 0) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_lookup_agrees_with_the_records_through_a_series_of_writes(path, seed, monkeypatch):
    monkeypatch.setattr(served, "_LEAST_LOOKUPS", 2)
    monkeypatch.setattr(served, "_MOST_WRITTEN", 2)
    rng, now = random.Random(seed), [1e9]
    with Fabric(path, clock=lambda: now[0]) as ours, Fabric(path, clock=lambda: now[0]) as theirs:
        for _ in range(100):
            for _ in range(rng.choice([0, 1, 1, 4])):
                writer, number = rng.choice([ours, ours, ours, theirs]), rng.randrange(4)
                if rng.random() < 0.5:
                    teach(writer, number, rng.choice("ab"))
                elif rng.random() < 0.7:
                    writer.observe("R", {"n": number}, rng.choice("ab"), success=False)
                else:
                    writer.forget(rng.choice([0, *(reflex.id for reflex in writer.reflexes())]))
            now[0] += rng.choice([0, 0, DAY])
            for number in range(4):
                hit = ours.lookup("R", {"n": number})
                strengths = [reflex.strength for reflex in theirs.reflexes("R", {"n": number}) if reflex.served]
                assert (hit and hit.strength) == max(strengths, default=None)


def test_its_own_write_keeps_the_copy(fabric):
    teach(fabric, 1, "new")
    assert answer(fabric, 1) == "new"
    assert queries(fabric, 0, 1, 2) == 0


def test_a_write_that_is_rolled_back_is_seen_only_inside_its_transaction(fabric):
    def work(_):
        teach(fabric, 1, "new")
        assert answer(fabric, 1) == "new"
        raise KeyError

    with pytest.raises(KeyError):
        table_of(fabric).database.run(work, write=True)
    assert answer(fabric, 1) is None


def test_changing_a_response_does_not_change_the_next_one(fabric):
    answer(fabric, 0).append("changed")
    assert answer(fabric, 0) == ["old"]


def test_a_closed_fabric_answers_nothing(fabric):
    fabric.close()
    with pytest.raises(FabricError, match="closed"):
        answer(fabric, 0)


def test_the_locks_of_sqlite_are_kept(fabric, path):
    with Fabric(path) as other:
        assert queries_after_many_lookups(other) == 0
    # Each process that uses the index holds a shared lock on this byte.
    code = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 128)"
    done = subprocess.run([sys.executable, "-I", "-c", code, f"{path}-shm"], capture_output=True)
    assert b"BlockingIOError" in done.stderr


@pytest.mark.parametrize("obstacle", ["too large", "in memory", "no log", "another descriptor"])
def test_without_a_copy_every_lookup_is_a_query(path, monkeypatch, obstacle):
    with contextlib.ExitStack() as stack:
        if obstacle == "no log":
            Fabric(path).close()
            stack.enter_context(contextlib.closing(sqlite3.connect(path))).execute("PRAGMA journal_mode = DELETE")
        fabric = stack.enter_context(Fabric(":memory:" if obstacle == "in memory" else path))
        teach(fabric, 0, "old")
        if obstacle == "too large":
            monkeypatch.setattr(served, "_MAX_BYTES", 100)
        elif obstacle == "another descriptor":
            stack.callback(os.close, os.open(f"{path}-shm", os.O_RDONLY))
        assert queries_after_many_lookups(fabric) == 2
        assert answer(fabric, 0) == "old"


def test_a_session_can_give_the_copy_back(root):
    with contextlib.closing(LazyFabric(str(root), Settings())) as lazy:
        teach(fabric := lazy.open(), 0, "old")
        assert queries_after_many_lookups(fabric) == 0
        lazy.release()
        assert answer(fabric, 0) == "old"
        assert queries(fabric, 0) == 1
        assert queries_after_many_lookups(fabric) == 0
