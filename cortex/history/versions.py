"""Look at what a path holds, and keep a copy."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from cortex.effects.reading import open_file, read
from cortex.store.changes import Version
from cortex.store.contents import DIGEST_SIZE, Contents
from cortex.util.files import essence
from cortex.util.paths import pinned

NOTHING = Version()
UNKNOWN = Version(-1)  # behind a directory that may not be entered
LARGEST = 256 << 20
_SMALL = 1 << 19
CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))


class ObservedVersion(NamedTuple):
    version: Version
    at: float
    status: os.stat_result | None = None


def is_directory(version: Version) -> bool:
    return version.mode > 0 and stat.S_ISDIR(version.mode)


def is_kept(version: Version) -> bool:
    return version != UNKNOWN and len(version.content) in (0, DIGEST_SIZE)


def unkept(status: os.stat_result) -> Version:
    """For a file that is too large or cannot be read: enough to tell that it has changed."""
    return Version(status.st_mode, b"%d %d %d %d" % essence(status) + b" " * DIGEST_SIZE)


def unkept_directory(mode: int, inode: int, stamp: int) -> Version:
    return Version(mode, b"%d %d" % (inode, stamp) + b" " * DIGEST_SIZE)


def inode_of(version: Version) -> int:
    """Of one that is not kept."""
    return int(version.content.split()[0])


def is_cache(path: str) -> bool:
    """Tools remake these at will. They are put back too, but not listed, and never stand in the way of an undo."""
    return not CACHES.isdisjoint(path.split("/"))


class VersionStore:
    """Paths are relative to the workspace. No link on the way is followed."""

    def __init__(self, root: str, contents: Contents) -> None:
        self.root = root
        self.contents = contents

    def status(self, path: str) -> os.stat_result | None:
        try:
            with pinned(os.path.join(self.root, path)) as (directory, name):
                return os.stat(name, dir_fd=directory, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                return None
            raise

    def sight(self, path: str, largest: float = LARGEST) -> ObservedVersion:
        now = time.time()
        try:
            status = self.status(path)
        except OSError:
            return ObservedVersion(UNKNOWN, now)
        return ObservedVersion(
            self.keep(os.path.join(self.root, path), status, largest) if status else NOTHING, now, status
        )

    def keep(self, real: str, status: os.stat_result, largest: float) -> Version:
        mode = status.st_mode
        try:
            if stat.S_ISLNK(mode):
                return Version(stat.S_IFLNK, self.contents.add(os.readlink(os.fsencode(real))))
            if not stat.S_ISREG(mode):
                return Version(mode)
            if status.st_size <= min(largest, _SMALL):
                return Version(mode, self.contents.add(read(real, LARGEST)))
            if status.st_size <= largest:
                with open(open_file(real), "rb") as file:
                    return Version(mode, self.contents.add_file(file))
        except FileNotFoundError:
            return NOTHING
        except OSError:
            pass
        return unkept(status)

    def below(self, path: str) -> Iterator[str]:
        """All that a directory holds, parents first."""
        pending = [path]
        while pending:
            directory = pending.pop()
            with contextlib.suppress(OSError), os.scandir(os.path.join(self.root, directory)) as entries:
                for entry in entries:
                    yield (inner := os.path.join(directory, entry.name))
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(inner)
