"""OpenCode's `permission` setting, as of version 1.19.5.

Each of its tools checks a permission's name and a text against a list of entries, and the last one that matches both
decides. In either, `*` is any text, slashes included, and `?` is one character. A final ` *` may also match nothing.

| Permission | Its text |
|---|---|
| `read`, `edit` | The path, relative to the repository's root |
| `external_directory` | For a path outside the repository, also its directory and `/*` |
| `bash` | The source of each simple command, with its quotes and redirections |
| `glob`, `grep` | What is searched for |
| `webfetch` | The URL |
| `SERVER_TOOL` | `*` |

The plugin's `call` has the `agent`, and the `rules` that OpenCode really holds for the chat, with those of an
organization or another plugin. An older plugin sends no rules and an MCP call has neither, so then the files decide.
"""

import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from cortex.config.zones import inside
from cortex.permissions.model import Harness, Permissions, Rule, Subject, SubjectKind, Unsupported
from cortex.permissions.opencode_config import ACTIONS, DEFAULT, Configuration, Entry
from cortex.permissions.sources import Sources, table

OUTSIDE = "external_directory"

_KINDS: dict[str, tuple[SubjectKind, ...]] = {
    "read": ("read", "search"),
    "edit": ("edit",),
    "bash": ("line", "command"),
    "glob": ("search",),
    "grep": ("search",),
    "webfetch": ("fetch",),
    OUTSIDE: ("read", "edit", "search"),
}
# They look like the name of an MCP tool, and are not.
_NOT_TOOLS = (OUTSIDE, "doom_loop", "plan_enter", "plan_exit", "code_mode", "dsh_exec")
# OpenCode checks no pattern for a change of directory, or for what its parser does not take for a command.
_UNCHECKED = ("cd", "pushd", "popd", "export", "declare", "typeset", "local", "readonly", "unset", "[", "[[")


class Check(NamedTuple):
    """What one of OpenCode's tools would ask its permissions. A rule's `matches` returns the check that it decides."""

    permission: str
    text: str


def read(harness: Harness, sources: Sources) -> Permissions:
    config = Configuration(harness, sources)
    agent = harness.call.get("agent") or config.first_agent
    entries, unsupported = config.entries(agent), config.unsupported
    if live := harness.call.get("rules"):
        entries = list(_with_sources(live, entries, f"OpenCode's permissions for the agent {agent}"))
    else:
        unsupported += config.unseen()
    # Cortex has its own rules for secrets and for the world outside the workspace.
    entries = [entry._replace(action="allow") if entry.source == DEFAULT else entry for entry in entries]
    judge = _Judge(entries, config.directory, config.worktree)
    rules = []
    # A rule that asks about reading comes before the other questions: approved for a search, it covers the files too.
    for entry in sorted(dict.fromkeys(entries), key=lambda one: (one.action != "deny", one.permission == "grep")):
        if entry.action == "allow" or not (kinds := _kinds(entry)):
            continue
        if entry.permission == "grep" and _is_specific(entry):
            unsupported.append(Unsupported(_text(entry), entry.source, "what a program searches for is not matched"))
        matches, below = partial(judge.decided_by, entry), _below(entry, config.worktree)
        rules.append(
            Rule("deny" if entry.action == "deny" else "ask", _text(entry), entry.source, kinds, matches, below)
        )
    return Permissions(tuple(rules), tuple(unsupported))


