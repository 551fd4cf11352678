"""Where each harness keeps its settings, in what shape, and how to tell that it is in use."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Scope = Literal["project", "user"]
SCOPES: tuple[Scope, ...] = ("project", "user")

HOOK_SECONDS = 30  # the time limit that each hook is given


class Paths(NamedTuple):
    """Where one settings file is, at each scope."""

    project: str  # below the project's root; empty if the harness reads only the user's file
    user: str  # below the harness's directory


class HomeOverride(NamedTuple):
    """An environment variable that moves a harness's directory."""

    variable: str
    below: str = ""  # the harness's directory within the one that the variable names


@dataclass(frozen=True)
class Layout:
    """The files of one harness, and the shape of Cortex's entries in them."""

    program: str  # its command on the PATH
    home: str  # its directory, below the user's home directory
    hooks: Paths
    servers: Paths | None  # None if a plugin brings the tool, in place of an MCP server
    markers: tuple[str, ...]  # paths in a project that show that it uses this harness
    home_override: HomeOverride | None = None
    command_key: str = "command"  # the key of a hook's command line
    hook_options: Mapping[str, Any] = field(default_factory=dict)  # the other keys of a hook
    is_grouped: bool = False  # whether an event lists groups of hooks, rather than hooks
    header: Mapping[str, Any] = field(default_factory=dict)  # top-level keys that the hooks file must have
    servers_key: str = "mcpServers"
    server_options: Mapping[str, Any] = field(default_factory=dict)  # the keys of the server, besides its command
    next_step: Mapping[Scope, str] = field(default_factory=dict)  # what the user must still do after an install

    def directory(self) -> str:
        """The absolute path of the harness's directory of user settings."""
        if self.home_override and (base := os.environ.get(self.home_override.variable)):
            return os.path.abspath(os.path.join(os.path.expanduser(base), self.home_override.below))
        return os.path.expanduser(f"~/{self.home}")


