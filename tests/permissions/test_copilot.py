"""Copilot CLI's restrictions, as verdicts. Nothing here is run."""

import json
import os

import pytest

from cortex.permissions import copilot as reader
from cortex.permissions import service
from cortex.permissions.copilot_mode import session_mode
from cortex.permissions.model import Harness
from cortex.permissions.sources import Sources
from permissions.test_opencode import verdict
from support import make_files


@pytest.fixture
def copilot(root, tmp_path, monkeypatch):
    make_files(root, {".git/HEAD": "", "vault/a": "", "src/vault/b": "", "old": ""})
    monkeypatch.setattr(reader, "MANAGED", str(tmp_path / "managed"))
    environ = {"HOME": str(tmp_path / "home"), "COPILOT_AGENT_SESSION_ID": "one"}
    return lambda *arguments: Harness("copilot", str(root), environ, arguments)


def check(harness, root, deny, passes, ask=""):
    groups = {"deny": deny, "ask": ask, "pass": passes}
    expected = {text: action for action, texts in groups.items() for text in texts.split("; ") if text}
    assert {text: verdict(harness, root, text).action for text in expected} == expected


# The arguments, what they stop, and what they let through.
CASES = [
    (["--allow-tool", "write"], "", "write a; ls; read /etc/hosts; fetch https://a.test; tool db.a"),
    (["--deny-tool", "shell"], "ls; > a", "write a; fetch https://a.test"),
    (["--deny-tool=shell(git push)"], "git push; git -C . push a; ls && git push", "git log; echo git push"),
    (["--deny-tool", "shell(git:*), shell(rm)", "shell(gh pr)"], "git log; rm a; gh pr list", "gitea; rmdir a; gh api"),
    (["--deny-tool", "write"], "write a; delete old", "read a; echo > a"),
    (["--deny-tool", "write(.env)", "write(*.md)", "write(./b)"], "write a/.env; write a/b.md; write b", "write a/b"),
    (["--deny-tool", "write(/opt/a)"], "write /opt/a", "write opt/a"),
    (["--deny-tool", "read(vault/**)"], "read vault/a; read src/vault/b; grep vault; cat vault/a", "read old; grep ."),
    (["--deny-tool", "db(drop)", "web"], "tool db.drop; tool web.get", "tool db.get; tool webs.get"),
    (["--deny-tool", "url"], "fetch https://a.test; curl http://a.test:81/b", "ls"),
    (
        ["--deny-url", "*.a.test", "http://b.test:81/c", "https://c.test/d/*"],
        "fetch https://a.test; curl https://x.A.test/y; fetch http://b.test:81/c/?e; fetch https://c.test/d/e/f",
        "fetch https://ba.test; fetch http://b.test/c; fetch http://b.test:81/cd; fetch http://c.test/d/e",
    ),
    (
        ["--excluded-tools", "bash,create", "db-drop", "web"],
        "ls; write new; tool db.drop; tool web.a",
        "write old; read a",
    ),
    (
        ["--available-tools", "view", "bash", "glob", "cortex", "db"],
        "write old; grep .; fetch https://a.test; tool web.a",
        "read a; glob .; echo > a; tool db.a",
    ),
]


@pytest.mark.parametrize(("arguments", "deny", "passes"), CASES, ids=[" ".join(case[0]) for case in CASES])
def test_what_the_command_line_stops(copilot, root, arguments, deny, passes):
    check(copilot(*arguments), root, deny, passes)


def test_each_settings_file_adds_denied_urls_but_no_permissions(copilot, root, tmp_path):
    files = [tmp_path / "home/.copilot/settings.json", root / ".github/copilot/settings.local.json"]
    for number, path in enumerate([*files, root / ".claude/settings.json"]):
        settings = json.dumps({"deniedUrls": [f"{number}.test"], "permissions": {"deny": ["Bash(ls)"]}})
        make_files(path.parent, {path.name: f"\ufeff// mine\r\n{settings}"})
    assert [(rule.text, rule.source) for rule in service.read(copilot(), Sources()).rules] == [
        (f"deniedUrls: {number}.test", str(path)) for number, path in enumerate(files)
    ]


