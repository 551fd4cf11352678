"""Where a server's programs run: in the client's worktree or root, and never with writes to the home directory."""

import json
import subprocess

import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from cortex.config.checkouts import counterpart, origin_of
from cortex.config.paths import is_no_project
from cortex.store.database import Database
from support import CORTEX, cortex, make_files, run_git

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*roots.*deprecated")]


def add_worktree(repo, path):
    run_git(repo, "commit", "-q", "--allow-empty", "-m", "Start")
    run_git(repo, "worktree", "add", "-q", "--detach", str(path))
    return path


def listing(directories):
    async def list_roots(_):
        return types.ListRootsResult(roots=[{"uri": directory.as_uri()} for directory in directories])

    return list_roots


async def said(client, code, **meta):
    return (await client.call_tool("code_mode", {"code": code}, meta=meta or None)).content[0].text


async def test_a_worktree_gets_the_state_and_the_policy_of_the_first_checkout(connect, repo, tmp_path):
    tree = add_worktree(repo, tmp_path / "my trée")
    settings = '[reflexes]\ndeny = ["echo main"]\n[shell]\nhide = ["private.txt"]\n[limits]\ntext_chars = 30000\n'
    rule = 'rules:\n  - {action: deny, command: "echo %s"}\n'
    make_files(repo, {"cortex.toml": settings, "private.txt": "for nobody", ".env": "API_TOKEN=zq81Kd93mfA0pX7w\n"})
    make_files(repo, {".reflex/abide.yaml": rule % "first"})
    make_files(tree, {"cortex.toml": 'mode = "off"\n[reflexes]\ndeny = ["echo tree"]\n', "src/a.py": ""})
    make_files(tree, {".reflex/abide.yaml": rule % "second"})
    assert cortex(repo, "trust", "--yes").returncode == 0
    roots = [repo]
    async with connect(list_roots_callback=listing(roots)) as client:
        assert "workspace is now" not in await said(client, "state.n = 1; sh.start('sleep 600', name='idle')")
        roots[:] = [tree / "src"]
        text = await said(client, "state.n += 1; write('made', '')")
        assert f"The workspace is now {tree}" in text
        assert "idle" in text
        for word in ("main", "tree", "first", "second"):
            assert "Denied" in await said(client, f"sh('echo {word}')"), word
        assert "Denied" in await said(client, f"write('{repo}/cortex.toml', '')")
        assert "nobody" not in await said(client, f"sh('cat {repo}/priv*').stdout")
        assert "zq81" not in await said(client, "'zq81' + 'Kd93mfA0pX7w'")
        assert "x" * 20000 in await said(client, "print('x' * 20000)")  # a trusted setting
        roots[:] = [repo]
        text = await said(client, "print(state.n, sh.job('idle').running, sh('echo tree').stdout)")
        assert text.startswith("2 True tree")
    assert ((tree / "made").exists(), (repo / "made").exists()) == (True, False)
    assert cortex(tree, "undo").returncode == 0
    assert not (tree / "made").exists()


async def test_changed_roots_lead_to_another_project_and_a_removed_one_is_left(connect, repo, home):
    other, tree = home / "other", add_worktree(repo, repo / ".claude/worktrees/a")
    run_git(home, "init", "-q")
    make_files(other, {"cortex.toml": ""})
    roots = []
    async with connect(mode="legacy", list_roots_callback=listing(roots)) as client:
        steps = [([tree], tree), ([tree, other], tree), ([other], other), ([home], other), ([], other), ([tree], tree)]
        for number, (roots[:], expected) in enumerate(steps):
            text = await said(client, f"write('{number}', '')")
            assert (expected / str(number)).exists(), text
        run_git(repo, "worktree", "remove", "--force", str(tree))
        roots[:] = [repo]
        await said(client, "write('back', '')")
    assert (repo / "back").exists()


async def test_a_client_that_cannot_list_its_roots_is_not_asked_again(connect):
    async def refuse(_):
        return types.ErrorData(code=-32603, message="no window is open")

    async with connect(list_roots_callback=refuse) as client:
        with pytest.raises(MCPError, match="no window"):
            await said(client, "6 * 7")
        assert await said(client, "6 * 7") == "42"


