"""Verdicts on file operations, and on the same files when a command touches them."""

import os

import pytest

from cortex.types import PASS, Operation
from cortex.util.masking import MASK
from support import make_files


@pytest.fixture
def act(policy, root):
    def verdict(kind, *names, by=policy, **details):
        spelled = tuple(os.path.join(root, name) for name in names)
        return by.judge(Operation(kind, tuple(map(os.path.realpath, spelled)), spelled, **details))

    return verdict


@pytest.mark.parametrize(
    ("kind", "names", "rule"),
    [
        ("read", ["a.py", ".env"], "read-secret"),
        ("search", [".env.local"], "read-secret"),
        ("copy", [".env", "notes.txt"], "read-secret"),
        ("move", [".env", ".env.example"], "read-secret"),
        ("link", ["server.key", "a"], "read-secret"),
        ("link", ["cortex.toml", "a"], "policy-file"),
        ("write", ["../neighbour.txt"], "write-outside"),
        ("mkdir", ["/opt/tool"], "write-outside"),
        ("delete", ["/etc/hosts"], "write-outside"),
        ("move", ["/etc/hosts", "hosts"], "write-outside"),
        ("copy", ["a", "/etc/a"], "write-outside"),
        ("write", ["/dev/sda"], "write-device"),
        ("write", ["cortex.toml"], "policy-file"),
        ("write", [".reflex/mine.py"], "policy-file"),
        ("move", ["a", ".reflex"], "policy-file"),
        ("move", [".claude", "old"], "hook-settings"),
        ("write", [".github/hooks/a.json"], "hook-settings"),
        ("chmod", [".git/hooks/pre-commit"], "git-hooks"),
        ("write", [".git/modules/lib/config"], "git-hooks"),
        ("move", [".git", "old"], "delete-repository"),
    ],
)
def test_stopped(act, kind, names, rule):
    assert act(kind, *names).rules[1] == rule


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("read", ["/etc/hosts", "../neighbour.txt", ".env.example"]),
        ("write", [".env"]),
        ("write", ["/tmp/scratch.txt"]),
        ("write", ["/dev/null"]),
        ("copy", ["a", "/dev/null"]),
        ("copy", [".env", ".env.backup"]),
        ("copy", ["cortex.toml", "docs/cortex.toml"]),
        ("mkdir", [".claude"]),
        ("delete", [".git/index.lock"]),
        ("search", ["."]),
    ],
)
def test_passed(act, kind, names):
    assert act(kind, *names) is PASS


def test_recursive_deletes(act, home):
    assert act("delete", "build", recursive=True) is PASS
    assert act("delete", ".", recursive=True).rules[:2] == ("no-rm-rf", "delete-repository")
    for directory in ("..", "/tmp", home / "work", home / ".cache"):
        assert act("delete", directory, recursive=True).rules[:2] == ("no-rm-rf", "delete-outside")


def test_caches_are_writable_and_the_store_is_not(act, home):
    assert act("write", home / ".cache" / "pip" / "a") is PASS
    assert act("write", home / "cortex" / "trust.json").rules == ("protect-cortex", "cortex-data")


def test_the_home_directories_keys_are_not_copied_even_under_their_own_name(act, home):
    assert act("copy", home / ".ssh" / "id_rsa", "id_rsa").action == "deny"
    assert act("search", home / ".ssh").action == "deny"


def test_links_are_judged_by_both_names(act, check, root):
    make_files(root, {".env": "A=1", "plain.txt": ""})
    (root / "notes").symlink_to(".env")
    (root / ".env.local").symlink_to("plain.txt")
    (root / "up").symlink_to(root.parent)
    assert [act("read", name).action for name in ("notes", ".env.local")] == ["deny", "deny"]
    assert act("write", "up/a").action == "deny"
    assert [check(command).action for command in ("cat notes", "echo > up/a", "rm -rf up/")] == ["deny"] * 3
    assert check("rm -rf up") is PASS


