"""OpenCode's configuration, as the ordered list of permission entries that it makes for one agent.

Its files are merged key by key, so a key that a later file sets again keeps its first place in the order. An agent's
list is OpenCode's defaults, those of a built-in agent, the top-level `permission`, and then the agent's own.
"""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from cortex.permissions.harness import home, option_values, up_to_repository
from cortex.permissions.model import Harness, Unsupported
from cortex.permissions.sources import Sources, mistyped, strings, table

DEFAULT = "OpenCode's defaults"  # the source of an entry that no user has chosen
ACTIONS = ("allow", "ask", "deny")

_MANAGED = ("/etc/opencode", "/Library/Application Support/opencode")
_PROFILE = "/Library/Managed Preferences/ai.opencode.managed.plist"
_NAMES = ("opencode.json", "opencode.jsonc")
_MAX_DEPTH = 6  # of directories of agents, which links can make endless


class Entry(NamedTuple):
    permission: str
    pattern: str
    action: str
    source: str


class _Value(NamedTuple):
    """An action, which remembers its file through the merges."""

    action: str
    source: str


_Table = dict[str, Any]  # its values are `_Value`s and tables


class Configuration:
    def __init__(self, harness: Harness, sources: Sources) -> None:
        self.directory = os.path.realpath(harness.directory)
        self._parents = up_to_repository(self.directory)
        self.worktree = self._parents[-1]  # `/` outside a repository
        self.unsupported: list[Unsupported] = []
        self._harness, self._sources, self._home = harness, sources, home(harness.environ)
        self._data = os.path.join(harness.environ.get("XDG_DATA_HOME") or f"{self._home}/.local/share", "opencode")
        self._permission: _Table = {}
        self._tools: _Table = {}
        self._agents: _Table = {}
        self._modes: _Table = {}
        self._default_agent = "build"
        self._has_cortex_server = False
        self._load()

    @property
    def first_agent(self) -> str:
        """The agent that OpenCode was started with."""
        return [self._default_agent, *option_values(self._harness, "--agent")][-1]

    def entries(self, agent: str) -> list[Entry]:
        """The last one that matches decides."""
        tables = [*self._built_in(agent), _merged(self._tools, self._permission), self._own(agent)]
        # OpenCode keeps its store of long tool outputs open to every agent.
        tables.append(self._tagged({"external_directory": {f"{self._data}/tool-output/*": "allow"}}, DEFAULT))
        return [entry for one in tables for entry in self._flattened(one)]

    def unseen(self) -> Iterator[Unsupported]:
        """The restrictions that only the plugin can learn of, by asking OpenCode."""
        if os.path.exists(_PROFILE):
            yield Unsupported("", _PROFILE, "a managed profile is kept only through Cortex's plugin")
        if not self._has_cortex_server:
            return
        for agent in dict.fromkeys([*self._agents, *self._modes]):
            limits = [entry for entry in self._flattened(self._own(agent)) if entry.action != "allow"]
            if limits and agent != self.first_agent:
                why = "OpenCode does not tell an MCP server which agent calls it, so use Cortex's plugin instead"
                yield Unsupported(f"the permissions of the agent {agent}", limits[0].source, why)

    def _own(self, agent: str) -> _Table:
        return _merged(self._agents.get(agent, {}), self._modes.get(agent, {}))

    def _built_in(self, agent: str) -> list[_Table]:
        outside = {"external_directory": "ask"}
        found = [self._tagged({**outside, "read": {"*.env": "ask", "*.env.*": "ask"}}, DEFAULT)]
        source = f"OpenCode's {agent} agent"
        if agent == "plan":
            plans = (".opencode/plans/*.md", os.path.relpath(f"{self._data}/plans/*.md", self.worktree))
            found.append(self._tagged({"edit": {"*": "deny", **dict.fromkeys(plans, "allow")}}, source))
        elif agent == "explore":
            allowed = dict.fromkeys(("grep", "glob", "bash", "webfetch", "read"), "allow")
            found += [self._tagged({"*": "deny", **allowed}, source), self._tagged(outside, DEFAULT)]
        return found

    def _load(self) -> None:
        environ = self._harness.environ
        user = os.path.join(environ.get("XDG_CONFIG_HOME") or f"{self._home}/.config", "opencode")
        is_project_off = environ.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() in ("1", "true")
        parents = [] if is_project_off else self._parents
        custom_file, custom_directory = (
            [os.path.join(self.directory, path)] if (path := environ.get(name)) else []
            for name in ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR")
        )
        self._add_files(user, "config.json", *_NAMES)
        self._add_files("", *custom_file)
        for parent in reversed(parents):
            self._add_files(parent, *_NAMES)
        # Among these, unlike the files above, the outer directory wins.
        hidden = [os.path.join(parent, ".opencode") for parent in (*parents, self._home)]
        for directory in dict.fromkeys([user, *hidden, *custom_directory]):
            if directory != user or directory in custom_directory:
                self._add_files(directory, *_NAMES)
            for name in ("agent", "agents", "mode", "modes"):
                self._add_markdown(os.path.join(directory, name))
        self._add_text(environ.get("OPENCODE_CONFIG_CONTENT", ""), "OPENCODE_CONFIG_CONTENT")
        for directory in strings(environ.get("OPENCODE_TEST_MANAGED_CONFIG_DIR") or list(_MANAGED)):
            self._add_files(directory, *_NAMES)
        name = "OPENCODE_PERMISSION"
        self._add({"permission": self._sources.parse_json(environ.get(name, ""), name)}, name)

    def _add_files(self, directory: str, *names: str) -> None:
        for name in names:
            path = os.path.join(directory, name)
            self._add_text(self._sources.text(path), path)

    def _add_text(self, text: str, source: str) -> None:
        if text:
            text = re.sub(r"\{env:([^{}]+)\}", lambda found: self._harness.environ.get(found[1], ""), text)
            self._add(self._sources.parse_json(text, source), source)

    def _add(self, data: dict[str, Any], source: str) -> None:
        self.unsupported += mistyped(source, data, {"agent.*": dict, "mode.*": dict})
        self._permission = _merged(self._permission, self._permission_of(data, source))
        self._tools = _merged(self._tools, self._tools_of(data, source))
        for name, agent in table(data, "agent").items():
            self._add_agent(self._agents, name, table(agent), source)
        for name, agent in table(data, "mode").items():
            self._add_agent(self._modes, name, table(agent), source)
        if isinstance(default := data.get("default_agent"), str):
            self._default_agent = default
        for server in table(data, "mcp").values():
            command = " ".join(strings(table(server).get("command")))
            self._has_cortex_server |= bool(re.search(r"\bcortex(-mode)? mcp\b", command))

    def _add_agent(self, agents: _Table, name: str, data: dict[str, Any], source: str) -> None:
        own = {**self._tools_of(data, source), **self._permission_of(data, source)}
        agents[name] = _merged(agents.get(name, {}), own)

    def _add_markdown(self, directory: str, prefix: str = "") -> None:
        for path in self._sources.files(directory, ""):
            name = prefix + os.path.basename(path)
            if os.path.isdir(path):
                if name.count("/") < _MAX_DEPTH:
                    self._add_markdown(path, f"{name}/")
            elif name.endswith(".md") and (data := self._sources.front_matter(path)):
                self._add_agent(self._agents, str(data.get("name") or name.removesuffix(".md")), data, path)

    def _permission_of(self, data: dict[str, Any], source: str) -> _Table:
        value = data.get("permission")
        return {} if value is None else self._tagged(value if isinstance(value, dict) else {"*": value}, source)

    def _tools_of(self, data: dict[str, Any], source: str) -> _Table:
        """The older table of switches, as permissions."""
        tools, found = data.get("tools") or {}, {}
        if not isinstance(tools, dict):
            self.unsupported.append(Unsupported("tools", source, "it is not a table of true and false"))
            return {}
        for name, is_on in tools.items():
            if isinstance(is_on, bool):
                found["edit" if name in ("write", "patch") else str(name)] = "allow" if is_on else "deny"
            else:
                self.unsupported.append(Unsupported(f"tools.{name}", source, "it is neither true nor false"))
        return self._tagged(found, source)

    def _tagged(self, data: dict[str, Any], source: str, parent: str | None = None) -> _Table:
        found: _Table = {}
        for key, value in data.items():
            name = f"{parent}.{key}" if parent else str(key)
            if "{file:" in name:
                self.unsupported.append(Unsupported(name, source, "its pattern comes from another file"))
            elif isinstance(value, dict) and parent is None:
                found[name] = self._tagged(value, source, name)
            elif value in ACTIONS:
                found[str(key)] = _Value(value, source)
            else:
                self.unsupported.append(Unsupported(name, source, "its action is not allow, ask or deny"))
        return found

    def _flattened(self, permissions: _Table) -> Iterator[Entry]:
        for permission, value in permissions.items():
            for pattern, (action, source) in (value if isinstance(value, dict) else {"*": value}).items():
                yield Entry(permission, re.sub(r"^(~(?=/|$)|\$HOME)", lambda _: self._home, pattern), action, source)


def _merged(first: _Table, second: _Table) -> _Table:
    merged = dict(first)
    for key, value in second.items():
        are_tables = isinstance(value, dict) and isinstance(first.get(key), dict)
        merged[key] = _merged(first[key], value) if are_tables else value
    return merged