def test_managed_settings(copilot, root, tmp_path):
    permissions = {
        "deny": ["Shell(git * main)", "Bash(wc *)", "Read(/m1)", "Read(m2)", "Edit(/vault/**)", "Domain(x.a.test)"],
        "ask": ["Shell(git:*)"],
        "allow": ["Shell(wc *)"],
        "limitTo": ["Domain(*.a.test)"],
    }
    settings = {"permissions": permissions, "deniedMcpServers": [{"serverName": "db"}]}
    make_files(tmp_path, {"managed/managed-settings.json": json.dumps(settings)})
    deny = (
        "git log main; wc; cat m1; read a/m2; echo > vault/a; fetch http://x.a.test:81; curl https://b.test; tool db.a"
    )
    check(copilot("--yolo"), root, deny, "read a/m1; write src/vault/b; fetch https://y.a.test; tool web.a", "git log")


def test_a_custom_agent_has_only_its_tools(copilot, root):
    make_files(root, {".github/agents/review.agent.md": "---\ntools: [read, search, db/get, cortex/*]\n---\n"})
    check(copilot("--agent", "review"), root, "ls; write old; tool db.drop", "read a; grep .; tool db.get")
    check(copilot(), root, "", "ls")


def test_the_sandbox_counts_only_while_it_is_on(copilot, root, tmp_path):
    policy = {
        "filesystem": {"deniedPaths": ["vault"], "readonlyPaths": [str(root.parent), "src"]},
        "network": {"allowOutbound": False, "blockedHosts": ["a.test"], "allowLocalNetwork": False},
    }
    make_files(tmp_path, {"home/.copilot/settings.json": json.dumps({"sandbox": {"userPolicy": policy}})})
    check(copilot("--sandbox"), root, "read vault/a; write src/a; fetch https://x.a.test", "read src/a; write a")
    found = service.read(copilot("--sandbox"), Sources())
    assert found.offline and found.files.hidden == (str(root / "vault"),)
    assert [item.text for item in found.unsupported] == ["allowLocalNetwork = false"]
    assert service.read(copilot(), Sources()) == service.NONE


def test_the_log_of_the_open_session_gives_the_mode(copilot, tmp_path):
    def change(mode):
        return json.dumps({"type": "session.mode_changed", "data": {"newMode": mode}}, separators=(",", ":")) + "\n"

    sessions = tmp_path / "home/.copilot/session-state"
    assert service.read(copilot("--mode", "plan"), Sources()).read_only
    make_files(sessions, {"one/inuse.1.lock": "", "one/events.jsonl": change("plan") + change("autopilot")[:-9]})
    assert service.read(copilot(), Sources()).read_only
    make_files(sessions, {"one/events.jsonl": change("plan") + change("interactive")})
    assert not service.read(copilot("--plan"), Sources()).read_only
    (sessions / "one/inuse.1.lock").unlink()
    make_files(sessions, {f"two/inuse.{os.getppid()}.lock": "", "two/events.jsonl": change("plan")})
    assert session_mode(copilot()) == "plan"


def test_a_bad_rule_is_listed_and_costs_nothing_else(copilot, root, tmp_path):
    make_files(tmp_path, {"home/.copilot/settings.json": '{"deniedUrls": [1, "a.test:x", "http://[", "b.test"]}'})
    harness = copilot("--deny-tool", "shell(ls", "read([)", "write(" + "*a" * 40 + "b)")
    assert [item.text for item in service.read(harness, Sources()).unsupported] == [
        *("--deny-tool shell(ls", "deniedUrls", "deniedUrls: a.test:x", "deniedUrls: http://["),
    ]
    check(harness, root, "fetch https://b.test", "write " + "a" * 200)
