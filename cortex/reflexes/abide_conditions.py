"""Test an operation against the `path`, `command`, `flags`, `exceptVia` and `branch` of a clause in `abide.yaml`.

This is apart from `abide` so that a project without an agreement does not import it.
"""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from cortex.config.checkouts import git_directory
from cortex.config.zones import inside
from cortex.reflexes.patterns import plain, spellings
from cortex.types import Operation
from cortex.util.files import peek

if TYPE_CHECKING:
    from cortex.reflexes.shell.model import Call, ScriptAnalysis

_MAX_SEARCHED = 20_000  # files below a directory that is changed as a whole
_INSTALLING = ("install", "i", "add")  # after these, the word that follows a flag may be its value or a package


class _Touched(NamedTuple):
    path: str  # absolute
    below: str = ""  # if what lies below the path is touched too, a glob for the names


def matching_path(
    globs: tuple[str, ...], access: str, op: Operation, script: "ScriptAnalysis | None", root: str
) -> str:
    """The first path of the project that matches a glob and is accessed in that way, or an empty string."""
    # Most paths lack even the plain part of each glob, and then a hook need not import the matcher.
    needed = [
        max(re.split(r"[*?/]", re.split(r"[{[\\]", glob.removeprefix("./"))[0].strip()), key=len) for glob in globs
    ]

    def matches(name: str) -> bool:
        return any(part in name for part in needed) and path_matcher(globs)(name)

    touched = _by_command(script, access, root) if script else _by_file_operation(op, access)
    for path, below in touched:
        if not inside(path, root):
            continue
        name = path[len(root) :].strip("/")
        is_directory = os.path.isdir(path)
        if name and matches(f"{name}/" if is_directory else name):
            return name
        if below and is_directory:
            inner = (one[len(root) :].lstrip("/") for one in _files_below(path, below))
            if found := next(filter(matches, inner), ""):
                return found
    return ""


@lru_cache(maxsize=256)
def path_matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """Raises ValueError for an invalid glob."""
    import bracex
    from pathspec import GitIgnoreSpec

    try:
        lines = [one for glob in globs for one in bracex.expand(glob, keep_escapes=True, limit=1000)]
    except bracex.ExpansionLimitException as error:
        raise ValueError(str(error)) from None
    return GitIgnoreSpec.from_lines(line[1:] if line.startswith("./") else line for line in lines).match_file


def _by_file_operation(op: Operation, access: str) -> Iterator[_Touched]:
    for paths in (op.paths, tuple(map(os.path.normpath, op.spelled))):
        for at, path in enumerate(paths):
            is_source = at == 0 and op.kind in ("copy", "move", "link")
            is_removed = op.kind == "delete" or (is_source and op.kind == "move")
            is_read = is_source or op.kind in ("read", "search")
            is_written = is_removed or (
                op.kind not in ("read", "search", "mkdir") and not (is_source and op.kind == "copy")
            )
            if {"read": is_read, "write": is_written, "delete": is_removed}.get(access, True):
                yield _Touched(path, "*" if is_removed and access != "read" else "")


def _by_command(script: "ScriptAnalysis", access: str, root: str) -> Iterator[_Touched]:
    from msgspec.structs import replace

    from cortex.reflexes.command_targets import targets

    # `targets` expands the globs of what a command writes, so the other accesses are passed to it as writes.
    others = {"read": ("read", "scan"), "write": ("chmod", "chmod-tree"), "delete": ()}
    touches = others.get(access, (*others["read"], *others["write"]))
    # The project's own tasks are how its generated files are meant to change.
    accesses = [one for one in script.accesses if not one.scope.task]
    for target in targets([replace(one, touch="write") for one in accesses if one.touch in touches], root):
        yield _Touched(target.path)
    for target in targets(accesses, root) if access != "read" else ():
        if target.is_removed or access != "delete":
            # `?*` stands for a name that is not known. Nothing suggests that it is a protected one.
            yield _Touched(target.path, (target.name or "*") if target.is_removed and target.name != "?*" else "")