LAYOUTS = {
    "claude": Layout(
        program="claude",
        home=".claude",
        hooks=Paths(".claude/settings.json", "settings.json"),
        servers=Paths(".mcp.json", ".claude.json"),
        markers=(".claude", "CLAUDE.md"),
        home_override=HomeOverride("CLAUDE_CONFIG_DIR"),
        hook_options={"type": "command", "timeout": HOOK_SECONDS},
        is_grouped=True,
        # Without this, Claude Code does not wait for the server, and the model must search for the tool.
        server_options={"alwaysLoad": True},
        next_step={"project": "start it in the project's root, and approve the server when it asks"},
    ),
    "codex": Layout(
        program="codex",
        home=".codex",
        hooks=Paths(".codex/hooks.json", "hooks.json"),
        servers=Paths(".codex/config.toml", "config.toml"),
        markers=(".codex",),
        home_override=HomeOverride("CODEX_HOME"),
        hook_options={"type": "command", "timeout": HOOK_SECONDS},
        is_grouped=True,
        servers_key="mcp_servers",
        server_options={
            "startup_timeout_sec": 30,
            "default_tools_approval_mode": "approve",  # otherwise `codex exec` cancels every call
            "tool_timeout_sec": 3600,  # progress notifications do not extend this limit
            # Codex passes few variables to a server, which must find the same store and settings as the hooks.
            "env_vars": ["CORTEX_HOME", "CORTEX_MODE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "VIRTUAL_ENV"],
        },
        next_step={
            "project": "trust the project, then approve the hooks with /hooks; until then it skips them silently",
            "user": "approve the hooks with /hooks; until then it skips them silently",
        },
    ),
    "gemini": Layout(
        program="gemini",
        home=".gemini",
        hooks=Paths(".gemini/settings.json", "settings.json"),
        servers=Paths(".gemini/settings.json", "settings.json"),
        markers=(".gemini", "GEMINI.md"),
        home_override=HomeOverride("GEMINI_CLI_HOME", ".gemini"),
        hook_options={"type": "command", "timeout": HOOK_SECONDS * 1000},
        is_grouped=True,
        next_step={"project": "start it in the project's root, and trust the directory when it asks"},
    ),
    "copilot": Layout(
        program="copilot",
        home=".copilot",
        hooks=Paths(".github/hooks/cortex.json", "hooks/cortex.json"),
        servers=Paths(".mcp.json", "mcp-config.json"),
        markers=(".github/copilot", ".github/copilot-instructions.md"),
        home_override=HomeOverride("COPILOT_HOME"),
        command_key="bash",
        hook_options={"type": "command", "timeoutSec": HOOK_SECONDS},
        header={"version": 1},
        next_step={"project": "trust the directory; until then it skips the hooks"},
    ),
    "opencode": Layout(
        program="opencode",
        home=".config/opencode",
        hooks=Paths(".opencode/plugins/cortex.js", "plugins/cortex.js"),
        servers=None,
        markers=(".opencode", "opencode.json", "opencode.jsonc"),
        home_override=HomeOverride("XDG_CONFIG_HOME", "opencode"),
    ),
    "cursor": Layout(
        program="cursor-agent",
        home=".cursor",
        hooks=Paths(".cursor/hooks.json", "hooks.json"),
        servers=Paths(".cursor/mcp.json", "mcp.json"),
        markers=(".cursor", ".cursorrules"),
        hook_options={"timeout": HOOK_SECONDS},
        header={"version": 1},
        next_step={"project": "trust the workspace, and turn the server on in its MCP settings"},
    ),
    "windsurf": Layout(
        program="windsurf",
        home=".codeium/windsurf",
        hooks=Paths(".windsurf/hooks.json", "hooks.json"),
        servers=Paths("", "mcp_config.json"),
        markers=(".windsurf", ".windsurfrules", ".devin"),
    ),
}


def hooks_file(name: str, scope: Scope, root: str) -> str:
    """The file from which the harness reads its hooks. For OpenCode it is the plugin."""
    layout = LAYOUTS[name]
    if scope == "user":
        return os.path.join(layout.directory(), layout.hooks.user)
    if name == "windsurf" and os.path.exists(newer := os.path.join(root, ".devin", "hooks.json")):
        return newer  # where this file exists, Windsurf reads it instead
    return os.path.join(root, layout.hooks.project)


def all_hooks_files(name: str, scope: Scope, root: str) -> list[str]:
    """`hooks_file`, followed by the usual file if another has taken its place. An earlier install may be in that."""
    usual = [os.path.join(root, LAYOUTS[name].hooks.project)] if scope == "project" else []
    return list(dict.fromkeys([hooks_file(name, scope, root), *usual]))


def servers_file(name: str, scope: Scope, root: str) -> str | None:
    """The file from which the harness reads its MCP servers, or None if it gets a plugin instead."""
    if (files := LAYOUTS[name].servers) is None:
        return None
    if scope == "project" and files.project:
        return os.path.join(root, files.project)
    if name == "claude" and not os.environ.get("CLAUDE_CONFIG_DIR"):
        return os.path.expanduser(f"~/{files.user}")  # `.claude.json` lies beside `~/.claude`, not in it
    return os.path.join(LAYOUTS[name].directory(), files.user)


def is_detected(name: str, root: str) -> bool:
    """Whether the harness is on this machine, or the project has files for it."""
    layout = LAYOUTS[name]
    paths = (
        layout.directory(),
        hooks_file(name, "project", root),
        *(os.path.join(root, marker) for marker in layout.markers),
    )
    return any(map(shutil.which, (name, layout.program))) or any(map(os.path.exists, paths))


def is_home(root: str) -> bool:
    return root == os.path.realpath(os.path.expanduser("~"))


def display_path(path: str, root: str) -> str:
    """A path shortened for people: relative to the project, or starting with `~`."""
    for directory, short in ((root, ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(directory + os.sep):
            return short + path[len(directory) + 1 :]
    return path
