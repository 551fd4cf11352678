"""`shell` and `program` steps."""

import os

import psutil
import pytest

from agents.stepping import isolated, load, shell, walk  # noqa: F401
from cortex import Session
from cortex.agents.steps import session_pool
from cortex.util.masking import MASK
from support import cortex, eventually


def program(code, id="one", **keys):
    return {"id": id, "type": "program", "code": code, **keys}


def test_a_shell_steps_value_and_failure(root):
    result = walk(load(shell("echo out; echo err >&2; exit 3"), shell("ls", "two"), cwd=root))
    assert result.value == {"stdout": "out\n", "stderr": "err\n", "exitCode": 3, "ok": False}
    assert (result.path, result.error) == (["one"], "exit code 3\nerr")


def test_a_shell_step_can_be_undone(root):
    (root / "a").write_text("old")
    assert walk(load(shell("echo new > a"), cwd=root)).ok
    assert cortex(root, "undo", "1").returncode == 0
    assert (root / "a").read_text() == "old"


def test_commands_are_confined(root, outside):
    (root / "go.sh").write_text(f"touch {outside}/made")
    assert not walk(load(shell("bash go.sh"), cwd=root)).ok
    assert not list(outside.iterdir())


@pytest.mark.parametrize("step", [shell("touch made"), program("sh('touch made')")])
def test_an_ask_is_refused_and_reported(root, step):
    (root / "cortex.toml").write_text('[reflexes]\nask = ["touch *"]\n')
    result = walk(load(step, cwd=root))
    assert (result.ok, len(result.refusals), (root / "made").exists()) == (False, 1, False)
    assert [event["text"] for event in result.events if event["type"] == "refusal"] == result.refusals


WAIT = "sleep 600 & echo $! > started; mv started pid; wait"


@pytest.mark.parametrize("step", [shell(WAIT), program(f"sh({WAIT!r}, timeout=900)")])
def test_cancelling_stops_the_commands(root, step):
    assert walk(load(step, cwd=root), is_cancelled=(root / "pid").exists).error == "cancelled"
    eventually(lambda: not psutil.pid_exists(int((root / "pid").read_text())))


@pytest.mark.parametrize("step", [shell("sleep 600"), program("while True: pass")])
def test_a_steps_own_timeout(root, step):
    assert walk(load({**step, "timeoutMinutes": 0.005}, cwd=root)).error == "timed out"


def test_a_programs_inputs_are_data(root):
    value = "\"'''); write('ran', '') # \\ {{now}}"
    result = walk(load(program("{'got': inputs['x']}", inputs={"x": "{{input}}"}), cwd=root), value)
    assert (result.value["value"], list(root.iterdir())) == ({"got": value}, [])


def test_a_saved_program(root):
    with Session(root) as session:
        assert session.run("""programs.save("loud", "inputs['text'].upper()")""").ok
    step = {"id": "one", "type": "program", "program": "loud", "inputs": {"text": "{{input}}"}}
    assert walk(load(step, cwd=root), "hi").output == "HI"
    assert "'quiet'" in walk(load({**step, "program": "quiet"}, cwd=root)).error


def test_state_belongs_to_a_run(root):
    count = "state.n = state.get('n', 0) + 1\nstate.n"
    agent = load(program(count), program(count, "two"), cwd=root)
    assert [walk(agent, run=run).output for run in ("a", "b")] == ["2", "2"]


def test_secrets_reach_their_agent_alone_and_no_record(root, home, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "plum\\fig")
    (root / "show.sh").write_text('echo "[$DEPLOY_TOKEN]" ${#DEPLOY_TOKEN}')
    environ = dict(os.environ)
    for step in (
        shell("bash show.sh"),
        program("out = sh('bash show.sh').stdout\nprint(out, [out], 'x' * 20_000)\nout"),
    ):
        result = walk(load(step, cwd=root, secrets=["DEPLOY_TOKEN"]))
        assert result.output == f"[{MASK}] 8\n"
        assert "plum" not in repr(result)
        assert walk(load(step, cwd=root)).output == "[] 0\n"
    assert os.environ == environ
    session_pool.close()
    assert [path for path in home.rglob("*") if path.is_file() and b"plum" in path.read_bytes()] == []
    assert "needs OTHER_TOKEN" in walk(load(shell("ls"), cwd=root, secrets=["OTHER_TOKEN"])).error


def test_an_agent_has_its_own_risk_level(repo):
    results = [
        walk(load(shell("git push"), cwd=repo, reflex=appetite)) for appetite in ("cautious", "bold", "cautious")
    ]
    assert [len(result.refusals) for result in results] == [1, 0, 1]


def test_idle_sessions_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(session_pool, "MAX_IDLE", 2)
    before = set(psutil.Process().children())
    for name in "abcd":
        (tmp_path / name).mkdir()
        assert walk(load(shell("pwd"), cwd=tmp_path / name)).output == f"{tmp_path / name}\n"
    eventually(lambda: len(set(psutil.Process().children()) - before) == 2)


def test_a_missing_directory(root):
    assert walk(load(shell("ls"), cwd=root / "gone")).error == f"{root}/gone is not a directory"
