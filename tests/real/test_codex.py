import json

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
