import json
import os
import pty
import subprocess
import sys

import pytest

from cortex.hooks import NAMES, adapter_for
from cortex.install import entries, installer, probes
from cortex.install.harnesses import LAYOUTS, hooks_file
from cortex.install.plan import Plan
from cortex.types import CortexError
from support import CORTEX, cortex, make_files, tree_of

ALL = [word for name in NAMES for word in ("--agent", name)]
HOOKED = [name for name in NAMES if name != "opencode"]
USERS_FILES = {
    ".claude/settings.json": '{\n    "model": "opus",\n    "hooks": {\n        "PreToolUse": [\n            '
    '{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint && cortex hook --agent claude"}]}\n'
    "        ]\n    }\n}",
    ".mcp.json": b'\xef\xbb\xbf{"mcpServers": {"db": {"command": "db"}}}\r\n',
    ".gemini/settings.json": b'// caf\xe9\n{\n\t"ui": {"theme": "x"} /* dark */\n}\n',
    ".codex/config.toml": '# mine\nmodel = "x"\n\n[mcp_servers.db]\ncommand = "db" # why\n',
    ".cursor/hooks.json": '{\n  "version": 1,\n  "hooks": {\n    "stop": [{"command": "./done.sh"},],\n  },\n}\n',
    ".opencode/plugins/other.js": "export {}\n",
}


def succeed(directory, *args):
    done = cortex(directory, *args)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell_hook(name, scope, root):
    with open(hooks_file(name, scope, str(root))) as file:
        found = {keys[1]: hook for keys, hook in entries.find_hooks(json.load(file), name)}
    assert list(found) == [hook.event for hook in adapter_for(name).hooks]
    return ["sh", "-c", found[probes.shell_event(name)][LAYOUTS[name].command_key]]


def test_install_is_idempotent_and_uninstall_restores_every_byte(repo, home):
    make_files(repo, USERS_FILES)
    (repo / ".mcp.json").chmod(0o600)
    before = tree_of(repo)
    succeed(repo, "install", *ALL)
    installed = tree_of(repo)
    assert all(installed[name] != before[name] for name in USERS_FILES if not name.endswith(".js"))
    assert "nothing to change" in succeed(repo, "install", *ALL)
    assert tree_of(repo) == installed
    succeed(repo, "uninstall")
    assert tree_of(repo) == before
    assert not (home / ".codeium/windsurf/mcp_config.json").exists()


