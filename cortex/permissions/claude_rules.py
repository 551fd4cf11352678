"""Claude Code's rule syntax: `Tool` or `Tool(specifier)`.

| Rule | The specifier |
|---|---|
| `Bash(git push *)` | `*` is any text. A final ` *` or `:*` may also be nothing |
| `Read(./a/**)`, `Edit(...)` | A line of a `.gitignore`, in any case, after an anchor: `//`, `~/`, `/` or `./` |
| `WebFetch(domain:*.a.com)` | A host. Only a leading `*.` spans dots |
| `mcp__server__tool(name:value)` | The value of one argument |

`./` and a final `/**` are dropped first, so `./vault/**` means a `vault` at any depth, as it does in Claude Code.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from cortex.effects.search import wildcards
from cortex.permissions.model import Rule, Subject, SubjectKind

Action = Literal["ask", "deny"]

_RULE = re.compile(r"(?P<tool>[^\s()]+)(?:\((?P<specifier>.*)\))?", re.DOTALL)
_PARAMETER = re.compile(r"\s*(\w+)\s*:\s*(.*?)\s*", re.DOTALL)
_BASH_PARAMETERS = ("command", "description", "timeout", "run_in_background", "dangerouslyDisableSandbox")
_KINDS: dict[str, tuple[SubjectKind, ...]] = {
    "Bash": ("line", "command"),
    "Read": ("read", "search"),
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), ("edit",)),
    **dict.fromkeys(("Grep", "Glob"), ("search",)),
    "WebFetch": ("fetch",),
}
_FLAGS = re.DOTALL | re.IGNORECASE


class Anchors(NamedTuple):
    """The directories in which the patterns of one settings file start."""

    relative: Sequence[str]  # for `a` and `./a`
    source: Sequence[str]  # for `/a`
    home: str


class PathPattern:
    def __init__(self, specifier: str, anchors: Anchors) -> None:
        bases, pattern = _anchored(specifier, anchors)
        pattern = pattern.rstrip("/").removesuffix("/**") or "/"
        names = pattern.strip("/").split("/") if "/" in pattern else ["**", pattern]
        count = next((at for at, name in enumerate(names) if not wildcards.is_literal(name)), len(names))
        literal, rest = "/".join(names[:count]), "/".join(names[count:])
        # A link on the way to the first wildcard leads to the same files.
        spelled = [os.path.normpath(os.path.join(base, literal)) for base in bases]
        self.tops = list(dict.fromkeys((*spelled, *map(os.path.realpath, spelled))))
        starts = "|".join(re.escape(top.rstrip("/")) for top in self.tops)
        self.regex = f"(?:{starts})" + (f"/{wildcards.translate(rest, lenient=True)}" if rest else "")
        self._rest = rest
        self.is_it = re.compile(self.regex, _FLAGS).fullmatch
        self.holds = re.compile(f"{self.regex}/", _FLAGS).match

    def globs(self) -> list[str]:
        return [os.path.join(top, self._rest).rstrip("/") for top in self.tops]

    def plain_paths(self) -> list[str]:
        """The real paths that it names without a wildcard. Of a name at any depth, that is the one at the top."""
        name = self._rest.removeprefix("**/")
        return [os.path.realpath(os.path.join(top, name)) for top in self.tops if wildcards.is_literal(name)]


class PathRule(NamedTuple):
    rule: Rule
    tool: str  # `Read` or `Edit`
    pattern: PathPattern
    exceptions: list[PathPattern]


def _anchored(specifier: str, anchors: Anchors) -> tuple[Sequence[str], str]:
    if specifier.startswith("//"):
        return ["/"], specifier[1:]
    if specifier.startswith("~/") or specifier == "~":
        return [anchors.home], specifier[1:] or "/"
    if specifier.startswith("/"):
        return anchors.source, specifier
    return anchors.relative, "/" if specifier == "." else specifier.removeprefix("./")


def shortcut(rules: Sequence[Rule], path_rules: Sequence[PathRule]) -> list[Rule]:
    """A first rule that passes a path which no pattern covers. Most are such, and one expression tells so sooner."""
    kinds: tuple[SubjectKind, ...] = ("read", "search", "edit")
    if not path_rules or sum(rule.kinds[0] in kinds for rule in rules) > len(path_rules):
        return []
    may_match = re.compile(f"(?:{'|'.join(one.pattern.regex for one in path_rules)})(?:/|\\Z)", _FLAGS).match
    return [Rule("allow", "", "", kinds, lambda subject: not may_match(subject.text))]


class RuleList:
    """One `deny` or `ask` list. It is parsed as a whole, since `Read(!a)` takes a file out of the rules before it."""

    def __init__(self, action: Action, source: str, anchors: Anchors) -> None:
        self._action, self._source, self._anchors = action, source, anchors
        self.path_rules: list[PathRule] = []

    def parse(self, text: str) -> Iterator[Rule]:
        """Nothing for a rule about a tool that programs have no equivalent of. Raises ValueError with the cause."""
        if not (found := _RULE.fullmatch(text.strip())):
            raise ValueError("it is not of the form Tool or Tool(specifier)")
        name, specifier = found["tool"], re.sub(r"\\([()])", r"\1", found["specifier"] or "").strip()
        specifier = "" if specifier == "*" else specifier
        if meant := next((tool for tool in _KINDS if tool != name and tool.lower() == name.lower()), ""):
            raise ValueError(f"Claude Code spells that tool {meant}")
        if name.startswith(("mcp__", "*")):
            yield self._rule(text, ("tool",), _tool_matcher(name, specifier))
        for tool in fnmatch.filter(_KINDS, name):
            if not specifier:
                yield from self._whole_tool(text, tool)
            elif tool == "Bash":
                yield self._rule(text, _KINDS[tool], _command_matcher(specifier))
            elif tool == "WebFetch":
                yield self._rule(text, _KINDS[tool], _fetch_matcher(specifier))
            else:
                yield from self.parse_path(text, "Edit" if _KINDS[tool] == ("edit",) else "Read", specifier)

    def parse_path(self, text: str, tool: str, specifier: str) -> Iterator[Rule]:
        pattern = PathPattern(specifier.removeprefix("!"), self._anchors)
        if specifier.startswith("!"):
            for earlier in self.path_rules:
                if earlier.tool == tool:
                    earlier.exceptions.append(pattern)
            return
        exceptions: list[PathPattern] = []

        def matches(subject: Subject) -> bool:
            # What may not be read may not be changed either, except by a command.
            if tool == "Read" and subject.kind == "edit" and subject.by_command:
                return False
            path = subject.text
            return bool(pattern.holds(path) or (pattern.is_it(path) and not any(one.is_it(path) for one in exceptions)))

        kinds = (*_KINDS[tool], "edit") if tool == "Read" and self._action == "deny" else _KINDS[tool]
        rule = Rule(self._action, text, self._source, kinds, matches, os.path.commonpath(pattern.tops))
        self.path_rules.append(PathRule(rule, tool, pattern, exceptions))
        yield rule

    def _whole_tool(self, text: str, tool: str) -> Iterator[Rule]:
        """It stands for the program's own calls. Commands stay as free as they are in Claude Code."""
        if tool == "NotebookEdit":
            yield self._rule(text, ("edit",), lambda one: not one.by_command and one.text.endswith(".ipynb"))
        elif tool in ("Grep", "Glob"):
            yield self._rule(text, ("search",), lambda one: one.words[:1] in ((), (tool.lower(),)))
        elif tool != "MultiEdit":
            yield self._rule(text, _KINDS[tool], lambda one: not one.by_command)

    def _rule(self, text: str, kinds: tuple[SubjectKind, ...], matches: Callable[[Subject], object]) -> Rule:
        return Rule(self._action, text, self._source, kinds, matches)


