"""The notes about the syntax errors that a turn left behind, whatever wrote the files.

It compares the contents that the turn's checkpoint has saved. A small edit to Python or JSON is cleared in the host
process, so that `cortex run` starts no parser process for it. All else goes to one, which can be killed.
"""

import os
import re
import stat
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from cortex.code.syntax_errors.screen import is_plainly_valid, syntax_of, with_line_feeds
from cortex.effects import reading
from cortex.effects.search.selection import Query
from cortex.effects.search.tree import Tree
from cortex.history.history import History
from cortex.session.handlers.context import Turn
from cortex.store.changes import Change
from cortex.types import Operation
from cortex.util import log
from cortex.util.secrets import is_secret
from cortex.util.terminal import printable
from cortex_prompts import abbreviate_list, render

MAX_BYTES = 1 << 20  # of a file
MAX_FILES = 500
SECONDS_PER_FILE = 2.0
SECONDS = 4.0
_FILES_SHOWN = 3
_MAX_ORIGINS = 8  # files that a new one is compared with
_DISTINCTIVE = 256  # bytes; a shorter text may be written twice without being a copy
_GENERATED = re.compile(
    r"(^|/)(node_modules|bower_components|site-packages|\.venv|\.tox|\.nox|\.git)/|[.-]min\.[cm]?js$"
)
_MAY_BE_GENERATED = re.compile(r"(?:^|/)(?:build|dist|target|vendor|venv|\.next|\.nuxt|\.svelte-kit)(?=/)")


class _Finding(NamedTuple):
    change: Change
    line: int
    message: str
    source: str


def notes(turn: Turn, history: History, changes: Sequence[Change], code: str) -> list[str]:
    """`code` is the turn's program. This raises nothing, since the turn has a result either way."""
    with log.log_errors("the syntax check failed"):
        return _Check(turn, history, changes, code).notes()
    return []


