"""Find out what a path holds, and save a copy of it. The result is a `Version`: a mode and a content field.

    The path holds                         mode        content
    nothing                                0           empty
    a file or a link                       its own     the digest of the saved copy
    a directory, pipe, socket or device    its own     empty
    something too large or unreadable      its own     numbers from `stat`, padded to be longer than a digest
    a git directory, as a whole            its own     the digest of its snapshot
    what cannot be seen (`UNKNOWN`)        -1          empty

A stat-only version, the fourth kind, shows that the path has changed, but cannot be restored.

A path is relative to the workspace, or else absolute. One that ends in a slash, such as `.git/`, stands for a git
directory with all that is in it; `git_state.py` reads those.
"""

import contextlib
import errno
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cortex.config.zones import Zones, inside, inside_any
from cortex.effects.reading import QuickOpener, open_file, read
from cortex.store.changes import Change, Version
from cortex.store.contents import DIGEST_SIZE, Contents
from cortex.util.files import stat_signature
from cortex.util.paths import open_directory, pinned
from cortex.util.rebuildable import CACHES, is_rebuildable

NOTHING = Version()
UNKNOWN = Version(-1)  # behind a directory that may not be entered
LARGEST = 256 << 20  # bytes; no copy is saved of a larger file
ALWAYS_COPIED = 64 << 10  # bytes; source files are worth saving even when a checkpoint's budget is spent
CLOCK_SLACK = 0.05  # seconds by which a file's time may lag, since the kernel dates files by a coarse clock
_SMALL = 1 << 19  # up to this size a file is read in one call
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
SEARCHABLE = stat.S_IRUSR | stat.S_IXUSR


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


def stat_only_directory(mode: int, inode: int, stamp: int, *, can_rebuild: bool) -> Version:
    """The version of a directory whose entries the snapshot does not list."""
    return Version(mode, b"%d %d%s" % (inode, stamp, b" rebuildable" * can_rebuild) + b" " * DIGEST_SIZE)


def is_marked_rebuildable(version: Version) -> bool:
    return not is_restorable(version) and b" rebuildable" in version.content


def size_of(version: Version) -> int:
    """The size in a stat-only version of a file; 0 if it has none."""
    numbers = version.content.split()
    return int(numbers[3]) if len(numbers) > 3 else 0


def has_same_data(version: Version, status: os.stat_result | None) -> bool:
    """Whether a file is the one of a stat-only version, and has at most been renamed or given another mode."""
    if status is None or is_restorable(version) or not stat.S_ISREG(status.st_mode):
        return False
    (inode, _, *rest), (same_inode, _, *same_rest) = version.content.split(), stat_only(status).content.split()
    return (inode, rest) == (same_inode, same_rest)


def inode_of(version: Version) -> int:
    """The inode number in a stat-only version."""
    return int(version.content.split()[0])


def is_cache(path: str) -> bool:
    """Whether the path is in a tool's cache. Caches are restored too, but are not listed and never block an undo."""
    return not CACHES.isdisjoint(path.split("/"))


def listed_files(changes: Iterable[Change]) -> list[Change]:
    """The changes that a result shows: those to files and links in the workspace, but for caches."""
    return [
        change
        for change in changes
        if any(side.mode and not is_directory(side) for side in (change.old, change.new))
        and not (is_cache(change.path) or change.path.startswith("/"))
    ]


def listed_directories(changes: Iterable[Change]) -> list[Change]:
    """The workspace's directories that were made, deleted or given another mode, but for caches and git's own."""
    return [
        change
        for change in changes
        if change.old.mode != change.new.mode
        and all(is_directory(side) or not side.mode for side in (change.old, change.new))
        and not (is_cache(change.path) or is_repository(change.path) or change.path.startswith("/"))
    ]


def paths_of(changes: Iterable[Change]) -> list[str]:
    """The paths of `listed_files`."""
    return [change.path for change in listed_files(changes)]


def with_parents(*paths: str) -> Iterator[str]:
    """Each path, and the directories above it. With a set, that tells quickly whether a path is below any of many."""
    for path in paths:
        while path not in ("", "/"):
            yield path
            path = os.path.dirname(path)


def is_repository(path: str) -> bool:
    """Whether the path stands for a whole git directory."""
    return path.endswith("/")


def is_hashed(path: str) -> bool:
    """Whether a file in a git directory is named after a hash of its content, and so never changes."""
    return re.search("[0-9a-f]{38}[^/]*$", path) is not None


def outer_repository(zones: Zones) -> str:
    """The path of the workspace's git directory if that lies outside it, and else empty. It has no final slash.

    It is relative where the repository begins above the workspace, since the two are then moved together.
    """
    if not zones.git or inside(git := zones.git[-1], zones.root):
        return ""
    return os.path.relpath(git, zones.root) if inside(zones.root, os.path.dirname(git)) else git


def repository_of(real: str, zones: Zones) -> str:
    """The path of the git directory that holds a real path; empty if none does."""
    if inside(real, zones.root):
        above, found, _ = f"/{zones.short(real)}".partition("/.git/")
        return (above + found)[1:] if found else ""
    return f"{outer_repository(zones)}/" if inside_any(real, zones.git) else ""


@contextlib.contextmanager
def accessible(real: str, status: os.stat_result) -> Iterator[None]:
    """Let the owner read a file, or list and enter a directory, for the length of the block.

    Otherwise a command could hide its changes with `chmod`, from any user but root.
    """
    bits, access = (SEARCHABLE, os.R_OK | os.X_OK) if stat.S_ISDIR(status.st_mode) else (stat.S_IRUSR, os.R_OK)
    if status.st_mode & bits == bits or status.st_uid != os.geteuid() or os.access(real, access):
        yield
        return
    from cortex.effects.writing import set_mode  # slow to import, and seldom needed

    set_mode(real, status.st_mode | bits)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if os.lstat(real).st_mode == status.st_mode | bits:  # else a command has changed it meanwhile
                set_mode(real, status.st_mode)


