"""Split an operation into the files, commands, URLs and tools that a harness's rules name.

A command is taken as the shell analysis sees it. So a rule also holds behind `bash -c`, `sudo` or a variable, but not
for what a script on disk does, just as in the harnesses themselves.
"""

import glob
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from cortex.permissions import tracked_files
from cortex.permissions.model import Subject, SubjectKind
from cortex.reflexes.patterns import spellings
from cortex.reflexes.shell.model import NAME, OPAQUE, Access, Call, ScriptAnalysis, is_glob, shown
from cortex.types import Operation
from cortex.util.rebuildable import has_rebuildable_name
from cortex_sdk.git import PLAIN_WORDS

MayMatchBelow = Callable[[SubjectKind, str], bool]
"""Whether a rule about this kind of subject could match a path in this directory."""

_MAX_ENTRIES = 200_000  # of one tree or glob
_AS_GLOB = str.maketrans(dict.fromkeys((*OPAQUE, NAME), "*"))
# The shell analysis leaves these out, since they print no file's content.
_INSPECTORS = frozenset(("ls", "tree", "wc", "stat", "file", "du", "md5sum", "sha1sum", "sha256sum", "cksum"))
_GREPS = ("grep", "egrep", "fgrep")
_SKIP_HIDDEN = ("rg", "ag", "ack")
_DOWNLOADERS = ("curl", "wget", "http", "https", "xh")


def subjects(op: Operation, script: ScriptAnalysis | None, root: str, may_match: MayMatchBelow) -> Iterator[Subject]:
    """`script` is the analysis of a command, or None if it cannot be read."""
    if op.kind == "tool":
        yield Subject("tool", op.tool, arguments=op.arguments)
    elif op.kind == "connect":
        host, _, port = op.address.rpartition(":")
        yield Subject("fetch", f"http://{host}/" if port == "80" else f"https://{op.address}/", by_command=True)
    elif op.kind != "shell":
        yield from _of_file_operation(op, may_match)
    else:
        line = op.command.strip().replace(shlex.join(PLAIN_WORDS), "git", 1)
        yield Subject("line", line, arguments={"unconfined": op.unconfined, "cwd": op.cwd})
        if op.address:
            yield Subject("fetch", op.address)
        if script is None:
            yield Subject("command", op.command.strip(), tuple(op.command.split()), written=op.command.strip())
            return
        # No harness looks into a Makefile or a package script, so its rules do not apply there.
        calls = [call for call in script.calls if not call.scope.task]
        for call in calls:
            yield from _of_call(call)
        for access in (*script.accesses, *_unlisted_accesses(calls)):
            yield from _of_access(access, may_match) if not access.scope.task else ()
        for call in calls if may_match("read", os.sep) else ():
            paths = tracked_files.read_by(call, root)
            yield from (Subject("read", path, by_command=True, is_variant=True) for path in paths)


def _of_file_operation(op: Operation, may_match: MayMatchBelow) -> Iterator[Subject]:
    for paths in filter(None, (op.paths, tuple(map(os.path.normpath, op.spelled)))):
        if op.kind == "read":
            yield from (Subject("read", path) for path in paths)
        elif op.kind == "search":
            yield Subject("search", paths[0], tuple(map(str, (op.arguments or {}).values())))
        elif op.kind in ("copy", "move", "link"):
            source, target = paths
            yield from _tree("read", source, may_match)
            yield from _tree("edit", source, may_match, new_top=target)
            if op.kind != "copy":  # a hard link is a second name by which to change the file
                yield from _tree("edit", source, may_match)
        elif op.recursive:
            yield from _tree("edit", paths[0], may_match)
        else:
            change = {"content": op.content, "replaced": op.replaced} if op.kind == "write" else None
            yield from (Subject("edit", path, arguments=change) for path in paths)


def _of_call(call: Call) -> Iterator[Subject]:
    is_wrapped, written = call.parent is not None and call.parent.text == call.text, call.text
    forms = [tuple(map(shown, words)) for words in spellings(call)]
    if forms[0][: len(PLAIN_WORDS)] == PLAIN_WORDS:  # the user's rules name what `git.status()` stands for
        forms = [("git", *forms[0][len(PLAIN_WORDS) :])]
        written = shlex.join(forms[0])
    elif not is_wrapped and call.text != " ".join(forms[0]):
        yield Subject("command", call.text, forms[0], is_variant=True)
    for number, words in enumerate(dict.fromkeys(forms)):
        is_variant = is_wrapped or number > 0
        yield Subject("command", " ".join(words), words, is_variant=is_variant, written="" if is_variant else written)
    if call.name in _DOWNLOADERS:
        yield from (Subject("fetch", shown(word), by_command=True) for word in call.args if "://" in word)


