"""Find the changes that an undo cannot take back, because no copy was saved of what a path held.

A turn's result names them, and the plan of an undo works around them. It is not a loss if the data is still there:

    Before the turn            After it                                     It is
    no copy                    the same file, at most with another mode     not lost; the mode is restored
    no copy                    gone, and another path has its inode         not lost; it is moved back
    no copy, and rebuildable   anything else                                lost, but a tool can make it again
    no copy                    anything else                                lost
    a socket or a device       anything else                                lost, but it held no data
    a listed directory         too large to be listed                       restored, but its new entries stay
    nothing                    a directory too large to be listed           removed if it is within the limits below
"""

import math
import os
import stat
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from cortex.config.zones import inside_any
from cortex.history.versions import (
    VersionStore,
    has_same_data,
    inode_of,
    is_cache,
    is_directory,
    is_marked_rebuildable,
    is_repository,
    is_restorable,
)
from cortex.store.changes import Change
from cortex.util.files import stat_signature
from cortex.util.rebuildable import has_rebuildable_name
from cortex_prompts import abbreviate_list, render

if TYPE_CHECKING:
    from cortex.history.git_state import GitChange

# The limits for deleting a new large directory, which is copied first so that the undo can be undone.
_MAX_REMOVED_ENTRIES = 5000
_MAX_REMOVED_BYTES = 64 << 20


class Losses(NamedTuple):
    """The changes without a copy, sorted by the table above."""

    moves: dict[str, str]  # from where something is now, to where it was
    in_the_way: list[str]  # new paths where a directory is to be moved back to
    modes: dict[str, int]  # the modes to restore
    lost: list[Change]
    replaceable: list[Change]  # lost too, but rebuildable or without data
    grown: list[Change]  # directories whose new entries are not known


def find(versions: VersionStore, changes: Sequence[Change], started: float, ended: float = math.inf) -> Losses:
    """The changes were made between `started` and `ended`."""
    losses = Losses({}, [], {}, [], [], [])
    changes = [change for change in changes if not is_cache(change.path)]
    unsaved = [change for change in changes if not is_restorable(change.old)]
    present = (change.path for change in changes if change.new.mode and unsaved)
    statuses = {path: status for path in present if (status := versions.status(path))}
    by_inode: dict[tuple[int, int], list[str]] = {}  # hard links share one
    for path, status in statuses.items():
        by_inode.setdefault((status.st_ino, stat.S_IFMT(status.st_mode)), []).append(path)

    def moved_to(change: Change) -> str:
        paths = by_inode.get((inode_of(change.old), stat.S_IFMT(change.old.mode)), [])
        path = next((path for path in paths if path != change.path and path not in losses.moves), "")
        if not is_directory(change.old):
            return path if not change.new.mode and has_same_data(change.old, statuses.get(path)) else ""
        if not (path and _is_older(versions, path, started)):  # a deleted directory's inode is soon reused
            return ""
        if change.new.mode:
            if (entries := removable_entries(versions, change.path, ended)) is None:
                return ""
            losses.in_the_way.extend([change.path, *entries])
        return path

    for change in unsaved:
        if has_same_data(change.old, statuses.get(change.path)):
            losses.modes[change.path] = change.old.mode
        elif path := moved_to(change):
            losses.moves[path] = change.path
        elif is_marked_rebuildable(change.old) or has_rebuildable_name(change.path):
            losses.replaceable.append(change)
        else:
            losses.lost.append(change)
    for change in changes:
        if stat.S_IFMT(change.old.mode) in (stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK):
            losses.replaceable.append(change)
        elif is_unlisted(change) and is_directory(change.old) and is_restorable(change.old):
            losses.grown.append(change)
    return losses


def notes(
    versions: VersionStore,
    changes: Sequence[Change],
    repositories: Mapping[str, "GitChange"],
    turn: int,
    started: float,
) -> list[str]:
    """Sentences for a turn's result, which name all that it changed and an undo cannot restore."""
    found = find(versions, changes, started)
    left = [
        change
        for change in changes
        if is_unlisted(change)
        and not (change.old.mode or is_cache(change.path) or inside_any(change.path, found.moves))
        and (found.lost or removable_entries(versions, change.path, math.inf) is None)
    ]
    named = {
        "history.git_damaged": _damaged_repositories(changes, repositories),
        "history.loss": [
            *names(found.lost),
            *(path + name for path, git in repositories.items() for name in git.unsaved),
        ],
        "history.loss_replaceable": names([*found.replaceable, *found.grown, *left]),
    }
    return [render(section, paths=abbreviate_list(paths), turn=turn) for section, paths in named.items() if paths]


def _damaged_repositories(changes: Sequence[Change], repositories: Mapping[str, "GitChange"]) -> list[str]:
    """The repositories that lost history. One whose objects are all in a new repository was only moved."""
    gone = {change.path.rstrip("/") for change in changes if not change.new.mode}
    new = [repositories[change.path] for change in changes if change.path in repositories and not change.old.mode]
    return [
        path
        for path, git in repositories.items()
        if git.is_damaged
        and not (os.path.dirname(path[:-1]) in gone and any(git.objects <= other.objects for other in new))
    ]


def signature(status: os.stat_result | None) -> str:
    """Text that differs once a path has changed. A hook stores it for the hook after the command."""
    return repr(status and stat_signature(status))


def outside_notes(versions: VersionStore, before: Mapping[str, str]) -> list[str]:
    """A sentence that names the paths outside the workspace which no longer have these signatures; or none."""
    paths = sorted(path for path, seen in before.items() if signature(versions.status(path)) != seen)
    return [render("history.loss_outside", paths=abbreviate_list(paths))] if paths else []


def is_unlisted(change: Change) -> bool:
    """Whether the turn left a directory there whose entries are not known."""
    return is_directory(change.new) and not is_restorable(change.new) and not is_repository(change.path)


def removable_entries(versions: VersionStore, directory: str, since: float) -> list[str] | None:
    """Every path below a new large directory; or None if it is over the limits, or was changed after `since`."""
    inner = list(islice(versions.descendants(directory), _MAX_REMOVED_ENTRIES + 1))
    if len(inner) > _MAX_REMOVED_ENTRIES or any(map(is_repository, inner)):
        return None
    statuses = [status for path in (directory, *inner) if (status := versions.status(path))]
    is_small = sum(status.st_size for status in statuses) <= _MAX_REMOVED_BYTES
    return inner if is_small and all(status.st_ctime <= since for status in statuses) else None


def names(changes: Sequence[Change]) -> list[str]:
    """The paths for a message, in which a directory's ends in a slash."""
    return [one.path.rstrip("/") + "/" * (is_directory(one.old) or is_directory(one.new)) for one in changes]


def _is_older(versions: VersionStore, path: str, moment: float) -> bool:
    """Whether the path, or one of the first entries below it, was last modified before that time."""
    inner = map(versions.status, [path, *islice(versions.descendants(path), 50)])
    return any(status and status.st_mtime < moment for status in inner)
