"""Gemini CLI's policy engine: its TOML rules, and the calls of its own tools that they are matched against.

A rule names tools, and may have an RE2 pattern for the JSON of a call's arguments. Of the rules that match a call, the
one with the highest priority decides. A command line is checked whole, and then part by part. Rules on the file tools
do not apply to the files that a command uses.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from cortex.permissions.model import Rule, Subject, SubjectKind, Unsupported
from cortex.permissions.sources import Sources, strings

SHELL = "run_shell_command"
TOOLS: dict[str, SubjectKind] = {
    SHELL: "command",
    "read_file": "read",
    "write_file": "edit",
    "replace": "edit",
    "glob": "search",
    "list_directory": "search",
    "grep_search": "search",
    "web_fetch": "fetch",
}
ALL_KINDS: tuple[SubjectKind, ...] = ("read", "search", "edit", "command", "fetch", "tool")

# A rule's priority is its tier plus its own number, from 0 to 999. The tier SKIPPED holds rules that the user wrote and
# Gemini CLI does not load. They still restrict, but an `allow` among them lifts no rule that it does load.
SKIPPED, EXTENSION, USER, ADMIN, ABSOLUTE = 1000, 2000, 4000, 5000, 6000

Action = Literal["allow", "ask", "deny"]
_ACTIONS: dict[str, Action] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_MAX_PATTERN = 2048


class Call:
    """A call of one of Gemini CLI's tools."""

    def __init__(self, tool: str, arguments: Mapping[str, object], server: str = "") -> None:
        self.bare_name, self.arguments, self.server = tool, arguments, server
        self.name = _qualified(server, tool) if server else tool

    @cached_property
    def json(self) -> bytes:
        """The arguments as patterns see them: sorted, without spaces, and each between two NULs."""
        pairs = (f"\0{_dumps(key)}:{_dumps(value)}\0" for key, value in sorted(self.arguments.items()))
        return f"{{{','.join(pairs)}}}".encode(errors="backslashreplace")


Test = Callable[[Call], object]


class Entry(Struct, frozen=True):
    """A rule of the engine, from a policy file or a setting."""

    priority: int
    action: Action
    text: str
    source: str
    kinds: tuple[SubjectKind, ...]
    matches: Test
    modes: Sequence[str] = ()  # empty for all
    needs_all: bool = False  # it applies only if it matches every call that could do the same thing


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str)


def _qualified(server: str, tool: str) -> str:
    return f"mcp_{server}_{tool}"


def current_name(name: str) -> str:
    return "grep_search" if name == "search_file_content" else name


def kinds_of(names: Sequence[str], server: str = "") -> tuple[SubjectKind, ...]:
    """What these tools do that a program can do too. Cortex's own tool is Gemini CLI's business."""
    if server:
        return () if server == "cortex" else ("tool",)
    if "*" in names:
        return ALL_KINDS
    outside = any(name.startswith("mcp_") and not name.startswith("mcp_cortex_") for name in names)
    return tuple(kind for kind in ALL_KINDS if kind in map(TOOLS.get, names) or (kind == "tool" and outside))


def is_named(call: Call, name: str, server: str = "") -> bool:
    """Whether a rule's `toolName` and `mcpName` name the call's tool."""
    if server:
        return bool(call.server) and server in ("*", call.server) and name in ("*", call.bare_name)
    if not call.server:
        return name in ("*", call.name)
    shown = re.sub(r"[^a-zA-Z0-9_.:-]", "_", call.name)
    shown = f"{shown[:30]}...{shown[-30:]}" if len(shown) > 63 else shown
    return name in ("*", "mcp_*", call.name, shown, _qualified(call.server, "*"), _qualified("*", call.bare_name))


def starts_with(call: Call, prefix: str) -> bool:
    """Whether the call is a command that starts with these whole words."""
    command = call.arguments["command"] if call.name == SHELL else None
    return isinstance(command, str) and command.startswith(prefix) and command[len(prefix) :][:1] in ' \t\n"'


