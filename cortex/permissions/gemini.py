"""Gemini CLI's restrictions, as of version 0.72.

Settings come from four files: system defaults, user, project and system. A later file replaces a value, but the lists
of exclusions add up. Lists of tools and servers become rules of the policy engine (see `gemini_policy`), at fixed
priorities in the user's tier. Extensions can only restrict. `read_file` refuses what `.geminiignore` names.

Gemini CLI's built-in rules, such as asking before a write, are not taken over: they apply to `code_mode` itself. With
`--sandbox` all of Gemini CLI runs inside the sandbox, and so does the server that it starts.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from cortex.effects.search.ignores import IgnoreFile, as_latin1
from cortex.permissions.gemini_policy import (
    ABSOLUTE,
    ADMIN,
    ALL_KINDS,
    EXTENSION,
    SHELL,
    SKIPPED,
    USER,
    Action,
    Call,
    Entry,
    PolicyFiles,
    Test,
    as_rules,
    current_name,
    deciding_entry,
    is_named,
    kinds_of,
    starts_with,
)
from cortex.permissions.harness import home, option_values
from cortex.permissions.model import Harness, Permissions, Rule, Setting, Subject, Unsupported
from cortex.permissions.sources import Sources, mistyped, strings, table

SYSTEM_DIRECTORY = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"

_COMMAND_LINE = "the command line"
_NOT_PLAN = ("default", "autoEdit", "yolo")
_CLASS_NAMES = {
    "ShellTool": SHELL,
    "ReadFileTool": "read_file",
    "WriteFileTool": "write_file",
    "EditTool": "replace",
    "GlobTool": "glob",
    "LSTool": "list_directory",
    "GrepTool": "grep_search",
    "RipGrepTool": "grep_search",
    "WebFetchTool": "web_fetch",
}
_TYPES = {
    **dict.fromkeys(("tools", "mcp", "mcpServers.*", "context.fileFiltering"), dict),
    "security.toolSandboxing": bool,
}
_WAYS_IN = (Call("code_mode", {}, "cortex"), Call(SHELL, {"command": "cortex run"}))


class _List(NamedTuple):
    """A list of names, and where it was set."""

    key: str
    items: list[str]
    source: str

    def quote(self, *items: str) -> str:
        return f"{self.key}: {json.dumps(items or self.items, ensure_ascii=False)}"


class _Settings:
    """The settings files, and the options that take their place."""

    def __init__(self, harness: Harness, sources: Sources) -> None:
        self.harness, self.sources = harness, sources
        self.home = harness.environ.get("GEMINI_CLI_HOME") or home(harness.environ)
        system = harness.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{SYSTEM_DIRECTORY}/settings.json"
        defaults = harness.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        defaults = defaults or os.path.join(os.path.dirname(system), "system-defaults.json")
        paths = defaults, f"{self.home}/.gemini/settings.json", ".gemini/settings.json", system
        self.files = {path: sources.json(path) for path in dict.fromkeys(map(self.path, paths))}
        self.unsupported = [item for path, data in self.files.items() for item in mistyped(path, data, _TYPES)]

    def path(self, written: str) -> str:
        return os.path.normpath(
            os.path.join(self.harness.directory, re.sub(r"^~(?=/|$)", lambda _: self.home, written))
        )

    def values(self, key: str) -> list[tuple[Any, str]]:
        """The value in each file that has one, with that file. The last takes precedence."""
        *parents, name = key.split(".")
        found = ((table(data, *parents).get(name), path) for path, data in self.files.items())
        return [(value, path) for value, path in found if value is not None]

    def value(self, key: str) -> tuple[Any, str]:
        return (self.values(key) or [(None, "")])[-1]

    def lists(self, key: str, flag: str = "") -> list[_List]:
        """The list in each file that has one, or else the option's."""
        if given := option_values(self.harness, flag):
            return [_List(flag, [part.strip() for text in given for part in text.split(",")], _COMMAND_LINE)]
        return [found for value, path in self.values(key) for found in self.as_list(key, value, path)]

    def last_list(self, key: str, flag: str = "") -> list[_List]:
        """The list that takes precedence, if there is one."""
        return self.lists(key, flag)[-1:]

    def as_list(self, key: str, value: object, source: str) -> list[_List]:
        items = strings(value)
        if value is not None and value not in (items, *items):
            self.unsupported.append(Unsupported(f"{key}: {json.dumps(value)}", source, "it is not a list of names"))
        return [_List(key, list(map(self._expand, items)), source)] if items or value == [] else []

    def _expand(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            known = self.harness.environ.get(found[1] or found[2])
            return known or next(text for text in (found[3], known, found[0]) if text is not None)

        return re.sub(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})", value, text)

    def has_flag(self, *flags: str) -> bool:
        return any(word in flags or word.removesuffix("=true") in flags for word in self.harness.arguments)