def test_the_user_scope_leaves_the_project_alone(repo, home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
    succeed(repo, "install", "--scope", "user", *ALL)
    assert tree_of(repo) == {}
    assert {name for name, (_, content) in tree_of(home).items() if content} == {
        *(".gitconfig", ".claude.json", ".claude/settings.json", "elsewhere/config.toml", "elsewhere/hooks.json"),
        *(".gemini/settings.json", ".copilot/hooks/cortex.json", ".copilot/mcp-config.json", ".cursor/hooks.json"),
        *(".cursor/mcp.json", ".config/opencode/plugins/cortex.js"),
        *(".codeium/windsurf/hooks.json", ".codeium/windsurf/mcp_config.json", "cortex/wiring.json"),
    }
    succeed(repo, "uninstall", "--scope", "user")
    assert list(tree_of(home)) == [".gitconfig"]


@pytest.mark.parametrize("scope", ["project", "user"])
def test_empty_things_that_were_there_before_stay(repo, home, scope):
    base = repo if scope == "project" else home
    empty = {".claude/settings.json": '{"hooks": {"Stop": []}}', ".cursor/hooks.json": '{"version": 1, "hooks": {}}'}
    make_files(base, empty | {".cursor/mcp.json": '{"mcpServers": {}}', ".gemini/settings.json": "{}"})
    for directory in (".github", ".codex", ".config"):
        (base / directory).mkdir()
    before = tree_of(repo), tree_of(home)
    for command in ("install", "install", "uninstall"):
        succeed(repo, command, "--scope", scope, *ALL)
    assert (tree_of(repo), tree_of(home)) == before


@pytest.mark.parametrize("commands", [["uninstall"], ["install", "uninstall"]])
def test_a_clone_is_uninstalled_without_a_manifest(repo, home, commands):
    agents = ALL[:-2]
    succeed(repo, "install", *agents)
    (home / "cortex/wiring.json").unlink()
    for command in commands:
        succeed(repo, command, *agents)
    assert tree_of(repo) == {}


@pytest.mark.parametrize("more", [{}, {"args": ["mcp", "--session", "me"]}, {"env": {"A": "1"}}])
def test_a_server_entry_that_the_user_wrote_stays_as_written(repo, more):
    theirs = {"mcpServers": {"cortex": {"command": "cortex", "args": ["mcp"], **more}}}
    make_files(repo, {".mcp.json": json.dumps(theirs)})
    succeed(repo, "install", "--agent", "claude", "--agent", "copilot")
    assert "keep   the server in .mcp.json" in succeed(repo, "uninstall")
    assert json.loads((repo / ".mcp.json").read_text()) == theirs


def test_a_server_entry_that_the_user_has_changed_stays(repo):
    succeed(repo, "install", "--agent", "codex")
    (path := repo / ".codex/config.toml").write_text(path.read_text().replace('"approve"', '"prompt"'))
    succeed(repo, "uninstall")
    assert '"prompt"' in path.read_text() and not (repo / ".codex/hooks.json").exists()


def test_windsurfs_server_goes_with_its_last_project(repo, home, tmp_path):
    (other := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    for directory, scope in ((repo, "project"), (other, "project"), (repo, "user")):
        succeed(directory, "install", "--agent", "windsurf", "--scope", scope)
    for scope in ("project", "user"):
        succeed(repo, "uninstall", "--scope", scope)
        assert "cortex" in (home / ".codeium/windsurf/mcp_config.json").read_text()
    succeed(other, "uninstall")
    assert not (home / ".codeium").exists()


def test_the_target_of_a_linked_directory_is_shown(repo, home):
    (home / ".claude").mkdir()
    (repo / ".claude").symlink_to(home / ".claude")
    assert f".claude/settings.json -> {home}/.claude/settings.json" in succeed(repo, "install")


@pytest.mark.parametrize("scope", ["project", "user"])
def test_hooks_refuse_even_where_cortex_is_not_on_the_path(repo, off_path, scope):
    off_path()
    succeed(repo, "install", "--scope", scope, *ALL)
    assert {name: probes.hook(name, shell_hook(name, scope, repo)) for name in HOOKED} == dict.fromkeys(HOOKED, "")


@pytest.mark.parametrize("stand_in", [None, "#!/bin/sh\nexit 1\n"])
def test_committed_hooks_pass_where_cortex_is_missing_or_broken(repo, home, tmp_path, off_path, stand_in):
    succeed(repo, "install", *ALL)
    for _, content in tree_of(repo).values():
        assert not any(path.encode() in (content or b"") for path in (sys.prefix, str(home), str(tmp_path)))
    off_path()
    if stand_in:
        (tmp_path / "bin/cortex").write_text(stand_in)
        (tmp_path / "bin/cortex").chmod(0o755)
    for name in HOOKED:
        done = subprocess.run(shell_hook(name, "project", repo), input="{}", capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (int(bool(stand_in) and name == "windsurf"), "")
        assert done.stdout == ('{"permission":"allow"}\n' if name == "cursor" else "")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".gemini/settings.json", '{\n"a": 1\n"b": 2}', "line 3 column 1"),
        (".gemini/settings.json", "[]", "expected an object"),
        (".gemini/settings.json", '{"hooks": []}', "hooks must be an object"),
        (".gemini/settings.json", '{"hooks": {"AfterTool": {}}}', "hooks.AfterTool must be a list"),
        (".gemini/settings.json", "[" * 5000, "nested too deeply"),
        (".gemini/settings.json", "{}".encode("utf-16"), "save it as UTF-8"),
        (".gemini/settings.json/x", "", "not a file"),
        (".cursor/mcp.json", '{"mcpServers": {"cortex": {"url": "https://example.com"}}}', "another program's server"),
        (".codex/config.toml", "model = \n", "line 1"),
        (".codex/config.toml", "mcp_servers = 3\n", "must be a table"),
        (".opencode/plugins/cortex.js", "export {}", "not Cortex's plugin"),
        (".windsurf", "a file in the directory's place", "Not a directory"),
    ],
)
def test_a_bad_file_stops_everything(repo, name, content, cause):
    make_files(repo, {name: content})
    before = tree_of(repo)
    done = cortex(repo, "install", *ALL)
    assert done.returncode == 2
    assert name.removesuffix("/x") in done.stderr and cause in done.stderr
    assert tree_of(repo) == before


