"""A harness's rules in real programs: the calls that they stop, their questions, and changes to their files."""

import contextlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cortex.permissions.model import Harness
from cortex.session.runner import SessionRunner
from cortex.session.services import TurnRequest
from support import CORTEX, make_files, run_git

SETTINGS = ".claude/settings.json"
FILES = {
    "vault/keys.py": "def hidden_function():\n    return 'HIDDEN'\n",
    "vault/a.json": '"HIDDEN"',
    "a.py": "a = 1\n",
}


def permit(root, **permissions):
    make_files(root, {SETTINGS: json.dumps({"permissions": permissions})})


@pytest.fixture
def asked():
    return []


@pytest.fixture
def run(root, asked):
    """Runs a program as Claude Code would send it. The user approves everything."""
    make_files(root, FILES)
    claude = Harness("claude", str(root), dict(os.environ))
    with contextlib.closing(SessionRunner(root, approve=lambda request: asked.append(request) or True)) as session:
        yield lambda code, harness=claude: session.run(TurnRequest(code, None, False, {}, harness=harness))


@pytest.mark.parametrize("mode", ["enforce", "off"])
def test_no_call_reads_a_denied_file_in_any_mode(run, root, home, mode):
    permit(root, deny=["Read(./vault/**)"])
    make_files(home, {".config/cortex/cortex.toml": f'mode = "{mode}"'})
    (root / "alias.py").symlink_to("vault/keys.py")
    refused = [
        *("read('vault/keys.py')", "read('alias.py')", "read('sub/../vault/keys.py')", "open('vault/keys.py').read()"),
        *("view('vault/keys.py')", "fs.load('vault/a.json')", "outline('vault/keys.py')", "grep('HID', 'vault')"),
        *("grep('HID', 'vault/keys.py')", "fs.copy('vault', 'copy')", "fs.move('vault', 'moved')"),
        *("edit('vault/keys.py', 'HID', 'x')", "sh('cat alias.py')", "sh(['cat', 'keys.py'], cwd='vault')"),
        "sh.start('cat vault/keys.py')",
    ]
    for call in refused:
        result = run(call)
        assert result.status == "denied" and f"`Read(./vault/**)` in {SETTINGS}" in result.text, result.text
    skipping = run("view('.')\nprint(grep('HID'), outline(), search.code('return $A'), glob('**/*'), read('a.py'))")
    assert skipping.ok and "a = 1" in skipping.text and "skipped files" in skipping.text
    assert not any(word in skipping.text for word in ("HIDDEN", "hidden_function", "keys.py"))


def test_gits_patches_leave_denied_files_out(run, root, repo):
    permit(root, deny=["Read(./vault/**)"])
    names = ("vault/a b", 'vault/é"\t', "vault/moved", "free")
    make_files(root, {name: f"{name[:5]} old\n" * 9 for name in names})
    run_git(root, "add", "--all")
    run_git(root, "commit", "-m", "Add files")
    make_files(root, {name: f"{name[:5]} old\n" * 9 + f"{name[:5]} new\n" for name in names})
    run_git(root, "mv", "vault/moved", "moved")
    for call in ("git.diff('HEAD')", "git.show()", "sh('git log -p').stdout"):
        result = run(call)
        assert "free old" in result.value and "vault old" not in result.value and "HIDDEN" not in result.value
        assert "The patch leaves out" in result.text and "vault/a b" in result.text
    assert "vault new" in run("git.diff()", None).value


def test_the_rules_hold_only_for_their_own_harness(run, root):
    permit(root, deny=["Read(./vault/**)"])
    assert not run("read('vault/a.json')").ok
    assert run("read('vault/a.json')", None).ok
    assert run("read('vault/a.json')", Harness("gemini", str(root), dict(os.environ))).ok