def split_rules(text: str) -> list[str]:
    """The rules in a list on the command line, where commas and spaces outside parentheses separate them."""
    return re.findall(r"(?:[^\s,(]|\([^)]*\)?)+", text)


def host_matcher(pattern: str) -> Callable[[str], bool]:
    """Tells whether the host of a URL matches."""
    pattern = pattern.strip().rstrip(".").lower()
    labels = pattern.removeprefix("*.").split(".")

    def matches(url: str) -> bool:
        try:
            host = (urlsplit(url).hostname or "").rstrip(".").split(".")
        except ValueError:
            return False
        fits = len(host) > len(labels) if pattern.startswith("*.") else len(host) == len(labels)
        return pattern == "*" or (fits and all(map(fnmatch.fnmatchcase, reversed(host), reversed(labels))))

    return matches


def is_unconfined(subject: Subject) -> bool:
    return bool(subject.arguments and subject.arguments.get("unconfined"))


def _wildcard(pattern: str) -> Callable[[str], object]:
    """Only `*` is special, and a backslash makes it plain."""
    tokens = re.findall(r"\\\*|.", pattern, re.DOTALL)
    glob = "".join(f"[{token[-1]}]" if token in ("\\*", "?", "[") else token for token in tokens)
    return re.compile(fnmatch.translate(glob)).match


def _command_matcher(specifier: str) -> Callable[[Subject], object]:
    parameter = _PARAMETER.fullmatch(specifier)
    if parameter and parameter[1] in _BASH_PARAMETERS and specifier not in ("command:*", "timeout:*"):
        if parameter[1] != "dangerouslyDisableSandbox":
            raise ValueError(f"a program's commands have no parameter {parameter[1]}")
        return lambda subject: parameter[2] != "false" and is_unconfined(subject)
    pattern = f"{specifier[:-2].rstrip()} *" if specifier.endswith(":*") else specifier
    with_arguments, alone = _wildcard(pattern), _wildcard(pattern.removesuffix(" *"))
    return lambda subject: with_arguments(subject.text) or alone(subject.text)


def _fetch_matcher(specifier: str) -> Callable[[Subject], object]:
    if not specifier.startswith("domain:"):
        raise ValueError("Claude Code's form is WebFetch(domain:HOST)")
    matches = host_matcher(specifier.removeprefix("domain:"))
    is_every_host = specifier == "domain:*"
    return lambda subject: not (is_every_host and subject.by_command) and matches(subject.text)


def _tool_matcher(name: str, specifier: str) -> Callable[[Subject], object]:
    parameter = _PARAMETER.fullmatch(specifier)
    if specifier and not parameter:
        raise ValueError("a rule for an MCP tool can only name a parameter, as in (name:value)")
    is_named, has_value = _wildcard(name), _wildcard(parameter[2] if parameter else "*")

    def matches(subject: Subject) -> object:
        server, _, tool = subject.text.partition(".")
        server, tool = (re.sub(r"[^\w-]", "_", part) for part in (server, tool))
        if not (is_named(f"mcp__{server}") or is_named(f"mcp__{server}__{tool}")):
            return False
        value = (subject.arguments or {}).get(parameter[1]) if parameter else ""
        return value is not None and has_value(str(value).lower() if isinstance(value, bool) else str(value))

    return matches