def read(harness: Harness, sources: Sources) -> Permissions:
    settings = _Settings(harness, sources)
    extensions = list(_extensions(settings))
    policies = _policy_files(settings, extensions)
    entries = [*policies.entries, *_tool_entries(settings, extensions), *_server_entries(settings, extensions)]
    mode, started = _starting_mode(settings)
    read_only = None
    # Plan mode refuses `code_mode`, so a call shows that it is over, unless a rule of the user's lets the call through.
    in_plan = [entry for entry in entries if not entry.modes or "plan" in entry.modes]
    ways_in = [entry for call in _WAYS_IN if (entry := deciding_entry(in_plan, call)) and entry.action != "deny"]
    if mode == "plan":
        mode, read_only = (mode, started) if ways_in else ("default", None)
    elif ways_in:
        why = "it lets programs run in plan mode, and Gemini CLI does not say when that mode is entered"
        settings.unsupported.append(Unsupported(ways_in[0].text, ways_in[0].source, why))
    active = [entry for entry in entries if not entry.modes or mode in entry.modes]
    for entry in policies.entries:
        if entry.action != "allow" and entry.kinds and entry not in active and set(entry.modes) != {"plan"}:
            why = "it is honoured only if Gemini CLI is started in one of those modes"
            settings.unsupported.append(Unsupported(entry.text, entry.source, why))
    rules = _with_ignore_files(settings, tuple(as_rules(active, harness.directory)))
    offline = _tool_sandbox(settings, mode)
    unsupported = (*policies.unsupported, *settings.unsupported)
    return Permissions(rules, tuple(dict.fromkeys(unsupported)), read_only, offline)


def _starting_mode(settings: _Settings) -> tuple[str, Setting]:
    """The approval mode as policy files spell it, and the setting that chose it."""
    if given := option_values(settings.harness, "--approval-mode"):
        mode, setting = given[-1], Setting(f"--approval-mode {given[-1]}", _COMMAND_LINE)
    elif settings.has_flag("-y", "--yolo"):
        mode, setting = "yolo", Setting("--yolo", _COMMAND_LINE)
    else:
        value, source = settings.value("general.defaultApprovalMode")
        mode = value if value in ("auto_edit", "plan") else "default"
        setting = Setting(f'general.defaultApprovalMode: "{mode}"', source)
    if mode == "plan" and settings.value("general.plan.enabled")[0] is False:
        mode = "default"
    return "autoEdit" if mode == "auto_edit" else mode, setting


class _Extension(NamedTuple):
    path: str  # of its manifest
    manifest: dict[str, Any]


def _extensions(settings: _Settings) -> Iterator[_Extension]:
    """The extensions that are enabled in this directory."""
    sources, root = settings.sources, f"{settings.home}/.gemini/extensions"
    chosen = [
        name.strip().lower()
        for text in option_values(settings.harness, "-e", "--extensions")
        for name in text.split(",")
    ]
    for directory in filter(os.path.isdir, sources.files(root, "")):
        installed = sources.json(f"{directory}/.gemini-extension-install.json")
        linked = strings(installed.get("source")) if installed.get("type") == "link" else []
        path = os.path.join(linked[0] if linked else directory, "gemini-extension.json")
        manifest = sources.json(path)
        name = str(manifest.get("name", os.path.basename(directory)))
        is_enabled = True
        for override in strings(table(sources.json(f"{root}/extension-enablement.json"), name).get("overrides")):
            if fnmatchcase(f"{settings.harness.directory}/", override.removeprefix("!").replace("[", "[[]")):
                is_enabled = not override.startswith("!")
        if name.lower() in chosen if chosen else is_enabled:
            yield _Extension(path, manifest)


