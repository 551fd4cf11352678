"""Decide what each path should hold after an undo. Nothing is written here, and git's directories are not planned here.

That is simple when every old version was saved: each path gets its old version, and a new path is deleted. What has no
copy is moved back or reported (`losses.py`), and a file that may be the only copy of it stays (`only_copies.py`).
"""

from collections.abc import Sequence
from typing import NamedTuple

from cortex.config.zones import inside_any
from cortex.history import losses
from cortex.history.store import HistoryStore
from cortex.history.undo.only_copies import OnlyCopies
from cortex.history.versions import NOTHING, is_cache, is_directory, is_restorable, with_parents
from cortex.store.changes import Change, Version


class Period(NamedTuple):
    """When the turns that are taken back ran."""

    started: float
    ended: float
    last_turn: int


class Plan(NamedTuple):
    """How to take back changes to files. In the lists, a directory's path ends in a slash."""

    wanted: dict[str, Version]  # what each path should hold; `NOTHING` deletes it
    moves: dict[str, str]  # from where something is now, to where it was
    modes: dict[str, int]  # for files that only need their mode back
    lost: list[str]  # cannot be restored
    left: list[str]  # new, but too large to be removed
    spared: list[str]  # may be the only copy of something
    has_lost_data: bool  # something is lost that no tool can rebuild


def plan(
    store: HistoryStore, changes: Sequence[Change], excluded: Sequence[Change], period: Period, *, restores_git: bool
) -> Plan:
    """`excluded` are the other changes of the same turns, which are not to be taken back.

    `restores_git` says that a deleted git directory comes back, so that one under a new name is no only copy.
    """
    versions = store.versions
    found = losses.find(versions, changes, period.started, period.ended)
    without_copy = {change.path for change in (*found.lost, *found.replaceable)}
    wanted = {one.path: one.old for one in changes if is_restorable(one.old) and one.path not in without_copy}
    wanted |= dict.fromkeys(found.in_the_way, NOTHING)
    lost = losses.names([*found.lost, *found.replaceable])
    result = Plan(wanted, found.moves, found.modes, lost, losses.names(found.grown), [], bool(found.lost))
    gone = [*found.lost, *(one for one in excluded if not (is_restorable(one.old) or one.new.mode))]
    stay_deleted = [one for one in (*found.replaceable, *excluded) if one.old.content and not one.new.mode]
    unrestored = [*stay_deleted, *_lost_later(store, period)]
    only_copies = OnlyCopies(store, wanted, gone, unrestored, period.started, period.last_turn)
    budget = store.copy_budget
    heads = (path.removesuffix("/HEAD") for path in wanted if restores_git and path.endswith("/HEAD"))
    renamed_git = [directory for directory in heads if f"{directory}/objects" in wanted]

    for change in changes:
        path = change.path
        if path not in wanted or not change.new.mode or is_cache(path):
            continue
        if not found.moves.keys().isdisjoint(with_parents(path)):
            if not change.old.mode:
                del wanted[path]
        elif losses.is_unlisted(change) and not change.old.mode:
            if not gone and (entries := losses.removable_entries(versions, path, period.ended)) is not None:
                wanted.update(dict.fromkeys(entries, NOTHING))
            else:
                result.left.append(f"{path}/")
        elif not is_directory(change.new) and (status := versions.status(path)):
            if not inside_any(path, renamed_git) and only_copies.may_be(change, status):
                result.spared.append(path)
                del wanted[path]
            elif not (change.old.mode or is_restorable(change.new)) and (budget := budget - status.st_size) < 0:
                result.left.append(path)  # it would have to be copied before it is deleted
                del wanted[path]
    return result


def _lost_later(store: HistoryStore, period: Period) -> list[Change]:
    """What later turns have lost for good. A file that is about to be deleted may be a backup of that."""
    lost = []
    for checkpoint in store.log.with_losses(after=period.last_turn):
        for change in losses.find(store.versions, store.log.changes(checkpoint.turn), checkpoint.started).lost:
            lost += [change] if change.new.mode or not store.versions.status(change.path) else []
    return lost
