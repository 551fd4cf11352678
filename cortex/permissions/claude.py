"""Claude Code's restrictions: its `deny` and `ask` rules at every settings level, its plan mode and its sandbox.

The lists of all levels add up, and any `deny` comes before any `ask`. An `allow` rule overrides neither, so those are
not read. `claude_rules` has the syntax of a rule.
"""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from cortex.config.checkouts import checkouts_above
from cortex.permissions.claude_rules import (
    Action,
    Anchors,
    PathPattern,
    RuleList,
    any_of,
    host_matcher,
    is_unconfined,
    split_rules,
)
from cortex.permissions.harness import home, option_values
from cortex.permissions.model import Harness, Permissions, Rule, Setting, Unsupported
from cortex.permissions.sources import Sources, strings, table

MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
_COMMAND_LINE = "Claude Code's command line"
_READ_ONLY_AGENTS = ("Explore", "Plan")


class _Level(NamedTuple):
    source: str
    data: dict[str, Any]
    anchors: Anchors


def read(harness: Harness, sources: Sources) -> Permissions:
    levels, found = list(_levels(harness, sources)), _Found()
    has_sandbox = _first(levels, "sandbox", "enabled")[1] is True
    # In its sandbox, Claude Code runs commands without a question, even if it is told to ask about all of them.
    skips_bash = has_sandbox and _first(levels, "sandbox", "autoAllowBashIfSandboxed")[1] is not False
    for level in levels:
        found.add_list("deny", level)
        found.add_list("ask", level, skipped=("Bash", "Bash(*)") if skips_bash else ())
        found.add_server_lists(level)
        if has_sandbox:
            found.add_sandbox(level)
    source, allows_escape = _first(levels, "sandbox", "allowUnsandboxedCommands")
    if has_sandbox and allows_escape is False:
        found.rules.append(Rule("deny", "sandbox.allowUnsandboxedCommands = false", source, ("line",), is_unconfined))

    # Most paths match no rule, and one expression tells so much sooner than each rule in turn.
    may_match = any_of(found.patterns)
    shortcut = Rule("allow", "", "", ("read", "search", "edit"), lambda subject: not may_match(subject.text))
    by_path = [rule for rule in found.rules if rule in found.path_rules]
    others = [rule for rule in found.rules if rule not in found.path_rules]
    rules = sorted([*others, *by_path], key=lambda rule: rule.action != "deny")
    if by_path and not any(set(rule.kinds) & set(shortcut.kinds) for rule in others):
        rules.insert(0, shortcut)
    return Permissions(tuple(rules), tuple(found.unsupported), read_only=_read_only(harness))


class _Found:
    """Collects the rules of all levels."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.path_rules: set[Rule] = set()
        self.patterns: list[PathPattern] = []
        self.unsupported: list[Unsupported] = []

    def add_list(self, action: Action, level: _Level, skipped: tuple[str, ...] = ()) -> None:
        given = table(level.data, "permissions").get(action) or []
        parser = RuleList(action, level.source, level.anchors)
        for text in given if isinstance(given, list) else [given]:
            try:
                if not isinstance(text, str):
                    raise ValueError("a rule must be a string")
                if text not in skipped:
                    self._add(parser, parser.parse(text))
            except ValueError as error:
                self.unsupported.append(Unsupported(str(text), level.source, str(error)))

    def add_server_lists(self, level: _Level) -> None:
        """An organization's lists of the MCP servers that may be used. An entry has a name, a URL or a command."""
        source, denied, allowed = level.source, *map(level.data.get, ("deniedMcpServers", "allowedMcpServers"))
        for entry in denied if isinstance(denied, list) else ():
            if isinstance(name := table(entry).get("serverName"), str):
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
        """Here `/a` is an absolute path, and any other relative one starts where `/a` does in a rule."""
        sandbox, anchors = table(level.data, "sandbox"), level.anchors
        parser = RuleList("deny", level.source, Anchors(anchors.source, ["/"], anchors.home))
        for key, tool in (("denyRead", "Read"), ("denyWrite", "Edit")):
            for path in strings(table(sandbox, "filesystem").get(key)):
                self._add(parser, parser.path_rule(f"sandbox.filesystem.{key}: {path}", tool, path))
        for host in strings(table(sandbox, "network").get("deniedDomains")):
            self.rules.append(_host_rule(f"sandbox.network.deniedDomains: {host}", level.source, host))

    def _add(self, parser: RuleList, rules: Iterator[Rule]) -> None:
        for rule in rules:
            self.rules.append(rule)
            if parser.patterns:
                self.path_rules.add(rule)
                self.patterns.append(parser.patterns.pop())


