"""Work out what a turn changed since some moment, and tell that from what others did meanwhile."""

import math
import os
from collections.abc import Iterable
from typing import NamedTuple

from cortex.history import snapshots
from cortex.history.snapshots import Folder
from cortex.history.versions import UNKNOWN, Keeper, Sighting, is_cache, is_folder, is_kept, unkept
from cortex.store.changes import Change, Version
from cortex.store.journal import is_alive

_SLACK = 0.05  # seconds; the kernel dates files by a coarse clock


class Base(NamedTuple):
    top: Folder
    at: float


class Pauses:
    """The times between a turn's commands, when none of its processes could write."""

    def __init__(self) -> None:
        self._past: list[tuple[float, float]] = []
        self.is_on = True
        self._since = math.inf  # no file is dated to the pause before the first command

    def start(self, at: float) -> None:
        self.is_on, self._since = True, at

    def end(self, at: float) -> None:
        if self.is_on:
            self._past.append((self._since, at))
        self.is_on, self._since = False, math.inf

    def hold(self, status: os.stat_result | None) -> bool:
        """Whether a file was last changed in one of them. A file system that keeps whole seconds cannot tell."""
        if status is None or not status.st_ctime_ns % 1_000_000_000:
            return False
        times = (*self._past, (self._since, math.inf))
        return any(start + _SLACK < status.st_ctime < end - _SLACK for start, end in times)


class Outcome(NamedTuple):
    changes: list[Change]
    foreign: list[str]  # changed meanwhile, by somebody else


class Span:
    def __init__(self, keeper: Keeper, pauses: Pauses) -> None:
        self.base: Base | None = None
        self.olds: dict[str, tuple[Version, float]] = {}  # of the paths that operations named, each with its time
        self._keeper, self._pauses = keeper, pauses

    def add(self, path: str, seen: Sighting) -> None:
        """An operation is about to change the path. A command may have done so before."""
        if path in self.olds:
            return
        self.olds[path] = seen.version, seen.at
        if self.base and (earlier := snapshots.look_up(self.base.top, path)) not in (None, seen.version):
            is_untouched = seen.status is not None and earlier == unkept(seen.status)
            if not is_untouched and (is_folder(seen.version) or not self._pauses.hold(seen.status)):
                self.olds[path] = earlier, self.base.at

    @property
    def since(self) -> float:
        return min([self.base.at if self.base else math.inf, *(at for _, at in self.olds.values())])

    def outcome(self, now: Folder | None, others: Iterable[tuple[str, float, float | None, str]]) -> Outcome:
        """`now` is a fresh snapshot, if there is a base. `others` are the paths that other turns have journalled."""
        latest: dict[str, float] = {}
        theirs = set()
        for path, at, ended, host in others:
            latest[path] = max(at, latest.get(path, 0))
            # A turn that runs on may still write to a file that it opened earlier.
            if self.base and (at >= self.base.at or (ended or 0) >= self.base.at or (not ended and is_alive(host))):
                theirs.add(path)
        found = Outcome([], [])
        for path, (old, at) in self.olds.items():
            if old != (new := self._keeper.sight(path).version) and UNKNOWN not in (old, new):
                found.changes.append(Change(path, old, new, latest.get(path, 0) >= at and not is_folder(new)))
        if self.base and now:
            self._add_commands(found, self.base.top, now, theirs)
        for paths in found:
            paths.sort()
        return found

    def _add_commands(self, found: Outcome, before: Folder, now: Folder, theirs: set[str]) -> None:
        for path, (old, scanned) in snapshots.compare(before, now).items():
            if path in self.olds or (new := scanned or self._keeper.sight(path).version) in (old, UNKNOWN):
                continue
            if not is_kept(new) and is_kept(old) and scanned and not is_folder(new):
                new = self._keeper.sight(path).version  # an ignored file that grew large can still go back
            if path in theirs or (new.mode and not is_folder(new) and self._was_paused(path)):
                found.foreign.extend([path] * (not is_cache(path) and not is_folder(new)))
            else:
                found.changes.append(Change(path, old, new))

    def _was_paused(self, path: str) -> bool:
        try:
            return self._pauses.hold(os.lstat(os.path.join(self._keeper.root, path)))
        except OSError:
            return False