class _Written(Struct, rename="camel"):
    """A `[[rule]]` table. Gemini CLI requires `toolName` and `priority`, although examples in its docs omit them."""

    decision: Literal["allow", "ask_user", "deny"]
    tool_name: str | list[str] | None = None
    priority: Annotated[int, Meta(ge=0, le=999)] | None = None
    mcp_name: str = ""
    args_pattern: str = ""
    command_prefix: str | list[str] = ""
    command_regex: str = ""
    modes: list[Literal["default", "autoEdit", "yolo", "plan"]] = []
    interactive: bool | None = None
    subagent: str = ""
    tool_annotations: dict[str, Any] = {}


class PolicyFiles:
    """Collects the rules of policy files, and those that cannot be honoured."""

    def __init__(self, sources: Sources, is_interactive: bool) -> None:
        self.entries: list[Entry] = []
        self.unsupported: list[Unsupported] = []
        self._sources, self._is_interactive = sources, is_interactive

    def load(self, path: str, tier: int) -> None:
        """Read a file, or the files of a directory."""
        is_file = path.endswith(".toml") and not os.path.isdir(path)
        for file in [path] if is_file else self._sources.files(path, ".toml"):
            self._load_file(file, tier)

    def _load_file(self, path: str, tier: int) -> None:
        data = self._sources.toml(path)
        if data.get("safety_checker"):
            self.unsupported.append(Unsupported("[[safety_checker]]", path, "Cortex does not run safety checkers"))
        tables = data.get("rule", [])
        parsed: list[tuple[str, _Written]] = []
        is_loaded = isinstance(tables, list)  # Gemini CLI skips a whole file for one malformed rule
        for table in tables if isinstance(tables, list) else [tables]:
            try:
                rule = msgspec.convert(table, _Written)
            except msgspec.ValidationError as error:
                is_loaded = False
                self.unsupported.append(Unsupported(_quote(table), path, f"it is malformed: {error}"))
                continue
            is_loaded = is_loaded and rule.tool_name is not None and rule.priority is not None
            parsed.append((_quote(table), rule))
        for text, rule in parsed:
            try:
                self._add(rule, text, path, tier if is_loaded else SKIPPED)
            except ValueError as error:
                self.unsupported.append(Unsupported(text, path, str(error)))

    def _add(self, rule: _Written, text: str, path: str, tier: int) -> None:
        action, server = _ACTIONS[rule.decision], rule.mcp_name
        implied = "*" if server else SHELL if rule.command_prefix or rule.command_regex else None
        if (written := rule.tool_name or implied) is None:
            raise ValueError("it names no tool")
        names = [current_name(name) for name in strings(written)]
        if rule.interactive not in (None, self._is_interactive) or (tier == EXTENSION and action == "allow"):
            return
        kinds = kinds_of(names, server)
        if rule.subagent or rule.tool_annotations:
            if rule.subagent and kinds and action != "allow":
                raise ValueError("Gemini CLI does not say which subagent calls a tool")
            if not rule.subagent and "tool" in kinds:
                raise ValueError("Cortex does not match rules against a tool's annotations")
            return
        fits = _argument_test(rule)
        if _is_skipped(rule, names):
            tier = SKIPPED

        def matches(call: Call) -> object:
            return any(is_named(call, name, server) for name in names) and fits(call)

        self.entries.append(Entry(tier + (rule.priority or 0), action, text, path, kinds, matches, rule.modes))


def _quote(table: object) -> str:
    """A rule on one line, with its `denyMessage`."""
    if not isinstance(table, dict):
        return _dumps(table)
    return ", ".join(f"{key} = {_dumps(value)}" for key, value in table.items() if key != "priority")


def _argument_test(rule: _Written) -> Test:
    """Raises ValueError for a bad pattern."""
    if rule.command_prefix:
        return lambda call: any(starts_with(call, prefix) for prefix in strings(rule.command_prefix))
    pattern = f'\\x00"command":"(?:{rule.command_regex})' if rule.command_regex else rule.args_pattern
    if not pattern:
        return lambda call: True
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        search = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        raise ValueError(f"its pattern is not valid RE2: {os.fsdecode(error.args[0])}") from None
    return lambda call: search(call.json)


