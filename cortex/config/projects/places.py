"""Tell one directory from another without writing into it, and find one that has moved.

A directory is known by its inode number and its birth time. Neither will do alone: ext4 gives a new directory the
number of one just deleted, and directories made within a few milliseconds have the same birth time. The device number
says little, since it may change with each mount. What a directory contains, `.git` included, is never looked at.
"""

import contextlib
import os
import re
import stat
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Literal

from cortex.config.paths import Place
from cortex.util.birth_time import birth_time
from cortex.util.files import is_fresh
from cortex.util.lazy import psutil

# Others, such as FAT, SMB and the folders that a virtual machine shares, may number inodes anew with each mount.
_STABLE_NUMBERS = {"apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "jfs", "nfs", "nfs4", "tmpfs"}
_STABLE_NUMBERS |= {"xfs", "zfs"}
_NOT_SEARCHED = {".git", "node_modules", ".venv", "venv", "__pycache__", "site-packages"}
_MOST_SEARCHED = 10_000  # directories

Presence = Literal["present", "missing", "out of reach"]


def look(path: str, like: Place | None = None) -> Place | None:
    """Describe the directory at `path`, if there is one. `like` saves looking up the mount, if that is the same."""
    now = time.time_ns()
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISDIR(status.st_mode):
        return None
    if like and (like.path, like.device) == (os.fsencode(path), status.st_dev):
        mount = like.mount, like.mount_born, like.file_system
    else:
        mounts, real = mount_types(), os.path.realpath(path)
        point = next((parent for parent in (real, *_parents(real)) if parent in mounts), "/")
        mount = os.fsencode(point), birth_time(point), mounts.get(point, "")
    changed = 0 if is_fresh(status, now) else status.st_ctime_ns
    born = birth_time(os.path.join(path, ""))
    return Place(os.fsencode(path), status.st_ino, born, changed, status.st_mtime_ns, status.st_dev, *mount)


def is_identical(old: Place, new: Place) -> bool:
    """Whether both are certainly the same directory, at whatever paths."""
    if old.inode != new.inode:
        return False
    if old.born is not None and old.born == new.born:
        return True
    if old.file_system == new.file_system == "overlay" and _is_from_image(old):
        return True  # the first write below a directory of a container's image gives it a new birth time
    if old.file_system == new.file_system == "apfs" and old.device == new.device:
        return True  # it never reuses a number, and setting an early mtime moves the birth time
    return None in (old.born, new.born) and (old.device, old.modified) == (new.device, new.modified)


def is_same(old: Place, new: Place) -> bool:
    """For two sightings at one path: whether nothing shows that the directory has been replaced."""
    if is_identical(old, new):
        return True
    same_birth = None in (old.born, new.born) or old.born == new.born
    if {old.file_system, new.file_system} <= _STABLE_NUMBERS:
        return same_birth and old.inode == new.inode
    if (old.file_system, old.device, old.mount_born) == ("overlay", new.device, new.mount_born):
        return same_birth and (old.inode == new.inode or _is_from_image(old))
    return same_birth or (old.file_system != new.file_system and old.modified == new.modified)


def was_carried(old: Place, new: Place) -> bool:
    """Whether `new` looks like what `mv` makes of `old` on another file system: a copy with the same exact mtime."""
    is_exact = old.modified % 1_000_000_000 != 0
    is_copy = new.born is None or new.born > new.modified / 1e9 + 0.001
    return old.modified == new.modified and is_exact and is_copy and old.device != new.device


def presence(place: Place) -> Presence:
    """Whether the directory is still at its path. It is out of reach if its disk is not there, or access is denied."""
    path, point = os.fsdecode(place.path), os.fsdecode(place.mount)
    if (now := look(path)) and is_same(place, now):
        return "present"
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        return "out of reach"
    if mount_types().get(point, "") != place.file_system:
        return "out of reach"
    is_same_disk = place.file_system == "tmpfs" or birth_time(point) == place.mount_born  # a restart empties a tmpfs
    return "missing" if is_same_disk else "out of reach"


def search(wanted: Iterable[Place]) -> dict[Place, Place]:
    """Look for directories that have left their paths, nearest first. Returns the new place of each that is found."""
    by_inode: dict[int, list[Place]] = {}
    for place in (wanted := list(wanted)):
        by_inode.setdefault(place.inode, []).append(place)
    found: dict[Place, Place] = {}
    for path, inode in _candidates([os.fsdecode(place.path) for place in wanted]):
        if inode in by_inode and (now := look(path)):
            # Without birth times a reused number is taken for the project, so that its data is rather kept.
            found |= {old: now for old in by_inode[inode] if is_identical(old, now) or None in (old.born, now.born)}
            if len(found) == len(set(wanted)):
                break
    return found


def _candidates(paths: list[str]) -> Iterator[tuple[str, int]]:
    """Directories with their inode numbers: where `paths` would be if a parent was renamed, then all that are near."""
    listings: dict[str, list[tuple[str, int]]] = {}

    def listing(directory: str) -> list[tuple[str, int]]:
        if directory not in listings:
            listings[directory] = list(_subdirectories(directory))
        return listings[directory]

    for path in paths:
        yield from listing(os.path.dirname(path))
    for path in paths:
        for renamed in _parents(path)[:-1]:
            for sibling, _ in islice(listing(os.path.dirname(renamed)), 2000):
                with contextlib.suppress(OSError):
                    yield (guess := sibling + path[len(renamed) :]), os.lstat(guess).st_ino
    queue = deque(dict.fromkeys(map(os.path.dirname, paths)))
    seen, mounts = set(queue), mount_types()
    for _ in range(_MOST_SEARCHED):
        if not queue:
            return
        yield from (below := listing(directory := queue.popleft()))
        near = [path for path, _ in below if os.path.basename(path) not in _NOT_SEARCHED and path not in mounts]
        near += [] if directory in mounts else [os.path.dirname(directory)]
        queue += [path for path in near if path not in seen]
        seen.update(near)


def _subdirectories(directory: str) -> Iterator[tuple[str, int]]:
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        yield from ((entry.path, entry.inode()) for entry in entries if entry.is_dir(follow_symlinks=False))


def _is_from_image(place: Place) -> bool:
    return place.born is not None and place.mount_born is not None and place.born < place.mount_born


def _parents(path: str) -> list[str]:
    """The nearest first, and `/` last."""
    parent = os.path.dirname(path)
    return [] if parent == path else [parent, *_parents(parent)]


def mount_types() -> Mapping[str, str]:
    """The type of the file system at each mount point."""
    if sys.platform != "linux":  # psutil is too slow to import where the table can be read directly
        return {disk.mountpoint: disk.fstype for disk in psutil.disk_partitions(all=True)}
    try:
        with open("/proc/self/mounts", "rb", buffering=0) as table:
            return _parsed_mounts(table.read())
    except OSError:
        return {}


@lru_cache(1)
def _parsed_mounts(table: bytes) -> Mapping[str, str]:
    rows = (line.split(b" ") for line in table.split(b"\n")[:-1])
    return {os.fsdecode(_unescaped(point)): os.fsdecode(kind) for _, point, kind, *_ in rows}


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field) if b"\\" in field else field
