"""Tell whether a file that an undo would delete or overwrite may be the only copy of something.

A turn may have moved, copied or packed data that the undo does not bring back. So a file stays as it is if

- it existed before the turn, and nothing that stays has its content: it was moved here from a place without a copy;
- it has the content of a file that does not come back, or its size where the content is not known;
- it is an archive, and anything does not come back; or
- these turns lost data that no tool can rebuild, and the file is not text, or is a new text that could hold it.
"""

import contextlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from cortex.effects.reading import read_start
from cortex.history import snapshots
from cortex.history.store import HistoryStore
from cortex.history.versions import CLOCK_SLACK, NOTHING, is_directory, is_restorable, size_of
from cortex.store.changes import Change, Version
from cortex.store.contents import dropped_mark
from cortex.util.birth_time import birth_time

# How files of gzip, bzip2, xz, zstd, lz4, zip, 7z and tar begin.
_ARCHIVE = re.compile(
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|PK\x03\x04|7z\xbc\xaf|.{257}ustar", re.S
)
_LARGE = 8 << 20  # bytes; a text of a thousandth of such a file's size may be a dump of it


class OnlyCopies:
    """`lost` is the data that the turns destroyed for good. `unrestored` is whatever else does not come back."""

    def __init__(
        self,
        store: HistoryStore,
        wanted: Mapping[str, Version],
        lost: Sequence[Change],
        unrestored: Sequence[Change],
        started: float,
        last_turn: int,
    ) -> None:
        self._store, self._wanted, self._started = store, wanted, started - CLOCK_SLACK
        self._last_turn = last_turn
        self._restored = {version.content for version in wanted.values()}
        self._lost = lost
        self._not_restored = {one.old.content for one in (*lost, *unrestored)}
        # A copy of a changed file has its old size. A deleted file may also be a part of a larger one.
        sizes = [(0 if is_directory(one.old) else size_of(one.old) or _LARGE, bool(one.new.mode)) for one in lost]
        self._exact_sizes = {size_of(one.old) for one in (*lost, *unrestored) if not is_restorable(one.old)}
        bounds = (
            size // 1000 if size >= _LARGE else size for size, exists in sizes if not exists or not 0 < size < _LARGE
        )
        self._least_size = min(bounds, default=None)

    def may_be(self, change: Change, status: os.stat_result) -> bool:
        content = change.new.content
        if content in self._restored or not status.st_size:
            return False
        if not self._not_restored.isdisjoint((content, dropped_mark(content))):
            return True
        may_hold = stat.S_ISREG(status.st_mode) and self._may_hold(change, status.st_size)
        if not (may_hold or self._was_moved_here(change, status)):
            return False
        content = self._store.versions.observe(change.path).version.content  # the snapshot may have saved no copy
        return content not in self._restored and (may_hold or self._paths_by_content[content] <= self._wanted.keys())

    def _may_hold(self, change: Change, size: int) -> bool:
        if not self._not_restored:
            return False
        is_large_enough = self._least_size is not None and size >= self._least_size
        if not change.old.mode and (size in self._exact_sizes or is_large_enough):
            return True
        with contextlib.suppress(OSError):
            start, _ = read_start(self._store.versions.real(change.path), 8192)
            return bool(_ARCHIVE.match(start) or (self._lost and b"\0" in start))
        return bool(self._lost)

    def _was_moved_here(self, change: Change, status: os.stat_result) -> bool:
        """Whether a file is older than the turn that put it there. `tar x` and `cp -p` give new files old times too."""
        if status.st_mtime >= self._started or status.st_nlink > 1:
            return False
        born = birth_time(self._store.versions.real(path := change.path))
        if born is None or born >= self._started or (change.old.mode and self._was_written_in_place(path, status)):
            return False
        # The move changed the file or a new directory above it. If not, the file system's clock is not the turn's.
        while path in self._wanted:
            if (moved := self._store.versions.status(path)) and moved.st_ctime >= self._started:
                return True
            path = path.rpartition("/")[0]
        return False

    def _was_written_in_place(self, path: str, status: os.stat_result) -> bool:
        """`cp -p` onto a file leaves the same times as `mv` does. What an operation moves in is saved beforehand."""
        if self._store.log.only_by_operations(path, self._started, self._last_turn):
            return True
        directory = snapshots.subdirectory(self._snapshot, os.path.dirname(path))
        return bool(directory and status.st_ino in directory.listing.rewritten)

    @cached_property
    def _snapshot(self) -> snapshots.Directory:
        return self._store.scanner.scan()

    @cached_property
    def _paths_by_content(self) -> defaultdict[bytes, set[str]]:
        found: defaultdict[bytes, set[str]] = defaultdict(set)
        for path, (_, version) in snapshots.compare(None, self._snapshot).items():
            found[(version or NOTHING).content].add(path)
        return found
