"""Servers' entries in other clients' dialects: what they mean, what a bad one costs, and what stays trusted."""

import json
import sys

import pytest

from cortex import Session
from cortex.config import loading
from cortex.config.servers import variables
from cortex.config.settings import OAuth, Server
from cortex.config.trust.policy import TrustedSettings
from cortex.types import CortexError
from support import make_files

URL = "https://example.com/mcp"


def loaded_from(root, name, text):
    make_files(root, {name: text.replace("ROOT", str(root)).replace("URL", URL)})
    return loading.load(str(root), {"CORTEX_MCPSERVERS": str(root / name)})


FILES = {
    ".mcp.json": (
        """{"mcpServers": {
          "a": {"type": "stdio", "command": "x", "args": ["$HOME", 1, true, null], "timeout": 3600,
                "env": {"N": 1.5, "B": false, "GONE": null, "P": "pa$word"}},
          "b": {"type": "sse", "url": "URL", "headersHelper": "./h", "headers": {"X-N": 2},
                "oauth": {"clientId": "c", "callbackPort": 81, "scopes": "r w"}}}}""",
        {
            "a": Server("x", ("$HOME", "1", "true"), {"N": "1.5", "B": "false", "P": "pa$word"}, timeout=3600),
            "b": Server(
                url=URL,
                transport="sse",
                headers={"X-N": "2"},
                headersHelper="./h",
                oauth=OAuth("c", "", ("r", "w"), 81),
            ),
        },
    ),
    ".claude.json": (
        """{"numStartups": 3, "mcpServers": {"a": {"command": "x"}, "b": {"command": "user"}}, "projects": {
          "ROOT": {"mcpServers": {"b": {"command": "local"}}, "disabledMcpServers": ["a"]},
          "/other": {"mcpServers": {"c": {"command": "x"}}}}}""",
        {"a": Server("x", disabled=True), "b": Server("local")},
    ),
    "config.toml": (
        """model = "m"
        [mcp_servers.a]
        command = "x"
        env_vars = ["T", {name = "U", source = "local"}]
        enabled = false
        tool_timeout_sec = 2000
        tools.t.approval_mode = "approve"
        [mcp_servers.b]
        url = "URL"
        bearer_token_env_var = "T"
        http_headers = {A = "1"}
        env_http_headers = {B = "V"}
        enabled_tools = ["r", "w"]
        disabled_tools = ["w"]
        oauth = {client_id = "c"}""",
        {
            "a": Server("x", env={"T": "${T:-}", "U": "${U:-}"}, disabled=True, timeout=2000),
            "b": Server(
                url=URL,
                headers={"A": "1", "B": "${V:-}", "Authorization": "Bearer ${T}"},
                includeTools=("r", "w"),
                excludeTools=("w",),
                oauth=OAuth("c"),
            ),
        },
    ),
    ".gemini/settings.json": (
        """{"mcp": {"allowed": ["a", "b"], "excluded": ["b"]}, "mcpServers": {
          "a": {"httpUrl": "URL", "url": "old", "timeout": 5000, "headers": {"A": "Bearer $T"},
                "includeTools": ["r(x, y)", "s,t"]},
          "b": {"url": "URL"}, "c": {"command": "x", "env": {"P": "pa$word"}}}}""",
        {
            "a": Server(
                url=URL, transport="http", timeout=5, headers={"A": "Bearer ${T}"}, includeTools=("r", "s", "t")
            ),
            "b": Server(url=URL, disabled=True),
            "c": Server("x", env={"P": "pa${word:-$word}"}, disabled=True),
        },
    ),
    "mcp-config.json": (
        """{"mcpServers": {"a": {"type": "local", "command": "x", "tools": ["*"], "timeout": 4000},
          "b": {"type": "http", "url": "URL", "tools": []}}}""",
        {"a": Server("x", timeout=4), "b": Server(url=URL, transport="http", includeTools=())},
    ),
    "sub/opencode.jsonc": (
        """{"$schema": "s", "mcp": {
          "a": {"type": "local", "command": ["x", "{env:A}"], "environment": {"T": "{env:T}"}, "enabled": false},
          "b": {"type": "remote", "url": "URL", "headers": {"K": "{file:key}"}, "oauth": false, "timeout": 9000},
          "c": {"enabled": false}}}""",
        {
            "a": Server("x", ("${A}",), {"T": "${T:-}"}, disabled=True),
            "b": Server(url=URL, headers={"K": "${file:sub/key}"}, timeout=9),
        },
    ),
    ".vscode/mcp.json": (
        """\ufeff// mine\r\n{"inputs": [{"id": "port", "default": "80"}], /* "x": 1, */ "servers": {\r
          "a": {"command": "x", "args": ["${input:port}", "a//b,]",], "envFile": ".env",}, // last\r\n},}""",
        {"a": Server("x", ("${input:port:-80}", "a//b,]"), envFile=".env")},
    ),
    "mcp_config.json": (
        """{"mcpServers": {"a": {"serverUrl": "URL", "disabledTools": ["w"]}, "url": {"command": "x"},
          "me": {"command": "uvx", "args": ["cortex-mode@1", "mcp"]}, "i": {"command": "/bin/cortex", "args": ["mcp"]},
          "too": {"command": "sh", "args": ["-c", "test -x y && exec y mcp; exec cortex mcp"]}}}""",
        {"a": Server(url=URL, excludeTools=("w",)), "url": Server("x")},
    ),
    "bare.json": ('{"a": {"command": "x"}}', {"a": Server("x")}),
    "no-servers.json": ('{"theme": "dark", "hooks": {"Stop": []}}', {}),
}