class _Check:
    def __init__(self, turn: Turn, history: History, changes: Sequence[Change], code: str) -> None:
        self._turn, self._history, self._changes, self._code = turn, history, changes, code
        self._root = os.path.join(turn.zones.root, "")
        self._end = self._file_end = time.monotonic() + SECONDS

    def notes(self) -> list[str]:
        # Content that the turn only moved, or whose mode it changed, has no new error.
        known = {(one.old.content, syntax_of(one.path)) for one in self._changes}
        files = [
            one
            for one in self._changes
            if stat.S_ISREG(one.new.mode)
            and (syntax := syntax_of(one.path))
            and (one.new.content, syntax) not in known
            and not _GENERATED.search(one.path)
        ]
        # Asking git costs more than checking a few files, so for those it waits until one has an error.
        is_bulk = len(files) > _FILES_SHOWN
        findings, unchecked, count = [], [], 0
        for at, change in enumerate(files):
            if count == MAX_FILES or time.monotonic() > self._end:
                unchecked += [one.path for one in files[at:]]
                break
            if is_bulk and self._is_ignored(change.path):
                continue
            count += 1
            try:
                if (finding := self._check(change)) and (is_bulk or not self._is_ignored(change.path)):
                    findings.append(finding)
            except Exception:  # too slow, too deep for a parser, or it crashed
                log.exception("the syntax of %s was not checked", change.path)
                unchecked.append(change.path)
        lines = [self._described(finding) for finding in findings[:_FILES_SHOWN]]
        if rest := [f"{one.change.path}:{one.line}" for one in findings[_FILES_SHOWN:]]:
            lines.append(render("syntax.more", count=f"{len(rest):,}", places=abbreviate_list(rest, 5)))
        if unchecked and lines:
            lines.append(render("syntax.unchecked", paths=abbreviate_list(unchecked, 3)))
        return lines

    def _check(self, change: Change) -> _Finding | None:
        self._file_end = min(self._end, time.monotonic() + SECONDS_PER_FILE)
        path, existed = change.path, stat.S_ISREG(change.old.mode)
        new = self._history.content(change.new, MAX_BYTES)
        old = self._history.content(change.old, 2 * MAX_BYTES) if existed else b""
        if new is None or old is None or is_plainly_valid(path, _text(new), _text(old)):
            return None
        error = self._new_error(path, new, [(path, old)])
        if error and not existed and (origins := self._origins(path, new)):
            error = self._new_error(path, new, origins)
        return _Finding(change, *error) if error else None

    def _new_error(self, path: str, new: bytes, earlier: list[tuple[str, bytes]]) -> tuple[int, str, str] | None:
        function = "cortex.code.syntax_errors.compare:new_error"
        error: tuple[int, str, str] | None = self._turn.parsers.call(function, (path, new, earlier), self._check_time)
        return error

    def _origins(self, path: str, new: bytes) -> list[tuple[str, bytes]]:
        """The files that a new one may have been renamed or copied from, with their old contents."""
        syntax, name = syntax_of(path), os.path.basename(path)
        changed = [one for one in self._changes if stat.S_ISREG(one.old.mode) and syntax_of(one.path) == syntax]
        changed.sort(key=lambda one: (os.path.basename(one.path) != name, bool(one.new.mode)))
        olds = [(one.path, self._history.content(one.old, MAX_BYTES)) for one in changed[:_MAX_ORIGINS]]
        for other in self._unchanged:
            self._check_time()
            if len(olds) == 2 * _MAX_ORIGINS:
                break
            if syntax_of(other) == syntax:
                with log.log_errors("a possible original was not read", OSError):
                    if self._is_named(other, name) or _DISTINCTIVE <= len(new) == os.lstat(self._root + other).st_size:
                        olds.append((other, reading.read(self._root + other, MAX_BYTES)))
        return [(other, content) for other, content in olds if content]

    def _is_named(self, path: str, new_name: str) -> bool:
        """Whether the program mentions a file, or the directory of one that has the new file's name."""
        directory, name = os.path.split(path)
        if name != new_name:
            return name in self._words
        return not self._words.isdisjoint(directory.split("/")) if directory else True

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"[\w.@+-]+", self._code))

    @cached_property
    def _unchanged(self) -> list[str]:
        changed = {one.path for one in self._changes}
        paths = self._turn.searcher.glob(Query(self._root, ("**/*",), (), False), self._check_time)
        return [path for path in paths if path not in changed]

    def _is_ignored(self, path: str) -> bool:
        directories = [path[: found.end()] for found in _MAY_BE_GENERATED.finditer(path)]
        if any(self._tree.hides(self._root + directory, True) for directory in directories):
            return True
        return self._tree.hides(self._root + path, False)

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self._turn.zones.root, self._turn.shell.run_helper)

    def _check_time(self) -> None:
        if time.monotonic() > self._file_end:
            raise TimeoutError("the syntax check took too long")

    def _described(self, finding: _Finding) -> str:
        path, mask = finding.change.path, self._turn.mask
        if self._is_hidden(finding.change):  # a parser's message may quote the text too
            return render("syntax.error_in_secret", path=path, line=finding.line)
        message, source = (printable(mask(text)[:160]) for text in (finding.message, finding.source))
        return render("syntax.error", path=path, line=finding.line, message=message, source=source).rstrip()

    def _is_hidden(self, change: Change) -> bool:
        """Whether the program may not simply read this content, under its present name or the one that it had."""
        paths = [one.path for one in self._changes if one is change or one.old.content == change.new.content]
        reals = tuple(self._root + path for path in paths)
        return any(map(is_secret, reals)) or self._turn.gate.preview(Operation("read", reals)).enforced.action != "pass"


def _text(content: bytes) -> str:
    """Bytes that are not UTF-8 matter only in strings and comments, and elsewhere still fail to parse."""
    return with_line_feeds(content.decode("utf-8", "replace").removeprefix("\ufeff"))
