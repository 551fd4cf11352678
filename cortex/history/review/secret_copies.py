"""Recognise a secret file's content under another name, so that a diff does not show it.

A file counts as a copy if it equals a secret file, descends from such a file by edits, or holds most of a secret file's
lines, as an extended copy or a tar archive does. Like masking, this prevents accidents: a compressed or encoded copy is
not recognised.
"""

import contextlib
import os
import re
import stat
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import islice

from cortex.effects import reading
from cortex.history.store import HistoryStore
from cortex.history.versions import is_restorable
from cortex.store.changes import Change, Version
from cortex.store.chunks import digest_of
from cortex.store.contents import Contents
from cortex.store.database import StoreError
from cortex.store.sessions import Mark, SessionIndex
from cortex.util.rebuildable import INSTALLED
from cortex.util.secrets import is_secret, is_template

_LARGEST = 1 << 20  # bytes of a secret file that are compared by line
_MAX_SEARCHED = 50_000  # entries of the workspace, the shallowest first
_NOT_SEARCHED = INSTALLED | {".git"}
_LINE = re.compile(rb"[^\0\r\n]{6,}")  # a shorter one, such as a brace, says nothing about where it came from
_TELLING = 24  # bytes of a secret file's lines that do not turn up in a long file by chance


class SecretCopies:
    """`history` has the changes in which secret files may have been made, moved or edited, oldest first.

    `is_hidden` takes a path in the workspace. `present` has the contents of secret files that no change mentions.
    """

    def __init__(
        self,
        history: Iterable[Change],
        contents: Contents,
        is_hidden: Callable[[str], bool],
        present: Iterable[bytes] = (),
    ) -> None:
        self._is_hidden = cache(is_hidden)
        # Blank contents are left aside, or an empty `.env` would hide every empty file.
        texts = {data for data in present if data.strip()}
        self._digests = set(map(digest_of, texts))
        self._lines = _line_sets(texts)
        self.extend(history, contents)

    def extend(self, history: Iterable[Change], contents: Contents) -> None:
        """Take in later changes."""
        self._is_hidden.cache_clear()
        texts: set[bytes] = set()
        for path, old, new, _ in history:
            if self._is_hidden(path):
                texts.update(self._remember(version, contents) for version in (old, new))
            elif old.content in self._digests and not _is_template(path):
                self._remember(new, contents)
        self._lines |= _line_sets(texts)
        self._all_lines = frozenset[bytes]().union(*self._lines)

    def hides(self, old_path: str, change: Change, before: bytes, after: bytes) -> bool:
        """Whether a change would show a secret file. `before` and `after` are the contents of its two versions."""
        if self._is_hidden(old_path) or self._is_hidden(change.path):
            return True
        if _is_template(old_path):
            # `.env` usually starts as a copy of `.env.example`, so the template's own lines prove nothing.
            return self._is_copy(after, known=frozenset(_telling_lines(before)))
        is_known = not self._digests.isdisjoint((change.old.content, change.new.content))
        return is_known or self._is_copy(before) or self._is_copy(after)

    def _remember(self, version: Version, contents: Contents) -> bytes:
        """Take a version for a secret. Returns the start of its content, unless that is known or cannot be read."""
        if version.content in self._digests or not (is_restorable(version) and stat.S_ISREG(version.mode)):
            return b""
        self._digests.add(version.content)
        try:
            data = contents.read(version.content, _LARGEST)
        except StoreError:
            return b""
        if not data.strip():
            self._digests.remove(version.content)
        return data

    def _is_copy(self, data: bytes, known: frozenset[bytes] = frozenset()) -> bool:
        """Whether the data holds at least half of some secret file's lines, other than those that are `known`."""
        if not (self._lines and (found := self._all_lines.intersection(_telling_lines(data)) - known)):
            return False
        for lines in self._lines:
            sizes = Counter[bool]()
            for line in lines - known:
                sizes[line in found] += len(line)
            if sizes[True] >= max(sizes[False], min(_TELLING, len(data) / 8)):
                return True
        return False


@dataclass
class _Scan:
    """How far a project's history has been searched for secret files."""

    copies: SecretCopies | None = None
    mark: Mark | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


def of_project(store: HistoryStore) -> SecretCopies:
    """The secret files of the workspace and of its whole history. A process reads each change only once."""
    root, index = store.zones.root, SessionIndex(store.database)
    present = frozenset(present_secrets(root))
    scan = _scan(store.database.path, present)
    with scan.lock:
        if scan.copies is None or not (scan.mark and index.has_mark(scan.mark)):
            scan.copies = SecretCopies((), store.contents, lambda path: is_secret(os.path.join(root, path)), present)
            scan.mark = None
        mark = index.mark()
        scan.copies.extend(index.changes_after(scan.mark), store.contents)
        scan.mark = mark
        return scan.copies


@lru_cache(maxsize=8)
def _scan(database: str, present: frozenset[bytes]) -> _Scan:
    return _Scan()


def present_secrets(root: str) -> Iterator[bytes]:
    """The contents of the workspace's secret files."""
    for path in filter(is_secret, islice(_paths_below(root), _MAX_SEARCHED)):
        with contextlib.suppress(OSError):
            yield reading.read(os.path.realpath(path), _LARGEST)


def _paths_below(root: str) -> Iterator[str]:
    pending = deque([root])
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if entry.name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                yield entry.path


def _is_template(path: str) -> bool:
    return is_template(os.path.basename(path).lower())


def _line_sets(texts: Iterable[bytes]) -> frozenset[frozenset[bytes]]:
    return frozenset(lines for data in texts if (lines := frozenset(_telling_lines(data))))


def _telling_lines(data: bytes) -> Iterator[bytes]:
    return (line for found in _LINE.finditer(data) if not (line := found[0].strip()).startswith(b"#") and line)
