"""A harness's command that gets no result, as when the user declines it, and the policy edits that follow it."""

import json
import os
import time
from pathlib import Path

import pytest

from cortex.config.paths import project_directory
from cortex.config.trust.policy import AcceptedPolicy
from hook_payloads import Harness, run_hook
from support import cortex, make_files

BAN = 'reflexes.deny = ["echo boo*"]'


@pytest.fixture
def claude(repo):
    make_files(repo, {"cortex.toml": BAN})
    return Harness("claude", repo)


def prompt(repo, session):
    return {"hook_event_name": "UserPromptSubmit", "session_id": session, "cwd": str(repo), "prompt": "go on"}


def is_banned(claude):
    return claude.send(claude.shell("echo boo") | {"session_id": "onlooker"}).action == "deny"


@pytest.mark.parametrize("event", ["UserPromptSubmit", "Stop"])
def test_it_stops_counting_at_a_prompt_or_a_stop(claude, repo, event):
    claude.send(claude.shell("make test"))
    claude.send(prompt(repo, "s") | {"hook_event_name": event})
    make_files(repo, {"cortex.toml": ""})
    assert not is_banned(claude)


@pytest.mark.parametrize("event", ["another call", "another conversation's prompt"])
def test_it_may_still_be_running_after_other_events(claude, repo, event):
    claude.send(claude.shell("./tidy.sh"))
    claude.send(claude.read("a") if event == "another call" else prompt(repo, "t"))
    make_files(repo, {"cortex.toml": ""})
    assert is_banned(claude)


@pytest.mark.parametrize("was_seen_to_expire", [True, False])
def test_an_expired_marker_counts_one_last_time(claude, repo, was_seen_to_expire):
    claude.send(claude.shell("make test"))
    (marker,) = Path(project_directory(str(repo)), "policy").glob("token-*")
    os.utime(marker, (time.time() - 16 * 60,) * 2)
    if was_seen_to_expire:
        claude.send(claude.read("a"))
    make_files(repo, {"cortex.toml": ""})
    assert is_banned(claude) != was_seen_to_expire
    assert not marker.exists()


def test_a_lapsed_marker_of_an_earlier_release_is_ignored(claude, repo):
    claude.send(call := claude.shell("make test"))
    (marker,) = Path(project_directory(str(repo)), "policy").glob("token-*")
    marker.rename(marker.with_name(f"lapsed-{marker.name}")).write_bytes(b"\x80")  # an empty policy, in MessagePack
    make_files(repo, {"cortex.toml": "# edited"})
    claude.send(claude.ended(call))
    assert AcceptedPolicy(str(repo)).record.waiting == []
    assert not is_banned(claude)


def test_the_user_and_the_model_are_told_what_waits(claude, repo):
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
    assert AcceptedPolicy(str(repo)).record.waiting == (["cortex.toml"] if waits else [])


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


def test_a_fix_to_broken_settings_that_waits_for_trust_says_so(repo):
    claude = Harness("claude", repo)
    make_files(repo, {"cortex.toml": "mode = ["})
    assert "cortex trust" not in cortex(repo, "check", "ls").stderr
    claude.send(claude.shell("make build"))  # it gets no result, so it counts as still running
    make_files(repo, {"cortex.toml": 'mode = "enforce"'})
    assert "earlier version of the file. Run `cortex trust`" in cortex(repo, "check", "ls").stderr
    assert cortex(repo, "trust", "-y").returncode == 0
    assert cortex(repo, "check", "ls").stdout == "pass\n"
