"""Two `cortex worker` processes on a real PostgreSQL."""

import os
import signal
import time

import pytest

from cortex.agents.engine import events
from cortex.agents.engine.engine import Engine
from processes import is_gone
from saved_agents import HOLD, ended, held, postgresql, save, shell, started_steps, trail, worker
from support import eventually


@pytest.fixture
def cluster(monkeypatch):
    with postgresql() as url:
        monkeypatch.setenv("CORTEX_DATABASE_URL", url)
        with worker() as first, worker() as second, Engine() as engine:
            yield engine, (first, second)


def owner_of(command, workers):
    (owner,) = [one for one in workers if one.pid in {parent.pid for parent in command.parents()}]
    return owner


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_other_worker_finishes_the_run_of_one_that_is_killed_or_hangs(cluster, root, number):
    engine, workers = cluster
    steps = shell("first", "echo first >> trail; printf kept"), shell("wait", HOLD)
    save(root, "job", *steps, shell("last", "echo {{first.stdout}} >> trail"))
    run_id = engine.start("job", "\0")
    command = held(root)
    os.kill((victim := owner_of(command, workers)).pid, number)
    assert owner_of(held(root, 2), workers) is not victim
    victim.send_signal(signal.SIGCONT)
    eventually(lambda: is_gone(command))
    (root / "go").touch()
    assert ended(run_id).status == "succeeded"
    assert trail(root) == ["first", "held", "held", "kept"]
    assert started_steps(run_id) == ["first", "wait", "wait", "last"]


def test_workers_share_the_runs_and_each_key_and_tick_is_one_run(cluster, root):
    engine, _ = cluster
    save(root, "clock", shell("mark", "echo tick >> ticks"), triggers=[{"type": "cron", "schedule": "* * * * *"}])
    save(root, "job", shell("mark", "sleep 0.2; echo {{input}} >> trail"))
    ids = {engine.start("job", str(number), "webhook", str(number)) for number in [*range(60)] * 2}
    assert [ended(run_id).status for run_id in ids] == ["succeeded"] * 60
    assert sorted(map(int, trail(root))) == list(range(60))
    assert len({events.read(run_id)[0]["worker"] for run_id in ids}) == 2
    ended(eventually(lambda: engine.runs("clock"), 90)[0].id)
    time.sleep(3)  # for a second delivery, if there were one
    ticks = [ended(run.id) for run in engine.runs("clock")]
    assert len({run.created_at // 60 for run in ticks}) == len(ticks) == len((root / "ticks").read_text().split())


def test_cancelling_reaches_the_worker(cluster, root):
    engine, _ = cluster
    save(root, "job", shell("wait", HOLD))
    run_id = engine.start("job")
    command = held(root)
    assert engine.cancel(run_id)
    assert is_gone(command)
