"""Claude Code's restrictions: its `deny` and `ask` rules at every settings level, its plan mode and its sandbox.

The lists of all levels add up, and any `deny` comes before any `ask`. An `allow` rule overrides neither, so those
matter only as hosts of the sandbox. `claude_rules` has the syntax of a rule.
"""

import os
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from cortex.config import hosts
from cortex.config.checkouts import checkouts_above
from cortex.config.file_limits import FileLimits
from cortex.config.zones import inside
from cortex.permissions.claude_rules import (
    Action,
    Anchors,
    PathRule,
    RuleList,
    host_matcher,
    is_unconfined,
    shortcut,
    split_rules,
)
from cortex.permissions.harness import home, option_values
from cortex.permissions.model import Harness, HostSandbox, Permissions, Rule, Setting, Unsupported
from cortex.permissions.sources import STRINGS, Sources, mistyped, strings, table, tables

MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
_COMMAND_LINE = "Claude Code's command line"
_READ_ONLY_AGENTS = ("Explore", "Plan")
_TYPES = {
    "permissions": dict,
    **dict.fromkeys(("deniedMcpServers", "allowedMcpServers"), list[dict[str, Any]]),
    **dict.fromkeys(("sandbox.enabled", "sandbox.allowUnsandboxedCommands", "sandbox.autoAllowBashIfSandboxed"), bool),
    **dict.fromkeys(("sandbox.filesystem.denyRead", "sandbox.filesystem.denyWrite"), STRINGS),
    "sandbox.network.deniedDomains": STRINGS,
}


class _Level(NamedTuple):
    source: str
    data: dict[str, Any]
    anchors: Anchors


def read(harness: Harness, sources: Sources) -> Permissions:
    levels, found = list(_levels(harness, sources)), _Found()
    sandbox_source, has_sandbox = _first(levels, "sandbox", "enabled")
    has_sandbox = has_sandbox is True
    # In its sandbox, Claude Code runs commands without a question, even if it is told to ask about all of them.
    skips_bash = has_sandbox and _first(levels, "sandbox", "autoAllowBashIfSandboxed")[1] is not False
    for level in levels:
        found.unsupported += mistyped(level.source, level.data, _TYPES)
        found.add_list("deny", level)
        found.add_list("ask", level, skipped=("Bash", "Bash(*)") if skips_bash else ())
        found.add_server_lists(level)
        if has_sandbox:
            found.add_sandbox(level)
    source, allows_escape = _first(levels, "sandbox", "allowUnsandboxedCommands")
    if has_sandbox and allows_escape is False:
        found.rules.append(Rule("deny", "sandbox.allowUnsandboxedCommands = false", source, ("line",), is_unconfined))
    source, mode = _first(levels, "permissions", "defaultMode")
    if mode == "dontAsk":
        why = "once code_mode is allowed, its programs may do what no allow rule names"
        found.unsupported.append(Unsupported("defaultMode: dontAsk", source, why))

    rules = sorted(found.rules, key=lambda rule: rule.action != "deny")
    setting = Setting("sandbox.enabled", sandbox_source)
    return Permissions(
        (*shortcut(rules, found.path_rules), *rules),
        tuple(found.unsupported),
        read_only=_read_only(harness),
        files=found.file_limits(setting) if has_sandbox else None,
        sandbox=found.host_sandbox(setting, harness.workspace) if has_sandbox else None,
    )


class _Found:
    """Collects the restrictions of all levels."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.path_rules: list[PathRule] = []
        self.unsupported: list[Unsupported] = []
        self._hosts: list[str] = []

    def add_list(self, action: Action, level: _Level, skipped: tuple[str, ...] = ()) -> None:
        given = table(level.data, "permissions").get(action) or []
        parser = RuleList(action, level.source, level.anchors)
        for text in given if isinstance(given, list) else [given]:
            try:
                if not isinstance(text, str):
                    raise ValueError("a rule must be a string")
                if text not in skipped:
                    self.rules += parser.parse(text)
            except ValueError as error:
                self.unsupported.append(Unsupported(str(text), level.source, str(error)))
        self.path_rules += parser.path_rules

    def add_server_lists(self, level: _Level) -> None:
        """An organization's lists of the MCP servers that may be used. An entry has a name, a URL or a command."""
        source, denied, allowed = level.source, *map(level.data.get, ("deniedMcpServers", "allowedMcpServers"))
        for entry in tables(denied):
            if isinstance(name := entry.get("serverName"), str):
                self.rules.append(_server_rule(f"deniedMcpServers: {name}", source, [name], is_listed=True))
            else:
                self.unsupported.append(Unsupported(f"deniedMcpServers: {entry}", source, "only names are matched"))
        if isinstance(allowed, list):
            names = [table(entry).get("serverName") for entry in allowed]
            if all(isinstance(name, str) for name in names):
                self.rules.append(_server_rule("allowedMcpServers", source, names, is_listed=False))
            else:
                self.unsupported.append(Unsupported("allowedMcpServers", source, "only names are matched"))

    def add_sandbox(self, level: _Level) -> None:
        """Here `/a` is an absolute path, and a relative one starts where `/a` does in a rule."""
        sandbox, anchors = table(level.data, "sandbox"), level.anchors
        parser = RuleList("deny", level.source, anchors._replace(relative=anchors.source, source=["/"]))
        for key, tool in (("denyRead", "Read"), ("denyWrite", "Edit")):
            for path in strings(table(sandbox, "filesystem").get(key)):
                text = f"sandbox.filesystem.{key}: {path}"
                try:
                    self.rules += parser.parse_path(text, tool, path)
                except ValueError as error:
                    self.unsupported.append(Unsupported(text, level.source, str(error)))
        self.path_rules += parser.path_rules
        for host in strings(table(sandbox, "network").get("deniedDomains")):
            self.rules.append(_host_rule(f"sandbox.network.deniedDomains: {host}", level.source, host))
        self._hosts += strings(table(sandbox, "network").get("allowedDomains"))
        for text in strings(table(level.data, "permissions").get("allow")):
            self._hosts += re.findall(r"^WebFetch\(domain:(.+)\)$", text)

    def file_limits(self, setting: Setting) -> FileLimits | None:
        """Its sandbox also keeps every command from changing what an `Edit` rule denies."""
        paths = [path for one in self._denied("Edit") for path in one.pattern.plain_paths()]
        return FileLimits(str(setting), ("/",), tuple(paths)) if paths else None

    def host_sandbox(self, setting: Setting, workspace: str) -> HostSandbox:
        """Outside the workspace a `**` is left to the rule, since each command would wait for a search."""
        globs = (glob for one in self._denied("Read") for glob in one.pattern.globs())
        hidden = tuple(glob for glob in globs if "**" not in glob or inside(glob, workspace))
        return HostSandbox(setting, tuple(filter(_is_valid_host, self._hosts)), hidden)

    def _denied(self, tool: str) -> list[PathRule]:
        return [one for one in self.path_rules if (one.tool, one.rule.action) == (tool, "deny") and not one.exceptions]


