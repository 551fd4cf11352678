"""The stamps of a workspace's directories, remembered for as long as inotify reports no change to them.

The kernel's queue is read before each walk, so a remembered stamp is as current as a new `stat`. That holds because:

- a directory is watched before it is stamped and listed;
- it is watched only if each directory from it up to the root is, so that a rename of any of them is reported;
- the root's identity and the table of mounts, of which inotify says nothing, are checked before each walk too.

Any other directory is stamped anew each time: one outside the workspace, on another file system or beyond the limit on
watches, and every one where there is no inotify. As in `tree`, a directory is an absolute path with a final slash.
"""

import contextlib
import os
import select
from typing import BinaryIO

from cortex.util import file_events
from cortex.util.directory_watch import DirectoryWatch
from cortex.util.files import file_identity, stamp

_MOST_CHANGES = 200  # beyond so many changed directories, starting again is quicker than finding what lies below them


class DirectoryStamps:
    """Call `refresh` before each walk. It is not thread-safe."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._watch = DirectoryWatch(lambda directory, name: True, permissions=True)
        self._mounts: BinaryIO | None = None  # open while inotify is in use
        self._mount_changes = select.poll()
        self._identity: tuple[int, int] | None = None  # of the root, when watching began
        self._most = 0
        self._is_watched: dict[str, bool] = {}  # for each directory that has been tried
        self.remembered: dict[str, object] = {}
        self.version = object()  # replaced whenever a remembered stamp is dropped

    def refresh(self) -> None:
        """Drop the stamps that are out of date. The first call, and the first after `close`, starts the watching."""
        if (identity := file_identity(self._root)) != self._identity:
            self._start(identity)
        elif self._mount_changes.poll(0):
            self._forget(self._root)
        if not (changed := {os.path.join(directory, "") for directory in self._watch.changed()}):
            return
        self.version = object()
        if len(changed) > _MOST_CHANGES:
            self._forget(self._root)
            return
        for directory in changed:
            self.remembered.pop(directory, None)
        # A directory that was made, moved, deleted or given other permissions is reported together with its parent.
        self._forget(*(directory for directory in changed if _parent(directory) in changed))

    def get(self, directory: str) -> object:
        """As `files.stamp`. Take it before listing the directory."""
        if directory in self.remembered:
            return self.remembered[directory]
        is_watched = self._mounts is not None and directory.startswith(self._root) and self._add(directory)
        current = stamp(directory)
        if is_watched:
            self.remembered[directory] = current
        return current

    def close(self) -> None:
        """Give back the descriptors and the watches. The object stays usable."""
        self._watch.close()
        if self._mounts:
            self._mount_changes.unregister(self._mounts)
            self._mounts.close()
        self._mounts = self._identity = None
        self._is_watched, self.remembered = {}, {}
        self.version = object()

    __del__ = close

    def _start(self, identity: tuple[int, int] | None) -> None:
        self.close()
        self._identity, self._most = identity, file_events.small_share_of_watches()
        with contextlib.suppress(OSError):  # as on any system but Linux
            self._mounts = open("/proc/self/mounts", "rb", buffering=0)  # noqa: SIM115
            self._mount_changes.register(self._mounts, select.POLLPRI)
            self._watch.use_inotify(self._root)

    def _add(self, directory: str) -> bool:
        """Watch a directory and those above it. Returns whether it is watched."""
        if directory not in self._is_watched and len(self._is_watched) >= self._most:
            return False
        untried = [directory]
        while untried[-1] != self._root and (parent := _parent(untried[-1])) not in self._is_watched:
            untried.append(parent)
        for path in reversed(untried):
            has_watched_parent = path == self._root or self._is_watched[_parent(path)]
            # One that is watched is added again, since a deleted root may have come back with the same inode.
            is_watched = has_watched_parent and self._is_watched.get(path, True) and self._try_to_watch(path)
            if self._is_watched.get(path) and not is_watched:
                self._forget(path)
            self._is_watched[path] = is_watched
        return self._is_watched[directory]

    def _try_to_watch(self, directory: str) -> bool:
        self._watch.add(path := directory[:-1])
        identity = file_identity(directory)
        if path not in self._watch.polled and identity and self._identity and identity[0] == self._identity[0]:
            return True
        self._watch.remove(path)
        return False

    def _forget(self, *tops: str) -> None:
        """Stop watching these directories, and all below them."""
        if tops:
            self.version = object()
            for directory in [directory for directory in self._is_watched if directory.startswith(tops)]:
                del self._is_watched[directory]
                self.remembered.pop(directory, None)
                self._watch.remove(directory[:-1])


def _parent(directory: str) -> str:
    return directory[: directory.rfind("/", 0, -1) + 1]
