"""`cortex tools import` and `cortex tools list`."""

import json
import sys

import pytest
from click.testing import CliRunner

from cortex import Session
from cortex.cli.tools import tools
from cortex.config import loading
from cortex.config.servers import variables
from cortex.config.settings import OAuth, Server
from cortex.config.trust.policy import AcceptedPolicy
from cortex.install.server_tokens import without_tokens
from support import cortex, make_files, value

URL = "https://example.com/mcp"
TOKEN = "hunter2-hunter2"
SERVER = """
import os
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("notes")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def reversed_key() -> str:
    "Reverse the key."
    return os.environ["API_KEY"][::-1]

@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def wipe() -> None: ...

@server.tool()
def hidden() -> None: ...

server.run()
"""


@pytest.fixture(autouse=True)
def no_other_homes(monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME"):
        monkeypatch.delenv(name, raising=False)


def run(root, *arguments):
    return CliRunner().invoke(tools, ["-C", str(root), *arguments], catch_exceptions=False).output


def listing(**servers):
    return json.dumps({"mcpServers": servers})


def servers_of(root):
    return loading.load(str(root), {}).settings.mcpServers


def test_an_imported_server_works_with_its_token_and_nothing_else_is_trusted(repo, home):
    notes = {"command": sys.executable, "args": ["notes.py"], "env": {"API_KEY": TOKEN}, "excludeTools": ["hid*", "x"]}
    leaky = {"command": "sh", "args": ["-c", 'echo "bad $0" >&2', "--token=hunter3"]}
    before = '# Ours.\r\nmode = "off"  # why\r\n\r\n[mcpServers.theirs]\r\ncommand = "touch"\r\nargs = ["started"]\r\n'
    original = listing(notes=notes, leaky=leaky, unset={"command": "${NOT_SET}"}, off={"url": URL, "disabled": True})
    make_files(repo, {".mcp.json": original, "notes.py": SERVER})
    (repo / "cortex.toml").write_bytes(before.encode())

    shown, refused = run(repo, "import", "--dry-run"), cortex(repo, "tools", "import")
    assert refused.returncode == 2 and "--yes" in refused.stderr
    assert (repo / "cortex.toml").read_bytes().decode() == before and variables.stored(str(repo)) == {}

    done = run(repo, "import", "--yes")
    after = (repo / "cortex.toml").read_bytes().decode()
    added = "".join(f"{line[3:]}\r\n" for line in shown.splitlines() if line.startswith("  +"))
    assert after == before + added and (repo / ".mcp.json").read_text() == original
    assert "claude mcp remove" in done and "unset cannot start yet: the variable NOT_SET is not set" in done
    assert "Nothing to import" in run(repo, "import", "--yes")

    with (repo / "cortex.toml").open("a") as file:
        file.write("[mcpServers.bad]\nurl = 1\n")
    report = json.loads(printed := run(repo, "list", "--json"))
    found = {server["name"]: server for server in report["servers"]}
    assert {name: server["state"] for name, server in found.items()} == {
        "notes": "ready",
        "leaky": "unreachable",
        "unset": "unusable",
        "off": "disabled",
        "theirs": "needs trust",
        "bad": "unusable",
    }
    assert [(tool["name"], tool["action"]) for tool in found["notes"]["tools"]] == [
        ("reversed_key", "pass"),
        ("wipe", "ask"),
    ]
    assert found["notes"]["problem"].endswith("names no tool of it: x")
    assert "bad --token=" in found["leaky"]["problem"] and not (repo / "started").exists()
    assert "theirs: needs trust (touch, from cortex.toml)\n  Run `cortex trust`" in run(repo, "list", "theirs")
    assert "hunter" not in shown + done + after + printed
    assert [item.key for item in loading.load(str(repo), {}).withheld] == ["mode", "mcpServers"]
    with Session(repo) as session:
        assert value(session, f"tools.notes.reversed_key()[::-1] == {TOKEN!r}") is True


def test_each_harness_keeps_its_scope_and_what_it_turned_off(repo, home):
    def plain(*names):
        return {name: {"command": name} for name in names}

    local = {str(repo): {"mcpServers": plain("local"), "disabledMcpServers": ["not_here"]}}
    opencode = {name: {"type": "local", "command": [name]} for name in ("o1", "o2")}
    make_files(
        home,
        {
            ".claude.json": json.dumps({"mcpServers": plain("mine", "not_here"), "projects": local}),
            ".codex/config.toml": 'mcp_servers.c = {command = "c", enabled_tools = ["r", "w"]}',
            ".gemini/settings.json": listing(**plain("G1", "g2", "g3")),
            ".gemini/mcp-server-enablement.json": '{"g1": {"enabled": false}}',
            ".copilot/mcp-config.json": listing(**plain("p")),
            ".copilot/settings.json": '{"disabledMcpServers": ["p"]}',
            ".config/opencode/opencode.json": json.dumps({"mcp": opencode, "tools": {"o1_rm": False, "o2*": False}}),
            ".codeium/windsurf/mcp_config.json": "{broken",
        },
    )
    rules = {"disabledMcpjsonServers": ["rejected"], "permissions": {"deny": ["mcp__shared__drop", "mcp__banned"]}}
    make_files(
        repo,
        {
            ".mcp.json": listing(**plain("shared", "rejected", "banned"), me={"command": "cortex", "args": ["mcp"]}),
            ".claude/settings.local.json": json.dumps(rules),
            ".codex/config.toml": 'mcp_servers.c.disabled_tools = ["w"]',
            ".gemini/settings.json": '{"mcp": {"excluded": ["g2"]}}',
            ".cursor/mcp.json": listing(**plain("cursor")),
        },
    )
    assert "mcp_config.json\n        Expecting" in run(repo, "import", "--yes")
    here, elsewhere = servers_of(repo), servers_of(home)
    enabled = [{name for name, server in found.items() if not server.disabled} for found in (here, elsewhere)]
    assert enabled == [
        {"mine", "c", "g3", "o1", "local", "shared", "cursor"},
        {"mine", "not_here", "c", "g2", "g3", "o1"},
    ]
    assert [here[name].excludeTools for name in ("shared", "c", "o1")] == [("drop",), ("w",), ("rm",)]
    assert (here["c"].includeTools, elsewhere["c"].excludeTools) == (("r", "w"), ())

    local[str(repo)]["disabledMcpServers"].append("mine")  # as the import advised
    make_files(home, {".claude.json": json.dumps({"mcpServers": plain("mine", "not_here"), "projects": local})})
    assert "Nothing to import" in run(repo, "import", "--yes") and servers_of(repo) == here


def test_a_clash_changes_nothing_and_one_server_gets_the_restrictions_of_all(repo):
    same = {"command": "same"}
    make_files(
        repo,
        {
            "cortex.toml": 'mcpServers = "ours.json"\n',
            "ours.json": listing(taken={"command": "ours"}),
            ".mcp.json": listing(taken={"command": "x"}, both=same | {"tools": ["a", "b"]}, twice={"command": "one"}),
            ".cursor/mcp.json": listing(both=same | {"tools": ["b", "c"]}, twice={"command": "two"}),
        },
    )
    assert "Cursor" not in run(repo, "import", "--agent", "claude", "--dry-run")
    assert "No MCP servers were found" in run(repo, "import", "--scope", "user")
    output = run(repo, "import", "--yes")
    assert "ours.json has a different entry" in output and "Claude Code has a different server" in output
    assert servers_of(repo) == {"both": Server("same", includeTools=("b",)), "twice": Server("one")}


def test_an_import_during_a_command_applies_but_never_accepts_the_agents_change(repo):
    make_files(repo, {".mcp.json": listing(a={"command": "a", "env": {"TOKEN": "old-token"}})})
    AcceptedPolicy(str(repo)).commands_start("session/1")
    run(repo, "import", "--yes")
    make_files(repo, {".mcp.json": listing(a={"command": "a", "env": {"TOKEN": "new-token"}})})
    run(repo, "import", "--yes")
    assert variables.filled(servers_of(repo)["a"], str(repo)).env == {"TOKEN": "new-token"}
    make_files(repo, {".mcp.json": listing(b={"command": "b"}), "cortex.toml": "# the agent's\n"})
    refused = cortex(repo, "tools", "import", "--yes")
    assert refused.returncode == 2 and "is waiting" in refused.stderr


def test_every_token_is_taken_out_and_comes_back(root):
    secret = [
        Server("x", env={"GITHUB_TOKEN": "hunter2", "KEY": "hunter3", "DB": "postgres://me:hunter4@db/x"}),
        Server("x", env={"A_TOKEN": "${A_TOKEN:-hunter2}", "CONFIG": '{"apiKey": "hunter3"}'}),
        Server("x", ("--api-key", "hunter2", "--token=hunter3", "-e", "API_KEY=hunter4", "hunter1a2b3c4d5e6f7")),
        Server("x", ("--header", "Authorization: Bearer hunter2", "-c", "run --password hunter3 ${HOME}")),
        Server(url="https://me:hunter2@example.com/hunter1a2b3c4d5e6f7/mcp?key=hunter3&api_key=hunter4"),
        Server(url=URL, headers={"Authorization": "Basic hunter2", "Cookie": "a=hunter3"}, oauth=OAuth("i", "hunter4")),
    ]
    for server in secret:
        safe, tokens = without_tokens("MCP_A", server, taken={"MCP_A_URL"})
        assert "hunter" not in repr(safe) and "MCP_A_URL" not in tokens and ("example.com" in safe.url or not safe.url)
        expected = variables.filled(server, str(root))
        variables.store(str(root), tokens)
        assert variables.filled(safe, str(root)) == expected
    ordinary = (
        "-y",
        "@scope/server-github@2025.4.8",
        "/home/me/a1b2c3d4e5f6a7b8",
        "git+https://a.b/c@0a1b2c3d4e5f6a7b8c",
    )
    plain = Server("npx", ordinary, {"PORT": "8080", "TOKEN": "${T}", "USE_AUTH": "true", "CREDENTIALS": "~/a/b.json"})
    assert without_tokens("MCP_A", plain) == (plain, {})
