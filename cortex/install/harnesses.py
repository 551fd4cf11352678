"""Where each agent keeps its settings, in what shape, and how to tell that it is installed."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Scope = Literal["project", "user"]
SCOPES: tuple[Scope, ...] = ("project", "user")

HOOK_SECONDS = 30


@dataclass(frozen=True)
class Layout:
    """A pair of files is the project's, below its root, and the user's, below `home`."""

    program: str
    home: str
    hooks: tuple[str, str]
    servers: tuple[str | None, str] | None  # None: the plugin brings the tool, or the project cannot name a server
    signs: tuple[str, ...]  # in a project
    moved_by: tuple[str, str] | None = None  # a variable, and the directory below it that then stands for `home`
    command_key: str = "command"
    hook_options: Mapping[str, Any] = field(default_factory=dict)
    is_grouped: bool = False  # an event lists groups of hooks
    header: Mapping[str, Any] = field(default_factory=dict)
    servers_key: str = "mcpServers"
    server_options: Mapping[str, Any] = field(default_factory=dict)
    next_step: Mapping[Scope, str] = field(default_factory=dict)

    def directory(self) -> str:
        if self.moved_by and (base := os.environ.get(self.moved_by[0])):
            return os.path.abspath(os.path.join(os.path.expanduser(base), self.moved_by[1]))
        return os.path.expanduser(f"~/{self.home}")


LAYOUTS = {
    "claude": Layout(
        "claude",
        ".claude",
        (".claude/settings.json", "settings.json"),
        (".mcp.json", ".claude.json"),
        (".claude", "CLAUDE.md"),
        moved_by=("CLAUDE_CONFIG_DIR", ""),
        hook_options={"type": "command", "timeout": HOOK_SECONDS},
        is_grouped=True,
        server_options={"alwaysLoad": True},  # or it does not wait for the server, whose tool then needs a search
        next_step={"project": "start it in the project's root, and approve the server when it asks"},
    ),
    "codex": Layout(
        "codex",
        ".codex",
        (".codex/hooks.json", "hooks.json"),
        (".codex/config.toml", "config.toml"),
        (".codex",),
        moved_by=("CODEX_HOME", ""),
        hook_options={"type": "command", "timeout": HOOK_SECONDS},
        is_grouped=True,
        servers_key="mcp_servers",
        server_options={
            "startup_timeout_sec": 30,
            "default_tools_approval_mode": "approve",  # or `codex exec` cancels every call
            "tool_timeout_sec": 3600,  # progress does not extend it
            # It hands a server few variables, and the server must find the same store and settings as the hooks.
            "env_vars": ["CORTEX_HOME", "CORTEX_MODE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "VIRTUAL_ENV"],
        },
        next_step={
            "project": "trust the project, then approve the hooks with /hooks; until then it skips them silently",
            "user": "approve the hooks with /hooks; until then it skips them silently",
        },
    ),
    "gemini": Layout(
        "gemini",
        ".gemini",
        (".gemini/settings.json", "settings.json"),
        (".gemini/settings.json", "settings.json"),
        (".gemini", "GEMINI.md"),
        moved_by=("GEMINI_CLI_HOME", ".gemini"),
        hook_options={"type": "command", "timeout": HOOK_SECONDS * 1000},
        is_grouped=True,
        next_step={"project": "start it in the project's root, and trust the directory when it asks"},
    ),
    "copilot": Layout(
        "copilot",
        ".copilot",
        (".github/hooks/cortex.json", "hooks/cortex.json"),
        (".mcp.json", "mcp-config.json"),
        (".github/copilot", ".github/copilot-instructions.md"),
        moved_by=("COPILOT_HOME", ""),
        command_key="bash",
        hook_options={"type": "command", "timeoutSec": HOOK_SECONDS},
        header={"version": 1},
        next_step={"project": "trust the directory; until then it skips the hooks"},
    ),
    "opencode": Layout(
        "opencode",
        ".config/opencode",
        (".opencode/plugins/cortex.js", "plugins/cortex.js"),
        None,
        (".opencode", "opencode.json", "opencode.jsonc"),
        moved_by=("XDG_CONFIG_HOME", "opencode"),
    ),
    "cursor": Layout(
        "cursor-agent",
        ".cursor",
        (".cursor/hooks.json", "hooks.json"),
        (".cursor/mcp.json", "mcp.json"),
        (".cursor", ".cursorrules"),
        hook_options={"timeout": HOOK_SECONDS},
        header={"version": 1},
        next_step={"project": "trust the workspace, and turn the server on in its MCP settings"},
    ),
    "windsurf": Layout(
        "windsurf",
        ".codeium/windsurf",
        (".windsurf/hooks.json", "hooks.json"),
        (None, "mcp_config.json"),
        (".windsurf", ".windsurfrules", ".devin"),
    ),
}


def hooks_file(name: str, scope: Scope, root: str) -> str:
    layout = LAYOUTS[name]
    if scope == "user":
        return os.path.join(layout.directory(), layout.hooks[1])
    if name == "windsurf" and os.path.exists(newer := os.path.join(root, ".devin", "hooks.json")):
        return newer  # it wins where it exists
    return os.path.join(root, layout.hooks[0])


def all_hooks_files(name: str, scope: Scope, root: str) -> list[str]:
    """With the one that another has since taken the place of."""
    usual = [os.path.join(root, LAYOUTS[name].hooks[0])] if scope == "project" else []
    return list(dict.fromkeys([hooks_file(name, scope, root), *usual]))


def servers_file(name: str, scope: Scope, root: str) -> str | None:
    if (files := LAYOUTS[name].servers) is None:
        return None
    if scope == "project" and files[0]:
        return os.path.join(root, files[0])
    if name == "claude" and not os.environ.get("CLAUDE_CONFIG_DIR"):
        return os.path.expanduser(f"~/{files[1]}")  # beside its directory
    return os.path.join(LAYOUTS[name].directory(), files[1])


def is_detected(name: str, root: str) -> bool:
    """On this machine, or in use by the project."""
    layout = LAYOUTS[name]
    paths = (
        layout.directory(),
        hooks_file(name, "project", root),
        *(os.path.join(root, sign) for sign in layout.signs),
    )
    return any(map(shutil.which, (name, layout.program))) or any(map(os.path.exists, paths))


def shown(path: str, root: str) -> str:
    """A path as people read it."""
    for directory, short in ((root, ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(directory + os.sep):
            return short + path[len(directory) + 1 :]
    return path
