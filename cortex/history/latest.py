"""What a process remembers of a workspace between scans: the latest snapshot, and a watch on what has changed since.

All sessions of a process share one for each workspace, so a thousand of them need no more memory or watches than one.
Setting the watches costs a few full scans. So it waits for the second turn that takes a snapshot, which `cortex run`
and a hook's own process never reach, and a small workspace gets none.
"""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from cortex.history import snapshots
from cortex.history.snapshots import Directory
from cortex.store.contents import Contents
from cortex.store.database import Database, StoreError
from cortex.util import log

if TYPE_CHECKING:
    from cortex.history.watch import TreeWatch

_FEW_ENTRIES = 1000  # up to here a full scan takes about as long as reading events
# Seconds between full scans, which find what a process that we cannot inspect has written to a mapping. It is also the
# time between attempts to get watches.
_INTERVAL = 300
_PATIENCE = 60  # seconds to wait for another session's scan

_shared: "weakref.WeakValueDictionary[Hashable, Latest]" = weakref.WeakValueDictionary()
_held: "weakref.WeakKeyDictionary[Database, Latest]" = weakref.WeakKeyDictionary()  # a database outlives its scanners
_last_idle: dict[str, "Latest"] = {}  # at most one, by the path of its database


class Latest:
    """It is thread-safe. It lives, with its watches, for as long as somebody refers to it."""

    def __init__(self, tops: list[str]) -> None:
        self._tops = tops
        self._lock = threading.Lock()
        self._known: tuple[Directory | None, int] = None, -1  # and how often pruning had deleted contents by then
        self._watch: TreeWatch | None = None
        self._watched: Directory | None = None  # the snapshot since which the watch has seen everything
        self._first_turn: int | None = None
        self._is_reused = False
        self._next_attempt = self._next_full_scan = 0.0

    @classmethod
    def shared(cls, database: Database, tops: list[str], settings: Hashable) -> "Latest":
        """The one for scanners with these settings. It is kept while `database` is, or until `release`."""
        _held[database] = found = _shared.setdefault((database.path, *tops, settings), cls(tops))
        return found

    def note_turn(self, turn: int) -> None:
        self._first_turn = self._first_turn or turn
        self._is_reused |= turn != self._first_turn

    @property
    def is_watching(self) -> bool:
        return self._watch is not None

    @property
    def in_memory(self) -> Directory | None:
        """The snapshot, whose contents may have been pruned."""
        return self._known[0]

    def snapshot(self, database: Database, contents: Contents) -> Directory | None:
        """The one to build on. Another process's newer one is no better than ours, unless ours may have been pruned."""
        stored, sweeps = database.execute("SELECT snapshot, sweeps FROM workspace")[0]
        top, known_sweeps = self._known
        if top and (top.digest == stored or (stored and sweeps == known_sweeps and contents.is_intact(top.digest))):
            found: Directory | None = top
        else:
            found = None
            with log.log_errors("the previous snapshot is unusable, so every file is read", StoreError):
                found = stored and snapshots.load(stored, contents, top)
        self._known = found, sweeps
        return found

    def keep(self, top: Directory) -> None:
        """End a scan, whose contents are in the store."""
        self._known, self._watched = (top, self._known[1]), top

    @contextlib.contextmanager
    def turn_to_scan(self) -> Iterator["Latest"]:
        """Yields itself once no other session is scanning; or a private one, if that takes too long."""
        if not self._lock.acquire(timeout=_PATIENCE):
            yield Latest(self._tops)
            return
        try:
            yield self
        finally:
            try:
                if self._watch and self._watch.is_at_limit:  # the user's editor needs them more
                    self._stop_watching()
                    self._next_attempt = time.monotonic() + _INTERVAL
            finally:
                self._lock.release()

    def watch_since(self, last: Directory | None, is_baseline: bool) -> "TreeWatch | None":
        """The watch for a scan that builds on `last`, and ends with `keep`. None if it must look at everything."""
        watched, self._watched, now = self._watched, None, time.monotonic()
        if self._watch and (last is None or last is not watched or self._watch.is_outdated()):
            self._stop_watching()
        is_wanted = self._is_reused and sys.platform == "linux" and now >= self._next_attempt
        if not self._watch and is_wanted and last and _is_large(last):
            from cortex.history.watch import TreeWatch

            self._next_attempt, self._next_full_scan = now + _INTERVAL, now + _INTERVAL
            with log.log_errors("the workspace is not watched", OSError):
                self._watch, self._next_attempt = TreeWatch(self._tops), 0
        if self._watch and (not self._watch.begin() or (is_baseline and now >= self._next_full_scan)):
            self._next_full_scan = now + _INTERVAL
            self._watch.doubt(self._tops[0], last)
        return self._watch

    def _stop_watching(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.close()

    def after_fork(self) -> None:
        """The child must not take the parent's events, nor wait for a thread that it does not have."""
        self._lock, self._first_turn, self._is_reused = threading.Lock(), None, False
        self._stop_watching()


def release(database: Database, *, is_idle: bool) -> None:
    """The watches of the last workspace to go idle stay, or every pause of its agent would cost a full scan."""
    released = _held.pop(database, None)
    if not is_idle:
        _last_idle.pop(database.path, None)
    elif released and released.is_watching:
        _last_idle.clear()
        _last_idle[database.path] = released


def _is_large(top: Directory) -> bool:
    count = 0
    return any((count := count + 1 + len(one.names)) > _FEW_ENTRIES for _, one in snapshots.walk(top))


def _after_fork() -> None:
    for latest in list(_shared.values()):
        latest.after_fork()


os.register_at_fork(after_in_child=_after_fork)
