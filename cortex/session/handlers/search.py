"""`glob` and `grep`."""

import errno
import os
import stat
from collections.abc import Callable

from cortex.effects.search.ripgrep import Prefilter
from cortex.effects.search.selection import Query
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.session.handlers.context import Turn, handles
from cortex.types import Operation
from cortex.util.secrets import is_secret
from cortex_prompts import render
from cortex_sdk import wire


@handles(wire.Glob)
def glob(turn: Turn, call: wire.Glob, blob: bytes) -> tuple[int, str]:
    if turn.gate.harness_rules:  # every path is judged
        retry_in_thread()
    path, is_directory = _authorize(turn, call.scope, "glob")
    if not is_directory:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), turn.zones.short(path))
    most = turn.settings.limits.listed
    found = turn.searcher.glob(query := _query(path, call.scope), turn.raise_if_over)
    if judge := turn.gate.harness_rules:  # like the harnesses' own tools, it does not list what may not be read
        denied = set(_matching(turn, [query.directory + name for name in found], lambda op: judge(op).action == "deny"))
        if denied:
            turn.note(render("search.guarded"))
            found = [name for name in found if query.directory + name not in denied]
    return most, turn.searcher.joined(found, most + 1 if call.limit is None else min(call.limit, most + 1))


@handles(wire.Grep, slow=True)
def grep(turn: Turn, call: wire.Grep, blob: bytes) -> tuple[int, dict[str, str], list[str]]:
    """Names are relative to the directory searched; a file that is searched by itself has the empty name."""
    path, is_directory = _authorize(turn, call.scope)
    most = turn.settings.limits.listed
    prefilter = (
        None if call.prefilter is None else Prefilter(call.prefilter, call.wide_prefilter, call.context, call.multiline)
    )
    if not is_directory:
        directory, name = os.path.split(path)
        # A guarded file that was asked for by name is read whole, so that the gate asks, or refuses with its reasons.
        prefilter = None if is_secret(path) or _guarded(turn, [path]) else prefilter
        lines, whole = turn.searcher.file_candidates(_query(directory, call.scope), name, prefilter, turn.raise_if_over)
        return most, {"": lines[name]} if lines else {}, [""] * len(whole)
    query = _query(path, call.scope)
    lines, whole = turn.searcher.candidates(query, prefilter, turn.raise_if_over)
    paths = [query.directory + name for name in (*lines, *whole)]
    secrets = set(filter(is_secret, paths))
    if guarded := _guarded(turn, [path for path in paths if path not in secrets]):
        turn.note(render("search.guarded"))
    if skipped := {path[len(query.directory) :] for path in (*secrets, *guarded)}:
        lines = {name: rows for name, rows in lines.items() if name not in skipped}
        whole = [name for name in whole if name not in skipped]
    return most, lines, whole


def readable_files(turn: Turn, scope: wire.Scope, wanted: Callable[[str], object]) -> list[str]:
    """The real paths of the `wanted` files in a scope that need no further verdict to be read, in order.

    As for `grep`, a directory's secret and guarded files are left out, and a file that is named is judged as a read.
    The list may hold links, which `effects.reading` refuses to open.
    """
    path, is_directory = _authorize(turn, scope)
    if not is_directory:
        return [turn.gate.authorize(turn.gate.file_operation("read", scope.path)).paths[0]]
    query = _query(path, scope)
    paths = [query.directory + name for name in turn.searcher.glob(query, turn.raise_if_over) if wanted(name)]
    paths = [path for path in paths if not is_secret(path)]
    if guarded := set(_guarded(turn, paths)):
        turn.note(render("search.guarded"))
    return [path for path in paths if path not in guarded]


def _guarded(turn: Turn, paths: list[str]) -> list[str]:
    """The files that the program may not simply read."""
    return _matching(turn, paths, lambda op: turn.gate.preview(op).enforced.action != "pass")


def _matching(turn: Turn, paths: list[str], is_stopped: Callable[[Operation], bool]) -> list[str]:
    """The files whose read would be stopped. Usually one verdict passes them all; else this bisects."""
    turn.raise_if_over()
    if not paths or not is_stopped(Operation("read", tuple(paths))):
        return []
    half = len(paths) // 2
    return _matching(turn, paths[:half], is_stopped) + _matching(turn, paths[half:], is_stopped) if half else paths


def _authorize(turn: Turn, scope: wire.Scope, tool: str = "grep") -> tuple[str, bool]:
    """The real path to search, and whether it is a directory. A harness's rules tell the two tools apart."""
    how = {"tool": tool, "pattern": os.fsdecode(b" ".join(scope.include))} if tool == "glob" else {"tool": tool}
    path = turn.gate.authorize(turn.gate.file_operation("search", scope.path, arguments=how)).paths[0]
    try:
        return path, stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, turn.zones.short(path)) from None


def _query(directory: str, scope: wire.Scope) -> Query:
    include, exclude = (tuple(map(os.fsdecode, patterns)) for patterns in (scope.include, scope.exclude))
    return Query(os.path.join(directory, ""), include, exclude, scope.include_ignored)