def _is_skipped(rule: _Written, names: Sequence[str]) -> bool:
    """Whether the rule has no effect in Gemini CLI: a long pattern, nested repeats, or one tool of any server."""
    pattern = rule.command_regex or rule.args_pattern
    if len(pattern) > _MAX_PATTERN or re.search(r"\([^)*+?{]*+[*+?{].*\)[*+?{]", pattern):
        return True
    return "*" not in names if rule.mcp_name == "*" else all(name.startswith("mcp_*_") for name in names)


def deciding_entry(entries: Iterable[Entry], call: Call) -> Entry | None:
    return max((entry for entry in entries if entry.matches(call)), key=lambda entry: entry.priority, default=None)


def as_rules(entries: Iterable[Entry], directory: str) -> Iterator[Rule]:
    """The entries that concern programs, in the order in which they are tried."""
    last: tuple[Subject | None, list[Call]] = None, []

    def calls(subject: Subject) -> list[Call]:
        nonlocal last  # every rule asks about the same subject in turn, and the JSON of a write may be large
        if (known := last)[0] is not subject:
            known = last = subject, _equivalent_calls(subject, directory)
        return known[1]

    def rule(entry: Entry) -> Rule:
        # An allowlist has `./gradlew`, so its refusal of everything else must spare the spelling `gradlew`.
        spares_variants = entry.action != "allow" and entry.matches(Call(SHELL, {"command": "any-command"}))
        combine = all if entry.needs_all else any

        def matches(subject: Subject) -> bool:
            if subject.by_command or (spares_variants and subject.is_variant and subject.kind == "command"):
                return False
            return combine(map(entry.matches, calls(subject)))

        kinds = (*entry.kinds, "line") if "command" in entry.kinds else entry.kinds
        return Rule(entry.action, entry.text, entry.source, kinds, matches)

    return (rule(entry) for entry in sorted(entries, key=lambda entry: -entry.priority) if entry.kinds)


def _equivalent_calls(subject: Subject, directory: str) -> list[Call]:
    """The calls with which Gemini CLI's model could do the same. It may write a path as absolute or relative."""

    def with_path(key: str, path: str, forms: Mapping[str, Mapping[str, object]]) -> list[Call]:
        paths = path, os.path.relpath(path, directory)
        return [Call(tool, {key: one, **arguments}) for tool, arguments in forms.items() for one in paths]

    text, known = subject.text, subject.arguments or {}
    match subject.kind:
        case "tool":
            server, _, tool = text.partition(".")
            return [Call(tool, known, server)]
        case "fetch":
            return [Call("web_fetch", {key: text}) for key in ("prompt", "url")]
        case "read":
            return with_path("file_path", text, {"read_file": {}})
        case "edit":
            old, new = known.get("replaced"), _text(known.get("content"))
            if old is not None:
                return with_path("file_path", text, {"replace": {"old_string": _text(old), "new_string": new}})
            if known:
                return with_path("file_path", text, {"write_file": {"content": new}})
            return with_path("file_path", text, {"write_file": {}, "replace": {}})  # such as a deletion
        case "search" if subject.words[:1] == ("glob",):
            globs = ({"glob": {"pattern": pattern}, "list_directory": {}} for pattern in subject.words[1:] or ["*"])
            return [call for forms in globs for call in with_path("dir_path", text, forms)]
        case "search":
            return with_path("dir_path", text, {"grep_search": {}})
    if (cwd := str(known.get("cwd") or directory)) != directory:
        return with_path("dir_path", cwd, {SHELL: {"command": text}})
    return [Call(SHELL, {"command": text})]


def _text(data: object) -> str:
    return data.decode(errors="replace") if isinstance(data, bytes) else ""