class VersionStore:
    """Reads the workspace and saves copies. No link in a path is followed.

    `scan_repository` gives the version of a git directory.
    """

    def __init__(
        self, root: str, contents: Contents, scan_repository: Callable[[str], Version], opener: QuickOpener | None
    ) -> None:
        self.root = root
        self._scan_repository, self._opener = scan_repository, opener
        self.contents = contents
        self.unsaved: set[str] = set()  # absolute paths; see `sparing`

    def real(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.root, path))

    def status(self, path: str) -> os.stat_result | None:
        """`lstat`, or None if nothing is there or that cannot be told."""
        try:
            with self._reached(self.real(path)) as status:
                return status
        except OSError:
            return None

    def observe(self, path: str, largest: float = LARGEST) -> ObservedVersion:
        """What the path holds now. A copy is saved, unless it has more than `largest` bytes."""
        now, real = time.time(), self.real(path)
        try:
            with self._reached(real) as status:
                if is_repository(path):
                    return ObservedVersion(self._scan_repository(path) if status else NOTHING, now)
                return ObservedVersion(self.save(real, status, largest) if status else NOTHING, now, status)
        except OSError:
            return ObservedVersion(UNKNOWN, now)

    def save(self, real: str, status: os.stat_result, largest: float) -> Version:
        """Like `observe`, for an absolute path whose `lstat` result the caller has."""
        mode = status.st_mode
        try:
            if stat.S_ISLNK(mode):
                return Version(stat.S_IFLNK, self.contents.add(os.readlink(os.fsencode(real))))
            if not stat.S_ISREG(mode):
                return Version(mode)
            if status.st_size <= largest:
                if mode & stat.S_IRUSR:
                    return Version(mode, self._copy(real, status.st_size))
                with accessible(real, status):
                    return Version(mode, self._copy(real, status.st_size))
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

    def save_git_object(self, real: str, status: os.stat_result, largest: float) -> Version:
        """Like `save`, but a large file that never changes is hard-linked."""
        if status.st_size > _SMALL and stat.S_ISREG(status.st_mode) and is_hashed(real):
            with contextlib.suppress(OSError), open(open_file(real), "rb") as file:
                return Version(status.st_mode, self.contents.add_link(real, file))
        return self.save(real, status, largest)

    def descendants(self, path: str, *, skip_rebuildable: bool = False) -> Iterator[str]:
        """Every path below a directory, parents before their children. A git directory is one path."""
        pending = [path]
        while pending:
            directory = pending.pop()
            for name, is_subdirectory in self._entries(self.real(directory)):
                inner = os.path.join(directory, name)
                if is_subdirectory and name == ".git":
                    inner += "/"
                elif is_subdirectory and skip_rebuildable and is_rebuildable(self.real(inner)):
                    continue
                elif is_subdirectory:
                    pending.append(inner)
                yield inner

    def _entries(self, real: str) -> list[tuple[str, bool]]:
        with contextlib.suppress(OSError), self._reached(real) as status:
            if status and stat.S_ISDIR(status.st_mode):
                with accessible(real, status), os.scandir(real) as entries:
                    return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
        return []

    def _copy(self, real: str, size: int) -> bytes:
        if size <= _SMALL:
            return self.contents.add_copy(read(real, LARGEST, self._opener))
        with open(open_file(real), "rb") as file:
            return self.contents.add_file(file)

    @contextlib.contextmanager
    def _reached(self, real: str) -> Iterator[os.stat_result | None]:
        """Yields `lstat`, or None if nothing is there. In the block, its parents in the workspace can be entered."""
        with contextlib.ExitStack() as stack:
            try:
                status = _lstat(real)
            except PermissionError:
                parent = self.root
                for name in real.removeprefix(f"{self.root}/").split("/") if real.startswith(f"{self.root}/") else ():
                    if (of_parent := _lstat(parent)) and stat.S_ISDIR(of_parent.st_mode):
                        stack.enter_context(accessible(parent, of_parent))
                    parent = f"{parent}/{name}"
                status = _lstat(real)
            yield status


class SmallFiles(contextlib.AbstractContextManager["SmallFiles"]):
    """Saves the usual files of one directory, with four system calls each. A first snapshot has thousands."""

    def __init__(self, real: str, contents: Contents) -> None:
        self._real, self._contents = real, contents
        self._directory = -1

    def save(self, name: str) -> tuple[os.stat_result, Version] | None:
        """None unless it is a regular file of up to `ALWAYS_COPIED` bytes, and all goes well."""
        try:
            if self._directory < 0:
                self._directory = open_directory(self._real)
            descriptor = os.open(name, _READ_FLAGS, dir_fd=self._directory)
            try:
                status = os.fstat(descriptor)
                if status.st_size > ALWAYS_COPIED or not stat.S_ISREG(status.st_mode):
                    return None
                data = os.read(descriptor, status.st_size + 1)
            finally:
                os.close(descriptor)
            if len(data) != status.st_size:
                return None
            return status, Version(status.st_mode, self._contents.add_copy(data))
        except OSError:
            return None

    def __exit__(self, *_: object) -> None:
        if self._directory >= 0:
            os.close(self._directory)


def _lstat(real: str) -> os.stat_result | None:
    try:
        with pinned(real) as (directory, name):
            return os.stat(name, dir_fd=directory, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            return None
        raise
