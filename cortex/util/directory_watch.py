"""Tell which directories have gained or lost entries, exactly as of the call.

A directory that inotify does not watch is compared by its times.
"""

import contextlib
import os
import time
from collections.abc import Callable

from cortex.util.file_events import ATTRIBUTES, ENTRIES, IGNORED, IS_DIRECTORY, OVERFLOW, Inotify, reports_all_changes
from cortex.util.files import is_fresh, stat_signature


class DirectoryWatch:
    """`matters(directory, name)` says whether a file of that name is worth a report. Not for several threads.

    With `permissions`, a change to an entry's mode, owner or times is reported too.
    """

    def __init__(self, matters: Callable[[str, str], bool], *, permissions: bool = False) -> None:
        self._matters = matters
        self._reported = ENTRIES | ATTRIBUTES if permissions else ENTRIES
        self._queue: Inotify | None = None
        self._watches: dict[str, int] = {}
        self._paths: dict[int | bytes, str] = {}
        self.polled: dict[str, object] = {}  # the stamps of the directories that inotify does not watch

    def use_inotify(self, root: str) -> None:
        """Watch the directories that are added from now on, if the system and the file system of `root` allow it."""
        if not self._queue and reports_all_changes(root):
            with contextlib.suppress(OSError):
                self._queue = Inotify()

    def add(self, directory: str) -> None:
        """Call it before each listing of the directory, so that no change falls between the two."""
        watch = self._queue.add_directory(directory, self._reported) if self._queue else None
        if watch is not None and self._watches.get(directory) == watch:
            return
        # A directory has one watch, also if it is known by two paths, as between the two halves of a rename.
        if watch is None or watch in self._paths:
            self.poll(directory)
        else:
            self.remove(directory)
            self._watches[directory], self._paths[watch] = watch, directory

    def poll(self, directory: str) -> None:
        """Compare this directory by its times, which also shows a change of its permissions."""
        self.remove(directory)
        self.polled[directory] = _stamp(directory, time.time_ns())

    def remove(self, directory: str) -> None:
        self.polled.pop(directory, None)
        if self._queue and (watch := self._watches.pop(directory, None)) is not None:
            del self._paths[watch]
            self._queue.remove(watch)

    def changed(self, only_polled: str | None = None) -> set[str]:
        """The directories to list again. With `only_polled`, the times of no other directory are compared."""
        found: set[str] = set()
        for watch, mask, name in self._queue.events() if self._queue else ():
            if mask & OVERFLOW:
                found.update(self._watches)
            elif directory := self._paths.get(watch):
                if mask & IS_DIRECTORY:
                    found.update((directory, f"{directory}/{name}"))
                elif mask & IGNORED or self._matters(directory, name):
                    found.add(directory)
        now = time.time_ns()
        compared = self.polled if only_polled is None else self.polled.keys() & {only_polled}
        found.update(directory for directory in compared if _stamp(directory, now) != self.polled[directory])
        return found

    def close(self) -> None:
        """Forget every directory, and stop using inotify."""
        self._watches, self._paths, self.polled = {}, {}, {}
        queue, self._queue = self._queue, None
        if queue:
            queue.close()


def _stamp(directory: str, now: int) -> object:
    """As `files.stamp`, with one system call."""
    try:
        status = os.stat(directory)
    except OSError:
        return None
    return object() if is_fresh(status, now) else stat_signature(status)