def test_a_save_between_plan_and_write_is_kept(repo):
    installer.install(plan := Plan(str(repo)), ["gemini"], "project", str(repo))
    make_files(repo, {".gemini/settings.json": '{"a": 1}'})
    with pytest.raises(CortexError, match="changed meanwhile"):
        plan.apply()
    assert (repo / ".gemini/settings.json").read_text() == '{"a": 1}'


def test_a_linked_file_stays_a_link(repo, home):
    make_files(home, {"dotfiles/gemini.json": "{}\n"})
    (home / ".gemini").mkdir()
    (link := home / ".gemini/settings.json").symlink_to("../dotfiles/gemini.json")
    succeed(repo, "install", "--scope", "user")
    assert link.is_symlink() and "BeforeTool" in link.read_text()
    succeed(repo, "uninstall", "--scope", "user")
    assert link.is_symlink() and link.read_text() == "{}\n"


def test_a_shared_server_goes_with_its_last_agent(repo):
    succeed(repo, "install", "--agent", "claude", "--agent", "copilot")
    succeed(repo, "uninstall", "--agent", "claude")
    assert (repo / ".mcp.json").exists() and not (repo / ".claude").exists()
    succeed(repo, "uninstall", "--agent", "copilot")
    assert tree_of(repo) == {}


def test_an_older_entry_is_brought_up_to_date_in_place(repo):
    old = {"type": "command", "command": "cortex hook --agent claude", "timeout": 5}
    other = {"type": "command", "command": "mine"}
    server = {"command": "uvx", "args": ["cortex-mode", "mcp"]}
    settings = {"hooks": {"PreToolUse": [{"hooks": [old, other]}, {"matcher": "Bash", "hooks": [old]}]}}
    make_files(
        repo,
        {".claude/settings.json": json.dumps(settings), ".mcp.json": json.dumps({"mcpServers": {"cortex": server}})},
    )
    succeed(repo, "install")
    [group] = json.loads((repo / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    assert group == {"hooks": [{**old, "command": shell_hook("claude", "project", repo)[2]}, other]}
    assert json.loads((repo / ".mcp.json").read_text()) == {"mcpServers": {"cortex": {**server, "alwaysLoad": True}}}


def test_agents_are_found_by_program_home_directory_or_project(repo, home, tmp_path):
    done = cortex(repo, "install")
    assert done.returncode == 2 and "--agent" in done.stderr
    (tmp_path / "bin/codex").touch(0o755)
    (home / ".gemini").mkdir()
    make_files(repo, {"opencode.json": "{}", "src/a": ""})
    assert succeed(tmp_path, "install", "-C", str(repo / "src")).startswith("Agents: Codex, Gemini CLI, OpenCode\n")
    assert (repo / ".codex/hooks.json").exists()


def test_init_shows_what_it_would_write_and_waits_for_a_yes(repo):
    make_files(repo, {".mcp.json": '{"mcpServers": {"db": {"env": {"API_TOKEN": "s3cr3t-9f8e7d6c5b4a"}}}}'})
    before = tree_of(repo)
    done = cortex(repo, "init", "--agent", "claude")
    assert (done.returncode, tree_of(repo)) == (2, before)
    assert "hook --agent claude" in done.stdout and "--yes" in done.stderr and "s3cr3t" not in done.stdout
    succeed(repo, "init", "--agent", "claude", "--yes")
    assert (repo / "cortex.toml").exists() and succeed(repo, "check", "ls").startswith("pass")


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 1)])
def test_at_a_terminal_it_asks(repo, answer, code):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*CORTEX, "install", "--agent", "gemini"], cwd=repo, **streams) as process:
        os.close(theirs)
        seen = b""
        while b"[y/N]" not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, answer)
    os.close(ours)
    assert (process.returncode, (repo / ".gemini").exists()) == (code, code == 0)


def test_install_says_what_still_stands_in_the_way(repo):
    make_files(repo, {".claude/settings.json": "// mine\n{}", "cortex.toml": 'mode = "off"\n'})
    done = cortex(repo, "install")
    assert "cortex trust" in done.stdout
    assert "does not read .claude/settings.json, which has comments" in done.stderr
