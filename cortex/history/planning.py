"""Decide what taking changes back comes to where no copy was kept, so that the only copy is never deleted."""

import os
import stat
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from cortex.history.versions import NOTHING, Keeper, inode_of, is_cache, is_folder, is_kept
from cortex.store.changes import Change, Version

_MOST_REMOVED = 5000  # entries, and
_MOST_REMOVED_BYTES = 64 << 20  # bytes of a new large folder, which are copied before they are deleted


class Plan(NamedTuple):
    wanted: dict[str, Version]
    moves: dict[str, str]  # from where something is now, back to where it was
    lost: list[str]  # cannot be restored
    spared: list[str]  # new, and left, since they may be what became of the lost


def plan(keeper: Keeper, changes: Sequence[Change], started: float, ended: float) -> Plan:
    wanted = {change.path: change.old for change in changes if is_kept(change.old)}
    new = {change.path: change.new for change in changes if not change.old.mode}
    lost = [change for change in changes if not is_kept(change.old) and not is_cache(change.path)]
    statuses = {path: status for path in (new if lost else ()) if (status := _status(keeper, path))}
    places = {(status.st_ino, stat.S_IFMT(status.st_mode)): path for path, status in statuses.items()}
    found = Plan(wanted, {}, [], [])
    for change in lost:
        place = places.get((inode_of(change.old), stat.S_IFMT(change.old.mode)))
        # A deleted file's number is soon given to a new one, which is then younger than the turn.
        if place and not change.new.mode and _is_older(keeper, place, started):
            found.moves[place] = change.path
        else:
            found.lost.append(change.path + "/" * is_folder(change.old))
    olds, stems = {change.old.content for change in changes}, tuple(found.lost)
    for path, version in new.items():
        if any(path == place or path.startswith(f"{place}/") for place in found.moves):
            del wanted[path]
        elif is_folder(version) and not is_kept(version):
            if not found.lost and (inner := _untouched(keeper, path, ended)) is not None:
                wanted.update(dict.fromkeys(inner, NOTHING))
            elif not is_cache(path):
                found.lost.append(f"{path}/")
        elif stems and path in statuses and not is_folder(version) and version.content not in olds:
            is_moved = statuses[path].st_mtime < started - 0.05  # a move keeps the time
            if is_moved or path.startswith(stems):
                found.spared.append(path)
                del wanted[path]
    found.lost.extend(f"{one.path}/" for one in changes if is_folder(one.old) and is_kept(one.old) and _grew(one))
    return found


def _grew(change: Change) -> bool:
    """Into a large folder, in which new files stay."""
    return is_folder(change.new) and not is_kept(change.new) and change.new.mode == change.old.mode


def _status(keeper: Keeper, path: str) -> os.stat_result | None:
    try:
        return keeper.status(path)
    except OSError:
        return None


def _is_older(keeper: Keeper, path: str, moment: float) -> bool:
    inner = (_status(keeper, name) for name in [path, *islice(keeper.below(path), 50)])
    return any(status and status.st_mtime < moment for status in inner)


def _untouched(keeper: Keeper, folder: str, since: float) -> list[str] | None:
    """All that a folder holds, if that is not too much and nobody has changed it since."""
    inner = list(islice(keeper.below(folder), _MOST_REMOVED + 1))
    if len(inner) > _MOST_REMOVED:
        return None
    statuses = [status for path in (folder, *inner) if (status := _status(keeper, path))]
    is_small = sum(status.st_size for status in statuses) <= _MOST_REMOVED_BYTES
    return inner if is_small and all(status.st_ctime <= since for status in statuses) else None
