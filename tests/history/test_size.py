"""The history stays within `history.max_mb`, and a large file costs it little."""

import contextlib
import os
import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from cortex import CortexError, Session
from cortex.history.snapshots import Listing
from cortex.store.changes import Change, ChangeLog, Version
from cortex.store.chunks import digest_of
from cortex.store.contents import Contents, damaged, is_dropped_mark
from cortex.store.database import Database, StoreError
from hook_payloads import Harness
from support import cortex, eventually, make_files, value

MIB = 1 << 20
NOISE = random.Random(1).randbytes(6 * MIB)
LOG = b"".join(b"2026-01-01 INFO request %d took 5 ms\n" % number for number in range(150_000))


def on_disk(home):
    return sum(path.stat().st_size for path in (home / "cortex").rglob("*") if path.is_file())


@pytest.fixture
def database(root):
    with contextlib.closing(Database(str(root))) as opened:
        yield opened


@pytest.fixture
def add(database, tmp_path):
    def added(data):
        (tmp_path / "file").write_bytes(data)
        with (tmp_path / "file").open("rb") as file:
            return Contents(database).add_file(file)

    return added


def packs(home):
    return sorted(home.rglob("*.pack"))


@pytest.mark.parametrize("data", [NOISE, LOG, LOG.replace(b"\n", b",")], ids=["noise", "log", "one line"])
def test_a_change_to_a_large_file_stores_little(database, add, home, data):
    versions = [data, data + b"more", b"first" + data, data[: 2 * MIB] + data[2 * MIB + 999 :]]
    digests = [add(version) for version in versions]
    assert sum(pack.stat().st_size for pack in packs(home)) < len(data) + 1.5 * MIB
    assert digests == list(map(digest_of, versions))
    (contents := Contents(database)).keep_only({digests[3]})
    assert sum(pack.stat().st_size for pack in packs(home)) == len(versions[3])
    assert contents.read(digests[3]) == versions[3]
    assert contents.read(digests[3], 5) == data[:5]


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 9), lambda path: path.write_bytes(LOG)])
def test_a_damaged_chunk_is_found_and_repaired(database, add, home, damage):
    contents, digest = Contents(database), add(NOISE)
    damage(packs(home)[0])
    assert not contents.is_intact(digest)
    with pytest.raises(StoreError, match="damaged"):
        contents.read(digest)
    with contextlib.closing(sqlite3.connect(database.path)) as connection:
        assert list(damaged(connection, database.directory)) == [digest]
    contents.discard([digest])
    assert contents.read(add(NOISE)) == NOISE


def test_a_large_content_of_the_first_format_is_read_and_kept(database):
    contents, digest = Contents(database), digest_of(NOISE)
    make_files(database.directory, {f"contents/{digest.hex()}": NOISE})
    database.execute("INSERT INTO contents VALUES (?, ?, 2, x'')", (digest, len(NOISE)))
    contents.keep_only({digest})
    assert contents.is_intact(digest) and contents.read(digest) == NOISE


