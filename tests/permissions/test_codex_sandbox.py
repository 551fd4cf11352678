"""Codex's sandbox in real programs: what their commands can reach, write and read, and what a failure names."""

import contextlib
import os
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from cortex.permissions import codex_config
from cortex.permissions.model import Harness
from cortex.session.runner import SessionRunner
from cortex.session.services import TurnRequest
from support import make_files, run_git

SWITCH = "sandbox_workspace_write.network_access"


class _Answer(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def server(repo):
    """`get.py` makes a request to it."""
    with HTTPServer(("127.0.0.1", 0), _Answer) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}/"
        make_files(repo, {"get.py": f"import urllib.request as r; r.urlopen('{server.url}')"})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def asked():
    return []


@pytest.fixture
def run(repo, asked, tmp_path, monkeypatch):
    """Runs a program as Codex would send it, and returns its text. The user approves everything."""
    monkeypatch.setattr(codex_config, "SYSTEM", str(tmp_path / "etc"))
    with contextlib.ExitStack() as stack:
        sessions = []

        def ran(code, mode="workspace-write"):
            if not sessions:  # only now, so that a test can change the settings first
                session = SessionRunner(repo, approve=lambda request: asked.append(request) or True)
                sessions.append(stack.enter_context(contextlib.closing(session)))
            codex = Harness("codex", str(repo), dict(os.environ), (), {"sandbox_mode": mode})
            code = f"get = [{sys.executable!r}, 'get.py']\n{code}"
            return sessions[0].run(TurnRequest(code, None, False, {}, harness=codex)).text

        yield ran


@pytest.mark.parametrize("level", ["standard", "strict"])
def test_nothing_reaches_the_network_until_codex_allows_it(run, server, asked, home, level):
    settings = f'sandbox = "{level}"\nshell.allow_hosts = ["127.0.0.1:{server.server_port}"]'
    make_files(home, {"cortex/cortex.toml": settings})
    fetch = f"fetch('{server.url}')"
    run(f"sh(get); {fetch}", "danger-full-access")
    assert server.requests == 2
    for code in ("sh(get)", fetch, "import subprocess; subprocess.run(get)", "sh.start(get).wait()"):
        text = run(code)
        assert SWITCH in text and str(home / ".codex/config.toml") in text and "shell.network" not in text, text
    assert (server.requests, asked) == (2, [])
    run("sh(get, unconfined=True)")
    assert (server.requests, len(asked)) == (3, 1)
    make_files(home, {".codex/config.toml": f"{SWITCH} = true"})
    run(f"sh(get); {fetch}")
    assert server.requests == 5


def test_without_confinement_a_command_that_connects_is_asked_about(run, server, asked, monkeypatch):
    monkeypatch.setenv("CORTEX_CONFINEMENT", "off")
    assert "Cortex cannot here" in run("sh('touch a')")
    assert SWITCH in run(f"fetch('{server.url}')")
    assert (server.requests, asked) == (0, [])
    run(f"sh('git ls-remote {server.url}')")
    assert [SWITCH in request.reason for request in asked] == [True]


def test_commands_write_only_where_both_sandboxes_allow_but_can_commit(run, repo, home, outside, asked):
    cortex = f'shell.writable = ["{outside}"]'
    codex = f'[sandbox_workspace_write]\nwritable_roots = ["{outside}/both"]'
    make_files(home, {"cortex/cortex.toml": cortex, ".codex/config.toml": codex})
    make_files(outside, {"both/a": ""})
    script = f"touch a {outside}/both/b {outside}/b .agents/b"
    make_files(repo, {".agents/a": "", "s.sh": script})
    text = run("sh('sh s.sh'); sh('git add -A && git commit -qm first', check=True)")
    made = [path.exists() for path in (repo / "a", outside / "both/b", outside / "b", repo / ".agents/b")]
    assert made == [True, True, False, False]
    assert f"allows no write to {outside}/b, .agents/b" in text and "shell.writable" not in text, text
    assert ("first" in run_git(repo, "log"), asked) == (True, [])
    text = run("sh('sh s.sh')", "read-only") + run("write('a', '')", "read-only")
    assert text.count('`sandbox_mode = "read-only"` in this Codex session') == 2, text


def test_denied_files_are_hidden_from_scripts_and_no_command_leaves_the_sandbox(run, repo, home, asked):
    profile = """
        default_permissions = "p"
        permissions.p.extends = ":workspace"
        permissions.p.filesystem.":workspace_roots" = { vault = "deny", "**/*.txt" = "deny" }
    """
    make_files(home, {".codex/config.toml": profile})
    make_files(repo, {"vault/a": "HIDDEN", "x/b.txt": "HIDDEN", "c": "shown", "s.sh": "cat vault/a x/b.txt c"})
    for mode in ("workspace-write", "read-only"):
        text = run("print(sh('sh s.sh').stdout)", mode)
        assert "shown" in text and "HIDDEN" not in text and 'default_permissions = "p"' in text, text
    assert "lets no command leave" in run("sh('sh s.sh', unconfined=True)")
    assert asked == []
    assert "HIDDEN" in run("print(sh('sh s.sh').stdout)", "danger-full-access")
