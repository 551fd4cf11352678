"""Records, event logs and the database, including damaged and newer ones."""

import json

import pytest

from cortex.agents.engine import database, events, records
from cortex.agents.engine.engine import Engine
from cortex.types import CortexError
from saved_agents import save, shell
from support import free_port

HEX = "0123456789abcdef"


@pytest.fixture
def run_id(client, root):
    save(root, "job", shell("a", "true"))
    return client.start("job")


@pytest.mark.parametrize(
    "name",
    ["", "..", "../agent", f"../job-{HEX}", f"job/../job-{HEX}", f"job-{HEX}\n", f"/job-{HEX}", "a\0", "x" * 999],
)
def test_an_id_is_never_a_path(client, run_id, name):
    for ask in (client.run, client.events, client.cancel, client.runs, client.start):
        with pytest.raises(CortexError):
            ask(name)


def test_a_damaged_or_newer_record_is_named_and_hides_no_other(client, run_id):
    damaged, newer = client.start("job"), client.start("job")
    with open(records.path(damaged), "w") as file:
        file.write('{"format": 1, "id')
    with open(records.path(newer), "w") as file:
        json.dump({"format": 2}, file)
    with pytest.raises(CortexError, match="damaged"):
        client.run(damaged)
    with pytest.raises(CortexError, match="newer Cortex"):
        client.run(newer)
    assert [run.id for run in client.runs("job")] == [run_id]


def test_a_full_log_keeps_the_outline(run_id):
    for _ in range(600):
        events.append(run_id, {"type": "output", "text": "x" * 50_000})
    seq = events.append(run_id, {"type": "step_finished", "step": "a", "value": {"stdout": "x" * 9000}})
    *_, notice, last = events.read(run_id)
    assert (notice["type"], last["step"], last["cut"]) == ("log_full", "a", True)
    assert seq == last["seq"] < events.MAX_BYTES * 1.01


def test_a_line_that_a_crash_cut_short_spoils_no_other(run_id):
    with open(records.path(run_id, ".events.jsonl"), "w") as file:
        file.write('{"type": "step_sta')
    assert events.read(run_id) == []
    events.append(run_id, {"type": "run_finished"})
    assert [event["type"] for event in events.read(run_id)] == ["run_finished"]
    assert events.read(run_id, 10**30) == []


def test_a_newer_database_is_refused(client, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(database, "VERSION", "format-2")
        with client.serve():
            pass
    with pytest.raises(CortexError, match="format-2, which needs a newer Cortex"):
        Engine()


@pytest.mark.parametrize("url", ["nonsense", "mysql://u:hunter2@localhost/d", "postgres://u:hunter2@127.0.0.1:{}/d"])
def test_a_bad_database_is_reported_without_its_password(monkeypatch, caplog, url):
    monkeypatch.setenv("CORTEX_DATABASE_URL", url.format(free_port()))
    with pytest.raises(CortexError, match=r"CORTEX_DATABASE_URL|refused") as caught:
        Engine()
    assert "hunter2" not in str(caught.value) + caplog.text


def test_the_data_directory_may_have_any_name(monkeypatch, home):
    monkeypatch.setenv("CORTEX_HOME", str(directory := home / "a b?c%20#é"))
    with Engine() as engine, engine.serve():
        assert engine.is_served()
    assert [path.parent.parent.parent for path in home.rglob("runs.db")] == [directory]
    assert {path.name for path in home.iterdir()} == {".gitconfig", directory.name}
