"""Codex's settings become rules and limits. The profiles in a call have the shape that Codex 0.177.3 sends."""

import pytest

from cortex.permissions import codex_config, service
from cortex.permissions.model import Harness
from cortex.permissions.sources import Sources
from cortex.types import Operation
from support import harness_verdict, make_files, run_git

WRITING = {"sandbox_mode": "workspace-write"}
ONLINE, OFFLINE = (f"[sandbox_workspace_write]\nnetwork_access = {value}\n" for value in ("true", "false"))
NO_PUSH = 'prefix_rule(["git", "push"], decision="forbidden")\n'
PROFILE = """
default_permissions = "mine"
[permissions.base]
extends = ":workspace"
filesystem = { "~/private" = "deny", glob_scan_max_depth = 3 }
[permissions.mine]
extends = "base"
[permissions.mine.filesystem.":workspace_roots"]
vault = "deny"
"vault/public" = "read"
docs = "read"
"**/*.pem" = "deny"
"""


class Codex:
    def __init__(self, repo, home, system):
        self.repo, self.home, self.system = repo, home, system
        self.user_file = str(home / ".codex" / "config.toml")

    def configure(self, text="", trusted=True):
        trust = f'\n[projects."{self.repo}"]\ntrust_level = "trusted"\n' if trusted else ""
        make_files(self.home, {".codex/config.toml": text + trust})

    def harness(self, *arguments, call=WRITING, directory=None, **variables):
        return Harness("codex", str(directory or self.repo), {"HOME": str(self.home), **variables}, arguments, call)

    def read(self, *arguments, **more):
        return service.read(self.harness(*arguments, **more), Sources())

    def on_command(self, command, *arguments, **more):
        op = Operation("shell", command=command, cwd=str(self.repo))
        return harness_verdict(self.harness(*arguments, **more), op)

    def on_file(self, kind, path, **more):
        return harness_verdict(self.harness(**more), Operation(kind, paths=(str(self.repo / path),)))

    def on_tool(self, name):
        return harness_verdict(self.harness(), Operation("tool", tool=name, arguments={})).action

    def on_url(self, url):
        op = Operation("shell", command=f"curl {url}", cwd=str(self.repo), address=url)
        return harness_verdict(self.harness(), op).action


@pytest.fixture
def codex(repo, home, tmp_path, monkeypatch):
    monkeypatch.setattr(codex_config, "SYSTEM", str(tmp_path / "etc"))
    return Codex(repo, home, tmp_path / "etc")


def told(*entries, network="restricted"):
    root = {"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"}
    listed = [{"path": {"type": "path", "path": str(path)}, "access": access} for path, access in entries]
    files = {"type": "restricted", "entries": [root, *listed]}
    return {**WRITING, "permissionProfile": {"type": "managed", "file_system": files, "network": network}}


def test_the_network_is_off_until_a_setting_turns_it_on(codex):
    assert "sandbox_workspace_write.network_access" in (why := str(codex.read().offline))
    assert codex.user_file in why
    assert codex.read().unsupported == ()
    codex.configure("\ufeff# mine\r\n" + ONLINE.replace("\n", "\r\n"))
    assert codex.read().offline is None


def test_each_layer_overrides_the_ones_below_it(codex):
    def source(*more):
        offline = codex.read("-p", "work", *more).offline
        return offline and offline.source

    make_files(codex.system, {"config.toml": OFFLINE})
    assert source() == str(codex.system / "config.toml")
    codex.configure(ONLINE)
    assert (source(), source("--ignore-user-config")) == (None, str(codex.system / "config.toml"))
    make_files(codex.home, {".codex/work.config.toml": OFFLINE})
    assert source() == str(codex.home / ".codex/work.config.toml")
    make_files(codex.repo, {".codex/config.toml": ONLINE})
    assert source() is None
    assert source("-c", "sandbox_workspace_write.network_access=false") == "Codex's command line"
    make_files(codex.system, {"managed_config.toml": OFFLINE})
    assert source("--config=sandbox_workspace_write={network_access=true}") == str(codex.system / "managed_config.toml")


def test_only_a_trusted_project_counts_also_in_a_worktree_or_a_subdirectory(codex, tmp_path):
    make_files(codex.repo, {".codex/config.toml": ONLINE, "sub/a": ""})
    run_git(codex.repo, "add", "-A")
    run_git(codex.repo, "commit", "-qm", "first")
    run_git(codex.repo, "worktree", "add", "-q", str(tmp_path / "linked"))
    for trusted in (False, True):
        codex.configure(trusted=trusted)
        for directory in (codex.repo, codex.repo / "sub", tmp_path / "linked"):
            assert (codex.read(directory=directory).offline is None) == trusted, directory