class _Judge:
    """A subject may have to pass several checks, each with its own last match, which one ordered list cannot say."""

    def __init__(self, entries: list[Entry], directory: str, worktree: str) -> None:
        self._entries, self._directory, self._worktree = entries[::-1], directory, worktree
        self._project = directory if worktree == "/" else worktree
        self._named: dict[str, list[Entry]] = {}
        self._latest: tuple[Subject | None, dict[Entry, Check]] = (None, {})

    def decided_by(self, entry: Entry, subject: Subject) -> Check | None:
        latest = self._latest  # each rule asks about the same subject in turn, perhaps in several threads
        if latest[0] is not subject:
            self._latest = latest = (subject, dict(self._decisions(subject)))
        return latest[1].get(entry)

    def _decisions(self, subject: Subject) -> Iterator[tuple[Entry, Check]]:
        if subject.kind == "line":
            yield from self._shell_off()
        elif subject.kind == "command":
            yield from self._command(subject)
        elif subject.kind == "tool":
            yield from self._last(re.sub(r"[^a-zA-Z0-9_-]", "_", subject.text), "*")
        elif subject.kind == "fetch":
            if not subject.by_command:
                yield from self._last("webfetch", subject.text)
        elif subject.kind == "search":
            yield from self._search(subject)
        elif subject.by_command:
            yield from self._path_of_command(subject)
        else:
            yield from self._outside(subject.text)
            yield from self._path(subject.kind, subject.text)

    def _command(self, subject: Subject) -> Iterator[tuple[Entry, Check]]:
        if subject.is_variant:
            # A list of allowed commands cannot name every spelling, nor all that `uv run` may start.
            yield from self._last("bash", subject.text, _is_specific)
        elif subject.text.partition(" ")[0] not in _UNCHECKED:
            yield from self._last("bash", subject.text, _is_specific)
            yield from self._last("bash", subject.written or subject.text)

    def _shell_off(self) -> Iterator[tuple[Entry, Check]]:
        """OpenCode takes a tool away whose last entry denies everything."""
        for entry in self._for("bash")[:1]:
            if (entry.pattern, entry.action) == ("*", "deny"):
                yield entry, Check("bash", "*")

    def _search(self, subject: Subject) -> Iterator[tuple[Entry, Check]]:
        tool, *patterns = subject.words or ("grep",)
        yield from self._outside(subject.text)
        yield from self._last(tool, " ".join(patterns) or "*")
        if tool == "grep":  # it would otherwise leave out every file that needs a question
            yield from (found for found in self._path("read", subject.text) if found[0].action == "ask")

    def _path(self, permission: str, path: str) -> Iterator[tuple[Entry, Check]]:
        yield from self._last(permission, os.path.relpath(path, self._worktree))
        # OpenCode matches neither of these spellings, though a user who writes one means it.
        yield from self._last(permission, path, lambda entry: entry.pattern.startswith("/"))
        if self._project != self._worktree:
            yield from self._last(permission, os.path.relpath(path, self._project), _is_specific)

    def _path_of_command(self, subject: Subject) -> Iterator[tuple[Entry, Check]]:
        """OpenCode lets an allowed command use any file of the project. Only a denial that names it is kept here."""
        if not inside(subject.text, "/dev"):
            yield from self._outside(subject.text)
        is_change_in_project = subject.kind == "edit" and inside(subject.text, self._project)
        for entry, check in self._path(subject.kind, subject.text):
            is_named = _is_specific(entry) or (is_change_in_project and entry.permission == "edit")
            if entry.action == "deny" and is_named:
                yield entry, check

    def _outside(self, path: str) -> Iterator[tuple[Entry, Check]]:
        if not inside(path, self._project):
            yield from self._last(OUTSIDE, os.path.join(path if os.path.isdir(path) else os.path.dirname(path), "*"))

    def _last(
        self, permission: str, text: str, counts: Callable[[Entry], bool] = bool
    ) -> Iterator[tuple[Entry, Check]]:
        """The last entry that matches, if there is one and it counts."""
        entry = next((entry for entry in self._for(permission) if _matches(entry.pattern, text)), None)
        if entry and counts(entry):
            yield entry, Check(permission, text)

    def _for(self, permission: str) -> list[Entry]:
        """The last one first."""
        if permission not in self._named:
            self._named[permission] = [entry for entry in self._entries if _matches(entry.permission, permission)]
        return self._named[permission]


def _with_sources(live: object, known: list[Entry], elsewhere: str) -> Iterator[Entry]:
    """OpenCode's own list, which names no files. Each entry takes the source of an equal one that was read here."""
    sources: dict[tuple[str, ...], list[str]] = {}
    for entry in known:
        sources.setdefault(entry[:3], []).append(entry.source)
    for rule in map(table, live if isinstance(live, list) else []):
        permission, pattern, action = (str(rule.get(key)) for key in ("permission", "pattern", "action"))
        if action in ACTIONS:
            found = sources.get((permission, pattern, action))
            yield Entry(permission, pattern, action, found.pop(0) if found else elsewhere)


def _kinds(entry: Entry) -> tuple[SubjectKind, ...]:
    kinds = [kind for name, some in _KINDS.items() if _matches(entry.permission, name) for kind in some]
    if re.search(r"[_*?]", entry.permission) and entry.permission not in _NOT_TOOLS:
        kinds.append("tool")
    return tuple(dict.fromkeys(kinds))


def _below(entry: Entry, worktree: str) -> str:
    start = os.path.dirname(re.split(r"[*?\\]", entry.pattern)[0])
    is_anchored = entry.permission in ("read", "edit") and worktree != "/" and start and not start.startswith("..")
    return os.path.normpath(os.path.join(worktree, start)) if is_anchored else "/"


def _text(entry: Entry) -> str:
    value = {entry.pattern: entry.action} if _is_specific(entry) else entry.action
    return json.dumps({entry.permission: value}, ensure_ascii=False)[1:-1]


def _is_specific(entry: Entry) -> bool:
    return bool(entry.pattern.strip("*"))


def _matches(pattern: str, text: str) -> bool:
    return bool(_compiled(pattern).match(text.replace("\\", "/")))


@lru_cache(4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    pattern = pattern.replace("\\", "/").replace("[", "[[]")
    return re.compile("|".join(map(fnmatch.translate, dict.fromkeys((pattern, pattern.removesuffix(" *"))))))
