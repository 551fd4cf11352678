"""How much of a directory a snapshot holds.

Ignored directories can be of any size, and a snapshot visits them twice in each turn. So the larger one is, the less is
kept of it. `targets.py` makes up for that where a command names the paths that it will change.
"""

import os
from enum import IntEnum

from cortex.util.rebuildable import entry_sizes, is_rebuildable

MAX_IGNORED_FILE = 8 << 20  # bytes; no copy is saved of a larger ignored file
MAX_REBUILDABLE_ENTRIES = 500
_MAX_REBUILDABLE_BYTES = 32 << 20
_MAX_COPIED_ENTRIES = 5000
_MAX_COPIED_BYTES = 64 << 20
_MAX_WATCHED_ENTRIES = 20_000
# Putting back some of the files of a running database server would corrupt it.
_DATABASE_MARKERS = ("PG_VERSION", "ibdata1", "WiredTiger")


class Coverage(IntEnum):
    """The values are stored in snapshots."""

    ORDINARY = 0  # not ignored: every file is copied
    COPIED = 1  # ignored and small: the same, but for large files
    WATCHED = 2  # every change to a file is seen, but no copy is saved
    DIRECTORIES = 3  # only the directories are seen, which shows that an entry was added, removed or renamed
    REBUILDABLE = 4  # only the directory itself is seen
    GIT = 5  # a git directory: every file is copied, or hard-linked if it is a large object


def of_ignored(top: str) -> Coverage:
    """The coverage of an ignored directory. It stops counting at the first limit that decides."""
    if any(os.path.lexists(f"{top}/{name}") for name in _DATABASE_MARKERS):
        return Coverage.DIRECTORIES
    can_rebuild, count, size = is_rebuildable(top), 0, 0
    for count, bytes_ in enumerate(entry_sizes(top, skip_git=not can_rebuild), 1):
        size += bytes_ if bytes_ <= MAX_IGNORED_FILE else 0
        if can_rebuild and (count > MAX_REBUILDABLE_ENTRIES or size > _MAX_REBUILDABLE_BYTES):
            return Coverage.REBUILDABLE
        if count > _MAX_WATCHED_ENTRIES:
            return Coverage.DIRECTORIES
    return Coverage.COPIED if count <= _MAX_COPIED_ENTRIES and size <= _MAX_COPIED_BYTES else Coverage.WATCHED
