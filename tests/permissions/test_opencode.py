"""OpenCode's permissions, as verdicts. Nothing here is run."""

import json
import os

import pytest

from cortex.permissions import service
from cortex.permissions.model import Harness
from cortex.permissions.sources import Sources
from cortex.types import Operation
from permissions.test_claude import operation
from support import harness_verdict, make_files


@pytest.fixture
def opencode(root, tmp_path):
    make_files(root, {".git/HEAD": "", "vault/a": "", "src/a.py": "", "src/vault/b": ""})

    def harness(*arguments, directory=".", call=None, **variables):
        environ = {"HOME": str(tmp_path / "home"), "OPENCODE_TEST_MANAGED_CONFIG_DIR": str(tmp_path / "managed")}
        return Harness("opencode", os.path.normpath(root / directory), environ | variables, arguments, call or {})

    return harness


def config(permission, **more):
    return json.dumps({"permission": permission, **more})


def verdict(harness, root, text):
    tool, _, place = text.partition(" ")
    if tool in ("glob", "grep"):
        return harness_verdict(harness, Operation("search", (str(root / place),), arguments={"tool": tool}))
    return harness_verdict(harness, operation(root, text))


# A `permission` setting, then what it denies, asks about and lets through.
CASES = [
    ({}, "", "", "read .env; read /etc/hosts; write /tmp/a; rm -r src; tool db.query"),
    ("deny", "read a; write a; ls; > a; cd src; glob .; fetch https://a.test; tool db.query", "", ""),
    ("ask", "", "read a; write a; ls; grep .; tool db.query", "cd src"),
    ({"bash": "deny"}, "ls; > a", "", "write a; read a; fetch https://a.test"),
    ({"bash": {"git *": "deny", "*": "allow"}}, "", "", "git push"),
    (
        {"bash": {"*": "ask", "git *": "allow", "git push *": "deny", "./gradlew *": "allow", "uv run *": "allow"}},
        "git push; ls && git push a; git -C . push; env git push; echo $(git push); uv run git push; git 'push'",
        "ls; gitk; git log | less; A=1 git log; $CC a.c; bash -c 'git log'",
        "git; git commit -m 'a b' > log; cd src && git log; ./gradlew build; uv run pytest; export A=1",
    ),
    ({"bash": {"* > *": "deny", "echo [a]?": "deny"}}, "ls > a; echo [a]b", "", "ls; echo ab"),
    (
        {"edit": "deny"},
        "write a; delete src; move a b; copy a b; chmod a; echo > a; rm src/a.py",
        "",
        "read a; ls 2>/dev/null; ls > /tmp/a; git log",
    ),
    (
        {"edit": {"*": "ask", "docs/*": "allow", "*.lock": "deny"}},
        "write a/b.lock",
        "write a",
        "write docs/a/b; mkdir a",
    ),
    ({"edit": {"src/vault/*": "deny"}}, "delete src; move src lib; rm -r src", "", "delete vault; write src/a.py"),
    ({"read": {"vault/*": "deny"}}, "read vault/a; copy vault b; cat vault/a", "", "read src/vault/b; write vault/a"),
    ({"read": "ask"}, "", "read a; grep .", "glob .; cat a"),
    ({"*": "deny", "bash": "allow"}, "read a; write a", "", "cat src/a.py; mkdir a; curl https://a.test"),
    ({"grep": "deny", "webfetch": "ask"}, "grep .", "fetch https://a.test", "glob .; curl https://a.test"),
    (
        {"external_directory": {"*": "deny", "/opt/*": "allow"}, "edit": {"/opt/a/*": "deny"}},
        "read /etc/hosts; glob /etc; write /srv/a; cat /etc/hosts; write /opt/a/b",
        "",
        "read a; read /opt/a/b; write /opt/b; ls > /dev/null",
    ),
    (
        {"my_db_*": "deny", "my_db_get": "ask", "code_mode": "ask"},
        "tool my_db.drop",
        "tool my_db.get",
        "tool db.drop; ls",
    ),
]


@pytest.mark.parametrize(("permission", "deny", "ask", "passes"), CASES, ids=[json.dumps(case[0]) for case in CASES])
def test_what_a_setting_stops(opencode, root, permission, deny, ask, passes):
    make_files(root, {"opencode.json": config(permission)})
    groups = {"deny": deny, "ask": ask, "pass": passes}
    expected = {text: action for action, texts in groups.items() for text in texts.split("; ") if text}
    assert {text: verdict(opencode(), root, text).action for text in expected} == expected


