"""The monitor, fed by a harness's own calls."""

import json

import pytest

from cortex import Session
from hook_payloads import Harness, run_hook

RED = "FAILED tests/test_a.py::test_sum - assert 1 == 2\n=== 1 failed, 2 passed in 0.12s ==="
GREEN = "=== 3 passed in 0.10s ==="


@pytest.fixture
def claude(repo):
    return Harness("claude", repo)


def note_after(agent, call, output=""):
    agent.send(call)
    return agent.send(agent.ended(call, output)).note


def signal(claude, event, **more):
    payload = {"hook_event_name": event, "session_id": "s", "cwd": str(claude.root), **more}
    return json.loads(run_hook(claude.root, "claude", payload).stdout or "{}")


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_a_loop_gets_a_nudge_and_then_a_stop(repo, name):
    agent = Harness(name, repo)
    notes = [note_after(agent, agent.shell("pytest"), RED) for _ in range(10)]
    assert notes[0] == ""
    assert "in a loop" in "".join(notes[:6]) and "Stop and report" in "".join(notes)


def test_observe_says_nothing_of_a_loop(claude, monkeypatch):
    monkeypatch.setenv("CORTEX_MODE", "observe")
    assert not any(note_after(claude, claude.shell("pytest"), RED) for _ in range(6))


def test_echoes_and_runs_that_the_user_asks_for_are_no_loop(claude):
    call = claude.shell("pytest")
    assert not any(note_after(claude, call, RED) for _ in range(6))
    for _ in range(6):
        signal(claude, "UserPromptSubmit", prompt="Run them again.")
        assert note_after(claude, claude.shell("pytest"), RED) == ""


def test_a_call_that_is_refused_again_and_again(claude):
    reasons = [claude.send(claude.shell("git push --force")).reason for _ in range(9)]
    assert "[cortex]" not in reasons[0] and "[cortex]" in "".join(reasons[:6]) and "Stop and report" in "".join(reasons)


def test_an_agent_that_leaves_checks_red_is_sent_back_once(claude, repo):
    note_after(claude, claude.shell("pytest"), GREEN)
    note_after(claude, claude.write(repo / "a.py", "x = 1"))
    note_after(claude, claude.shell("pytest"), RED)
    assert "red" in signal(claude, "Stop")["reason"]
    assert signal(claude, "Stop") == {}


def test_a_programs_checks_count_for_the_conversation_that_sent_it(claude, repo):
    note_after(claude, claude.shell("pytest"), GREEN)
    (repo / "pytest").write_text(f"#!/bin/sh\necho '{RED}'\nexit 1\n")
    (repo / "pytest").chmod(0o755)
    code = "fs.write('a.py', 'x = 1')\nsh('./pytest')"
    claude.send(claude.mcp("cortex", "code_mode", {"code": code}))
    with Session(repo) as session:
        session.run(code)
    assert signal(claude, "Stop")["decision"] == "block"