def test_each_clients_file_is_understood(root):
    for name, (text, expected) in FILES.items():
        loaded = loaded_from(root, name, text)
        assert (loaded.settings.mcpServers, loaded.server_problems()) == (expected, []), name


def test_entries_can_be_pasted_into_the_settings_or_the_variable(root, home):
    pasted = f'[mcpServers.a]\nhttpUrl = "{URL}"\ntimeout = 9000\n[mcp_servers.b]\ncommand = "x"\nenv = {{A = "$A"}}'
    make_files(home, {"cortex/cortex.toml": pasted})
    servers = loading.load(
        str(root), {"CORTEX_MCPSERVERS": '{"c": {"command": ["x", 1],}, /* c */}'}
    ).settings.mcpServers
    assert servers == {
        "a": Server(url=URL, transport="http", timeout=9),
        "b": Server("x", env={"A": "$A"}),
        "c": Server("x", ("1",)),
    }


def test_a_bad_entry_costs_only_itself_and_is_named_without_its_values(root):
    bad = {
        "needs either a command or a url": {"env": {"TOKEN": "hunter2"}},
        "args must be a list": {"command": "x", "args": "hunter2"},
        "env.A must be text": {"command": "x", "env": {"A": ["hunter2"]}},
        "must be a table": "hunter2",
        "no WebSocket": {"type": "ws", "url": "wss://hunter2"},
        "the nearest is 'excludeTools'": {"command": "x", "exludeTools": ["hunter2"]},
        "includeTools must be a list": {"command": "x", "includeTools": 3},
        "enabled must be true or false": {"command": "x", "enabled": "hunter2"},
        "Expected float > 0": {"command": "x", "timeout": -1},
        "NUL": {"command": "hunter2\0"},
        "Unicode": {"command": "hunter2\ud800"},
    }
    entries = {f"s{number}": entry for number, entry in enumerate(bad.values())}
    loaded = loaded_from(root, "s.json", json.dumps({"mcpServers": {**entries, "good": {"command": "x"}}}))
    assert list(loaded.settings.mcpServers) == ["good"]
    for name, cause, notice in zip(entries, bad, loaded.server_problems(), strict=True):
        assert f"{name} in {root / 's.json'}" in notice and cause in notice and "hunter2" not in notice


def test_a_bad_file_costs_only_its_servers(root):
    make_files(root, {"cut.json": '{\n// c\n"mcpServers": {"a" "hunter2"', "list.json": "[]", "deep.json": "[" * 10**5})
    causes = {'"cut.json"': "line 3", '"list.json"': "an object", '"no.json"': "no such file", "3": "must be a table"}
    for setting, cause in (causes | {'"deep.json"': "deep", '"."': "not a file"}).items():
        make_files(root, {"cortex.toml": f'mcpServers = {setting}\nreflexes.deny = ["make"]'})
        (notice,) = (loaded := loading.load(str(root), {})).server_problems()
        assert cause in notice and "hunter2" not in notice and loaded.settings.reflexes.deny == ("make",)