def _policy_files(settings: _Settings, extensions: Sequence[_Extension]) -> PolicyFiles:
    environ, words = settings.harness.environ, settings.harness.arguments
    flags = {word.partition("=")[0] for word in words}
    is_headless = bool(flags & {"-p", "--prompt"}) or "true" in (environ.get("CI"), environ.get("GITHUB_ACTIONS"))
    is_interactive = not is_headless or bool(flags & {"-i", "--prompt-interactive", "--acp", "--experimental-acp"})
    policies = PolicyFiles(settings.sources, is_interactive)

    def paths(key: str, flag: str) -> list[str]:
        return [settings.path(path) for found in settings.last_list(key, flag) for path in found.items]

    system = f"{SYSTEM_DIRECTORY}/policies"
    policies.load(system, ADMIN)
    for path in [] if settings.sources.files(system, ".toml") else paths("adminPolicyPaths", "--admin-policy"):
        policies.load(path, ADMIN)
    user, project = f"{settings.home}/.gemini/policies", settings.path(".gemini/policies")
    users = paths("policyPaths", "--policy") or [user]
    for path in users:
        policies.load(path, USER)
    for extension in extensions:
        policies.load(os.path.join(os.path.dirname(extension.path), "policies"), EXTENSION)
    if project not in (user, *users):
        policies.load(project, SKIPPED)  # 0.72 has this tier switched off
    return policies


def _tool(item: str) -> tuple[str, Test]:
    """The tool that an item such as `glob` or `run_shell_command(git)` names, and a test for its calls."""
    found = re.fullmatch(r"([\w-]+)\((.*)\)", item)
    name = found[1] if found else item
    name = current_name(_CLASS_NAMES.get(name, name))
    if found and name == SHELL:
        return name, lambda call: starts_with(call, found[2])
    return name, lambda call: is_named(call, name)


def _each(found: _List, action: Action, priority: int, modes: Sequence[str] = ()) -> Iterator[Entry]:
    for item in found.items:
        name, matches = _tool(item)
        yield Entry(priority, action, found.quote(item), found.source, kinds_of([name]), matches, modes)


def _tool_entries(settings: _Settings, extensions: Sequence[_Extension]) -> Iterator[Entry]:
    """The priorities are Gemini CLI's. No rule brings back a tool that it has removed."""
    excluded = [*settings.lists("tools.exclude"), *settings.lists("excludeTools")]
    for path, manifest in extensions:
        excluded += settings.as_list("excludeTools", manifest.get("excludeTools"), path)
    for found in excluded:
        yield from (_exclusion(found, item) for item in found.items)
    for found in settings.last_list("tools.confirmationRequired"):
        yield from _each(found, "ask", USER + 350)
    for found in settings.last_list("tools.allowed", "--allowed-tools"):
        yield from _each(found, "allow", USER + 300)
        # To allow some commands is to refuse all others.
        if any(item.endswith(")") and _tool(item)[0] == SHELL for item in found.items):
            yield Entry(USER + 290, "deny", found.quote(), found.source, ("command",), _tool(SHELL)[1])
    for found in settings.last_list("tools.core"):
        yield from _each(found, "allow", USER + 250, _NOT_PLAN)
        yield Entry(USER + 240, "deny", found.quote(), found.source, ALL_KINDS, lambda call: True, _NOT_PLAN)
        yield _unlisted(found, [_tool(item.partition("(")[0])[1] for item in found.items])
    if not settings.values("tools.core"):
        for found in settings.last_list("coreTools"):
            yield _unlisted(found, [_tool(item)[1] for item in found.items])


def _exclusion(found: _List, item: str) -> Entry:
    name, matches = _tool(item)

    def is_excluded(call: Call) -> object:
        return matches(call) or (call.server and call.bare_name == item)  # an outside tool may go without its server

    priority = USER + 400 if "*" in name else ABSOLUTE
    return Entry(priority, "deny", found.quote(item), found.source, kinds_of([name, "mcp_*"]), is_excluded)


def _unlisted(found: _List, tests: Sequence[Test]) -> Entry:
    """Refuses the built-in tools that pass none of the tests."""

    def matches(call: Call) -> bool:
        return not call.server and not any(test(call) for test in tests)

    return Entry(ABSOLUTE, "deny", found.quote(), found.source, ALL_KINDS, matches, needs_all=True)


