"""Settings files as people save them give the rules of a clean file, or a message. No rule is lost in silence."""

import json
import os

import pytest
import tomlkit

from cortex.permissions import service
from cortex.permissions.model import Harness
from cortex.permissions.sources import Sources
from support import make_files

# For each harness, a file in the home directory in which every value restricts something.
FILES = {
    "claude": (
        ".claude/settings.json",
        {
            "permissions": {"deny": ["Read(./café/**)"], "ask": ["Bash(ssh:*)"]},
            "deniedMcpServers": [{"serverName": "db"}],
            "sandbox": {
                "enabled": True,
                "allowUnsandboxedCommands": False,
                "filesystem": {"denyRead": ["~/notes"]},
                "network": {"deniedDomains": ["example.com"]},
            },
        },
    ),
    "codex": (
        ".codex/config.toml",
        {
            "default_permissions": "mine",
            "features": {"shell_tool": False},
            "permissions": {"mine": {"filesystem": {"/café": "deny"}}},
            "mcp_servers": {"db": {"disabled_tools": ["drop"], "tools": {"put": {"approval_mode": "prompt"}}}},
        },
    ),
    "copilot": (
        ".copilot/settings.json",
        {
            "deniedUrls": ["example.com"],
            "sandbox": {
                "enabled": True,
                "allowBypass": False,
                "userPolicy": {"filesystem": {"deniedPaths": ["/café"]}, "network": {"allowOutbound": False}},
            },
        },
    ),
    "gemini": (
        ".gemini/settings.json",
        {
            "tools": {"exclude": ["run_shell_command(café)"]},
            "mcp": {"excluded": ["a"]},
            "mcpServers": {"db": {"excludeTools": ["drop"]}},
        },
    ),
    "opencode": (
        ".config/opencode/opencode.json",
        {"permission": {"read": {"café/*": "deny"}}, "agent": {"build": {"tools": {"webfetch": False}}}},
    ),
}


@pytest.fixture
def load(root, home):
    """Saves a harness's file. Returns how many restrictions it gives, and what is reported."""

    def loaded(name, content):
        path = home / FILES[name][0]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        found = service.read(Harness(name, str(root), os.environ), Sources())
        limits = [rule.text for rule in found.rules if rule.action != "allow"]
        return [*limits, *map(str, filter(None, [found.offline]))], set(found.unsupported)

    return loaded


def written(name, data):
    return tomlkit.dumps(data) if name == "codex" else json.dumps(data, indent=1, ensure_ascii=False)


def with_one_replaced(data, wrong):
    """Copies of the data, in each of which one value is `wrong`."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        for value in (wrong, *with_one_replaced(data[key], wrong)):
            copy = data.copy()
            copy[key] = value
            yield copy


@pytest.mark.parametrize("name", FILES)
def test_the_way_a_file_is_saved_changes_nothing(load, name):
    text = written(name, FILES[name][1])
    clean = load(name, text.encode())
    commented = f"# mine\n{text}" if name == "codex" else f"// mine\n/* too */{text[:-2]},\n}}"
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"):
        assert load(name, commented.replace("\n", "\r\n").encode(encoding)) == clean, encoding
    assert load(name, b"") == load(name, b"\xef\xbb\xbf\r\n") == ([], set())
    for broken in (text[:-4].encode(), b"[1]]", b"\0\1\2" * 9):
        assert [item.source.endswith(FILES[name][0]) for item in load(name, broken)[1]] == [True], broken


@pytest.mark.parametrize("name", FILES)
def test_a_value_of_the_wrong_type_is_reported_if_it_costs_a_rule(load, name):
    limits, reported = load(name, written(name, FILES[name][1]).encode())
    for wrong in (7, "yes (on", [["a"]], "(\0"):
        for data in with_one_replaced(FILES[name][1], wrong):
            left, now_reported = load(name, written(name, data).encode())
            assert len(left) >= len(limits) or now_reported - reported, data


def test_front_matter_that_is_not_quite_yaml_keeps_its_lists(root):
    header = "name: a\r\ndescription: Use it: it reads\r\ntools:\r\n- read\r\ndisallowedTools:\r\n  - Write\r\n"
    make_files(root, {"a.md": f"\ufeff---\r\n{header}---\r\nText", "b.md": "---\n---\ntools: [\n---\n"})
    sources = Sources()
    assert sources.front_matter(f"{root}/a.md") == {"name": "a", "tools": ["read"], "disallowedTools": ["Write"]}
    assert sources.front_matter(f"{root}/b.md") == {} and not sources.broken