def _server_rule(text: str, source: str, names: list[Any], is_listed: bool) -> Rule:
    return Rule("deny", text, source, ("tool",), lambda one: (one.text.partition(".")[0] in names) == is_listed)


def _host_rule(text: str, source: str, host: str) -> Rule:
    matches = host_matcher(host)
    return Rule("deny", text, source, ("fetch",), lambda subject: matches(subject.text))


def _read_only(harness: Harness) -> Setting | None:
    """Only the hook before the call learns these two."""
    if harness.call.get("permission_mode") == "plan":
        return Setting("plan mode", "Claude Code")
    if (agent := harness.call.get("agent_type")) in _READ_ONLY_AGENTS:
        return Setting(f"the {agent} agent", "Claude Code")
    return None


def _first(levels: list[_Level], *keys: str) -> tuple[str, object]:
    """The value of the highest level that sets this key, and that level's source."""
    values = ((level.source, table(level.data, *keys[:-1]).get(keys[-1])) for level in levels)
    return next((found for found in values if found[1] is not None), ("", None))


def _levels(harness: Harness, sources: Sources) -> Iterator[_Level]:
    """The highest first. A rule of the project holds in each of its checkouts that the agent works in."""
    users = home(harness.environ)
    config = os.path.expanduser(harness.environ.get("CLAUDE_CONFIG_DIR") or os.path.join(users, ".claude"))
    started = harness.environ.get("CLAUDE_PROJECT_DIR") or harness.directory
    projects = list(dict.fromkeys(filter(None, (harness.workspace, started))))
    in_project = Anchors(projects, projects, users)

    managed = harness.environ.get("CLAUDE_CODE_MANAGED_SETTINGS_PATH") or MANAGED
    drop_ins = reversed(sources.files(f"{managed}/managed-settings.d", ".json"))
    for path in (f"{config}/remote-settings.json", *drop_ins, f"{managed}/managed-settings.json"):
        yield _Level(path, sources.json(path), in_project)

    flagged = option_values(harness, "--disallowedTools", "--disallowed-tools", is_list=True)
    if "--restricted" in harness.arguments:
        granted = split_rules(" ".join(option_values(harness, "--tools", is_list=True)))
        flagged += [tool for tool in ("Bash", "WebFetch") if tool not in granted]
    denied = [rule for value in flagged for rule in split_rules(value)]
    yield _Level(_COMMAND_LINE, {"permissions": {"deny": denied}}, in_project)
    for value in option_values(harness, "--settings"):
        if value.lstrip().startswith("{"):
            yield _Level(_COMMAND_LINE, sources.parse_json(value, _COMMAND_LINE), in_project)
        else:
            path = os.path.abspath(os.path.join(started, value))
            yield _Level(path, sources.json(path), in_project._replace(source=[os.path.dirname(path)]))

    for directory in dict.fromkeys((*projects, *(top for one in projects for top in _checkouts(one)))):
        for name in ("settings.local.json", "settings.json"):
            if (path := os.path.join(directory, ".claude", name)) != f"{config}/settings.json":
                yield _Level(path, sources.json(path), in_project._replace(source=[*projects, directory]))
    yield _Level(path := f"{config}/settings.json", sources.json(path), in_project._replace(source=[config]))


def _checkouts(directory: str) -> Iterator[str]:
    """The top of a directory's checkout, and that of the main one, where Claude Code keeps `settings.local.json`."""
    for top, repository in islice(checkouts_above(directory), 1):
        yield from (top, repository.removesuffix("/.git"))
