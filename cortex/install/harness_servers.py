"""Find the MCP servers that a harness has, with what its other settings take away from them. Nothing is written."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec.structs import replace

from cortex.config.servers import KEY, WHOLE_FILE, Entry, files
from cortex.config.servers.dialects import Dialect
from cortex.config.servers.files import Document, section
from cortex.install.harnesses import LAYOUTS, Scope, is_home, servers_file


class Client(NamedTuple):
    """Where a client keeps its servers. Of several files, a later one wins."""

    title: str
    dialect: Dialect
    key: str  # of the table of servers
    user: tuple[str, ...]  # below the client's own directory
    project: tuple[str, ...]
    turn_off: str  # how the user turns one server off there
    user_settings: tuple[str, ...] = ()  # this and the next hold no servers, but may restrict them
    project_settings: tuple[str, ...] = ()


_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")
CLIENTS = {
    "claude": Client(
        "Claude Code",
        "claude",
        KEY,
        (".claude.json",),
        (".mcp.json",),
        "type `/mcp disable {name}`, or run `claude mcp remove {name}`",
        ("settings.json",),
        (".claude/settings.json", ".claude/settings.local.json"),
    ),
    "codex": Client(
        "Codex",
        "cortex",
        "mcp_servers",
        ("config.toml",),
        (".codex/config.toml",),
        "add `enabled = false` to the server's table in config.toml",
    ),
    "gemini": Client(
        "Gemini CLI",
        "gemini",
        KEY,
        ("settings.json",),
        (".gemini/settings.json",),
        "run `gemini mcp disable {name}`",
        ("mcp-server-enablement.json",),
    ),
    "copilot": Client(
        "Copilot CLI",
        "gemini",
        KEY,
        ("mcp-config.json",),
        (".github/mcp.json", ".mcp.json"),
        "run `copilot mcp disable {name}`",
        ("config.json", "settings.json"),
        (".github/copilot/settings.json", ".github/copilot/settings.local.json"),
    ),
    "opencode": Client(
        "OpenCode",
        "opencode",
        "mcp",
        ("config.json", *_OPENCODE_FILES),
        (*_OPENCODE_FILES, *(f".opencode/{name}" for name in _OPENCODE_FILES)),
        'add `"enabled": false` to the server\'s entry in opencode.json',
    ),
    "cursor": Client(
        "Cursor", "common", KEY, ("mcp.json",), (".cursor/mcp.json",), "use the switch in its MCP settings"
    ),
    "windsurf": Client("Windsurf", "common", KEY, ("mcp_config.json",), (), "use the switch in its MCP settings"),
    "vscode": Client(
        "VS Code", "common", "servers", ("mcp.json",), (".vscode/mcp.json",), "choose Disable in `MCP: List Servers`"
    ),
    "claude-desktop": Client(
        "Claude Desktop", "common", KEY, ("claude_desktop_config.json",), (), "use the switch in its Connectors menu"
    ),
}
_APPLICATIONS = {"vscode": "Code/User", "claude-desktop": "Claude"}  # the clients that are not harnesses
_MERGES_ENTRIES = ("codex", "opencode")  # a later file changes single keys of an entry, and does not replace it


class Found(NamedTuple):
    """A server of a harness. One with the name `WHOLE_FILE` is a file that cannot be read."""

    agent: str
    scope: Scope
    name: str
    entry: Entry
    asks: bool = False  # the entry has the harness ask before a call, which Cortex has no key for


def find(agent: str, root: str) -> list[Found]:
    """The harness's servers at both scopes. A user's server that this project restricts is listed at both."""
    client, found = CLIENTS[agent], list[Found]()
    user_paths = [_user_path(agent, name) for name in (*client.user, *client.user_settings)]
    project_paths = [os.path.join(root, name) for name in (*client.project, *client.project_settings)]
    documents: dict[Scope, dict[str, Document]] = {"user": {}, "project": {}}
    places: dict[Scope, list[str]] = {"user": user_paths, "project": [] if is_home(root) else project_paths}
    for scope, paths in places.items():
        for path in filter(os.path.lexists, paths):
            try:
                documents[scope][path] = document = files.read(path)
                if not isinstance(document.get(client.key) or {}, dict):
                    raise ValueError(f"{client.key} must be a table of servers")
            except ValueError as error:
                found.append(Found(agent, scope, WHOLE_FILE, Entry(path, problem=str(error))))
    users = {path: one for path, one in documents["user"].items() if path in user_paths[: len(client.user)]}
    projects = {path: one for path, one in documents["project"].items() if path in project_paths[: len(client.project)]}
    if agent == "claude" and not is_home(root):
        projects |= {path: files.claude_project(document, root) for path, document in users.items()}

    everywhere = _read(agent, users.items(), list(documents["user"].values()), "")
    found += [one for one in everywhere.values() if one.entry.server or one.entry.problem]
    if not is_home(root):
        settings = [*documents["user"].values(), *documents["project"].values()]
        for name, here in _read(agent, [*users.items(), *projects.items()], settings, root).items():
            usual = everywhere[name].entry if name in everywhere else None
            if usual and _is_off(here.entry) and not _is_off(usual):
                found.append(here._replace(scope="project", entry=Entry(here.entry.source)))
            elif (here.entry.server, here.entry.problem) != ((usual.server, usual.problem) if usual else (None, "")):
                found.append(here._replace(scope="project"))
    return found


def turn_off_advice(agent: str, names: Sequence[str]) -> str:
    return CLIENTS[agent].turn_off.format(name=shlex.quote(names[0]) if len(names) == 1 else "NAME")


def _user_path(agent: str, name: str) -> str:
    if agent in _APPLICATIONS:
        usual = "~/Library/Application Support" if sys.platform == "darwin" else os.environ.get("XDG_CONFIG_HOME")
        return os.path.join(os.path.expanduser(usual or "~/.config"), _APPLICATIONS[agent], name)
    if name == ".claude.json":
        return servers_file(agent, "user", "") or name
    return os.path.join(LAYOUTS[agent].directory(), name)


def _read(
    agent: str, layers: Iterable[tuple[str, Document]], settings: Sequence[Document], root: str
) -> dict[str, Found]:
    """The servers that the harness has after reading these pairs of path and document."""
    client = CLIENTS[agent]
    given: dict[str, Any] = {}
    found: dict[str, Found] = {}
    for path, document in layers:
        table = section(document, client.key)
        if client.key not in document and os.path.basename(path) in (".mcp.json", "mcp.json"):
            with contextlib.suppress(ValueError):  # under another client's key, or under none
                table = files.listed(document, root)
        for name, raw in table.items():
            given[name] = _merged(given.get(name), raw) if agent in _MERGES_ENTRIES else raw
        merged = {name: given[name] for name in table}
        for name, entry in files.entries(path, merged, client.dialect, root, document).items():
            for one in settings:
                entry = _restricted(agent, name, entry, one, root)
            found[name] = Found(agent, "user", name, entry, _asks(given.get(name)))
    return found


def _merged(earlier: object, later: object) -> object:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}


def _is_off(entry: Entry) -> bool:
    return entry.server.disabled if entry.server else not entry.problem


def _asks(raw: object) -> bool:
    """Whether an entry of Codex's wants approval for some of its tools."""
    if not isinstance(raw, dict):
        return False
    tools = section(raw, "tools")
    modes = [raw.get("default_tools_approval_mode"), *(section(tools, name).get("approval_mode") for name in tools)]
    return any(mode in ("prompt", "writes") for mode in modes)