async def test_the_hook_leads_only_to_checkouts_of_the_same_repository(connect, repo, tmp_path):
    tree, other = add_worktree(repo, tmp_path / "tree"), tmp_path / "other"
    make_files(repo, {"package/cortex.toml": ""})
    run_git(tmp_path, "init", "-q", "other")
    async with connect(client_info=types.Implementation(name="claude-code", version="1")) as client:
        for number, (cwd, expected) in enumerate([(tree, tree), (repo / "package", repo), (other, repo)]):
            code = f"write('{number}', '')"
            call = {"tool_name": "mcp__cortex__code_mode", "tool_input": {"code": code}, "tool_use_id": f"t{number}"}
            payload = json.dumps({"hook_event_name": "PreToolUse", "cwd": str(cwd), **call})
            subprocess.run([*CORTEX, "hook", "--agent", "claude"], input=payload, text=True, cwd=cwd, check=True)
            await said(client, code, **{"claudecode/toolUseId": f"t{number}"})
            assert (expected / str(number)).exists(), cwd

        assert "cannot tell who calls" not in await said(client, "1")
        run_git(repo, "worktree", "add", "-q", "--lock", ".claude/worktrees/agent-a1")
        assert "cannot tell who calls" in await said(client, "1")

        for number, meta in enumerate(
            [
                {"x-codex-turn-metadata": {"workspaces": {str(tree): {}}}},
                {"codex/sandbox-state-meta": {"sandboxCwd": tree.as_uri()}},
            ]
        ):
            await said(client, "1", **{"x-codex-turn-metadata": {"workspaces": {str(repo): {}}}})
            await said(client, f"write('codex{number}', '')", **meta)
            assert (tree / f"codex{number}").exists()


async def test_the_home_directory_is_only_read_unless_it_is_named(connect, home, repo):
    make_files(home, {"notes.txt": "old", "script.sh": "echo new > notes.txt"})
    run_git(home, "init", "-q")
    async with connect(directory=home, list_roots_callback=listing([home])) as client:
        assert "old" in await said(client, "read('notes.txt')")
        for code in ("write('notes.txt', 'new')", "sh('sh script.sh')", "sh('rm notes.txt')", "fs.mkdir('a')"):
            assert "cortex mcp -C DIR" in await said(client, code), code
    assert (home / "notes.txt").read_text() == "old"
    database = Database(str(home))
    assert database.execute("SELECT snapshot FROM workspace") == [(None,)]
    database.close()

    async with connect("-C", str(home), list_roots_callback=listing([repo])) as client:
        await said(client, "write('notes.txt', 'new')")
    assert (home / "notes.txt").read_text() == "new"


def test_opencodes_bridge_does_not_write_in_the_home_directory(home):
    request = {"id": 1, "method": "run", "session": "s", "args": {"code": "write('a', '')"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*CORTEX, "bridge"], cwd=home, text=True, **pipes) as bridge:
        print(json.dumps(request), file=bridge.stdin, flush=True)
        assert "is not a project" in json.loads(bridge.stdout.readline())["text"]
    assert not (home / "a").exists()


def test_which_directories_are_no_project(home, repo, tmp_path):
    assert all(map(is_no_project, ["/", "/home", "/home/nobody-at-all", "/usr", "/tmp", str(home), str(home.parent)]))
    assert not any(map(is_no_project, [str(repo), str(home / "notes"), "/app", "/opt/app", "/tmp/scratch"]))


def test_a_checkout_counts_only_if_git_knows_it(repo, tmp_path):
    make_files(repo, {"package/cortex.toml": ""})
    run_git(repo, "add", ".")
    tree = add_worktree(repo, repo / ".claude/worktrees/a")
    make_files(tmp_path, {"forged/.git": (tree / ".git").read_text(), "pointing/.git": f"gitdir: {tree}"})
    run_git(tree, "init", "-q", "nested")
    assert counterpart(str(repo), str(tree / "nested")) == str(tree)
    assert counterpart(str(repo / "package"), str(tree)) == str(tree / "package")
    assert origin_of(str(tree / "package")) == str(repo / "package")
    for directory in (tmp_path / "forged", tmp_path / "pointing", tmp_path, ""):
        assert counterpart(str(repo), str(directory)) is None