def test_each_level_overrides_those_before_it_and_is_named(opencode, root, tmp_path):
    user, variables = tmp_path / "home", {}
    levels = [
        *(user / ".config/opencode" / name for name in ("config.json", "opencode.json", "opencode.jsonc")),
        tmp_path / "custom.json",
        *(root / name for name in ("opencode.json", "opencode.jsonc", "src/opencode.json")),
        *(root / name for name in ("src/.opencode/opencode.json", ".opencode/opencode.jsonc")),
        user / ".opencode/opencode.json",
        tmp_path / "custom/opencode.json",
        "OPENCODE_CONFIG_CONTENT",
        tmp_path / "managed/opencode.json",
        "OPENCODE_PERMISSION",
    ]
    variables = {"OPENCODE_CONFIG": str(tmp_path / "custom.json"), "OPENCODE_CONFIG_DIR": str(tmp_path / "custom")}
    make_files(root.parent, {"opencode.json": config({"edit": "deny"})})  # above the repository
    for level in levels:
        if isinstance(level, str):
            variables[level] = config({"bash": "deny"}) if "CONTENT" in level else '{"bash": "deny"}'
        else:
            make_files(level.parent, {level.name: config({"bash": "deny"})})
        (rule,) = service.read(opencode(directory="src", **variables), Sources()).rules
        assert (rule.text, rule.source) == ('"bash": "deny"', str(level))


def test_a_key_that_is_set_again_keeps_its_place(opencode, root, tmp_path):
    make_files(tmp_path, {"home/.config/opencode/opencode.json": config({"bash": {"*": "allow", "rm *": "deny"}})})
    make_files(root, {"opencode.json": config({"bash": {"*": "ask"}})})
    assert [verdict(opencode(), root, text).action for text in ("rm a", "ls")] == ["deny", "ask"]
    assert verdict(opencode(OPENCODE_DISABLE_PROJECT_CONFIG="1"), root, "ls").action == "pass"


def test_the_older_table_of_tools_gives_way_to_permission(opencode, root):
    make_files(root, {"opencode.json": config({"bash": "ask"}, tools={"write": False, "bash": False, "db*": False})})
    assert [verdict(opencode(), root, text).action for text in ("write a", "ls", "tool db.a")] == [
        "deny",
        "ask",
        "deny",
    ]


def test_an_agent_has_its_own_permissions(opencode, root):
    agents = {"docs": {"permission": {"bash": "allow"}, "tools": {"edit": False}}}
    markdown = "\ufeff---\r\ndescription: Note: careful\r\npermission:\r\n  bash:\r\n    'ls *': deny\r\n---\r\nText"
    settings = config({"bash": "ask"}, agent=agents, default_agent="docs")
    make_files(root, {"opencode.json": settings, ".opencode/agents/team/review.md": markdown})

    def actions(harness):
        return " ".join(verdict(harness, root, text).action for text in ("ls", "write a", "read a", "tool db.a"))

    assert actions(opencode()) == "pass deny pass pass"
    assert actions(opencode("run", "--agent", "build")) == "ask pass pass pass"
    assert actions(opencode(call={"agent": "team/review"})) == "deny pass pass pass"
    assert actions(opencode(call={"agent": "plan"})) == "ask deny pass pass"
    assert actions(opencode(call={"agent": "explore"})) == "ask deny pass deny"


def test_the_list_that_opencode_holds_decides_and_its_defaults_are_left_out(opencode, root):
    make_files(root, {"opencode.json": config({"bash": "deny", "edit": "deny"})})
    held = ["* * allow", "external_directory * ask", "read *.env ask", "task * deny", "bash * deny", "webfetch * ask"]
    rules = [dict(zip(("permission", "pattern", "action"), text.split(), strict=True)) for text in held]
    found = service.read(opencode(call={"agent": "build", "rules": [*rules, 1, {}]}), Sources())
    assert [(rule.text, rule.source) for rule in found.rules] == [
        ('"bash": "deny"', str(root / "opencode.json")),
        ('"webfetch": "ask"', "OpenCode's permissions for the agent build"),
    ]


def test_a_file_as_users_save_it(opencode, root, tmp_path):
    text = '\ufeff{\r\n// mine\r\n"permission": {"bash": "{env:HOW}", "external_directory": {"~/a/*": "deny",},},\r\n}'
    make_files(root, {"opencode.jsonc": text})
    texts = ("ls", f"read {tmp_path}/home/a/b/c", f"read {tmp_path}/home/b")
    assert [verdict(opencode(HOW="ask"), root, text).action for text in texts] == ["ask", "deny", "pass"]


def test_what_cannot_be_kept_is_listed_and_costs_nothing_else(opencode, root):
    permission = {"edit": ["deny"], "bash": {"a": 1, "*a" * 40 + "b": "deny", "rm *": "deny"}, "grep": {"key*": "deny"}}
    more = {"mcp": {"cortex": {"command": ["cortex", "mcp"]}}, "agent": {"docs": {"permission": "ask"}, "odd": 1}}
    files = {"opencode.jsonc": "{", ".opencode/agent/a.md": "---\npermission: [\n---\n"}
    make_files(root, {"opencode.json": config(permission, tools={"read": "no"}, **more), **files})
    listed = [item.text or os.path.basename(item.source) for item in service.read(opencode(), Sources()).unsupported]
    assert listed == [
        *("opencode.jsonc", "a.md", "agent.odd", "edit", "bash.a", "tools.read"),
        *("the permissions of the agent docs", '"grep": {"key*": "deny"}'),
    ]
    assert [verdict(opencode(), root, text).action for text in ("rm a", "a" * 200)] == ["deny", "pass"]
