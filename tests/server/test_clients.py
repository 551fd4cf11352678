import json
import socket
import sys

import mcp_types as types
import pytest

from support import cortex, make_files, run_git, tree_of

pytestmark = pytest.mark.anyio

CHANGES = [
    "write('a.txt', 'new')",
    "write('/tmp/' + inputs['unique'], 'new')",
    "edit('a.txt', 'old', 'new')",
    "open('a.txt', 'r+').write('new')",
    "fs.append('a.txt', 'new')",
    "fs.mkdir('made')",
    "fs.remove('a.txt')",
    "fs.move('a.txt', 'b.txt')",
    "fs.copy('a.txt', 'b.txt')",
    "import os; os.chmod('a.txt', 0o600)",
    "import os; os.symlink('a.txt', 'b.txt')",
    "sh('echo new > a.txt', check=True)",
    "sh('rm a.txt', check=True)",
    "sh('chmod 600 a.txt', check=True)",
    "sh('sh script.sh', check=True)",
    "sh('cat a.txt', unconfined=True)",
    "git.add('a.txt')",
    "import subprocess; subprocess.run(['cp', 'a.txt', 'b.txt'], check=True)",
]


async def call(client, code, sandbox="read-only", **inputs):
    meta = {"x-codex-turn-metadata": {"sandbox_mode": sandbox}}
    reply = await client.call_tool("code_mode", {"code": code, "inputs": inputs}, meta=meta)
    return reply.is_error, reply.content[0].text