def test_codex_home_moves_the_users_files(codex, tmp_path):
    make_files(tmp_path, {"other/config.toml": ONLINE, "other/rules/a.rules": NO_PUSH})
    assert codex.read(CODEX_HOME=str(tmp_path / "other")).offline is None
    assert codex.on_command("git push", CODEX_HOME=str(tmp_path / "other")).action == "deny"


def test_what_the_call_says_overrides_the_settings(codex):
    codex.configure('sandbox_mode = "read-only"\n' + ONLINE)
    assert codex.read(call={}).read_only.source == codex.user_file
    assert codex.read(call={"sandbox_mode": "read-only"}).read_only.text == 'sandbox_mode = "read-only"'
    assert codex.read().read_only is None
    assert codex.read(call=told((codex.repo, "write"))).offline
    assert codex.read(call=told()).read_only
    for call in ({"sandbox_mode": "danger-full-access"}, {"permissionProfile": {"type": "disabled"}}):
        assert codex.read(call=call) == service.NONE
    external = codex.read(call={"permissionProfile": {"type": "external", "network": "restricted"}})
    assert (bool(external.offline), external.files) == (True, None)
    codex.configure(OFFLINE)
    assert codex.read(call=told((codex.repo, "write"), network="enabled")).offline is None


def test_a_command_of_codexs_own_is_not_confined_twice(codex):
    codex.configure('sandbox_mode = "read-only"')
    assert codex.read(call={}, CODEX_THREAD_ID="1") == service.NONE
    assert codex.read(call={}, CODEX_THREAD_ID="1", CODEX_SANDBOX_NETWORK_DISABLED="1").offline


def test_an_edit_that_codex_asks_about_is_asked_about(codex):
    codex.configure('[sandbox_workspace_write]\nexclude_slash_tmp = true\nwritable_roots = ["~/out"]')
    expected = {"a.py": "pass", ".codexrc": "pass", ".codex/config.toml": "ask", ".agents/a": "ask", ".git/x": "ask"}
    expected |= {"/tmp/a": "ask", codex.home / "out/a": "pass", codex.home / "a": "ask"}
    assert {path: codex.on_file("write", path).action for path in expected} == expected
    assert codex.on_file("read", ".codex/config.toml").action == "pass"
    assert codex.read("--add-dir", "../more").files.allows_write(str(codex.repo.parent / "more/a"))
    for command in ("git commit -am x", "echo > /dev/null", "chmod -R u+w .", "rm .git/index.lock"):
        assert codex.on_command(command).action == "pass", command


def test_a_permission_profile_names_the_entry_and_its_file(codex):
    codex.configure(PROFILE)
    reads = {"vault/a": "deny", "vault/public/a": "pass", "vaults": "pass", "a.pem": "deny", "x/y/a.pem": "deny"}
    reads |= {codex.home / "private/a": "deny", codex.home / "a.pem": "pass", "docs/a": "pass"}
    assert {path: codex.on_file("read", path).action for path in reads} == reads
    assert [codex.on_file("write", path).action for path in ("vault/a", "docs/a", "a")] == ["deny", "ask", "pass"]
    assert [codex.on_command(one).action for one in ("cat vault/a", "touch docs/a")] == ["deny", "ask"]
    exact = told((codex.repo, "write"), (codex.repo / "vault", "deny"))
    for call in (WRITING, exact):
        reason = codex.on_file("read", "vault/a", call=call).reason
        assert '"vault" = "deny"' in reason and codex.user_file in reason
    assert "permissions.mine.network.enabled" in codex.read().offline.text
    assert codex.read().unsupported == ()
    assert codex.read("-s", "workspace-write").files.hidden == ()


def test_a_profile_that_lists_what_may_be_read(codex):
    codex.configure(
        'default_permissions = "p"\n[permissions.p.filesystem]\n":minimal" = "read"\n":workspace_roots" = "write"'
    )
    paths = ("a", "/usr/bin/env", codex.home / "a")
    assert [codex.on_file("read", path).action for path in paths] == ["pass", "pass", "deny"]
    assert [item.text for item in codex.read().unsupported] == ['default_permissions = "p"']


def test_the_administrators_requirements(codex):
    requirements = """
        permissions.filesystem.deny_read = ["/**/*.key", "~/.ssh/**"]
        mcp_servers.docs.identity.command = "docs"
        rules.prefix_rules = [
            { pattern = [{ token = "git" }, { any_of = ["push", "tag"] }], decision = "prompt-user" },
            { pattern = "rm", decision = "forbidden" },
        ]
    """
    make_files(codex.system, {"requirements.toml": requirements})
    assert [codex.on_command(one, "--ignore-rules").action for one in ("git tag a", "git log")] == ["ask", "pass"]
    assert [codex.on_file("read", path).action for path in ("a/b.key", codex.home / ".ssh/id")] == ["deny", "deny"]
    assert [codex.on_tool(name) for name in ("docs.find", "other.find")] == ["pass", "deny"]
    found = codex.read()
    assert set(found.files.hidden) == {f"{codex.repo}/**/*.key", f"{codex.home}/.ssh"}
    assert [item.source for item in found.unsupported] == [str(codex.system / "requirements.toml")] * 2