def _server_entries(settings: _Settings, extensions: Sequence[_Extension]) -> Iterator[Entry]:
    for found in settings.lists("mcp.excluded"):
        yield from (_on_server(server, "deny", ABSOLUTE, found.quote(server), found.source) for server in found.items)
    allowed = settings.lists("mcp.allowed", "--allowed-mcp-server-names")
    yield from (_other_servers(found) for found in allowed if found.items and "*" not in found.items)
    for found in allowed[-1:]:
        for server in found.items:
            yield _on_server(server, "allow", USER + 100, found.quote(server), found.source, _NOT_PLAN)
    servers = {
        name: (entry, path)
        for path, data in settings.files.items()
        for name, entry in table(data, "mcpServers").items()
    }
    for name, (entry, path) in servers.items():
        if table(entry).get("trust"):
            yield _on_server(name, "allow", USER + 200, f"mcpServers.{name}.trust", path, _NOT_PLAN)
        yield from _tool_lists(settings, name, table(entry), path)
    for path, manifest in extensions:
        for name, entry in table(manifest, "mcpServers").items():
            yield from _tool_lists(settings, name, table(entry), path)


def _on_server(server: str, action: Action, priority: int, text: str, source: str, modes: Sequence[str] = ()) -> Entry:
    kinds = kinds_of(["*"], server)
    return Entry(priority, action, text, source, kinds, lambda call: server and is_named(call, "*", server), modes)


def _other_servers(found: _List) -> Entry:
    names = {"", *(name.strip().lower() for name in found.items)}
    return Entry(
        ABSOLUTE, "deny", found.quote(), found.source, ("tool",), lambda call: call.server.lower() not in names
    )


def _tool_lists(settings: _Settings, server: str, entry: dict[str, Any], path: str) -> Iterator[Entry]:
    def refusal(found: _List, if_listed: bool) -> Entry:
        names = {item.partition("(")[0] for item in found.items}

        def matches(call: Call) -> bool:
            return call.server == server and (call.bare_name in names) == if_listed

        return Entry(ABSOLUTE, "deny", found.quote(), path, kinds_of(["*"], server), matches)

    for key, if_listed in (("excludeTools", True), ("includeTools", False)):
        for found in settings.as_list(f"mcpServers.{server}.{key}", entry.get(key), path):
            yield refusal(found, if_listed)


def _with_ignore_files(settings: _Settings, others: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """Put a rule for each line of the ignore files before the others. Gemini CLI ignores case in them."""
    names = [name for found in settings.lists("context.fileFiltering.customIgnoreFilePaths") for name in found.items]
    if settings.value("context.fileFiltering.respectGeminiIgnore")[0] is not False:
        names.append(".geminiignore")
    root = os.path.join(settings.harness.directory, "")
    paths = [os.path.normpath(f"{root}{name}") for name in reversed(dict.fromkeys(names))]
    lines = [(line.strip(), path) for path in paths for line in settings.sources.text(path).splitlines()]
    lines = [(line, path) for line, path in lines if line and not line.startswith("#")]
    together = IgnoreFile("\n".join(line for line, _ in lines).encode(), fold_case=True)
    apart = [IgnoreFile(line.encode(), fold_case=True) for line, _ in lines]

    @lru_cache(maxsize=1024)
    def deciding_line(relative: str, is_directory: bool) -> int | None:
        parent, _, name = relative.rpartition("/")
        if parent and (number := deciding_line(parent, True)) is not None:
            return number
        if not together.ignores(relative, name, is_directory):
            return None
        return max(number for number, one in enumerate(apart) if one.ignores(relative, name, is_directory))

    def line_for(subject: Subject) -> int | None:
        if subject.by_command or not subject.text.startswith(root):
            return None
        return deciding_line(as_latin1(subject.text[len(root) :]), False)

    def rule(number: int, line: str, source: str) -> Rule:
        below = settings.harness.directory
        return Rule("deny", line, source, ("read",), lambda subject: line_for(subject) == number, below)

    def is_free(subject: Subject) -> bool:
        return line_for(subject) is None and not any("read" in one.kinds and one.matches(subject) for one in others)

    ignoring = [rule(number, line, path) for number, (line, path) in enumerate(lines) if not line.startswith("!")]
    # The first rule changes no verdict. It spares a search of many files from trying every line on each.
    return (Rule("allow", "", "", ("read",), is_free), *ignoring, *others) if ignoring else others


def _tool_sandbox(settings: _Settings, mode: str) -> Setting | None:
    """This sandbox holds only Gemini CLI's own tools. Returns the setting if it keeps commands off the network."""
    is_on, source = settings.value("security.toolSandboxing")
    if is_on is not True:
        return None
    text = "security.toolSandboxing: true"
    settings.unsupported.append(
        Unsupported(text, source, "only its network switch is kept; Cortex's sandbox limits files")
    )
    return None if mode == "yolo" or settings.value("tools.sandboxNetworkAccess")[0] is True else Setting(text, source)
