"""Read the files that a program is given to run or apply: SQL for a database client, and patches.

The analyzer imports this module only for such a program.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice

from cortex.reflexes.rules.files import UNREAD_PATCH
from cortex.reflexes.shell.matching import is_dry_run
from cortex.reflexes.shell.model import NAME, UNKNOWN, Call, Scope, Walker, is_glob, is_known
from cortex.reflexes.shell.options import flag_set
from cortex.reflexes.shell.programs import DATABASE_CLIENTS

_QUERY_FILE = r"(?i).+\.(?:[a-z]{0,2}sql|cql|hql|ddl|cypher|surql)$"
_FILE_FLAGS = flag_set(
    "-f -i -init --file --filename --files --input --input-file --init --script --sql-file --queries-file --query-file"
)
_RUNNING_VERBS = flag_set("exec execute run query sql shell apply import load source")
# A client's own command to run another file, as in `\i a.sql`, `source a.sql`, `.read a.sql` and `@a.sql`.
_INCLUDE = (
    r"(?im)(?:^|;)[ \t]*+(?:(\\ir|\\include_relative)[ \t]+|(?:\\i|\\include|\\\.|source|\.read|:r)[ \t]+|@@?)"
    r"""['"]?([^\s;'"]+)"""
)
_MAX_FILES = 200

_APPLY_PATCH_HEADING = r"(?m)^[ \t]*+\*\*\* (Add File|Update File|Delete File|Move to): *+(.*\S)"
_DIFF_HEADING = r'(?m)^--- "?([^\t\r\n"]++).*+\n\+\+\+ "?([^\t\r\n"]+)|^(rename) from (.*\S)\s+rename to (.*\S)'


def load_queries(walker: Walker, call: Call) -> None:
    """Put the text of the query files that a client would run, and of those that they include, into `call.given`."""
    pending = [*_query_files(walker, call), *(path for text in (*call.args, call.stdin) for path in _includes(text))]
    seen: set[str] = set()
    while pending and len(seen) < _MAX_FILES:
        if (path := pending.pop()) not in seen:
            seen.add(path)
            if (text := walker.read(path, call.scope)) != UNKNOWN:
                call.given += (text,)
                pending += _includes(text, os.path.dirname(path))


def _query_files(walker: Walker, call: Call) -> Iterator[str]:
    """A known client runs any file that it is given. For another program, the file's name must say that it is SQL."""
    is_client = call.name in DATABASE_CLIENTS
    named = [*walker.input_files(call), *(call.options.of("-f") if call.name == "psql" else ())]
    takes_operands = not _RUNNING_VERBS.isdisjoint(call.operands[:3]) or call.name.startswith("mongo")
    for before, arg in zip(["", *call.args], call.args, strict=False):
        flag, _, value = arg.partition("=")
        if before in _FILE_FLAGS or (takes_operands and before[:1] != "-") or (is_client and arg.endswith(".js")):
            named.append(arg)
        elif flag in _FILE_FLAGS:
            named.append(value)
    paths = (path for name in named if name for path in _matches(name, call))
    return (path for path in paths if is_client or re.match(_QUERY_FILE, path))


def _matches(pattern: str, call: Call) -> list[str]:
    """The files that a glob names. What `find` prints may lie a few directories further down."""
    if not is_glob(pattern):
        return [pattern]
    from glob import iglob

    directory, name = os.path.split(call.scope.locate(pattern.replace(NAME, "*")))
    levels = range(4 if call.supplier else 1)
    found = (path for level in levels for path in iglob(os.path.join(directory, *["*"] * level, name)))
    return list(islice(found, _MAX_FILES))


def _texts(walker: Walker, call: Call, names: list[str], scope: Scope) -> list[str]:
    return [walker.read(path, scope) for name in names for path in _matches(scope.locate(name), call)]


def _includes(text: str, directory: str = "") -> list[str]:
    found = re.findall(_INCLUDE, text) if "." in text or "\\" in text else []
    return [os.path.join(directory if is_relative else "", path) for is_relative, path in found]


def apply_patch(walker: Walker, call: Call) -> str:
    """`apply_patch`, whose patch is its argument or its input. It changes files that only the patch names."""
    if is_dry_run(call):
        return UNKNOWN
    text = call.args[0] if call.args else call.stdin
    from_files = [] if "*** " in text else _texts(walker, call, walker.input_files(call), call.scope)
    call.given = tuple(from_files or [text])
    call.scope = call.scope.child()  # hooks need its directory, which a later `cd` would change
    for patch in call.given:
        headings = re.findall(_APPLY_PATCH_HEADING, patch)
        if not headings and not is_known(patch):
            walker.report(UNREAD_PATCH, call)
        for (heading, path), (following, _) in zip(headings, [*headings[1:], ("", "")], strict=False):
            is_removed = heading == "Delete File" or following == "Move to"
            walker.touch("delete" if is_removed else "write", re.sub("^~(?=/)", call.scope.get("HOME"), path), call)
    return UNKNOWN


def apply_diff(walker: Walker, call: Call) -> str:
    """`patch`, `git apply` and `git am`, which change the files that a unified diff names."""
    is_git = call.name == "git"
    only_reports = is_git and call.has("--check", "--stat", "--numstat", "--cached") and not call.has("--apply")
    if is_dry_run(call) or only_reports or (not is_git and call.operands):
        return UNKNOWN
    scope = call.scope.child()
    for directory in call.options.of("git -C") if is_git else call.options.of("-d", "--directory"):
        scope.change_directory(directory)
    files = (call.operands[1:] if is_git else call.options.of("-i", "--input")) or walker.input_files(call)
    stripped = next((int(found[1]) for arg in call.args if (found := re.fullmatch(r"(?:-p|--strip=)(\d)", arg))), None)
    for text in (call.stdin, *_texts(walker, call, files, scope)):
        for old, new, _, renamed_from, renamed_to in re.findall(_DIFF_HEADING, text):
            name = old if new == "/dev/null" else new
            count = int(is_git or name[:2] in ("a/", "b/")) if stripped is None else stripped
            path = renamed_to or name.split("/", count)[-1]
            walker.touch("delete" if new == "/dev/null" else "write", scope.locate(path), call)
            walker.touch("delete", renamed_from and scope.locate(renamed_from), call)
    return UNKNOWN