def test_a_session_runs_beside_a_bad_entry_and_takes_in_its_repair(root):
    make_files(
        root, {"cortex.toml": 'mcpServers = "s.json"\nreflexes.deny = ["make"]', "s.json": '{"a-b": {"url": 1}}'}
    )
    with Session(root) as session:
        result = session.run("sh('make')")
        assert result.status == "denied" and f"a-b in {root / 's.json'} cannot be used" in result.text
        assert "cannot be used: Expected str" in session.run("tools.a_b.anything()").error
        make_files(root, {"s.json": '{"a-b": {"command": "x"}}'})
        assert "cortex trust" in session.run("tools.a_b.anything()").error


def test_a_broken_or_disabled_entry_does_not_leave_the_users_server_open(root, home):
    make_files(home, {"cortex/cortex.toml": "".join(f'mcpServers.{name}.command = "x"\n' for name in "abc")})
    project = 'a.disabled = true\nb = {command = "x", excludeTools = 1}\nc = {command = "x", excludeTools = ["w"]}'
    make_files(root, {"cortex.toml": f"[mcpServers]\n{project}"})
    loaded = loading.load(str(root), {})
    assert (loaded.settings.mcpServers, loaded.withheld) == ({"c": Server("x", excludeTools=("w",))}, [])


def test_a_restriction_that_slipped_into_a_servers_table_is_an_error(root):
    make_files(root, {"cortex.toml": '[mcpServers.a]\ncommand = "x"\nsandbox = "strict"'})
    with pytest.raises(CortexError, match="sandbox is inside the table of the server 'a'"):
        loading.load(str(root), {})


def test_what_was_trusted_before_the_dialects_stays_trusted(root):
    def load(entry):
        make_files(root, {"cortex.toml": 'mcpServers = "s.json"', "s.json": json.dumps({"a": {"url": URL, **entry}})})
        loaded = loading.load(str(root), {})
        return loaded.settings.mcpServers.get("a"), bool(loaded.withheld)

    TrustedSettings(settings=[("mcpServers", {"a": {"url": URL}})]).write(str(root))
    assert load({"type": "http", "tools": ["r"]}) == (Server(url=URL, transport="http", includeTools=("r",)), False)
    assert load({"headersHelper": "./run-me"}) == (Server(url=URL), True)
    assert load({"headers": {"A": "${T}"}}) == (None, True)
    TrustedSettings(settings=[("mcpServers", {"a": {"url": URL, "excludeTools": ["w"]}})]).write(str(root))
    assert load({}) == (None, True)
    load({"args": 1})
    loading.accept(str(root), [])  # while the entry is broken
    assert load({"excludeTools": ["w"]}) == (Server(url=URL, excludeTools=("w",)), False)


def test_variables_are_filled_in_at_the_start(root, home, monkeypatch):
    monkeypatch.setenv("T", "${U}")
    monkeypatch.setenv("MCP_INPUT_API_KEY", "typed")
    make_files(root, {"key": "k\n", ".env": "\ufeffexport A=\"x\\ny\" # c\r\nB='#'\n# C=1\nD = d # c\nE=old\n"})
    args = "${workspaceFolder}${/}${workspaceFolderBasename} ${userHome} "
    args += "${env:T} ${U:-u} ${input:api-key} ${file:key} ${E}"
    server = Server("x", tuple(args.split()), {"E": "new", "U": "${U:-}"}, envFile="${workspaceFolder}/.env")
    done = variables.resolved("a", server, str(root))
    assert done.args == (f"{root}/project", str(home), "${U}", "u", "typed", "k", "new")
    assert done.env == {"A": "x\ny", "B": "#", "D": "d", "E": "new"}
    for text, cause in {"${U}": "U is not set", "${input:x}": "MCP_INPUT_X", "${file:no}": "not a file"}.items():
        assert cause in variables.problem(Server(text), str(root))


def test_a_headers_helper_adds_headers_and_its_output_is_never_quoted(root):
    def headers(command):
        server = Server(url=URL, headers={"x-name": "old", "B": "b"}, headersHelper=command)
        return variables.resolved("a", server, str(root)).headers

    script = "import json, os; print(json.dumps({'X-Name': os.environ['CLAUDE_CODE_MCP_SERVER_NAME']}))"
    assert headers(f'{sys.executable} -c "{script}"') == {"X-Name": "a", "B": "b"}
    for command, cause in {"echo hunter2": "must print a JSON object of names and texts$", "exit 3": "code 3"}.items():
        with pytest.raises(ValueError, match=cause):
            headers(command)
