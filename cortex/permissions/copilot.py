"""Copilot CLI's restrictions, as of version 1.0.102. They all add up, and no `allow` lifts one.

| Where | What |
|---|---|
| The command line | `--deny-tool`, `--deny-url`, `--excluded-tools`, `--available-tools`, `--disallow-temp-dir` |
| The agent that `--agent` names | `tools` |
| The user's and the repository's settings | `deniedUrls`, and the user's `sandbox` |
| Managed settings | `permissions.deny`, `ask` and `limitTo`, the lists of MCP servers, and `sandbox` |
| The session's log | Plan mode |

It takes `permissions` from managed settings only: not from its other files, nor from Claude Code's, which it reads too.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from cortex.config.file_limits import FileLimits
from cortex.config.zones import inside, inside_any
from cortex.permissions import copilot_rules
from cortex.permissions.claude_rules import Action, Anchors, host_matcher, is_unconfined, split_rules
from cortex.permissions.copilot_mode import config_directory, session_mode
from cortex.permissions.harness import home, option_values, up_to_repository
from cortex.permissions.model import Harness, Permissions, Rule, Setting, Subject, SubjectKind, Unsupported
from cortex.permissions.sources import Sources, mistyped, strings, table

MANAGED = "/Library/Application Support/GitHubCopilot" if sys.platform == "darwin" else "/etc/github-copilot"
_COMMAND_LINE = "Copilot CLI's command line"
_BY_TOOLS: tuple[SubjectKind, ...] = ("line", "read", "search", "edit", "fetch", "tool")
# An agent's `tools` may use these names for groups of tools.
_GROUPS = {
    **dict.fromkeys(("execute", "shell", "powershell"), ("bash",)),
    **dict.fromkeys(("read", "notebookread"), ("view",)),
    **dict.fromkeys(("edit", "write", "multiedit", "notebookedit"), ("edit", "create")),
    **dict.fromkeys(("search", "grep", "glob"), ("grep", "glob")),
    **dict.fromkeys(("web", "webfetch", "websearch"), ("web_fetch",)),
}
_TYPES = {
    **dict.fromkeys(("permissions", "sandbox.userPolicy.filesystem"), dict),
    **dict.fromkeys(("deniedMcpServers", "allowedMcpServers"), list),
    **dict.fromkeys(("sandbox.enabled", "sandbox.allowBypass", "sandbox.userPolicy.network.allowOutbound"), bool),
}

_Level = tuple[str, dict[str, Any]]  # a settings file and its content


def read(harness: Harness, sources: Sources) -> Permissions:
    found = _Found(harness, sources)
    user = found.levels(config_directory(harness), "config.json", "settings.json")
    project = found.levels(os.path.join(found.root, ".github", "copilot"), "settings.json", "settings.local.json")
    managed = found.levels(MANAGED, "managed-settings.json")
    found.add_command_line()
    found.add_agent()
    for source, data in (*user, *project):
        for url in found.listed(source, data, "deniedUrls"):
            found.add("deny", f"url({url})", source, shown=f"deniedUrls: {url}")
    found.add_managed(*managed[0])
    is_on = [table(data, "sandbox").get("enabled") is True for _, data in (*user, *managed)]
    if is_on[-1] or "--sandbox" in harness.arguments or (any(is_on) and "--no-sandbox" not in harness.arguments):
        for source, data in (*user, *managed):
            found.add_sandbox(source, data)
    is_planning = (harness.call.get("mode") or session_mode(harness)) == "plan"
    return Permissions(
        tuple(sorted(found.rules, key=lambda rule: rule.action != "deny")),
        tuple(found.unsupported),
        read_only=Setting("plan mode", "Copilot CLI") if is_planning else None,
        offline=found.offline,
        files=found.files,
    )


class _Found:
    """Collects the rules of all levels."""

    def __init__(self, harness: Harness, sources: Sources) -> None:
        self.rules: list[Rule] = []
        self.unsupported: list[Unsupported] = []
        self.offline: Setting | None = None
        self.files: FileLimits | None = None
        self._harness, self._sources = harness, sources
        parents = up_to_repository(harness.directory)
        self._parents = parents[:1] if parents[-1] == "/" else parents
        self.root = self._parents[-1]

    def levels(self, directory: str, *names: str) -> list[_Level]:
        levels = [(path := os.path.join(directory, name), self._sources.json(path)) for name in names]
        self.unsupported += (item for level in levels for item in mistyped(*level, _TYPES))
        return levels

    def listed(self, source: str, data: dict[str, Any], setting: str) -> list[str]:
        """The strings of the list at these dotted keys."""
        *parents, key = setting.split(".")
        value = table(data, *parents).get(key) or []
        if len(strings(value)) != (len(value) if isinstance(value, list) else 1):
            self.unsupported.append(Unsupported(setting, source, "it holds something that is not a string"))
        return strings(value)

    def add(self, action: Action, text: str, source: str, shown: str = "") -> None:
        """In managed settings, a path that starts with one slash is in the repository."""
        top = "/" if source == _COMMAND_LINE else self.root
        anchors = Anchors([self._harness.directory], [top], home(self._harness.environ))
        try:
            rule = copilot_rules.parse(action, text, source, anchors)
        except ValueError as error:
            self.unsupported.append(Unsupported(shown or text, source, str(error)))
        else:
            self.rules.append(Rule(action, shown or text, source, rule.kinds, rule.matches, rule.below))

    def add_command_line(self) -> None:
        for text in self._option("--deny-tool"):
            self.add("deny", text, _COMMAND_LINE, shown=f"--deny-tool {text}")
        for url in self._option("--deny-url"):
            self.add("deny", f"url({url})", _COMMAND_LINE, shown=f"--deny-url {url}")
        for name in self._option("--excluded-tools"):
            self._deny(f"--excluded-tools {name}", _COMMAND_LINE, _BY_TOOLS, partial(_needs_one_of, [name]))
        if names := self._option("--available-tools"):
            self._deny(f"--available-tools {' '.join(names)}", _COMMAND_LINE, _BY_TOOLS, partial(_needs_other, names))
        flags = set(self._harness.arguments)
        if "--disallow-temp-dir" in flags and not flags & {"--allow-all-paths", "--allow-all", "--yolo"}:
            temp = os.path.realpath(tempfile.gettempdir())
            granted = [os.path.realpath(path) for path in (self.root, *option_values(self._harness, "--add-dir"))]

            def matches(subject: Subject) -> bool:
                return inside(subject.text, temp) and not inside_any(subject.text, granted)

            self.rules.append(Rule("ask", "--disallow-temp-dir", _COMMAND_LINE, ("read", "edit"), matches, temp))

    def add_agent(self) -> None:
        for agent in option_values(self._harness, "--agent")[-1:]:
            for path in self._agent_files():
                data = self._sources.front_matter(path)
                if agent in (data.get("name"), os.path.basename(path).removesuffix(".md").removesuffix(".agent")):
                    given = [name.strip() for text in strings(data.get("tools")) for name in text.split(",")]
                    if data.get("tools") is not None and "*" not in given:
                        names = [tool for name in given for tool in _tools_named(name)]
                        self._deny(f"tools: {', '.join(given)}", path, _BY_TOOLS, partial(_needs_other, names))
                    return

    def add_managed(self, source: str, data: dict[str, Any]) -> None:
        for text in self.listed(source, data, "permissions.deny"):
            self.add("deny", text, source)
        for text in self.listed(source, data, "permissions.ask"):
            self.add("ask", text, source)
        if table(data, "permissions").get("limitTo") is not None:
            domains = self.listed(source, data, "permissions.limitTo")
            self._limit_hosts(
                "permissions.limitTo", source, [one.removeprefix("Domain(").rstrip(")") for one in domains]
            )
        for key, is_denied in (("deniedMcpServers", True), ("allowedMcpServers", False)):
            if isinstance(entries := data.get(key), list):
                names = strings([table(entry).get("serverName") for entry in entries])
                if len(names) < len(entries):
                    self.unsupported.append(Unsupported(key, source, "only names are matched"))
                if is_denied or len(names) == len(entries):
                    self._deny(key, source, ("tool",), partial(_is_of_server, names, is_denied))

    def add_sandbox(self, source: str, data: dict[str, Any]) -> None:
        sandbox, network = table(data, "sandbox"), table(data, "sandbox", "userPolicy", "network")
        self._add_sandbox_paths(source, data)
        if sandbox.get("allowBypass") is False:
            self._deny("sandbox.allowBypass = false", source, ("line",), is_unconfined)
        if network.get("allowOutbound") is False:
            self.offline = Setting("sandbox.userPolicy.network.allowOutbound = false", source)
        for host in self.listed(source, data, key := "sandbox.userPolicy.network.blockedHosts"):
            self._deny(f"{key}: {host}", source, ("fetch",), partial(_is_at_host, [host, f"*.{host}"]))
        if hosts := self.listed(source, data, key := "sandbox.userPolicy.network.allowedHosts"):
            local = () if network.get("allowLocalNetwork") is False else ("localhost", "127.0.0.1", "::1")
            self._limit_hosts(key, source, [*hosts, *local])
        if not self.offline:
            why = "only the URLs that a program or a command names are checked"
            keys = [key for key in ("allowedHosts", "blockedHosts") if network.get(key)]
            self.unsupported += [Unsupported(f"sandbox.userPolicy.network.{key}", source, why) for key in keys]
        switches = {**sandbox, **network}
        others = [f"{key} = false" for key in ("allowLocalNetwork", "allowDevToolAccess") if switches.get(key) is False]
        others += ["addCurrentWorkingDirectory = false"] if sandbox.get("addCurrentWorkingDirectory") is False else []
        others += [key for key in ("credentials", "proxy") if switches.get(key)]
        self.unsupported += [Unsupported(text, source, "Cortex's sandbox has no such setting") for text in others]

    def _add_sandbox_paths(self, source: str, data: dict[str, Any]) -> None:
        prefix = "sandbox.userPolicy.filesystem"
        denied, read_only, writable = (
            [self._real(path) for path in self.listed(source, data, f"{prefix}.{key}")]
            for key in ("deniedPaths", "readonlyPaths", "readwritePaths")
        )
        if not (denied or read_only):
            return
        # A read-only path is a grant, and takes nothing from a writable one below it.
        earlier = self.files or FileLimits(f"`{prefix}` in {source}", ("/", os.path.realpath(self._harness.directory)))
        self.files = files = FileLimits(
            earlier.setting,
            (*earlier.writable, *writable),
            (*earlier.read_only, *read_only),
            (*earlier.hidden, *denied),
        )
        for path in denied:
            matches = partial(_is_inside, path)
            self.rules.append(
                Rule("deny", f"{prefix}.deniedPaths: {path}", source, ("read", "search", "edit"), matches, path)
            )
        if read_only:
            self._deny(f"{prefix}.readonlyPaths", source, ("edit",), lambda one: not files.allows_write(one.text))

    def _limit_hosts(self, text: str, source: str, hosts: list[str]) -> None:
        self._deny(text, source, ("fetch",), lambda subject: not _is_at_host(hosts, subject))

    def _deny(self, text: str, source: str, kinds: tuple[SubjectKind, ...], matches: Callable[[Subject], bool]) -> None:
        self.rules.append(Rule("deny", text, source, kinds, matches))

    def _option(self, flag: str) -> list[str]:
        return [text for value in option_values(self._harness, flag, is_list=True) for text in split_rules(value)]

    def _real(self, path: str) -> str:
        expanded = home(self._harness.environ) + path[1:] if path.partition("/")[0] == "~" else path
        return os.path.realpath(os.path.join(self._harness.directory, expanded.replace("\0", "")))

    def _agent_files(self) -> Iterator[str]:
        projects = [os.path.join(parent, name) for parent in self._parents for name in (".github", ".claude")]
        for directory in (config_directory(self._harness), *projects):
            yield from self._sources.files(os.path.join(directory, "agents"), ".md")


def _tools_for(subject: Subject) -> tuple[str, ...]:
    """The names of the client's tools that could do this. Which of them a model gets depends on the model."""
    if subject.by_command:
        return ()
    if subject.kind == "tool":
        server, _, tool = subject.text.partition(".")
        return server, f"{server}-{tool}"
    if subject.kind == "search":
        return ("glob",) if subject.words[:1] == ("glob",) else ("grep", "rg")
    if subject.kind == "edit":
        return "edit" if os.path.lexists(subject.text) else "create", "apply_patch", "str_replace_editor"
    return {"line": ("bash",), "read": ("view", "str_replace_editor"), "fetch": ("web_fetch",)}[subject.kind]


def _needs_one_of(names: Collection[str], subject: Subject) -> bool:
    return any(tool in names for tool in _tools_for(subject))


def _needs_other(names: Collection[str], subject: Subject) -> bool:
    return not (subject.by_command or _needs_one_of(names, subject))


def _tools_named(name: str) -> tuple[str, ...]:
    """An agent names an MCP tool as `server/tool` or `server/*`."""
    own = name.removesuffix("/*").replace("/", "-")
    return own, name.lower(), *_GROUPS.get(name.lower().partition("/")[0], ())


def _is_of_server(names: list[str], expected: bool, subject: Subject) -> bool:
    return (subject.text.partition(".")[0] in names) == expected


def _is_at_host(hosts: list[str], subject: Subject) -> bool:
    return any(host_matcher(host)(subject.text) for host in hosts)


def _is_inside(directory: str, subject: Subject) -> bool:
    return inside(subject.text, directory)
