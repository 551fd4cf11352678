"""Decide what each path should hold after an undo. Nothing is written here, and git's directories are not planned here.

That is simple when every old version was saved: each path gets its old version, and a new path is deleted. But a file
that the undo would delete or overwrite may be the only copy of something, if the turn moved, copied or packed data
that the undo does not bring back. Such a file is spared, which means that it stays as it is:

- It existed before the turn, and nothing else has its content. So it was moved here from a place without a copy.
- It is the new name of a file that the user has asked not to restore.
- Data was lost (see `losses.py`), and this file may hold it. That is any new file but a copy of a saved version, or a
  text less than a thousandth the size of what was lost; and any changed file that is not text, such as an archive.
"""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from cortex.config.zones import inside_any
from cortex.effects.reading import read_start
from cortex.history import losses, snapshots
from cortex.history.store import HistoryStore
from cortex.history.versions import (
    CLOCK_SLACK,
    NOTHING,
    VersionStore,
    is_cache,
    is_directory,
    is_restorable,
    size_of,
)
from cortex.store.changes import Change, Version
from cortex.util.birth_time import birth_time


class Period(NamedTuple):
    """When the turns that are taken back ran."""

    started: float
    ended: float


class Plan(NamedTuple):
    """How to take back changes to files. In the lists, a directory's path ends in a slash."""

    wanted: dict[str, Version]  # what each path should hold; `NOTHING` deletes it
    moves: dict[str, str]  # from where something is now, to where it was
    modes: dict[str, int]  # for files that only need their mode back
    lost: list[str]  # cannot be restored
    left: list[str]  # new, but too large to be removed
    spared: list[str]  # may be the only copy of something


def plan(store: HistoryStore, changes: Sequence[Change], excluded: Sequence[Change], period: Period) -> Plan:
    """`excluded` are the other changes of the same turns, which are not to be taken back."""
    versions = store.versions
    found = losses.find(versions, changes, period.started)
    without_copy = {change.path for change in (*found.lost, *found.replaceable)}
    wanted = {one.path: one.old for one in changes if is_restorable(one.old) and one.path not in without_copy}
    lost = losses.names([*found.lost, *found.replaceable])
    result = Plan(wanted, found.moves, found.modes, lost, losses.names(found.grown), [])
    only_copies, budget = _OnlyCopies(store, wanted, found.lost, excluded, period.started), store.copy_budget

    for change in changes:
        path = change.path
        if path not in wanted or not change.new.mode or is_cache(path):
            continue
        if inside_any(path, found.moves):
            if not change.old.mode:
                del wanted[path]
        elif losses.is_unlisted(change) and not change.old.mode:
            is_safe = only_copies.smallest_lost is None
            if is_safe and (entries := losses.removable_entries(versions, path, period.ended)) is not None:
                wanted.update(dict.fromkeys(entries, NOTHING))
            else:
                result.left.append(f"{path}/")
        elif not is_directory(change.new) and (status := versions.status(path)):
            if only_copies.may_be(change, status):
                result.spared.append(path)
                del wanted[path]
            elif not (change.old.mode or is_restorable(change.new)) and (budget := budget - status.st_size) < 0:
                result.left.append(path)  # it would have to be copied before it is deleted
                del wanted[path]
    return result


class _OnlyCopies:
    """Applies the list above."""

    def __init__(
        self,
        store: HistoryStore,
        wanted: Mapping[str, Version],
        lost: Sequence[Change],
        excluded: Sequence[Change],
        started: float,
    ) -> None:
        self._store, self._started = store, started
        self._restored = {version.content for version in wanted.values()}
        stay_deleted = [change for change in excluded if not change.new.mode]
        self._not_restored = {change.old.content for change in stay_deleted}
        gone = [*lost, *(change for change in stay_deleted if not is_restorable(change.old))]
        # Where the old size is not known, that of the file which took its place is the best guess.
        now = (None if is_directory(change.old) else store.versions.status(change.path) for change in gone)
        sizes = (size_of(one.old) or (status.st_size if status else 0) for one, status in zip(gone, now, strict=True))
        self.smallest_lost = min(sizes, default=None)

    def may_be(self, change: Change, status: os.stat_result) -> bool:
        versions, content = self._store.versions, change.new.content
        if content in self._restored or not status.st_size:
            return False
        if content in self._not_restored:
            return True
        may_hold = _may_hold(versions, change, status, self.smallest_lost)
        if not (may_hold or _was_moved_here(versions, change, status, self._started)):
            return False
        content = versions.observe(change.path).version.content  # the snapshot may have saved no copy
        return content not in self._restored and (may_hold or not self._paths_by_content[content] - {change.path})

    @cached_property
    def _paths_by_content(self) -> defaultdict[bytes, set[str]]:
        found: defaultdict[bytes, set[str]] = defaultdict(set)
        for path, (_, version) in snapshots.compare(None, self._store.scanner.scan()).items():
            found[(version or NOTHING).content].add(path)
        return found


def _was_moved_here(versions: VersionStore, change: Change, status: os.stat_result, started: float) -> bool:
    """Whether a file is older than the turn that put it there. `tar x` and `cp -p` give new files old times too."""
    started -= CLOCK_SLACK
    if not (status.st_mtime < started <= status.st_ctime and status.st_nlink == 1):
        return False
    born = birth_time(versions.real(change.path))
    return born is not None and born < started


def _may_hold(versions: VersionStore, change: Change, status: os.stat_result, smallest_lost: int | None) -> bool:
    """Whether a file may hold lost data. `smallest_lost` is 0 if a size is not known, and None if nothing is lost."""
    if smallest_lost is None or not stat.S_ISREG(status.st_mode):
        return False
    if not change.old.mode and status.st_size * 1000 >= smallest_lost:
        return True
    with contextlib.suppress(OSError):
        return b"\0" in read_start(versions.real(change.path), 8192)[0]
    return True
