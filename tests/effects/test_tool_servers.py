"""MCP servers as outside tools, tested with real servers on stdio and HTTP."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cortex import Session, tool_schema
from support import cortex, eventually, free_port, is_listening, make_files, run_git, value

SAMPLE = str(Path(__file__).parent / "servers" / "sample.py")
STDIO = {"command": sys.executable, "args": [SAMPLE]}


@pytest.fixture
def serving(root, monkeypatch):
    """Opens a session that has the MCP servers given as keyword arguments."""
    with contextlib.ExitStack() as stack:

        def open_session(approve=None, **servers):
            monkeypatch.setenv("CORTEX_MCPSERVERS", json.dumps({"mcpServers": servers}))
            return stack.enter_context(Session(root, approve=approve))

        yield open_session


@contextlib.contextmanager
def http_server(port):
    with subprocess.Popen([sys.executable, SAMPLE, str(port)]) as process:
        try:
            eventually(lambda: is_listening(port), 60)
            yield
        finally:
            process.kill()


def test_results_are_data_errors_are_exceptions_and_pages_are_followed(serving):
    before = tool_schema("openai")
    session = serving(sample=STDIO)
    assert "Outside tools: sample" in session.run("1").text
    assert value(session, "tools.sample.add(a=1, b=2), tools.sample.add(3, 4)") == [{"sum": 3}, {"sum": 7}]
    assert value(session, "tools.sample.last()") == "last was called"
    assert value(session, "len(tools.search('', limit=1000))") == 200
    assert value(session, "tools.search('weather')") == [
        {"name": "sample.last", "description": "Forecast the weather."}
    ]
    assert list(value(session, "tools.describe('sample.add')")["parameters"]["properties"]) == ["a", "b"]
    assert "sample.fail failed: fail was called" in session.run("tools.sample.fail()").error
    assert "The nearest is tools.sample.add" in session.run("tools.sample.ad()").error
    assert tool_schema("openai") == before


def test_a_server_starts_on_first_use_without_secrets_and_ends_with_the_session(serving, monkeypatch, tmp_path):
    monkeypatch.setenv("DEPLOY_TOKEN", "x" * 30)
    monkeypatch.setenv("COLOUR", "teal")
    marker = tmp_path / "started"
    session = serving(sample=STDIO | {"env": {"GIVEN": "${COLOUR}"}}, idle={"command": "touch", "args": [str(marker)]})
    found = value(session, "tools.sample.who_am_i()")
    assert found["env"]["GIVEN"] == "teal" and "DEPLOY_TOKEN" not in found["env"]
    assert not marker.exists()
    session.close()
    eventually(lambda: not psutil.pid_exists(found["pid"]))


def test_a_dead_or_slow_server_is_named_and_restarted(serving):
    session = serving(sample=STDIO | {"timeout": 3})
    pids = {value(session, "tools.sample.who_am_i()['pid']")}
    error = session.run("tools.sample.die()").error
    assert "The MCP server sample disconnected" in error and "out of luck" in error
    pids.add(value(session, "tools.sample.who_am_i()['pid']"))
    assert "did not answer within 3 s" in session.run("tools.sample.hang()").error
    pids.add(value(session, "tools.sample.who_am_i()['pid']"))
    assert session.run("tools.sample.hang()", timeout=0.5).status == "timeout"
    pids.add(value(session, "tools.sample.who_am_i()['pid']"))
    assert len(pids) == 4


def test_a_server_that_cannot_start_does_not_hide_the_others(serving):
    session = serving(broken={"command": "no-such-program"}, sample=STDIO)
    assert "The MCP server broken could not be started" in session.run("tools.broken.x()").error
    result = session.run("tools.search('weather')[0]['name']")
    assert result.value == "sample.last" and "broken could not be started" in result.text


def test_a_destructive_tool_needs_approval(serving):
    asked = []
    session = serving(approve=lambda request: asked.append(request) or len(asked) > 1, sample=STDIO)
    assert session.run("tools.sample.wipe(a=1)").status == "denied"
    assert value(session, "tools.sample.wipe(a=1)") == "wipe was called"
    assert asked[0].description == 'call sample.wipe({"a": 1})'


def test_streamable_http_sends_headers_and_outlives_a_restart(serving):
    port = free_port()
    session = serving(web={"type": "http", "url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-Who": "me"}})
    with http_server(port):
        assert value(session, "tools.web.who_am_i()['header']") == "me"
    assert "The MCP server web" in session.run("tools.web.add(a=1)").error
    with http_server(port):
        assert value(session, "tools.web.add(a=1, b=1)") == {"sum": 2}


def test_a_real_third_party_server_from_a_projects_json_file_once_trusted(repo):
    git_server = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}
    listed = {"mcpServers": {"git": git_server, "cortex": {"command": "cortex", "args": ["mcp"]}}}
    make_files(repo, {".mcp.json": "\ufeff" + json.dumps(listed), "cortex.toml": 'mcpServers = ".mcp.json"\n'})
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "The first commit")
    program = "tools.git.git_log(repo_path=os.getcwd(), max_count=1)"
    with Session(repo) as session:
        refused = session.run(program)
        assert not refused.ok and "cortex trust" in refused.text
        assert cortex(repo, "trust", "--yes").returncode == 0
        result = session.run(program)
        assert "The first commit" in str(result.value) and "Outside tools: git." in result.text
        assert session.run("tools.git.git_reset(repo_path=os.getcwd())").status == "denied"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('[mcpServers.x]\nenv = {TOKEN = "hunter2"}', "a server needs either a command or a url"),
        ('[mcpServers.x]\ncommand = "x"\nargs = "hunter2"', "args must be a list"),
        ('mcpServers = "missing.json"', "missing.json cannot be used: there is no such file"),
        ("mcpServers = 3", "must be a table of servers"),
    ],
)
def test_a_bad_entry_is_named_without_its_values_and_the_projects_rules_hold(root, setting, message):
    (root / "cortex.toml").write_text(f'{setting}\n[reflexes]\ndeny = ["make deploy"]\n')
    with Session(root) as session:
        result = session.run("6 * 7")
        assert result.value == 42 and message in result.text and "hunter2" not in result.text
        assert session.run("sh('make deploy')").status == "denied"