def _restricted(agent: str, name: str, entry: Entry, settings: Document, root: str) -> Entry:
    """The entry without what one of the harness's settings files takes away."""
    denied = list(_denied_tools(agent, name, settings))
    is_switched_off = agent == "gemini" and section(settings, name.lower().strip()).get("enabled") is False
    if is_switched_off or "*" in denied or files.turned_off(settings, root)(name):
        return files.off(entry)
    if not (server := entry.server):
        return entry
    return Entry(entry.source, replace(server, excludeTools=tuple(dict.fromkeys((*server.excludeTools, *denied)))))


def _denied_tools(agent: str, name: str, settings: Document) -> Iterator[str]:
    """The server's tools that the harness's permission rules deny, as names or globs."""
    spelled = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if agent == "claude" and isinstance(rules := section(settings, "permissions").get("deny"), list):
        for rule in map(str, rules):
            prefix, server, tool = [*rule.split("__", 2), "*", "*"][:3]
            if prefix == "mcp" and fnmatchcase(spelled, server):
                yield tool
    if agent == "opencode":
        for pattern, action in {**section(settings, "tools"), **section(settings, "permission")}.items():
            if action in (False, "deny") and pattern.startswith((f"{spelled}_", f"{spelled}*")):
                yield pattern.removeprefix(spelled).removeprefix("_")
