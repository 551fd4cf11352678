"""How much disk space a project's history takes, and whether pruning is due.

This is asked after every turn, so it reads counters and not directories. It is apart from
`cortex.history.pruning` so that a hook need not import that.

The copy of the present workspace, `state`, the trace files and the reserve cannot be freed. Their size, the floor,
counts towards `history.max_mb` only up to half of it, so that a large project has a history too.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cortex.config.settings import MIB, History
from cortex.store.database import Database

DAY = 24 * 3600
_MARGIN = 0.98  # leaves room for directories, and for what is written after the check
_BESIDE = ("output", "contents")
_AMPLE = 256 * MIB  # so much room is not used up by what `_counted` leaves out: the log, traces and the fabric
_TRUSTED_SECONDS = 10


class Remembered(NamedTuple):
    """The columns of `workspace` that the last pruning left."""

    floor: int
    tree: int  # the bytes in the files of the snapshot, before they are packed
    spared_turn: int | None  # the newest change, if the limit was exceeded for its sake
    spared: int  # the size that was left then


class _Room(NamedTuple):
    """A history was found to be far below its limit."""

    limit: float
    until: float  # by time.monotonic; then it is measured again
    most: float  # and so it is once `_counted` exceeds this


_rooms: WeakKeyDictionary[Database, _Room] = WeakKeyDictionary()


def allowed(settings: History, floor: float) -> float:
    """The bytes that everything may take together."""
    limit = settings.max_mb * MIB * _MARGIN
    return max(limit, floor + limit / 2)


def size(database: Database, *, exact: bool = False, links: bool = True) -> int:
    """The bytes on the disk. Unless `exact`, a counter stands for the contents and outputs in files of their own."""
    files: int | None = None if exact else database.execute("SELECT files FROM workspace")[0][0]
    if files is None:
        with database.transaction() as connection:  # so that nobody adds to the counter meanwhile
            files = sum(status.st_size for name in _BESIDE for status in statuses(database, name).values())
            connection.execute("UPDATE workspace SET files = ?", (files,))
    linked = sum(link_sizes(database).values()) if links else 0
    return sum(status.st_size for status in statuses(database, "").values()) + database.reserve.size() + files + linked


def unrelated(database: Database) -> int:
    """The part of `size` that is in files other than the history's."""
    own = os.path.basename(database.path)
    others = (status.st_size for name, status in statuses(database, "").items() if not name.startswith(own))
    return sum(others) + database.reserve.size()


def link_sizes(database: Database) -> dict[str, int]:
    """The size of each link to a git object that the repository no longer has. The others take no space."""
    return {name: status.st_size for name, status in statuses(database, "objects").items() if status.st_nlink == 1}


def statuses(database: Database, directory: str) -> dict[str, os.stat_result]:
    """The files in a directory beside the database, by name."""
    found = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(os.path.join(database.directory, directory)) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.is_file():
                    found[entry.name] = entry.stat()
    return found


def newest_change(database: Database) -> int | None:
    """The turn that is never pruned for its size: the last to have changed files."""
    rows = database.execute("SELECT turn FROM checkpoints WHERE listed ORDER BY sequence DESC LIMIT 1")
    return rows[0][0] if rows else None


def is_too_large(database: Database, settings: History, tree: Callable[[], int] | None = None) -> bool:
    """Whether the history is over its limit, even after SQLite's log has been emptied.

    If the workspace may have changed, pass `tree`, which gives the present value of `Remembered.tree`.
    """
    limit = settings.max_mb * MIB
    room = None if tree else _rooms.get(database)
    if room and room.limit == limit and time.monotonic() < room.until and _counted(database) < room.most:
        return False
    _rooms.pop(database, None)
    if (taken := size(database, links=bool(tree))) <= limit * _MARGIN:
        if (spare := limit * _MARGIN - taken - _AMPLE) > 0:
            _rooms[database] = _Room(limit, time.monotonic() + _TRUSTED_SECONDS, _counted(database) + spare)
        return False
    known = Remembered._make(database.execute("SELECT floor, tree, spared_turn, spared FROM workspace")[0])
    floor = known.floor
    if tree and floor > limit / 2:
        floor -= max(known.tree - tree(), 0)  # what has left the workspace is history now
    most = allowed(settings, floor)
    if known.spared and known.spared_turn == newest_change(database):
        most = max(most, known.spared + limit / 10)
    if taken <= most:
        return False
    database.shrink()
    return size(database) > most - limit / 20  # or else the log would soon be emptied after every turn


def _counted(database: Database) -> float:
    """The part of `size` that a turn can grow by much, from counters alone."""
    files: int | None = database.execute("SELECT files FROM workspace")[0][0]
    return math.inf if files is None else files + database.known_size


def may_be_too_old(database: Database, settings: History) -> bool:
    """Whether the wall clock puts the oldest turn beyond the limit, or in the future. `pruning` finds its real age."""
    oldest = database.execute("SELECT started FROM turns ORDER BY id LIMIT 1")
    return bool(oldest) and not 0 <= time.time() - oldest[0][0] <= longest_age(settings)


def longest_age(settings: History) -> float:
    """Age gets up to a day's grace, or a project in daily use would be pruned nonstop."""
    return (settings.keep_days + min(1, settings.keep_days / 10)) * DAY