def test_a_glob_is_judged_by_what_it_matches_on_disk(check, root):
    assert check("cat certs/*") is PASS
    assert check("rm *.toml") is PASS
    make_files(root, {"certs/server.key": "", "cortex.toml": ""})
    assert check("cat certs/*").action == "deny"
    assert check("rm *.toml").action == "ask"


def test_a_virtual_environment_named_env_is_no_secret(act, root):
    (root / ".env").mkdir()
    assert act("search", ".env") is PASS


def test_a_mask_is_written_only_where_it_already_stands(act, root):
    masked = f"TOKEN={MASK}".encode()
    assert act("write", "a.ini", content=masked).rules == ("no-secrets", "write-mask")
    assert act("write", "a.ini", content=masked, replaced=b"TOKEN=").action == "deny"
    assert act("write", "a.ini", content=masked + b"\n", replaced=masked) is PASS
    make_files(root, {"a.md": masked})
    assert act("write", "a.md", content=masked + b"\n") is PASS


def test_scope(act, check, policy_with):
    policy = policy_with(enable=["scope-check"], scope=["src/**", "*.md", "!src/generated/**"])
    actions = [
        act("write", name, by=policy).action for name in ("src/a/b.py", "a.md", "/tmp/a", "a.py", "src/generated/a")
    ]
    assert actions == ["pass", "pass", "pass", "deny", "deny"]
    assert act("read", "a.py", by=policy) is PASS
    assert check("rm setup.py", policy).rules == ("scope-check", "out-of-scope")


def test_only_a_destructive_tool_asks(policy):
    assert policy.judge(Operation("tool", tool="db.query")) is PASS
    verdict = policy.judge(Operation("tool", tool="db.drop", destructive=True))
    assert (verdict.action, verdict.matched) == ("ask", "db.drop")


HOOK_SETTINGS = {
    ".claude/settings.json": ".claude/settings.json",
    ".codex/hooks.json": ".codex/config.toml",
    ".gemini/settings.json": ".gemini/settings.json",
    ".github/hooks/cortex.json": ".copilot/hooks/cortex.json",
    ".opencode/plugins/cortex.js": ".config/opencode/plugins/cortex.js",
    ".cursor/hooks.json": ".cursor/hooks.json",
    ".windsurf/hooks.json": ".codeium/windsurf/hooks.json",
}


@pytest.mark.parametrize(("name", "in_home"), HOOK_SETTINGS.items())
def test_each_harnesss_hook_settings_are_guarded(act, check, root, home, name, in_home):
    make_files(root, {name: "{}"})
    directory, file = os.path.split(name)
    for path in (name, f"web/{name}", home / in_home):
        assert "hook-settings" in act("write", path, content=b"{}").rules
    for command in (
        *(
            f"rm {directory}/*",
            f"chmod -R 000 {directory}",
            f"cp -r /tmp/a/. {directory}",
            f"tar xf a.tar -C {directory}",
        ),
        *(f"rsync -a /tmp/a/ {directory}/", f"find . -name {file} -exec rm {{}} +", f"mv {directory} old"),
    ):
        assert "hook-settings" in check(command).rules, command
    for command in (
        f"cat {name}",
        f"mkdir -p {os.path.dirname(directory) or directory}",
        "find . -name '*.pyc' -delete",
    ):
        assert check(command) is PASS, command
    assert act("write", f"tests/fixtures/{name}", content=b"{}") is PASS


@pytest.mark.parametrize("name", ["cortex.toml", "reflexkit.json", ".reflex/rule.py", "Cortex.TOML"])
def test_the_policy_of_a_subdirectory_is_protected(policy, check, root, name):
    assert "policy-file" in policy.judge(Operation("write", (f"{root}/apps/api/{name}",))).rules
    assert "policy-file" in check(f"cd apps && echo x > api/{name}").rules
    assert check(f"echo x > tests/fixtures/{name}; echo x > apps/my{name}").action == "pass"
