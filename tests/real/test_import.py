"""`cortex tools import` on the files that the real clients write."""

import tomllib

from real.clients import _run


def test_servers_that_the_clients_added_are_imported(open_client):
    client = open_client("claude")
    env = client.env | {"GEMINI_CLI_NO_RELAUNCH": "true", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    for command in (
        "claude mcp add one -e API_KEY=hunter2 -- node one.js",
        "codex mcp add two --env PORT=1 -- node two.js",
        "gemini mcp add three node three.js --timeout 5000 --include-tools a,b",
    ):
        done = _run(command.split(), client.project, env)
        assert done.returncode == 0, done.stdout + done.stderr
    done = client.cortex("tools", "import", "--yes")
    assert done.returncode == 0 and "hunter2" not in done.stdout, done.stderr
    project, user = (
        tomllib.loads((directory / "cortex.toml").read_text())["mcpServers"]
        for directory in (client.project, client.home / ".config" / "cortex")
    )
    assert user == {"two": {"command": "node", "args": ["two.js"], "env": {"PORT": "1"}}}
    assert project == {
        "one": {"command": "node", "args": ["one.js"], "env": {"API_KEY": "${MCP_ONE_API_KEY}"}},
        "three": {"command": "node", "args": ["three.js"], "timeout": 5, "includeTools": ["a", "b"]},
    }