def test_an_ask_rule_asks_once_and_never_lifts_a_refusal_or_the_sandbox(run, root, asked):
    permit(root, ask=["Bash(touch:*)", "Bash(git push:*)", "Read(./vault/**)"])
    assert run("sh('touch a && touch b', check=True)").ok and (root / "b").exists()
    (request,) = asked
    assert request.rule == "harness-permissions" and f"`Bash(touch:*)` in {SETTINGS}" in request.reason
    assert not request.unconfined and "operations" not in vars(request)

    assert run("sh('git push --force')").status == "denied" and len(asked) == 1
    assert run("len(grep('HID'))").value == 0 and len(asked) == 1
    assert run("len(grep('HID', 'vault'))").value == 2 and len(asked) == 2


def test_the_users_change_applies_at_the_next_turn(run, root):
    assert run("read('a.py')").ok
    permit(root, deny=["Read(a.py)"])
    assert not run("read('a.py')").ok
    permit(root, deny=[])
    assert run("read('a.py')").ok


def test_a_program_cannot_lift_a_rule(run, root):
    permit(root, deny=["Read(a.py)"])
    make_files(root, {"lift.sh": f"echo '{{}}' > {SETTINGS}"})
    assert run("sh('sh lift.sh', check=True)").ok and (root / SETTINGS).read_text() == "{}\n"
    result = run("read('a.py')")
    assert result.status == "denied" and "until the harness restarts" in result.text


@pytest.mark.parametrize("path", [SETTINGS, ".codex/rules/a.rules", ".gemini/policies/a.toml", "opencode.json"])
def test_a_change_to_a_file_of_rules_asks(run, asked, path):
    assert run(f"write({path!r}, '{{}}')").ok and [request.rule for request in asked] == ["protect-cortex"]


def test_a_broken_file_keeps_its_rules_until_it_is_fixed(run, root):
    permit(root, deny=["Read(a.py)"])
    assert not run("read('a.py')").ok
    for broken in ('{"permissions": {', '{"permissions": ['):
        (root / SETTINGS).write_text(broken)
        result = run("read('a.py')")
        assert result.status == "denied" and "malformed" in result.text
    permit(root)
    assert run("read('a.py')").ok


def test_cortex_run_in_a_harnesss_shell_obeys_it_and_the_log_names_the_rule(root):
    make_files(root, FILES)
    permit(root, deny=["Read(a.py)"])

    def cortex(*arguments, **env):
        return subprocess.run([*CORTEX, *arguments], cwd=root, env=os.environ | env, capture_output=True, text=True)

    assert cortex("run", "-c", "read('a.py')").returncode == 0
    assert "`Read(a.py)`" in cortex("run", "-c", "read('a.py')  # again", CLAUDECODE="1").stdout
    assert len(json.loads(cortex("log", "--json", "--rule", "harness-permissions").stdout)) == 1


def test_claude_codes_sandbox_holds_for_every_command(run, root):
    with serving() as allowed, serving() as other:
        sandbox = {"enabled": True, "network": {"allowedDomains": [f"localhost:{allowed}"]}}
        denied = {"deny": ["Read(./vault/**)", "Edit(./gen/**)"]}
        make_files(root, {SETTINGS: json.dumps({"sandbox": sandbox, "permissions": denied}), "gen/a": ""})
        make_files(root, {"peek.sh": "cat vault/a.json", "change.sh": "echo a > gen/a", "free.sh": "cat a.py > b.py"})
        result = run("[sh(f'sh {name}.sh').ok for name in ('peek', 'change', 'free')]")
        assert result.value == [False, False, True] and "strict sandbox, because of `sandbox.enabled`" in result.text
        assert run(f"fetch('http://localhost:{allowed}/').status").value == 501
        assert not run(f"fetch('http://localhost:{other}/')").ok
        permit(root)
        assert run(f"sh('sh peek.sh').ok, fetch('http://localhost:{other}/').status").value == [True, 501]


@contextlib.contextmanager
def serving():
    """Yields the port of a server that answers every request with 501."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()