def _is_valid_host(entry: str) -> bool:
    try:
        return bool(hosts.expand(entry))
    except ValueError:
        return False


def _server_rule(text: str, source: str, names: list[Any], is_listed: bool) -> Rule:
    return Rule("deny", text, source, ("tool",), lambda one: (one.text.partition(".")[0] in names) == is_listed)


def _host_rule(text: str, source: str, host: str) -> Rule:
    matches = host_matcher(host)
    return Rule("deny", text, source, ("fetch",), lambda subject: matches(subject.text))


def _read_only(harness: Harness) -> Setting | None:
    """Only the hook before the call learns the mode and the agent."""
    if harness.call.get("permission_mode") == "plan":
        return Setting("plan mode", "Claude Code")
    if (agent := harness.call.get("agent_type")) in _READ_ONLY_AGENTS:
        return Setting(f"the {agent} agent", "Claude Code")
    return None


def _first(levels: list[_Level], *keys: str) -> tuple[str, object]:
    """The source of the highest level that sets this key, and its value there."""
    values = ((level.source, table(level.data, *keys[:-1]).get(keys[-1])) for level in levels)
    return next((found for found in values if found[1] is not None), ("", None))


def _levels(harness: Harness, sources: Sources) -> Iterator[_Level]:
    """The highest first. A rule of the project holds in each of its checkouts that the agent works in."""
    users = home(harness.environ)
    config = os.path.expanduser(harness.environ.get("CLAUDE_CONFIG_DIR") or os.path.join(users, ".claude"))
    started = harness.environ.get("CLAUDE_PROJECT_DIR") or harness.directory
    projects = list(dict.fromkeys(filter(None, (harness.workspace, started))))
    directories = list(dict.fromkeys((*projects, *(top for one in projects for top in _checkouts(one)))))
    in_project = Anchors(projects, projects, users)

    managed = harness.environ.get("CLAUDE_CODE_MANAGED_SETTINGS_PATH") or MANAGED
    drop_ins = reversed(sources.files(f"{managed}/managed-settings.d", ".json"))
    for path in (f"{config}/remote-settings.json", *drop_ins, f"{managed}/managed-settings.json"):
        yield _Level(path, sources.json(path), in_project)

    flagged = option_values(harness, "--disallowedTools", "--disallowed-tools", is_list=True)
    if "--restricted" in harness.arguments:
        granted = split_rules(" ".join(option_values(harness, "--tools", is_list=True)))
        flagged += [tool for tool in ("Bash", "WebFetch") if tool not in granted]
    yield _Level(_COMMAND_LINE, _denying(flagged), in_project)
    for value in option_values(harness, "--settings"):
        if value.lstrip().startswith("{"):
            yield _Level(_COMMAND_LINE, sources.parse_json(value, _COMMAND_LINE), in_project)
        else:
            path = os.path.abspath(os.path.join(started, value))
            yield _Level(path, sources.json(path), in_project._replace(source=[os.path.dirname(path)]))

    if agent := harness.call.get("agent_type"):
        for directory in (*(f"{one}/.claude/agents" for one in directories), f"{config}/agents"):
            for path in sources.files(directory, ".md"):
                if (header := sources.front_matter(path)).get("name") == agent:
                    yield _Level(path, _denying(header.get("disallowedTools") or []), in_project)

    for directory in directories:
        anchors = Anchors([*projects, directory], [*projects, directory], users)
        for name in ("settings.local.json", "settings.json"):
            if (path := os.path.join(directory, ".claude", name)) != f"{config}/settings.json":
                yield _Level(path, sources.json(path), anchors)
    yield _Level(path := f"{config}/settings.json", sources.json(path), in_project._replace(source=[config]))


def _denying(given: object) -> dict[str, Any]:
    """Each string may hold several rules. Anything else stays, to be reported."""
    items = given if isinstance(given, list) else [given]
    rules = [rule for item in items for rule in (split_rules(item) if isinstance(item, str) else [item])]
    return {"permissions": {"deny": rules}}


def _checkouts(directory: str) -> Iterator[str]:
    """The top of a directory's checkout, and that of the main one, where Claude Code keeps `settings.local.json`."""
    for top, repository in islice(checkouts_above(directory), 1):
        yield from (top, repository.removesuffix("/.git"))
