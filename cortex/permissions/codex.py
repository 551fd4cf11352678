"""Codex's restrictions. It starts MCP servers outside its sandbox, and applies none of its rules to what they do.

| In Codex | For a program |
|---|---|
| The sandbox (`codex_sandbox`) | The same files and network for commands; a question where Codex would ask |
| `prefix_rule` (`codex_rules`) | `forbidden` refuses a command, and `prompt` asks |
| `features.shell_tool = false` | No commands |
| The network proxy's domains | `fetch`, and the URLs that a command names |
| A server's tool lists and approval modes | The outside tools of the same server name |

`enabled = false` on a server restricts nothing, since that is how a user hands a server over to Cortex.
"""

import os
from collections.abc import Callable, Iterator
from typing import Literal
from urllib.parse import unquote

from msgspec.structs import replace

from cortex.permissions.claude_rules import host_matcher
from cortex.permissions.codex_config import Config
from cortex.permissions.codex_rules import CommandRules, HostRule
from cortex.permissions.codex_sandbox import Sandbox
from cortex.permissions.model import Harness, Permissions, Rule, Setting, Subject, Unsupported
from cortex.permissions.sources import Sources, strings, table

_Action = Literal["allow", "ask", "deny"]


def read(harness: Harness, sources: Sources) -> Permissions:
    config = Config(harness, sources, _working_directory(harness))
    sandbox, commands = Sandbox(config), CommandRules(config, sources)
    found = sandbox.permissions()
    unsupported = [*config.unsupported, *commands.unsupported, *found.unsupported]
    rules = [*_without_shell(config), *commands.rules, *found.rules, *_tool_rules(config, unsupported)]
    if not (found.offline or found.read_only) and (proxy := _proxy(config, sandbox)):
        rules += _host_rules(config, sandbox, commands.hosts, proxy)
        unsupported.append(Unsupported(proxy.text, proxy.source, "a command is held only to the URLs that it names"))
    if (policy := config.get("approval_policy")).value == "untrusted":
        why = "Cortex asks by its own rules, not about every command that Codex does not know"
        unsupported.append(Unsupported('approval_policy = "untrusted"', policy.source, why))
    return replace(found, rules=tuple(rules), unsupported=tuple(unsupported))


def _working_directory(harness: Harness) -> str:
    told = harness.call.get("sandboxCwd")
    path = unquote(told.removeprefix("file://")) if isinstance(told, str) else ""
    return os.path.realpath(path if os.path.isabs(path) and "\0" not in path else harness.directory)


def _without_shell(config: Config) -> Iterator[Rule]:
    required, own = table(config.requirements.data, "features"), config.get("features", "shell_tool")
    if required.get("shell_tool", own.value) is False:
        source = config.requirements.source if "shell_tool" in required else own.source
        yield Rule("deny", "features.shell_tool = false", source, ("line", "command"), lambda subject: True)


def _tool_rules(config: Config, unsupported: list[Unsupported]) -> Iterator[Rule]:
    if isinstance(allowed := config.requirements.data.get("mcp_servers"), dict):

        def is_unlisted(subject: Subject) -> bool:
            return not any(subject.text.startswith(f"{server}.") for server in allowed)

        yield Rule("deny", "mcp_servers", config.requirements.source, ("tool",), is_unlisted)
    for server in config.items("mcp_servers"):
        yield from _server_rules(config, server, unsupported)


