import ast
import json
import logging
import subprocess

import pytest

from cortex.util import log
from cortex.util.masking import MASK
from hook_payloads import Harness, run_hook
from support import CHECKOUT, CORTEX, cortex, make_files, needs

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def debugging(monkeypatch):
    monkeypatch.setenv("CORTEX_LOG", "debug")


def test_nothing_is_logged_by_default(root):
    done = cortex(root, "run", "-c", "sh('echo hi').stdout")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_turn_is_logged_to_standard_error_with_secrets_masked(root, debugging):
    done = cortex(root, "run", "--json", "-c", f"sh('echo {TOKEN} > /dev/null').ok")
    assert json.loads(done.stdout)["value"] is True
    assert f"turn 1: shell echo {MASK} > /dev/null: verdict pass" in done.stderr and "turn 1: ok" in done.stderr
    assert TOKEN not in done.stderr


def test_an_unknown_level_is_named(root, monkeypatch):
    monkeypatch.setenv("CORTEX_LOG", "loud")
    done = cortex(root, "run", "-c", "1")
    assert done.returncode == 0 and "CORTEX_LOG is 'loud'; it must be one of debug" in done.stderr


def test_an_application_gets_masked_tracebacks_from_the_logger(caplog, monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "correct-horse-battery")
    with caplog.at_level(logging.DEBUG, "cortex"), log.log_errors("it failed"):
        raise KeyError(TOKEN + " correct-horse" + "-battery \x1b[2J")
    assert "it failed\nTraceback" in caplog.text and f"KeyError: '{MASK} {MASK}" in caplog.text
    assert TOKEN not in caplog.text and "correct-horse-battery" not in caplog.text
    assert caplog.records[0].module == "test_logging"


def test_log_errors_catches_only_the_named_kinds():
    with pytest.raises(KeyError), log.log_errors("it failed", OSError):
        raise KeyError


def test_the_mcp_stream_holds_only_protocol(root, debugging):
    start = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": start},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "code_mode", "arguments": {"code": "sh('true').ok"}}},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CORTEX, "mcp"], cwd=root, text=True, **pipes) as server:
        replies = []
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if "id" in message:
                replies.append(json.loads(server.stdout.readline()))
        rest, logged = server.communicate()
    assert [reply["id"] for reply in replies] == [1, 2] and rest == ""
    assert "turn 1: shell true: verdict pass" in logged


def test_a_hooks_reply_is_unchanged_and_its_failure_has_a_traceback(repo, debugging):
    done = run_hook(repo, "claude", Harness("claude", repo).shell("git push --force"))
    assert json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert b"shell git push --force: verdict deny by" in done.stderr
    broken = run_hook(repo, "claude", b"not JSON")
    assert (broken.returncode, broken.stdout) == (0, b"") and b"Traceback" in broken.stderr


def test_where_standard_error_is_the_reply_the_log_goes_to_a_file(repo, home, debugging):
    heard = Harness("windsurf", repo).send(Harness("windsurf", repo).shell("git push --force"))
    assert heard.action == "deny" and "DEBUG" not in heard.reason
    assert "shell git push --force: verdict deny by" in (home / "cortex" / "hook-debug.log").read_text()


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("own.py", "def on_tool_call(ctx):\n    inner()\n\ndef inner():\n    1 / 0\n"),
        ("own.py", "def inner():\n    1 / 0\n\ninner()\n"),
        pytest.param(
            "own.mjs", "const inner = () => null.x;\nexport const onToolCall = () => inner();", marks=needs("node")
        ),
    ],
)
def test_a_project_rules_traceback_is_logged(root, debugging, name, source):
    listed = {".reflex/config.json": json.dumps({"reflexes": [f"./{name}"]})} if name.endswith(".mjs") else {}
    make_files(root, {f".reflex/{name}": source, **listed})
    done = cortex(root, "check", "ls")
    assert f"the project rule .reflex/{name} raised an exception" in done.stderr and " inner" in done.stderr


def test_a_failure_in_the_workers_own_code_is_logged_with_its_traceback(root, debugging):
    code = f"import sys\ndef broken(): raise OSError({TOKEN!r})\nsys.modules['cortex_sdk.state'].save = broken"
    done = cortex(root, "run", "--json", "-c", code)
    result = json.loads(done.stdout)
    assert result["status"] == "crashed" and "Traceback" not in result["error"] and "line 2" not in result["error"]
    assert f"OSError('{MASK}')" in done.stderr
    assert "worker/program.py:" in done.stderr and "<program>:2 in broken" in done.stderr
    assert TOKEN not in done.stderr


def drops_traceback(node):
    """Whether this catches any exception, and neither raises it again, logs it, nor hands the exception itself on."""
    broad = {"Exception", "BaseException"}
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress"):
        return bool(broad & set(map(ast.unparse, node.args)))
    if not isinstance(node, ast.ExceptHandler):
        return False
    if node.type and not broad & set(map(ast.unparse, getattr(node.type, "elts", [node.type]))):
        return False
    inner = [one for statement in node.body for one in ast.walk(statement)]
    calls = {ast.unparse(one.func).rpartition(".")[2] for one in inner if isinstance(one, ast.Call)}
    return not (
        calls & {"exception", "log", "set_exception", "format_exc"} or any(type(one) is ast.Raise for one in inner)
    )


def test_no_broad_handler_drops_a_traceback():
    assert drops_traceback(ast.parse("try: f()\nexcept Exception as error: g(str(error))").body[0].handlers[0])
    found = [
        f"{path.relative_to(CHECKOUT)}:{node.lineno}"
        for path in (CHECKOUT / "cortex").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if drops_traceback(node)
    ]
    assert found == []
