"""A command that never gets a result, and the policy edits that follow it."""

import json
import os
import time
from pathlib import Path

import pytest

from cortex.config.paths import project_directory
from cortex.config.trust.policy import AcceptedPolicy
from hook_payloads import Harness, run_hook
from support import make_files

BAN = 'reflexes.deny = ["echo boo*"]'


@pytest.fixture
def claude(repo):
    make_files(repo, {"cortex.toml": BAN})
    return Harness("claude", repo)


def prompt(repo, session):
    return {"hook_event_name": "UserPromptSubmit", "session_id": session, "cwd": str(repo), "prompt": "go on"}


def is_banned(claude):
    return claude.send(claude.shell("echo boo") | {"session_id": "onlooker"}).action == "deny"


@pytest.mark.parametrize("event", ["read", "program", "prompt", "another chat's prompt"])
def test_it_holds_nothing_back_once_the_agent_goes_on(claude, repo, event):
    claude.send(claude.shell("make test"))
    calls = {"read": claude.read("a"), "program": claude.mcp("cortex", "code_mode", {"code": "1"})}
    claude.send(calls.get(event) or prompt(repo, "s" if event == "prompt" else "t"))
    make_files(repo, {"cortex.toml": ""})
    assert not is_banned(claude)


def test_a_late_result_shows_that_it_ran_after_all(claude, repo):
    claude.send(slow := claude.shell("./tidy.sh"))
    claude.send(claude.read("a"))
    make_files(repo, {"cortex.toml": ""})
    claude.send(other := claude.shell("make"))
    claude.send(claude.ended(other))
    claude.send(claude.ended(slow))
    assert is_banned(claude)


def test_an_edit_after_it_has_grown_old_applies(claude, repo):
    claude.send(claude.shell("make test"))
    (marker,) = Path(project_directory(str(repo)), "policy").glob("token-*")
    os.utime(marker, (time.time() - 3600,) * 2)
    make_files(repo, {"cortex.toml": ""})
    assert not is_banned(claude)


def test_the_user_and_the_model_hear_of_what_waits(claude, repo):
    claude.send(claude.shell("make test"))
    make_files(repo, {"cortex.toml": ""})
    for payload in (claude.shell("make declined-too"), prompt(repo, "s")):
        assert "cortex trust" in json.loads(run_hook(repo, "claude", payload).stdout)["systemMessage"]
    claude.send(call := claude.shell("ls"))
    assert "cortex trust" in claude.send(claude.ended(call)).note
    assert is_banned(claude)


@pytest.mark.parametrize(
    ("settings", "waits"),
    [
        ('reflexes.deny = ["make", "echo boo*"]', False),
        (f'{BAN}\nreflexes.ask = ["make"]\nappetite = "cautious"', False),
        ('reflexes.deny = ["make"]', True),
        ('reflexes.deny = ["echo boo*", "re:(a*)*b"]', True),
        (f'{BAN}\nreflexes.ask = ["make"]\nreflexes.allow = ["*"]', True),
        (f'{BAN}\nappetite = "bold"', True),
        (f"{BAN}\nmode = ", True),
    ],
)
def test_only_a_tightening_applies_while_a_command_runs(claude, repo, settings, waits):
    AcceptedPolicy(str(repo)).commands_start("s/1")
    make_files(repo, {"cortex.toml": settings})
    assert AcceptedPolicy(str(repo)).record.waiting == ["cortex.toml"] * waits


def test_the_command_cannot_take_a_tightening_back(repo):
    claude = Harness("claude", repo)
    claude.send(claude.shell("make test"))
    make_files(repo, {"cortex.toml": BAN})
    assert is_banned(claude)
    (repo / "cortex.toml").unlink()
    assert is_banned(claude)


def test_a_tightening_applies_from_any_directory(repo, tmp_path, monkeypatch):
    servers = 'mcpServers = ".mcp.json"\n'
    make_files(repo, {"cortex.toml": servers, ".mcp.json": '{"mcpServers": {}}'})
    monkeypatch.chdir(tmp_path)
    AcceptedPolicy(str(repo)).commands_start("s/1")
    make_files(repo, {"cortex.toml": servers + BAN})
    assert AcceptedPolicy(str(repo)).record.waiting == []
