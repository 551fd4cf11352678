"""The syntax of Copilot CLI's rules, which are `kind` or `kind(argument)`.

| Kind on the command line | In managed settings | Argument |
|---|---|---|
| `shell` | `Shell`, `Bash` | The first words of a command, perhaps with `:*` or wildcards |
| `read`, `write` | `Read`, `Edit`, `Write` | A glob. A relative one matches at any depth, unless it has `./` |
| `url` | `Domain` | A host or `*.host`, perhaps with a scheme, a port, and a path that may end in `*` |
| A server's name | | One of its tools |
"""

import fnmatch
import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from cortex.permissions.claude_rules import Action, Anchors, PathPattern, host_matcher
from cortex.permissions.model import Rule, Subject, SubjectKind

_RULE = re.compile(r"([^\s()]+)(?:\((.*)\))?", re.DOTALL)
_PORTS = {"http": 80, "https": 443}


def parse(action: Action, text: str, source: str, anchors: Anchors) -> Rule:
    """Raises ValueError with the cause."""
    if not (found := _RULE.fullmatch(text.strip())):
        raise ValueError("it is not of the form kind or kind(argument)")
    name, argument = found[1], (found[2] or "").strip()
    argument, kind = "" if argument == "*" else argument, name.lower()
    if kind in ("shell", "bash"):
        return Rule(action, text, source, ("command",) if argument else ("line",), _command_matcher(argument))
    if kind in ("url", "domain"):
        return Rule(action, text, source, ("fetch",), url_matcher(argument or "*", has_any_port=kind == "domain"))
    if kind not in ("read", "write", "edit"):
        return Rule(action, text, source, ("tool",), _tool_matcher(name, argument))
    kinds: tuple[SubjectKind, ...] = ("read", "search") if kind == "read" else ("edit",)
    if not argument:  # it stands for the client's own tools, and leaves commands free
        return Rule(action, text, source, kinds, lambda subject: not subject.by_command)
    if argument.startswith(("./", "../")):
        argument, anchors = f"/{argument}", anchors._replace(source=anchors.relative)
    pattern = PathPattern(argument if argument.startswith(("/", "~/")) else f"//**/{argument}", anchors)
    is_tree = argument.endswith("/**")

    def matches(subject: Subject) -> object:
        return pattern.is_it(subject.text) or (is_tree and pattern.holds(subject.text))

    return Rule(action, text, source, kinds, matches, os.path.commonpath(pattern.tops))


def url_matcher(pattern: str, *, has_any_port: bool = False) -> Callable[[Subject], bool]:
    """Without a scheme the client takes only https. Here it covers http too. Raises ValueError with the cause."""
    wanted = urlsplit(pattern if "://" in pattern else f"//{pattern}")
    if not wanted.hostname:
        raise ValueError("it names no host")
    hosts = [host_matcher(host) for host in (wanted.hostname, wanted.hostname.removeprefix("*."))]
    port, path = wanted.port, wanted.path.rstrip("/")
    paths = [_wildcard(one) for one in (path, path.removesuffix("/*"))] if path else []

    def matches(subject: Subject) -> bool:
        try:
            url = urlsplit(subject.text)
            default = _PORTS.get(url.scheme)
            has_port = (url.port or default) == (port or default) or (not port and (has_any_port or pattern == "*"))
        except ValueError:
            return False
        has_path = not paths or any(fits(url.path.rstrip("/")) for fits in paths)
        return wanted.scheme in ("", url.scheme) and has_port and has_path and any(fits(subject.text) for fits in hosts)

    return matches


def _command_matcher(argument: str) -> Callable[[Subject], object]:
    start = " ".join(argument.removesuffix(":*").removesuffix(" *").split()) or "*"
    alone, with_more = _wildcard(start), _wildcard(f"{start} *")
    return lambda subject: alone(subject.text) or with_more(subject.text)


def _tool_matcher(server: str, tool: str) -> Callable[[Subject], object]:
    return lambda subject: subject.text == f"{server}.{tool}" if tool else subject.text.startswith(f"{server}.")


def _wildcard(pattern: str) -> Callable[[str], object]:
    """Only `*` is special."""
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern))).match