def _files_below(directory: str, glob: str) -> Iterator[str]:
    """The files that have a matching name, or are in a directory that has."""

    def walk() -> Iterator[str]:
        for parent, directories, names in os.walk(directory):
            directories[:] = [name for name in directories if name != ".git"]
            yield from (f"{parent}/{name}" for name in names)

    for path in islice(walk(), _MAX_SEARCHED):
        if any(fnmatchcase(part, glob) for part in path[len(directory) + 1 :].split("/")):
            yield path


def matching_command(
    script: "ScriptAnalysis", commands: list[str], flags: list[str], except_via: list[str], branches: list[str]
) -> str | None:
    """The first simple command that meets all these conditions. Only `commands` must not be empty."""
    from cortex.reflexes.shell.model import shown

    # `git push *` is meant to match a bare `git push` too.
    globs = [form for glob in map(plain, commands) for form in (glob, glob.removesuffix(" *"))]
    # To ban a program is to choose the agent's tools, and the project's own tasks may still use it.
    in_tasks = [glob for glob in globs if " " in glob.removesuffix(" *")]
    for call in script.calls:
        texts = (shown(" ".join(words)) for words in (*spellings(call), *_other_forms(call)))
        wanted = in_tasks if call.scope.task else globs
        text = next((text for text in texts if any(fnmatchcase(text, glob) for glob in wanted)), None)
        if text is None or _is_run_by(call, except_via) or (flags and not any(_has_flags(call, one) for one in flags)):
            continue
        if not branches or any(fnmatchcase(name, glob) for name in _branches(call, script) for glob in branches):
            return text
    return None


def _other_forms(call: "Call") -> list[list[str]]:
    """The same command as an instruction would write it: without flags, and with the usual name of a subcommand."""
    name, options = call.name, call.options
    operands = [word.rstrip("/") or word for word in options.operands]
    forms = [operands, [word for at, word in enumerate(operands) if at not in options.doubtful]]
    if name == "docker-compose":
        return [["docker", "compose", *words] for words in forms]
    if name in ("npm", "pnpm", "yarn", "bun") and operands:
        script = operands[1:] if operands[0] in ("run", "run-script") else operands
        return [[name, *script], [name, "run", *script]] if script and script[0] not in _INSTALLING else []
    return [[name, *words] for words in forms] if call.program == name else []


def _has_flags(call: "Call", flags: str) -> bool:
    return all(call.has(flag.removeprefix("!")) != flag.startswith("!") for flag in flags.split())


def _is_run_by(call: "Call", programs: list[str]) -> bool:
    parent = call.parent
    while parent and parent.name not in programs:
        parent = parent.parent
    return parent is not None


def _branches(call: "Call", script: "ScriptAnalysis") -> list[str]:
    """The branches that `git push` updates. For any other command, the one that is checked out."""
    if call.name != "git" or call.operands[:1] != ["push"]:
        return [_current_branch(call, script)]
    if call.has("--all", "--branches", "--mirror"):
        return ["main", "master", _current_branch(call, script)]
    refs = call.operands[2:] or ([] if call.has("--tags") else ["HEAD"])
    names = (ref.removeprefix("+").rpartition(":")[2].removeprefix("refs/heads/") for ref in refs)
    return [_current_branch(call, script) if name in ("HEAD", "@") else name for name in names]


def _current_branch(call: "Call", script: "ScriptAnalysis") -> str:
    """The branch when the call runs, which an earlier call of the same command may have switched. Git is not run."""
    directory = os.path.normpath(call.scope.locate(os.path.join(".", *call.options.of("git -C"))))
    for earlier in reversed(script.calls[: script.calls.index(call)]):
        if earlier.name == "git" and earlier.operands[:1] in (["checkout"], ["switch"]):
            if created := earlier.options.of("-b", "-B", "-c", "-C"):
                return created[0]
            names = earlier.operands[1:] if earlier.options.after_dashes is None else []
            if len(names) == 1 and not os.path.lexists(os.path.join(directory, names[0])):
                return names[0]
    git = git_directory(directory)
    return git and os.fsdecode(peek(f"{git}/HEAD", 4096)).strip().removeprefix("ref: refs/heads/")