@pytest.mark.parametrize("setting", ["CORTEX_MODE=enforce", "CORTEX_MODE=off", "CORTEX_CONFINEMENT=off"])
async def test_read_only_mode_holds_for_files_and_commands(connect, repo, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    make_files(repo, {"a.txt": "old\n", "script.sh": "echo new > a.txt\n"})
    before = tree_of(repo)
    async with connect() as client:
        await call(client, "sh('sh -c :')", "workspace-write")
        for code in CHANGES:
            failed, text = await call(client, code, unique=repo.parent.name)
            assert failed, code
            assert "read-only mode" in text, code
            assert "shell.writable" not in text
        await call(client, "sh.start('sh script.sh').wait()")
        assert tree_of(repo) == before
        assert run_git(repo, "ls-files") == ""

        reading = "state.n = 7; read('a.txt'), len(grep('old')), sh('cat a.txt').stdout, git.status().untracked"
        assert "('old\\n', 1, 'old\\n', ['a.txt', 'script.sh'])" in (await call(client, reading))[1]
        await call(client, "sh('sh script.sh'); write('n', str(state.n))", "workspace-write")
    assert [(repo / name).read_text() for name in ("a.txt", "n")] == ["new\n", "7"]


async def test_a_script_changes_no_mode_or_time_in_read_only_mode(connect, repo):
    make_files(repo, {"a.txt": "old", "script.sh": "chmod 600 a.txt .git/HEAD; touch -c -d 2001-01-01 a.txt\n"})
    before = [(repo / name).stat() for name in ("a.txt", ".git/HEAD")]
    async with connect() as client:
        assert "Read-only file system" in (await call(client, "print(sh('sh script.sh').stderr)"))[1]
        assert [(repo / name).stat().st_ctime_ns for name in ("a.txt", ".git/HEAD")] == [s.st_ctime_ns for s in before]
        await call(client, "sh('sh script.sh')", "workspace-write")
    assert (repo / "a.txt").stat().st_mode & 0o777 == 0o600


async def test_any_program_runs_in_read_only_mode_but_reaches_no_network(connect):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"print(6 * 7); import socket; socket.create_connection({listener.getsockname()}); print('rea' 'ched')"
        code, inputs = "sh([inputs['python'], '-c', inputs['script']]).stdout", {"python": sys.executable}
        async with connect() as client:
            for sandbox, reaches in [("read-only", False), ("danger-full-access", True)]:
                _, text = await call(client, code, sandbox, script=script, **inputs)
                assert ("42" in text, "reached" in text) == (True, reaches), text


async def test_outside_tools_are_refused_in_read_only_mode(connect, repo):
    server = f"[mcpServers.git]\ncommand = '{sys.executable}'\nargs = ['-m', 'mcp_server_git']\n"
    make_files(repo, {"cortex.toml": server})
    assert cortex(repo, "trust", "--yes").returncode == 0
    code = f"tools.git.git_add(repo_path={str(repo)!r}, files=['cortex.toml'])"
    async with connect() as client:
        assert "read-only mode" in (await call(client, code))[1]
        assert run_git(repo, "ls-files") == ""
        await call(client, code, "workspace-write")
    assert run_git(repo, "ls-files") == "cortex.toml\n"


async def test_metadata_of_another_shape_is_ignored(connect, root):
    async with connect() as client:
        for number, told in enumerate(["read-only", ["read-only"], {}, {"sandbox_mode": None}]):
            program = {"code": f"write('{number}', '')"}
            await client.call_tool("code_mode", program, meta={"x-codex-turn-metadata": told})
            assert (root / str(number)).exists(), told


@pytest.mark.filterwarnings("ignore:.*roots.*deprecated")
@pytest.mark.parametrize(("start", "lists", "expected"), [("home", 1, "open"), ("root", 1, "root"), ("home", 0, None)])
async def test_a_server_started_in_no_project_takes_the_clients(connect, root, home, tmp_path, start, lists, expected):
    directories = {"home": home, "root": root, "open": tmp_path / "my prøject"}
    make_files(directories["open"], {"cortex.toml": "", "src/a.py": ""})

    async def list_roots(_):
        if not lists:
            return types.ErrorData(code=-32603, message="no window is open")
        return types.ListRootsResult(roots=[{"uri": (directories["open"] / name).as_uri()} for name in ("gone", "src")])

    async with connect(directory=directories[start], mode="legacy", list_roots_callback=list_roots) as client:
        await client.call_tool("code_mode", {"code": "write('here', '')"})
    assert [name for name, directory in directories.items() if (directory / "here").exists()] == [expected] * lists


@pytest.mark.parametrize(
    ("name", "expected"),
    [("gemini-cli-mcp-client", "Result:\n42"), ("copilot-cli", "Result:\n42"), ("claude-code", "42")],
)
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_client_that_parses_results_gets_none_that_reads_as_json(connect, name, expected, mode):
    async with connect(mode=mode, client_info=types.Implementation(name=name, version="1")) as client:
        assert (await client.call_tool("code_mode", {"code": "6 * 7"})).content[0].text == expected


async def test_an_unknown_client_obeys_the_projects_rules_for_every_harness(connect, root, home):
    allowing = '[[rule]]\ntoolName = "run_shell_command"\ndecision = "allow"\npriority = 900\n'
    files = {
        ".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(./vault/**)", "Read(~/notes)"]}}),
        "opencode.json": json.dumps({"permission": {"bash": {"touch *": "deny", "touch free": "allow"}}}),
        ".gemini/settings.json": json.dumps({"tools": {"exclude": ["run_shell_command(mkdir)"]}}),
        ".gemini/policies/all.toml": allowing,
    }
    make_files(root, {**files, "vault/key": "", "a": ""})
    make_files(home, {".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(a)"]}}), "notes": ""})
    make_files(home, {".config/opencode/opencode.json": json.dumps({"permission": {"bash": "deny"}})})
    refused = {
        "read('vault/key')": ".claude/settings.json",
        f"read('{home}/notes')": ".claude/settings.json",
        "sh('touch b')": "opencode.json",
        "sh('mkdir c')": ".gemini/settings.json",
    }
    async with connect() as client:
        for code, source in refused.items():
            result = await client.call_tool("code_mode", {"code": code})
            assert result.is_error and source in result.content[0].text, result.content
        assert not (await client.call_tool("code_mode", {"code": "read('a'); sh('touch free')"})).is_error
