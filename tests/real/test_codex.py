import json
import socket

import pytest

from scripted_model import Call
from support import make_files, tree_of


@pytest.fixture
def codex(open_client, repo):
    make_files(repo, {"a.txt": "old\n"})
    client = open_client("codex")
    client.install()
    client.trust()
    return client


def test_read_only_mode_holds_for_files_and_commands(codex, repo):
    before = tree_of(repo)
    codex.sandbox = "read-only"
    programs = [
        "write('a.txt', 'new')",
        "sh('echo new > a.txt').stderr",
        "print(read('a.txt'), sh('wc -c a.txt').stdout)",
    ]
    written, commanded, read = codex.play(*map(codex.code_mode, programs)).results
    assert tree_of(repo) == before
    assert "read-only mode" in written
    assert 'sandbox_mode = "read-only"' in written
    assert "read-only mode" in commanded
    assert "old\n 4 a.txt" in read


def test_cortex_works_from_inside_codexs_own_code_mode(codex, repo):
    codex.model = "gpt-5.6-sol"
    calls = {
        "mcp__cortex__code_mode": {"code": "edit('a.txt', 'old', 'new'); print('answer', 6 * 7)"},
        "exec_command": {"cmd": "git push --force"},
    }
    scripts = [f"text(await tools.{name}({json.dumps(arguments)}))" for name, arguments in calls.items()]
    edited, pushed = codex.play(*(Call("exec", script) for script in scripts)).results
    assert "answer 42" in edited
    assert (repo / "a.txt").read_text() == "new\n"
    assert "no-force-push" in pushed


def test_the_network_switch_decides_and_nobody_is_there_to_lift_it(codex):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = "echo > /dev/tcp/{}/{} && expr 1000000 + 234567".format(*listener.getsockname())
        confined, unconfined = (codex.code_mode(f"sh({connect!r}, unconfined={flag})") for flag in (False, True))
        offline, unapproved = codex.play(confined, unconfined).results
        codex._append("[sandbox_workspace_write]\nnetwork_access = true\n")
        (online,) = codex.play(confined).results
    assert ["1234567" in result for result in (offline, unapproved, online)] == [False, False, True]
    assert "sandbox_workspace_write.network_access" in offline and str(codex.home / ".codex/config.toml") in offline