def _unlisted_accesses(calls: Iterable[Call]) -> Iterator[Access]:
    """What a command lists or measures, and the directory that it searches if it names none."""
    for call in calls:
        if call.name in _INSPECTORS:
            yield from (Access("read", call.scope.locate(path), call.scope, call.text, call) for path in call.operands)
        elif _is_recursive_search(call) and _searches_cwd(call):
            yield Access("scan", call.scope.cwd, call.scope, call.text, call)


def _searches_cwd(call: Call) -> bool:
    has_path = len(call.operands) > (0 if call.has("-e", "-f", "--regexp") else 1)
    reads_pipe = call.feeder is not None and call.name in _SKIP_HIDDEN
    return not (has_path or reads_pipe or call.has("--files", "--version", "--help"))


def _is_recursive_search(call: Call) -> bool:
    return call.name in _SKIP_HIDDEN or (call.name in _GREPS and call.has("-r", "-R", "--recursive"))


def _of_access(access: Access, may_match: MayMatchBelow) -> Iterator[Subject]:
    if access.scope.machine != "local" or not access.path.startswith("/") or "\0" in access.path:
        return
    call, kind = access.call, _kind_of(access)
    is_tree = access.touch in ("wipe", "remove", "chmod-tree")
    if access.touch == "scan" and call:
        is_tree = _is_recursive_search(call) or call.name not in (*_GREPS, "git", "ln")
    top, name = os.path.split(access.path.translate(_AS_GLOB))
    if is_glob(name) and call and (call.supplier or call).name == "find":  # there a name matches at any depth

        def is_other(entry: os.DirEntry[str]) -> bool:
            return not (entry.is_dir() or fnmatchcase(entry.name, name))

        below = _tree(kind, os.path.realpath(top), may_match, by_command=True, is_skipped=is_other)
        yield from islice(below, 1, None)
    for spelled in _expanded(access.path):
        for path in dict.fromkeys((os.path.normpath(spelled), os.path.realpath(spelled))):
            if not is_tree:
                yield Subject(kind, path, by_command=True)
                continue
            yield from _tree(kind, path, may_match, by_command=True, is_skipped=_skipped_by(call))
            if access.copy.startswith("/") and not is_glob(access.copy):
                yield from _tree("edit", path, may_match, new_top=os.path.normpath(access.copy), by_command=True)


def _kind_of(access: Access) -> SubjectKind:
    return "read" if access.touch in ("read", "scan") else "edit"


def _expanded(path: str) -> Iterator[str]:
    """The path, and the files that it matches if it is a glob."""
    yield shown(path)
    if is_glob(path):
        yield from islice(glob.iglob(path.translate(_AS_GLOB)), _MAX_ENTRIES)


def _skipped_by(call: Call | None) -> Callable[[os.DirEntry[str]], bool]:
    """Tells the entries that a command leaves out of a tree, as far as its options show."""
    if call is None:
        return lambda entry: False
    globs = call.options.of("-g", "--glob") if call.name == "rg" else []
    included = [*call.options.of("--include"), *(one for one in globs if not one.startswith("!"))]
    included = included if _is_recursive_search(call) and not any(set(one) & set("/{") for one in included) else []
    excluded = [*call.options.of("--exclude", "--exclude-dir"), *(one[1:] for one in globs if one.startswith("!"))]
    skips_hidden = call.name in _SKIP_HIDDEN and not call.has("-u", "-.", "--hidden", "--no-ignore", "--unrestricted")

    def is_skipped(entry: os.DirEntry[str]) -> bool:
        if any(fnmatchcase(entry.name, one.removesuffix("/**").rstrip("/")) for one in excluded):
            return True
        if included and not entry.is_dir():
            return not any(fnmatchcase(entry.name, one) for one in included)
        return skips_hidden and (entry.name.startswith(".") or has_rebuildable_name(entry.path))

    return is_skipped


def _tree(
    kind: SubjectKind,
    top: str,
    may_match: MayMatchBelow,
    *,
    new_top: str = "",
    by_command: bool = False,
    is_skipped: Callable[[os.DirEntry[str]], bool] = lambda entry: False,
) -> Iterator[Subject]:
    """A path and the files below it. With `new_top`, the paths that they would have there."""

    def placed(path: str) -> str:
        return new_top + path[len(top) :] if new_top else path

    yield Subject(kind, placed(top), by_command=by_command)
    directories, count = [] if os.path.islink(top) else [top], 0
    while directories and count < _MAX_ENTRIES:
        if not may_match(kind, placed(directory := directories.pop())):
            continue
        try:
            entries = [entry for entry in os.scandir(directory) if not is_skipped(entry)]
        except OSError:
            continue
        count += len(entries)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            else:
                yield Subject(kind, placed(entry.path), by_command=by_command, is_variant=True)