def _server_rules(config: Config, server: str, unsupported: list[Unsupported]) -> Iterator[Rule]:
    def rule(action: _Action, key: str, source: str, applies: Callable[[str], bool]) -> Rule:
        def matches(subject: Subject) -> bool:
            return subject.text.startswith(f"{server}.") and applies(subject.text[len(server) + 1 :])

        return Rule(action, f"mcp_servers.{server}.{key}", source, ("tool",), matches)

    disabled, enabled = (config.get("mcp_servers", server, key) for key in ("disabled_tools", "enabled_tools"))
    for key, found in (("disabled_tools", disabled), ("enabled_tools", enabled)):
        if found.source and strings(found.value) != found.value:
            unsupported.append(Unsupported(f"mcp_servers.{server}.{key}", found.source, "it is no list of names"))
    if disabled.source:
        yield rule("deny", "disabled_tools", disabled.source, lambda tool: tool in strings(disabled.value))
    if enabled.source:
        yield rule("deny", "enabled_tools", enabled.source, lambda tool: tool not in strings(enabled.value))
    for name in config.items("mcp_servers", server, "tools"):
        if (mode := config.get("mcp_servers", server, "tools", name, "approval_mode")).source:
            key = f'tools.{name}.approval_mode = "{mode.value}"'
            yield rule("ask" if mode.value == "prompt" else "allow", key, mode.source, name.__eq__)
    default = config.get("mcp_servers", server, "default_tools_approval_mode")
    key = f'default_tools_approval_mode = "{default.value}"'
    if default.value == "prompt":
        yield rule("ask", key, default.source, lambda tool: True)
    elif default.value == "writes" and server != "cortex":
        why = "Cortex asks about destructive tools, not about all that write"
        unsupported.append(Unsupported(f"mcp_servers.{server}.{key}", default.source, why))


def _proxy(config: Config, sandbox: Sandbox) -> Setting | None:
    """The setting that turns Codex's proxy on. Without it, lists of domains restrict nothing."""
    if table(config.requirements.data, "experimental_network").get("enabled") is True:
        return Setting("experimental_network", config.requirements.source)
    switches = (config.get("features", "network_proxy"), config.get("features", "network_proxy", "enabled"))
    found = max((one for one in switches if isinstance(one.value, bool)), key=lambda one: one.rank, default=None)
    is_on = found and found.value and sandbox.mode != "danger-full-access"
    return Setting("features.network_proxy", found.source) if found and is_on else None


def _host_rules(config: Config, sandbox: Sandbox, from_files: list[HostRule], proxy: Setting) -> Iterator[Rule]:
    """A denial wins, and Codex asks about a host that is not listed, unless only the administrator's list counts."""
    required = table(config.requirements.data, "experimental_network")
    listed = {
        **dict.fromkeys(strings(required.get("allowed_domains")), "allow"),
        **table(required, "domains"),
        **dict.fromkeys(strings(required.get("denied_domains")), "deny"),
    }
    managed = [_host_rule(host, decision, config.requirements.source) for host, decision in listed.items()]
    tables = [("features", "network_proxy"), *(("permissions", name, "network") for name in reversed(sandbox.profiles))]
    domains = {host: found for keys in tables for host, found in config.items(*keys, "domains").items()}
    own = [*from_files, *(_host_rule(host, found.value, found.source) for host, found in domains.items())]
    is_closed = required.get("managed_allowed_domains_only") is True
    hosts = [*managed, *(one for one in own if not (is_closed and one.is_allowed))]
    for one in sorted(hosts, key=lambda one: one.is_allowed):
        yield Rule("allow" if one.is_allowed else "deny", one.text, one.source, ("fetch",), _on_host(one.pattern))
    yield Rule("deny" if is_closed else "ask", proxy.text, proxy.source, ("fetch",), lambda subject: True)


def _host_rule(host: str, decision: object, source: str) -> HostRule:
    return HostRule(host, decision == "allow", f'"{host}" = "{decision}"', source)


def _on_host(pattern: str) -> Callable[[Subject], bool]:
    """`*.example.com` is its subdomains, and `**.example.com` is the domain itself too."""
    domain = pattern.removeprefix("**.")
    matchers = [host_matcher(one) for one in ([domain, f"*.{domain}"] if domain != pattern else [pattern.strip("[]")])]
    return lambda subject: any(matches(subject.text) for matches in matchers)
