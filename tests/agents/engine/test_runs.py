"""Runs on a real engine: routes, calls, chains, limits, cancelling and secrets."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cortex.agents import repository
from cortex.agents.engine import engine as engine_module
from cortex.agents.engine import records, run_requests
from cortex.agents.engine.engine import DisabledError
from cortex.types import CortexError
from cortex.util.masking import MASK
from processes import is_gone
from saved_agents import HOLD, ended, held, save, shell, started_steps, trail
from support import cortex, eventually


def end(output, **more):
    return {"id": "done", "type": "end", "output": output, **more}


def call(agent_id, **more):
    return {"id": "other", "type": "call", "agentId": agent_id, **more}


def test_a_run_follows_its_routes_and_leaves_a_record_and_a_log(engine, root):
    probe = shell("probe", "echo {{input}}; exit 3", allowFailure=True)
    probe["route"] = [{"when": "probe.exitCode == 3", "next": "done"}]
    save(root, "job", probe, shell("skipped", "touch skipped"), end("{{agent}} saw {{probe.stdout}}"))
    run = ended(engine.start("job", "a'b $(x)"))
    assert (run.status, run.output.strip(), run.steps) == ("succeeded", "job saw a'b $(x)", 2)
    assert run.created_at <= run.started_at <= run.finished_at
    stored = json.loads((repository.directory("job") / "runs" / f"{run.id}.json").read_text())
    assert (stored["format"], stored["agentId"], stored["input"]) == (1, "job", "a'b $(x)")
    log = engine.events(run.id)
    assert started_steps(run.id) == ["probe", "done"]
    assert engine.events(run.id, log[-2]["seq"]) == log[-1:]
    assert log[-1]["type"] == "run_finished"


def test_a_failure_ends_the_run_and_starts_no_chain(engine, root):
    save(root, "next", end("x"))
    save(root, "job", shell("bad", "exit 7"), shell("after", "touch after"), chain=[{"agentId": "next"}])
    save(root, "red", end("it is red", status="failed"), chain=[{"agentId": "next"}])
    job, red = ended(engine.start("job")), ended(engine.start("red"))
    assert (job.status, red.status) == ("failed", "failed")
    assert job.error.startswith("bad: ") and "7" in job.error and "it is red" in red.error
    assert not (root / "after").exists()
    assert engine.runs("next") == []


def test_an_end_without_output_keeps_the_last_one(engine, root):
    save(root, "job", shell("say", "printf hello"), end(None))
    assert ended(engine.start("job")).output == "hello"


def test_a_call_gives_its_output_and_a_chain_gets_the_callers(engine, root):
    save(root, "inner", end("inner({{input}})"))
    save(root, "last", end("last({{input}})"))
    save(root, "off", end("x"), enabled=False)
    chain = [{"agentId": "last", "input": "<{{output}}>"}, {"agentId": "off"}, {"agentId": "absent"}]
    save(root, "job", call("inner", input="{{input}}!"), end("{{other.output}}"), chain=chain)
    run = ended(engine.start("job", "x"))
    started, off, absent = run.chain
    assert ended(started.run_id).output == "last(<inner(x!)>)"
    assert off.skipped and not absent.skipped and "no agent absent" in absent.error
    assert [(one.trigger, one.parent, one.depth) for one in engine.runs("inner")] == [("call", run.id, 1)]


def test_a_failed_call_fails_its_caller_unless_that_is_allowed(engine, root):
    save(root, "inner", end("no luck", status="failed"))
    save(root, "strict", call("inner"))
    save(root, "lenient", call("inner", allowFailure=True), end("{{other.status}}"))
    assert "no luck" in ended(engine.start("strict")).error
    assert ended(engine.start("lenient")).output == "failed"


def test_a_loop_of_routes_stops_at_200_steps(engine, root):
    save(root, "job", shell("again", "echo x >> trail", next="again"))
    run = ended(engine.start("job"))
    assert (run.status, run.steps, len(trail(root))) == ("failed", 200, 200)


def test_cycles_of_calls_and_of_chains_stop_at_the_depth_limit(engine, root):
    save(root, "caller", call("caller"))
    save(root, "chainer", end("x"), chain=[{"agentId": "chainer"}])
    assert "depth of 8" in ended(engine.start("caller")).error
    engine.start("chainer")
    last = eventually(lambda: [run for run in engine.runs("chainer") if run.chain and run.chain[0].error])
    assert "depth of 8" in last[0].chain[0].error
    assert len(engine.runs("caller")) == len(engine.runs("chainer")) == 9


def test_a_chain_that_fans_out_is_bounded_in_all(engine, root):
    save(root, "job", end("x"), chain=[{"agentId": "job"}] * 40)
    engine.start("job")
    eventually(lambda: len(runs := engine.runs("job", 5000)) > 40 and all(run.finished for run in runs), 60)
    assert len(engine.runs("job", 5000)) == 41


def test_calls_that_fan_out_are_bounded_in_all(engine, root, monkeypatch):
    monkeypatch.setattr(run_requests, "MAX_RUNS", 20)
    save(root, "job", *({**call("job", allowFailure=True), "id": name} for name in "abc"))
    ended(engine.start("job"))
    assert 9 <= len(engine.runs("job", 5000)) <= 21


@pytest.mark.parametrize("target", ["job", "caller"])
def test_a_timeout_stops_the_command(engine, root, target):
    for minutes in (0.05, 0.5):  # On a busy machine the short limit can pass before the command starts.
        limit = minutes if target == "job" else 9
        save(root, "job", shell("wait", HOLD, allowFailure=True), end("x"), timeoutMinutes=limit)
        save(root, "caller", call("job"), timeoutMinutes=minutes)
        run = ended(engine.start(target))
        if trail(root):
            break
    assert (run.status, trail(root)) == ("timeout", ["held"])
    assert not psutil.pid_exists(int((root / "pid").read_text()))


def test_cancelling_stops_the_command_of_a_called_run(engine, root):
    save(root, "inner", shell("wait", HOLD, allowFailure=True), shell("after", "touch after"))
    save(root, "job", call("inner", allowFailure=True), shell("after", "touch after"))
    run_id = engine.start("job")
    command = held(root)
    assert engine.cancel(run_id)
    assert is_gone(command)
    assert [run.status for run in engine.runs("job") + engine.runs("inner")] == ["cancelled"] * 2
    for run in engine.runs("job") + engine.runs("inner"):
        started, finished = (event for event in engine.events(run.id) if event["type"].startswith("step_"))
        assert (run.steps, finished["step"], finished["ok"], finished["error"]) == (
            1,
            started["step"],
            False,
            "cancelled",
        )
    assert not engine.cancel(run_id)
    assert not (root / "after").exists()


def test_a_run_that_is_cancelled_in_the_queue_never_starts(client, root):
    save(root, "job", shell("mark", "echo {{input}} >> trail"))
    first, second = client.start("job", "first"), client.start("job", "second")
    assert client.cancel(first)
    with client.serve():
        ended(second)
    assert (client.run(first).status, trail(root)) == ("cancelled", ["second"])


def test_a_run_keeps_the_definition_that_it_started_with(engine, root):
    save(root, "job", shell("wait", HOLD), end("old"))
    run_id = engine.start("job")
    held(root)
    save(root, "job", end("new"))
    (root / "go").touch()
    assert (ended(run_id).output, ended(engine.start("job")).output) == ("old", "new")


def test_one_idempotency_key_is_one_run_for_each_agent(engine, root):
    for name in ("a", "b"):
        save(root, name, shell("mark", "echo {{agent}} >> trail"))
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda name: engine.start(name, "", "webhook", "../key"), "ab" * 8))
    assert [ended(run_id).status for run_id in ids] == ["succeeded"] * 2
    assert engine.start("a", "later", "webhook", "../key") in ids
    ended(engine.start("b"))
    assert sorted(trail(root)) == ["a", "b", "b"]
    assert engine.runs("a")[0].status == "succeeded"


def test_a_disabled_agent_starts_only_with_anyway(engine, root):
    save(root, "job", end("x"), enabled=False)
    save(root, "caller", call("job"))
    with pytest.raises(DisabledError):
        engine.start("job", trigger="webhook")
    assert "disabled" in ended(engine.start("caller")).error
    assert ended(engine.start("job", anyway=True)).status == "succeeded"


def test_odd_input_survives_and_huge_input_is_refused(engine, root):
    save(root, "job", end("{{input}}"))
    assert ended(engine.start("job", "\0 \ud800 é {{run}}")).output == "\0 ? é {{run}}"
    assert len(ended(engine.start("job", "x " * 400_000)).output) < 101_000
    with pytest.raises(CortexError, match="larger than 1 MiB"):
        engine.start("job", "x" * 2_000_000)


def test_a_key_is_remembered_after_its_checkpoints_are_gone(client, root, monkeypatch):
    monkeypatch.setattr(engine_module, "CHECKPOINT_SECONDS", -60)
    save(root, "job", shell("mark", "echo ran >> trail"))
    with client.serve_alone(print, adopt=[]):
        run = ended(client.start("job", "", "webhook", "key"))
        eventually(lambda: client._client.list_workflows(status="SUCCESS"))
    assert client.start("job", "", "webhook", "key") == run.id
    assert client._client.list_workflows() == []


def test_no_secret_reaches_a_record_or_a_log(engine, root, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", named := "plain-looking-words")
    found = "ghp_" + "aB3dE5gH7j" * 3 + "kL9mN1"
    (root / "notes").write_text(found)
    save(root, "job", shell("say", "echo $DEPLOY_TOKEN {{input}}; cat notes; exit 1"), secrets=["DEPLOY_TOKEN"])
    assert "exit code 1" in ended(engine.start("job", named)).error
    kept = "".join(path.read_text() for path in (repository.directory("job") / "runs").iterdir())
    assert named not in kept and found not in kept


def test_old_runs_are_deleted(client, root, monkeypatch):
    monkeypatch.setattr(records, "KEPT", 2)
    save(root, "job", end("x"))
    with client.serve_alone(print, adopt=[]):
        ids = [ended(client.start("job")).id for _ in range(4)]
    assert [run.id for run in client.runs("job")] == [ids[3], ids[2]]
    assert len(list((repository.directory("job") / "runs").iterdir())) == 4
    assert {one.workflow_id for one in client._client.list_workflows()} == set(ids[2:])


def test_a_caller_can_read_why_a_call_failed(engine, root):
    save(root, "red", end("it is red", status="failed"))
    save(root, "job", call("red", allowFailure=True), end("{{other.error}}"))
    assert "it is red" in ended(engine.start("job")).output


def test_a_secret_is_not_handed_to_another_agent(engine, root, monkeypatch):
    monkeypatch.setenv("HOOK", named := "plain-looking-words")
    save(root, "echo", end("got {{input}}"))
    passing = {"agentId": "echo", "input": "{{input}}"}
    save(root, "job", call("echo", input="{{input}}"), secrets=["HOOK"], chain=[passing])
    ended(ended(engine.start("job", named)).chain[0].run_id)
    assert [run.output for run in engine.runs("echo")] == [f"got {MASK}"] * 2


def test_a_permit_serves_the_agents_next_run_and_a_repeat_is_announced(engine, root):
    (root / "cortex.toml").write_text('[reflexes]\nask = ["touch"]\n')
    for name in ("job", "other"):
        save(root, name, shell("mark", "touch marked"))
    permit = re.search(r"cortex allow (\w+)", ended(engine.start("job", "")).error)[1]
    assert "for agent job" in cortex(root, "allow", permit).stdout
    assert [ended(engine.start(name, "")).status for name in ("other", "job")] == ["failed", "succeeded"]
    assert "ran in turn" in ended(engine.start("job", "")).error
