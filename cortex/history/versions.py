"""Find out what a path holds, and save a copy of it. The result is a `Version`: a mode and a content field.

    The path holds                         mode        content
    nothing                                0           empty
    a file or a link                       its own     the digest of the saved copy
    a directory, pipe, socket or device    its own     empty
    something too large or unreadable      its own     numbers from `stat`, padded to be longer than a digest
    what cannot be seen (`UNKNOWN`)        -1          empty

A stat-only version, the fourth kind, shows that the path has changed, but cannot be restored.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from cortex.effects.reading import QuickOpener, open_file, read
from cortex.store.changes import Version
from cortex.store.contents import DIGEST_SIZE, Contents
from cortex.util.files import stat_signature
from cortex.util.paths import pinned

NOTHING = Version()
UNKNOWN = Version(-1)  # behind a directory that may not be entered
LARGEST = 256 << 20  # bytes; no copy is saved of a larger file
ALWAYS_COPIED = 64 << 10  # bytes; source files are worth saving even when a checkpoint's budget is spent
CLOCK_SLACK = 0.05  # seconds by which a file's time may lag, since the kernel dates files by a coarse clock
_SMALL = 1 << 19  # up to this size a file is read in one call
CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))


class ObservedVersion(NamedTuple):
    """A version, with the time at which it was seen and the `lstat` result, if there was one."""

    version: Version
    at: float
    status: os.stat_result | None = None


def is_directory(version: Version) -> bool:
    return version.mode > 0 and stat.S_ISDIR(version.mode)


def is_restorable(version: Version) -> bool:
    """Whether enough is saved to bring this version back. That includes `NOTHING`, by deleting."""
    return version != UNKNOWN and len(version.content) in (0, DIGEST_SIZE)


def stat_only(status: os.stat_result) -> Version:
    """The version of a file that is too large to copy, or cannot be read."""
    return Version(status.st_mode, b"%d %d %d %d" % stat_signature(status) + b" " * DIGEST_SIZE)


def stat_only_directory(mode: int, inode: int, stamp: int) -> Version:
    """The version of a directory whose entries the snapshot does not list."""
    return Version(mode, b"%d %d" % (inode, stamp) + b" " * DIGEST_SIZE)


def inode_of(version: Version) -> int:
    """The inode number in a stat-only version."""
    return int(version.content.split()[0])


def is_cache(path: str) -> bool:
    """Whether the path is in a tool's cache. Caches are restored too, but are not listed and never block an undo."""
    return not CACHES.isdisjoint(path.split("/"))


class VersionStore:
    """Reads the workspace and saves copies. A `path` is relative to the workspace, and no link in it is followed."""

    def __init__(self, root: str, contents: Contents, opener: QuickOpener | None = None) -> None:
        self.root = root
        self._opener = opener
        self.contents = contents
        self.unsaved: set[str] = set()  # absolute paths; see `sparing`

    def status(self, path: str) -> os.stat_result | None:
        """`lstat`, or None if nothing is there. Raises OSError if that cannot be told."""
        try:
            with pinned(os.path.join(self.root, path)) as (directory, name):
                return os.stat(name, dir_fd=directory, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                return None
            raise

    def observe(self, path: str, largest: float = LARGEST) -> ObservedVersion:
        """What the path holds now. A copy is saved, unless it has more than `largest` bytes."""
        now = time.time()
        try:
            status = self.status(path)
        except OSError:
            return ObservedVersion(UNKNOWN, now)
        version = self.save(os.path.join(self.root, path), status, largest) if status else NOTHING
        return ObservedVersion(version, now, status)

    def save(self, real: str, status: os.stat_result, largest: float) -> Version:
        """Like `observe`, for an absolute path whose `lstat` result the caller has."""
        mode = status.st_mode
        try:
            if stat.S_ISLNK(mode):
                return Version(stat.S_IFLNK, self.contents.add(os.readlink(os.fsencode(real))))
            if not stat.S_ISREG(mode):
                return Version(mode)
            if status.st_size <= min(largest, _SMALL):
                return Version(mode, self.contents.add_copy(read(real, LARGEST, self._opener)))
            if status.st_size <= largest:
                with open(open_file(real), "rb") as file:
                    return Version(mode, self.contents.add_file(file))
        except FileNotFoundError:
            return NOTHING
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self.unsaved.add(real)
        return stat_only(status)

    @contextlib.contextmanager
    def sparing(self) -> Iterator[None]:
        """In the block, a file for whose copy the disk has no room gets a stat-only version, and joins `unsaved`."""
        was, self.contents.is_sparing = self.contents.is_sparing, True
        try:
            yield
        finally:
            self.contents.is_sparing = was
            if not was:
                self.unsaved = set()

    def descendants(self, path: str) -> Iterator[str]:
        """Every path below a directory, parents before their children."""
        pending = [path]
        while pending:
            directory = pending.pop()
            with contextlib.suppress(OSError), os.scandir(os.path.join(self.root, directory)) as entries:
                for entry in entries:
                    yield (inner := os.path.join(directory, entry.name))
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(inner)