def test_the_strictest_command_rule_of_any_file_decides(codex):
    own = '\ufeffprefix_rule(["git", "push", "origin"])\r\nprefix_rule(["git"], "prompt")  # all\r\n'
    make_files(codex.home, {".codex/rules/default.rules": own, ".codex/rules/old.txt": NO_PUSH.replace("push", "log")})
    make_files(codex.repo, {".codex/rules/team.rules": NO_PUSH})
    assert codex.on_command("git push").action == "ask"
    codex.configure()
    expected = {"git push origin": "deny", "ls && /usr/bin/git push": "deny", "git log": "ask", "echo git push": "pass"}
    assert {command: codex.on_command(command).action for command in expected} == expected
    reason = codex.on_command("git push").reason
    assert 'prefix_rule(pattern=["git", "push"], decision="forbidden")' in reason and "team.rules" in reason
    assert codex.on_command("git push", "--ignore-rules").action == "pass"


@pytest.mark.parametrize(
    "statement",
    [
        "def again():\n    again()\nagain()",
        "if True:\n    prefix_rule(['a'], 'forbidden')",
        "prefix_rule([], 'forbidden')",
        "prefix_rule(['a', 1], 'forbidden')",
        "prefix_rule(['a'], 'never')",
        "prefix_rule(['a'], ['forbidden'])",
        "prefix_rule(unknown, 'forbidden')",
        "prefix_rule(**{})",
        "open('made', 'w')",
        "x = 1 + 'a'",
        "x = ['a']\nfor a in [" + "0, " * 64 + "]:\n    x = x + x",
    ],
)
def test_a_statement_that_cannot_be_used_is_listed_and_costs_no_other(codex, statement):
    make_files(codex.home, {".codex/rules/a.rules": f"{NO_PUSH}{statement}\n{NO_PUSH.replace('push', 'tag')}"})
    assert [codex.on_command(f"git {word}").action for word in ("push", "tag")] == ["deny", "deny"]
    assert [item.source for item in codex.read().unsupported] == [str(codex.home / ".codex/rules/a.rules")]


@pytest.mark.parametrize(
    "text",
    [
        "sandbox_mode = [",
        "sandbox_mode = []\nsandbox_workspace_write = 1\nmcp_servers = 1\nprojects = 1\nfeatures = 1\nprofile = 1",
        "default_permissions = {}\nproject_root_markers = 1",
        "default_permissions = 'a'\npermissions.a = { extends = 'a', filesystem = { x = 1, ':new' = 'deny' } }",
        'default_permissions = "a"\npermissions.a.filesystem = { "/\\u0000" = "deny", "/[" = "deny", y = { z = [] } }',
        "mcp_servers.a = { disabled_tools = 1, enabled_tools = {}, tools = { b = 1 } }",
    ],
)
def test_wrong_settings_never_turn_the_network_on(codex, text):
    codex.configure(text, trusted=False)
    make_files(codex.home, {".codex/rules/a.rules": "prefix_rule("})
    found = codex.read("-c", "=", "-c", "a")
    assert found.offline or found.read_only
    assert found.unsupported
    codex.read(call={})


def test_a_servers_lists_and_approval_modes(codex):
    codex.configure("""
        [mcp_servers.git]
        enabled = false
        enabled_tools = ["log", "reset", "add"]
        disabled_tools = ["reset"]
        tools.add.approval_mode = "prompt"
        [mcp_servers.db]
        default_tools_approval_mode = "prompt"
        tools.query.approval_mode = "approve"
    """)
    expected = {"git.log": "pass", "git.reset": "deny", "git.diff": "deny", "git.add": "ask", "github.reset": "pass"}
    expected |= {"db.drop": "ask", "db.query": "pass"}
    assert {name: codex.on_tool(name) for name in expected} == expected


def test_domains_count_only_with_the_proxy(codex):
    domains = '{ "**.a.test" = "allow", "*.b.test" = "allow", "bad.a.test" = "deny" }'
    profile = f"{PROFILE}[permissions.mine.network]\nenabled = true\ndomains = {domains}\n"
    make_files(codex.home, {".codex/rules/a.rules": 'network_rule("c.test", "https", "deny")'})
    expected = {"a": "pass", "x.y.a": "pass", "bad.a": "deny", "x.b": "pass", "b": "ask", "c": "deny"}
    codex.configure(profile)
    assert {codex.on_url(f"https://{host}.test/") for host in expected} == {"pass"}
    codex.configure(f"{profile}[features]\nnetwork_proxy = true\n")
    assert {host: codex.on_url(f"https://{host}.test/") for host in expected} == expected


def test_without_codexs_shell_tool_there_are_no_commands(codex):
    assert codex.on_command("ls", "--disable", "shell_tool").action == "deny"
