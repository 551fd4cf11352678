"""The built-in `abide` rule, which applies the working agreement in `.reflex/abide.yaml`.

The file lists clauses under `rules`. A clause fires when all of its conditions hold. An item may also be a plain
sentence, which `instructions` compiles into clauses.
"""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal

import msgspec

from cortex.reflexes.rule import Finding, Rule
from cortex.types import Operation

if TYPE_CHECKING:
    from cortex.reflexes.shell.model import ScriptAnalysis

FILE = ".reflex/abide.yaml"
_MAX_BYTES = 1 << 20
_ACTIONS = ("deny", "ask", "pass", "allow")
# The names that a clause's `tool` can use for each kind of operation. Any other file operation is `write` or `edit`.
_TOOLS = {"shell": ("bash", "shell"), "read": ("read",), "search": ("grep", "glob", "read"), "connect": ("connect",)}


class Clause(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """One item of `rules`. A condition that is None is not checked, and `pass` and `allow` have no effect."""

    action: Literal["deny", "ask", "pass", "allow"]
    description: str = "The working agreement does not allow this."
    command: str | list[str] | None = None
    tool: str | list[str] | None = None
    path_outside_project: bool | None = None
    path: str | list[str] | None = None
    access: Literal["read", "write", "delete"] | None = None
    flags: str | list[str] | None = None
    except_via: str | list[str] | None = None
    branch: str | list[str] | None = None
    id: str = ""
    name: str = ""
    source: str = ""  # the instruction file that it was compiled from


class Agreement(msgspec.Struct, frozen=True):
    """The parsed file. `stamp` tells whether it has changed, and `problems` has a notice for each mistake in it."""

    stamp: tuple[int, ...] = ()
    clauses: tuple[Clause, ...] = ()
    problems: tuple[str, ...] = ()

    def findings(
        self, op: Operation, script: "ScriptAnalysis | None", outside: list[str], root: str
    ) -> Iterator[Finding]:
        """The clauses that fire, given the analysis of a command and the operation's paths outside the project."""
        for clause in self.clauses:
            if (
                clause.action in ("deny", "ask")
                and (matched := _matched(clause, op, script, outside, root)) is not None
            ):
                action: Literal["deny", "ask"] = "deny" if clause.action == "deny" else "ask"
                lacks_stop = clause.source and not clause.description.endswith((".", "!"))
                reason = f"{clause.description}." if lacks_stop else clause.description
                yield Finding(Rule("abide", clause.id, action, reason, f"Keep to {FILE}."), matched)


NONE = Agreement()


def current(path: str, known: Agreement, root: str) -> Agreement:
    """The agreement in a file, which is `known` if unchanged. If it cannot be parsed, the known clauses stay."""
    if not os.access(path, os.F_OK):
        return NONE
    stamp: tuple[int, ...] = ()
    try:
        status = os.stat(path)
        stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
        if stamp == known.stamp:
            return known
        if status.st_size > _MAX_BYTES or not os.path.isfile(path):
            raise ValueError("it must be a file of at most 1 MiB")
        with open(path, "rb") as file:
            return parse(file.read(), root, stamp)
    except (OSError, ValueError, RecursionError) as error:
        return Agreement(stamp, known.clauses, (f"{FILE} is not used: {' '.join(str(error).split())}",))


def parse(content: bytes, root: str, stamp: tuple[int, ...] = ()) -> Agreement:
    """A bad clause is skipped with a notice. Raises ValueError if the file as a whole is unusable."""
    import yaml

    try:
        document = yaml.safe_load(content) or {"rules": []}
    except yaml.YAMLError as error:
        raise ValueError(str(error).replace('in "<byte string>", ', "at ")) from None
    if isinstance(document, dict) and "rules" not in document:
        raise ValueError(f"it needs a list under `rules`, not {', '.join(map(repr, document))}")
    if not isinstance(document, dict) or not isinstance(document["rules"] or [], list):
        raise ValueError("it needs a list under `rules`")
    clauses, problems = [], []
    for number, given in enumerate(document["rules"] or (), 1):
        try:
            for clause in _clauses(given, root):
                clause.id = clause.id or clause.name or f"abide-{number}"
                clauses.append(clause)
        except (msgspec.ValidationError, ValueError) as error:
            problems.append(f"{FILE}: rule {number} is skipped: {error}")
    return Agreement(stamp, tuple(clauses), tuple(problems))


def _clauses(given: object, root: str) -> list[Clause]:
    """The clauses for one item of `rules`. Raises ValueError or ValidationError."""
    if isinstance(given, dict) and len(given) == 1:
        ((key, value),) = given.items()
        if isinstance(value, str) and " " in value and key not in Clause.__struct_encode_fields__:
            given = f"{key}: {value}"  # YAML takes "IMPORTANT: never ..." for a mapping
    if isinstance(given, str):
        from cortex.reflexes.instructions.sentences import compile_sentences

        if not (compiled := compile_sentences(given, root)):
            raise ValueError(f"the sentence {given[:200]!r} was not understood, so it is not enforced")
        return [msgspec.convert({"description": given.strip(), **one}, Clause) for one in compiled]
    if isinstance(given, dict) and isinstance(action := given.get("action"), str):
        given["action"] = action.strip().lower()
    _check_keys(given)
    clause = msgspec.convert(given, Clause)
    if clause.command is None and clause.tool is None and clause.path_outside_project is None and clause.path is None:
        raise ValueError("it needs `command`, `tool`, `path` or `pathOutsideProject`")
    if (clause.access and clause.path is None) or (
        (clause.flags or clause.except_via or clause.branch) and clause.command is None
    ):
        raise ValueError("`access` needs `path`, and `flags`, `exceptVia` and `branch` need `command`")
    if any(set(glob) & set("\\{[") or glob.strip() == "!" for glob in as_list(clause.path)):  # others cannot be invalid
        from cortex.reflexes.abide_conditions import path_matcher

        path_matcher(tuple(as_list(clause.path)))
    return [clause]


def _check_keys(given: object) -> None:
    """Report a misspelled key or action with the nearest valid name, which msgspec would not give."""
    known = Clause.__struct_encode_fields__
    for key in given if isinstance(given, dict) else ():
        if key not in known:
            raise msgspec.ValidationError(_unknown_name_message("key", key, known))
    if isinstance(given, dict) and given.get("action", "ask") not in _ACTIONS:
        raise msgspec.ValidationError(_unknown_name_message("action", given["action"], _ACTIONS))


def _unknown_name_message(what: str, given: object, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches

    # YAML's aliases can make a small file print as a huge value.
    name = given[:100] if isinstance(given, str) else type(given).__name__
    return f"unknown {what} {name!r}; the nearest is {get_close_matches(name, known, n=1, cutoff=0)[0]!r}"


def _matched(
    clause: Clause, op: Operation, script: "ScriptAnalysis | None", outside: list[str], root: str
) -> str | None:
    """The command, tool or path that a clause fires on, or None if it does not fire."""
    matched = op.command or op.tool or op.address or "".join(op.paths[:1])
    if clause.tool is not None:
        names = (op.tool.lower(),) if op.kind == "tool" else _TOOLS.get(op.kind, ("write", "edit"))
        if not any(fnmatchcase(name, glob.lower()) for glob in as_list(clause.tool) for name in names):
            return None
    if clause.path_outside_project:
        if not outside:
            return None
        matched = outside[0]
    elif clause.path_outside_project is False and outside:
        return None
    if clause.path is not None:
        from cortex.reflexes.abide_conditions import matching_path

        if not (matched := matching_path(tuple(as_list(clause.path)), clause.access or "", op, script, root)):
            return None
    if clause.command is None:
        return matched
    if not (script and clause.command):
        return None
    from cortex.reflexes.abide_conditions import matching_command

    return matching_command(script, *map(as_list, (clause.command, clause.flags, clause.except_via, clause.branch)))


def as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []
