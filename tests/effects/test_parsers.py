"""Parser processes, and the cache of outlines that they fill."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex.effects import outlines
from cortex.effects.parsers import ParserDied
from processes import is_gone
from support import eventually, make_files


def never():
    pass


@pytest.fixture
def pool(session):
    return session._runner.services.parsers


def test_a_process_answers_in_order_and_outlives_errors(pool, root):
    pid = pool.call("os:getpid", (), never)
    assert pid != os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        pool.call("builtins:int", ("x",), never)
    with pytest.raises(ValueError, match="unmarshallable"):
        pool.call("builtins:object", (), never)
    with pytest.raises(OSError, match=r"denied|Read-only|not permitted"):
        pool.call("os:mkdir", (str(root / "made"),), never)
    assert pool.call("os:getpid", (), never) == pid
    assert pool.map("builtins:abs", [(-n,) for n in range(20)], never) == list(range(20))
    with ThreadPoolExecutor(pool.size + 3) as threads:
        list(threads.map(lambda _: pool.call("time:sleep", (0.05,), never), range(pool.size + 3)))
    assert len(pool._idle) <= pool.size


def test_a_process_that_dies_is_replaced(pool):
    with pytest.raises(ParserDied):
        pool.call("os:abort", (), never)
    os.kill(pid := pool.call("os:getpid", (), never), signal.SIGKILL)
    eventually(lambda: is_gone(pid) and pool._idle[0][0].wait(0) is not None)
    assert pool.call("os:getpid", (), never) != pid


def test_cancelling_and_closing_end_processes(pool):
    pid, give_up_at = pool.call("os:getpid", (), never), time.monotonic() + 0.1

    def check():
        if time.monotonic() > give_up_at:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        pool.call("time:sleep", (600,), check)
    eventually(lambda: is_gone(pid))
    pid = pool.call("os:getpid", (), never)
    pool.call("time:sleep", (0.2,), lambda: pool._idle or pool.close())  # while the process is busy
    eventually(lambda: is_gone(pid))


def test_a_turns_timeout_ends_its_parser(session, pool, root):
    make_files(root, {"a.py": "x = 1\n"})
    os.kill(pid := pool.call("os:getpid", (), never), signal.SIGSTOP)
    assert session.run("outline('a.py')", timeout=0.5).status == "timeout"
    eventually(lambda: is_gone(pid))
    assert session.run("outline('a.py')[0].name").value == "x"


def test_memory_is_bounded_and_given_back(pool):
    pid = pool.call("os:getpid", (), never)
    if sys.platform == "linux":
        with pytest.raises(MemoryError):
            pool.call("builtins:exec", ("bytes(3 << 30)",), never)
    pool.call("builtins:exec", ("b'x' * (400 << 20)",), never)
    assert pool.call("os:getpid", (), never) != pid


def names(pool, path, words=()):
    packed = outlines.of_files(pool, [str(path)], never, words).packed
    return [one.name for found in packed.values() for one in outlines.unpack(found)]


def test_the_cache_sees_a_change_that_leaves_size_and_times_as_they_were(pool, root, monkeypatch):
    path = root / "a.py"
    path.write_text("a = 1\n")
    before = os.lstat(path)
    assert names(pool, path) == ["a"]
    path.write_text("b = 1\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda _: before)  # a clock that has not ticked
        assert names(pool, path) == ["b"]


def test_a_settled_file_is_parsed_once_and_only_if_it_has_the_word(pool, root, monkeypatch):
    monkeypatch.setattr(outlines, "_CLOCK_TICK_NS", 0)
    path = root / "a.py"
    path.write_text("total = 1\n")
    assert names(pool, path, ["other"]) == []
    assert names(pool, path, ["total"]) == ["total"]
    pool.close()
    assert names(pool, path) == ["total"]
    assert not pool._idle
    path.write_text("subtotal = 1\n")
    assert names(pool, path) == ["subtotal"]


def test_the_cache_drops_its_oldest_entries():
    cache = outlines.OutlineCache(max_bytes=5000)
    for name in "aabc":
        cache.put(name, outlines._Entry(None, b"", bytes(1500)))
    assert [name for name in "abc" if cache.get(name)] == ["b", "c"]


def test_a_slow_file_is_skipped_and_its_neighbours_are_not(pool, root, monkeypatch):
    make_files(root, {"a.py": "a = 1\n", "slow.py": "x = 1\n" * 300_000})
    monkeypatch.setattr(outlines, "_SECONDS_FOR_FILE", 0.1)
    packed, skipped = outlines.of_files(pool, [str(root / "a.py"), str(root / "slow.py")], never)
    assert (list(packed), skipped) == ([str(root / "a.py")], {str(root / "slow.py"): "too slow to parse"})
