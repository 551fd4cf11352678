import contextlib
import json
import os
import signal

import pytest

from cortex.agents.engine import records
from processes import is_gone
from saved_agents import HOLD, ended, held, running, save, shell, started_steps, trail, worker
from support import eventually


@pytest.fixture(autouse=True)
def job(root):
    save(root, "last", shell("last", "echo last >> trail"))
    save(root, "inner", shell("second", "echo second >> trail"), shell("wait", HOLD))
    save(
        root,
        "job",
        shell("first", "echo first >> trail; printf kept"),
        {"id": "other", "type": "call", "agentId": "inner"},
        {"id": "done", "type": "end", "output": "{{first.stdout}}"},
        chain=[{"agentId": "last"}],
    )


def finishes_with_only_the_interrupted_step_repeated(root):
    held(root, 2)
    (root / "go").touch()
    (run_id,), (inner,) = records.ids("job"), records.ids("inner")
    run = ended(run_id)
    assert (run.status, run.output, ended(run.chain[0].run_id).status) == ("succeeded", "kept", "succeeded")
    assert trail(root) == ["first", "second", "held", "held", "last"]
    assert started_steps(inner) == ["second", "wait", "wait"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_the_next_worker_resumes_a_run(client, root, number):
    client.start("job")
    with worker() as first:
        command = held(root)
        os.killpg(first.pid, number)
        assert first.wait() == (-number if number == signal.SIGKILL else 0)
        assert first.stdout.read() == ""
    eventually(lambda: is_gone(command))
    save(root, "job", shell("changed", "exit 1"))
    with worker():
        finishes_with_only_the_interrupted_step_repeated(root)


def test_a_second_worker_does_not_take_a_live_workers_run(client, root):
    with worker():
        run_id = client.start("job")
        held(root)
        with worker():
            ended(client.start("last"))
            (root / "go").touch()
            assert ended(run_id).status == "succeeded"
    assert trail(root).count("held") == 1


def test_a_worker_resumes_the_run_of_a_killed_command(root):
    with running("agent", "run", "job") as command:
        held(root)
        command.kill()
    with worker():
        finishes_with_only_the_interrupted_step_repeated(root)


def test_the_command_finishes_the_run_of_a_killed_server(root):
    with worker() as server, running("agent", "run", "job") as command:
        assert server.pid in [parent.pid for parent in held(root).parents()]
        server.kill()
        finishes_with_only_the_interrupted_step_repeated(root)
        assert command.wait() == 0


@pytest.mark.parametrize("is_served", [False, True])
def test_ctrl_c_cancels_the_run_and_its_commands(root, is_served):
    with contextlib.ExitStack() as stack:
        if is_served:
            stack.enter_context(worker())
        command = stack.enter_context(running("agent", "run", "job", "--json"))
        step = held(root)
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait() == 130
        assert is_gone(step)
        assert json.loads((printed := command.stdout.read()).splitlines()[-1])["status"] == "cancelled"
        assert "Traceback" not in printed
    assert [run.status for run in records.latest("inner", 9)] == ["cancelled"]
    assert trail(root) == ["first", "second", "held"]


def test_a_run_without_a_server_takes_up_no_other_work(client, root):
    waiting = client.start("job")
    with running("agent", "run", "last") as command:
        assert command.wait() == 0
    assert (client.run(waiting).status, trail(root)) == ("queued", ["last"])