@pytest.mark.parametrize("size", [400_000, 1_300_000])
def test_a_large_file_loses_its_old_copies_and_no_turn_is_forgotten(root, home, database, monkeypatch, size):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "5")
    make_files(root, {"big": (original := NOISE[:size]), "small": "0"})
    with Session(root) as session:
        value(session, "write('early', '')")
        for number in range(1, 8_000_000 // size):
            value(session, f"sh('head -c {size} /dev/urandom > big; echo {number} > small{number}')")
            assert on_disk(home) <= 5 * MIB
        assert is_dropped_mark(ChangeLog(database).changes(2)[0].old.content, digest_of(original))
        assert "+++ b/small1" in cortex(root, "show", "2").stdout
        assert session.undo().changed == ["big", f"small{number}"]
        undone = session.undo(2)
        assert undone.changed == ["small1"] and "big" in undone.text
        assert session.undo(1).changed == ["early"]


def test_a_newest_change_beyond_the_limit_is_kept_and_costs_no_other_turn(root, home, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "2")
    make_files(root, {"big": NOISE})
    with Session(root) as session:
        value(session, "sh('touch early')")
        value(session, "sh('rm big')")
        session.undo()
        assert (root / "big").read_bytes() == NOISE
        value(session, "sh('rm big')")
        value(session, "write('later', '')")
        assert on_disk(home) <= 2 * MIB
        assert session.undo(1).changed == ["early"]


def test_a_first_turn_beyond_the_limit_says_so_and_then_loses_only_its_copy(root, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "2")
    make_files(root, {"big": NOISE[: 3 * MIB]})
    with Session(root) as session:
        assert "take 3.0 MiB, more than history.max_mb (2) has room for: big." in session.run("sh('rm big')").text
        assert "max_mb" not in session.run("write('later', '')").text
        assert "no copy was kept: big" in session.undo(1).text


def test_small_turns_and_outputs_stay_within_the_limit(root, home, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "2")
    with Session(root) as session:
        value(session, "1")
        for _ in range(5):
            last = session.run("print('word ' * 100_000)")
            assert on_disk(home) <= 2 * MIB
        assert value(session, f"len(output(1)), len(output({last.turn}))") == [0, 500_001]
        for _ in range(50):
            value(session, "import os; write('a', os.urandom(40_000))")
            assert on_disk(home) <= 2 * MIB
        with pytest.raises(CortexError, match="no turn 1"):
            session.undo(1)
        assert [session.undo().changed for _ in range(5)] == [["a"]] * 5


def test_the_limit_holds_while_another_session_runs_a_command(root, home, tmp_path, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "4")
    make_files(root, {"theirs": NOISE[:300_000]})
    program = f"sh('rm theirs; touch {tmp_path}/started; until [ -e {tmp_path}/go ]; do sleep 0.02; done')"
    with Session(root) as session, Session(root) as other, ThreadPoolExecutor() as pool:
        running = pool.submit(other.run, program)
        try:
            eventually((tmp_path / "started").exists)
            for _ in range(10):
                value(session, "import os; write('ours', os.urandom(700_000))")
                assert on_disk(home) <= 4 * MIB
        finally:
            (tmp_path / "go").touch()
        assert running.result().changed == ["theirs"]
        other.undo()
    assert (root / "theirs").read_bytes() == NOISE[:300_000]


def test_the_limit_holds_after_each_call_that_hooks_report(repo, home, monkeypatch):
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "3")
    claude = Harness("claude", repo)
    for number in range(5):
        claude.send(call := claude.write(repo / "a", str(number)))
        make_files(repo, {"a": NOISE[number * MIB :][:900_000]})
        claude.send(claude.ended(call))
        assert on_disk(home) <= 3 * MIB
    assert cortex(repo, "undo").returncode == 0
    assert (repo / "a").read_bytes() == NOISE[3 * MIB :][:900_000]


def test_a_changed_directory_keeps_its_tree_and_a_shared_link_takes_no_space(root, database, session, monkeypatch):
    first = session.run("write('a', '')").turn
    make_files(root, {"pack": NOISE})
    contents, mode = Contents(database), stat.S_IFDIR | 0o755
    with (root / "pack").open("rb") as file:
        linked = contents.add_link(str(root / "pack"), file)
    files = [Version(0o100644, linked), Version(0o100644, contents.add(b"ref"))]
    inner = contents.add(msgspec.msgpack.encode(Listing(mode, 0, True, names=b"a\0b", versions=files)))
    top = contents.add(msgspec.msgpack.encode(Listing(mode, 0, True, directories={b"objects": inner})))
    unused = contents.add(b"unused")
    contents.flush()
    ChangeLog(database).end(first, [Change(".git/", Version(mode, top), Version())], 1, [], 0)
    value(session, "write('b', '')")
    monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "3")
    cortex(root, "gc")
    assert all(map(contents.is_intact, (top, inner, linked, files[1].content))) and not contents.is_intact(unused)
    (root / "pack").unlink()
    cortex(root, "gc")
    assert not contents.is_intact(linked)
