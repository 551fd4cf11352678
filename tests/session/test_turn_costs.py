"""The shortcuts of a turn and of a host call, and the guarantees that must hold despite them."""

import os
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import psutil
import pytest

from cortex.config.settings import MIB, History, Settings
from cortex.feedback.service import FeedbackService
from cortex.policy.engine import PolicyEngine
from cortex.sandbox.worker_loop import Wakeup, WorkerLoop
from cortex.store import usage
from cortex.store.database import Database, StoreError
from cortex.store.journal import Journal
from cortex.store.observations import Observations
from cortex.util.masking import MASK
from cortex_sdk import wire
from cortex_sdk.spin_wait import Spinner
from happenings import edit
from support import eventually, make_files, value

TOKEN = "ghp_" + "a1B2" * 9


def test_a_program_is_compiled_but_not_run_before_the_go_ahead(session):
    services = session._runner.services
    worker = services.pool.take()
    try:
        start = wire.Start("print('ran')\nif 1 is 1: pass", {}, services.limits)  # compiling it gives a warning
        WorkerLoop(worker, start, services.threads, Wakeup(), MIB)
        assert select.select([worker.output], [], [], 20)[0]
        eventually(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_SLEEPING)
        printed = os.read(worker.output, 4096)
    finally:
        services.pool.release(worker)
    assert b"SyntaxWarning" in printed
    assert b"ran\n" not in printed


def test_a_turn_that_cannot_be_recorded_gives_its_worker_back(session, root):
    pool = session._runner.services.pool
    with (
        mock.patch.object(Journal, "begin", side_effect=StoreError("locked")),
        mock.patch.object(pool, "release", wraps=pool.release) as release,
        pytest.raises(StoreError),
    ):
        session.run("write('a', '')")
    eventually(lambda: not psutil.pid_exists(release.call_args.args[0].pid))
    assert value(session, "exists('a')") is False


@pytest.mark.parametrize("odd", ["plain", TOKEN, "password='hunter2x9'"])
def test_reads_are_journalled_in_order_and_masked(session, root, odd):
    make_files(root, {"a": "", "b": "", odd: "", ".env": ""})
    code = """
for name in ['a', 'b'] * 530 + [inputs['odd'], '.env', 'b']:
    try: read(name)
    except Denied: write('c', '')
"""
    result = session.run(code, inputs={"odd": odd})
    journal = session._runner.services.journal
    rows = [(entry.kind, entry.target, entry.action) for entry in journal.entries(result.turn)]
    masked = {"plain": "plain", TOKEN: MASK}.get(odd, f"password='{MASK}'")
    passed = [("read", name, "pass") for name in [*["a", "b"] * 530, masked]]
    assert rows == [*passed, ("read", ".env", "deny"), ("write", "c", "pass"), ("read", "b", "pass")]
    assert journal.verdict_counts() == {"pass": 1063, "deny": 1}


def test_a_turn_that_reads_commits_twice_with_the_monitors_step(session, root):
    make_files(root, {"a": "text"})
    database, statements = session._runner.services.database, []
    value(session, "read('a')")
    database._connection.set_trace_callback(statements.append)
    with mock.patch.object(FeedbackService, "export"):
        turn = session.run("read('a'), 2").turn
    assert statements.count("COMMIT") == 2
    assert [row.turn for row in Observations(database).newest(1)] == [turn]


def test_a_step_that_is_saved_late_keeps_one_that_came_between(root):
    with closing(Database(str(root))) as database:
        ours, hook = (FeedbackService(database, str(root), "s", Settings(), str) for _ in range(2))
        ours.after(1, [edit(1)], saves_later=True)
        hook.after(2, [edit(2)])
        with database.transaction():
            ours.save()
        store = Observations(database)
        assert [row.turn for row in store.newest(5)] == [2, 1]
        assert hook._memory(store.memory("s")).step == 2


def test_only_the_block_and_its_thread_go_without_a_second_look_at_secrets(root):
    first, second = "k3Vq9ZtR7mXw2LpB", "Hn5Jc8YdQ4sTf6Ga"
    with PolicyEngine(str(root)) as engine, ThreadPoolExecutor(1) as other:
        with engine.secrets.looking_once():
            make_files(root, {".env": f"API_KEY={first}"})
            assert engine.mask(first) == MASK
            make_files(root, {".env": f"API_KEY={second}"})
            assert engine.mask(second) == second
            assert other.submit(engine.mask, second).result() == MASK
        make_files(root, {".env": f"API_KEY={first[::-1]}"})
        assert engine.mask(first[::-1]) == MASK


def test_a_history_with_ample_room_is_measured_again_once_it_has_grown(root):
    settings = History(max_mb=1000)
    with (
        closing(Database(str(root))) as database,
        mock.patch.object(usage, "_TRUSTED_SECONDS", 3600),
        mock.patch.object(usage, "size", wraps=usage.size) as size,
    ):
        assert not any(usage.is_too_large(database, settings) for _ in range(3))
        assert size.call_count == 1
        database.execute("UPDATE workspace SET files = ?", (1001 * MIB,))
        assert usage.is_too_large(database, settings)


@pytest.mark.parametrize(("cores", "expected"), [({0, 1}, [0, 2, 7, 24, 89]), ({0}, [])])
def test_spinning_in_vain_becomes_rare(monkeypatch, cores, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores, raising=False)
    spinner, spun = Spinner(), []
    for wait in range(100):
        poller = mock.Mock(wraps=select.poll())
        assert spinner.poll(poller) == []
        if poller.poll.called:
            spun.append(wait)
    assert spun == expected
