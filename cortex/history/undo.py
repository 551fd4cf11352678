"""Take a turn's changes back: afterwards (an undo), or while it runs or ends (a rollback).

Either is a turn of its own, which saves all that it overwrites, and so can be undone too. It has three steps: `_plan`
decides what each path should hold, a `Tracker` saves what the paths hold now, and `_restore` writes.

Planning is simple when every old version was saved: each path gets its old version, and a new path is deleted. But no
copy exists of a large ignored file or directory, or of a nested `.git`. If the turn moved or compressed one of those, a
new path may be the only copy of its data, and deleting that would lose it for good. So the plan follows these cases:

    Before the turn   After it                                           The plan
    a saved version   anything                                           restore it
    no copy           gone, but a new path has its inode and is older    move it back
    no copy           anything else                                      report it as lost
    a directory       grown too large to be listed                       restore its old entries, and report it
    nothing           a directory too large to be listed                 delete it if that is safe (1), else report it
    nothing           a file that may hold lost data (2)                 keep it, and say so
    nothing           anything else                                      delete it

(1) Nothing is lost, the directory is within the limits below, and nobody has changed it since the turn.
(2) Something is lost, and the file is no copy of a saved version. It is either older than the turn, as after
    `mv big/7 seven`, or named like the lost path, as after `gzip x.db`.

Before it plans, an undo refuses if it would overwrite a change made since the turn, unless it is forced. Caches do not
count. A rollback does not refuse: it leaves the paths that another session changed too, and says so.
"""

import contextlib
import errno
import math
import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from cortex.effects import writing
from cortex.history import job_turns
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker, paths_of
from cortex.history.versions import (
    CLOCK_SLACK,
    NOTHING,
    UNKNOWN,
    VersionStore,
    inode_of,
    is_cache,
    is_directory,
    is_restorable,
    stat_only,
)
from cortex.result import Undone
from cortex.store.changes import Change, Version
from cortex.store.database import StoreError
from cortex.store.journal import TurnEnd
from cortex.types import CortexError
from cortex.util import log
from cortex.util.locks import FileLock
from cortex.util.paths import failure
from cortex_prompts import abbreviate_list, render

# The limits for deleting a new large directory, which is copied first so that the undo can be undone.
_MAX_REMOVED_ENTRIES = 5000
_MAX_REMOVED_BYTES = 64 << 20
_OWNER = stat.S_IRWXU


class RefusedError(CortexError):
    """There is nothing to undo, or an undo would overwrite later work."""


class RolledBack(NamedTuple):
    """The result of a rollback."""

    paths: list[str]  # the files that were restored
    notes: list[str]  # for the model


class _Reversal(NamedTuple):
    turn: int  # of the undo or rollback itself
    paths: list[str]  # the files that it changed
    remarks: list[str]  # about what it could not restore
    ok: bool  # no write failed


class _Plan(NamedTuple):
    wanted: dict[str, Version]  # what each path should hold; `NOTHING` deletes it
    moves: dict[str, str]  # from where something is now, to where it was
    lost: list[str]  # paths that cannot be restored; a directory's ends in a slash
    spared: list[str]  # new files that are kept, since they may hold the data of the lost


def undo(store: HistoryStore, turn: int | None, session: str | None, force: bool) -> Undone:
    """Take back a finished turn. See `History.undo`."""
    with FileLock(store.database.directory, "undo").held(), store.in_use():
        turn = _chosen(store, turn, session)
        changes = store.log.changes(turn)
        changed = [] if force else [change for change in changes if _has_changed_since(store, change)]
        if conflicts := sorted({change.path for change in changed} - job_turns.written_meanwhile(store, changed)):
            raise RefusedError(render("history.changed_since", turn=turn, paths=abbreviate_list(conflicts)))
        done = _reverse(store, turn, changes, session or "", "Undo")
    return Undone(done.ok, done.turn, turn, done.paths, store.journal.turn(done.turn).text)


def roll_back(tracker: Tracker, changes: Sequence[Change], is_whole: bool) -> RolledBack:
    """Take back changes of the tracker's turn, except those that another session shares.

    With `is_whole`, these are all the changes of a turn whose checkpoint has ended. Otherwise they are those of a
    transaction, and the turn goes on.
    """
    store, ours = tracker.store, [change for change in changes if not change.shared]
    shared = paths_of(change for change in changes if change.shared)
    notes = [render("history.shared", paths=abbreviate_list(shared))] if shared else []
    checkpoint = store.log.checkpoint(tracker.turn)
    limits = checkpoint.limits if checkpoint and is_whole else []
    if not ours:
        return RolledBack([], [*notes, *limits])
    done = _reverse(store, tracker.turn, ours, "", "Rollback", None if is_whole else tracker)
    if is_whole and done.paths:
        notes.insert(0, render("history.rolled_back", paths=abbreviate_list(done.paths), turn=done.turn))
    return RolledBack(done.paths, [*notes, *done.remarks, *limits])


def _reverse(
    store: HistoryStore, turn: int, changes: Sequence[Change], session: str, title: str, running: Tracker | None = None
) -> _Reversal:
    """Plan, save and restore, as a new turn in the journal.

    `running` is the tracker of `turn` if that goes on. It is told of these writes too, since they change its result.
    """
    started, checkpoint = time.perf_counter(), store.log.checkpoint(turn)
    assert checkpoint
    plan = _plan(store.versions, changes, checkpoint.started, checkpoint.ended or time.time())
    moved = [
        (path, target + path.removeprefix(source))
        for source, target in plan.moves.items()
        for path in (source, *store.versions.descendants(source))
    ]
    touched = [*plan.wanted, *(source for source, _ in moved), *(target for _, target in moved)]
    number = store.journal.begin(session or store.journal.turn(turn).session, f"# {title} of turn {turn}")
    log.debug("turn %s takes back turn %s; paths: %s", number, turn, len(touched))
    with Tracker(store, number, reverses=turn) as tracker:
        try:
            if running:
                running.announce(touched)
            present = {path: seen.version for path, seen in tracker.announce(touched, math.inf).items()}
        except (OSError, CortexError) as error:
            store.journal.finish(number, TurnEnd("error", time.perf_counter() - started, str(error)))
            raise
        wanted = {path: version for path, version in plan.wanted.items() if present[path] not in (version, UNKNOWN)}
        failed = _restore(store.versions, wanted, present, plan.moves)
        paths = paths_of(tracker.finish().changes)
    if running:
        store.log.mark_nested(number)
    elif not failed:
        store.log.mark_fully_reversed(number)
    named = {
        "history.failed": [f"{path} ({why})" for path, why in failed.items()],
        "history.not_kept": plan.lost,
        "history.spared": plan.spared,
        "history.unreadable": [path for path in wanted if not is_restorable(present[path])],
    }
    remarks = [render(section, paths=abbreviate_list(found)) for section, found in named.items() if found]
    headline = render(
        "history.undone" if paths else "history.undone_nothing", undone=turn, paths=abbreviate_list(paths), turn=number
    )
    text = "\n".join([headline, *remarks, *checkpoint.limits, *job_turns.remarks(store, [turn])])
    store.journal.finish(number, TurnEnd("error" if failed else "ok", time.perf_counter() - started, text, paths))
    return _Reversal(number, paths, remarks, not failed)


def _chosen(store: HistoryStore, turn: int | None, session: str | None) -> int:
    """The turn to undo. Raises RefusedError if there is none, or it cannot be undone."""
    if turn is None:
        if (turn := max(job_turns.default_turns(store, session), default=None)) is None:
            raise RefusedError(render("history.nothing_here" if session else "history.nothing"))
        return turn
    if store.journal.turn(turn).status == "running":
        raise RefusedError(render("history.running", turn=turn))
    if undo := store.log.undone_by(turn):
        raise RefusedError(render("history.undone_already", turn=turn, undo=undo))
    if store.log.checkpoint(turn) is None:
        raise RefusedError(render("history.unchanged", turn=turn))
    return turn


def _has_changed_since(store: HistoryStore, change: Change) -> bool:
    """Whether restoring this path would overwrite somebody else's work."""
    if is_cache(change.path) or not is_restorable(change.old):
        return False
    now = store.versions.observe(change.path)
    if now.version == change.old:
        return False
    if is_directory(now.version) and is_directory(change.new) and not (change.old.mode and is_restorable(change.new)):
        return False  # a new or large directory; `_plan` and `_restore` leave what others have put into it
    is_as_left = now.version == change.new or (
        now.status is not None and stat.S_ISREG(now.status.st_mode) and stat_only(now.status) == change.new
    )
    return change.shared or not is_as_left


def _plan(versions: VersionStore, changes: Sequence[Change], started: float, ended: float) -> _Plan:
    """Apply the table above to the changes of a turn that ran from `started` to `ended`. It writes nothing."""
    wanted = {change.path: change.old for change in changes if is_restorable(change.old)}
    new = {change.path: change.new for change in changes if not change.old.mode}
    unsaved = [change for change in changes if not is_restorable(change.old) and not is_cache(change.path)]
    statuses = {path: status for path in (new if unsaved else ()) if (status := _status(versions, path))}
    by_inode = {(status.st_ino, stat.S_IFMT(status.st_mode)): path for path, status in statuses.items()}
    plan = _Plan(wanted, {}, [], [])

    for change in unsaved:
        moved_to = by_inode.get((inode_of(change.old), stat.S_IFMT(change.old.mode)))
        # The inode of a deleted file is soon reused, but by a file that is younger than the turn.
        if moved_to and not change.new.mode and _is_older(versions, moved_to, started):
            plan.moves[moved_to] = change.path
        else:
            plan.lost.append(f"{change.path}/" if is_directory(change.old) else change.path)

    old_contents, lost_prefixes = {change.old.content for change in changes}, tuple(plan.lost)
    for path, version in new.items():
        if any(path == moved_to or path.startswith(f"{moved_to}/") for moved_to in plan.moves):
            del wanted[path]
        elif is_directory(version) and not is_restorable(version):
            if not plan.lost and (entries := _removable_entries(versions, path, ended)) is not None:
                wanted.update(dict.fromkeys(entries, NOTHING))
            elif not is_cache(path):
                plan.lost.append(f"{path}/")
        elif lost_prefixes and path in statuses and not is_directory(version) and version.content not in old_contents:
            is_moved = statuses[path].st_mtime < started - CLOCK_SLACK  # a move keeps the modification time
            if is_moved or path.startswith(lost_prefixes):
                plan.spared.append(path)
                del wanted[path]

    plan.lost.extend(f"{change.path}/" for change in changes if _grew_large(change))
    return plan


def _grew_large(change: Change) -> bool:
    """Whether a listed directory has become too large to list, so that its new entries are not known."""
    was_listed = is_directory(change.old) and is_restorable(change.old)
    return was_listed and change.new.mode == change.old.mode and not is_restorable(change.new)


def _status(versions: VersionStore, path: str) -> os.stat_result | None:
    try:
        return versions.status(path)
    except OSError:
        return None


def _is_older(versions: VersionStore, path: str, moment: float) -> bool:
    """Whether the path, or one of the first entries below it, was last modified before that time."""
    inner = (_status(versions, name) for name in [path, *islice(versions.descendants(path), 50)])
    return any(status and status.st_mtime < moment for status in inner)


def _removable_entries(versions: VersionStore, directory: str, since: float) -> list[str] | None:
    """Every path below a directory; or None if it is over the limits, or was changed after `since`."""
    inner = list(islice(versions.descendants(directory), _MAX_REMOVED_ENTRIES + 1))
    if len(inner) > _MAX_REMOVED_ENTRIES:
        return None
    statuses = [status for path in (directory, *inner) if (status := _status(versions, path))]
    is_small = sum(status.st_size for status in statuses) <= _MAX_REMOVED_BYTES
    return inner if is_small and all(status.st_ctime <= since for status in statuses) else None


def _restore(
    versions: VersionStore, wanted: Mapping[str, Version], present: Mapping[str, Version], moves: Mapping[str, str]
) -> dict[str, str]:
    """Make the paths hold what is wanted. Returns those that failed, each with the reason; the rest still go ahead.

    The order is: move back; delete, children first; write, parents first; set the modes of directories, children first,
    since a mode may forbid writing. A new directory that others have put files into stays.
    """
    failed: dict[str, str] = {}

    @contextlib.contextmanager
    def attempt(path: str) -> Iterator[str]:
        try:
            yield os.path.join(versions.root, path)
        except (OSError, StoreError) as error:
            log.exception("%s could not be restored", path)
            failed.setdefault(path, getattr(error, "strerror", None) or str(error))

    parents_first = sorted(wanted)
    modes = _make_parents_writable(versions, parents_first)
    for path, earlier in moves.items():
        with attempt(path) as real:
            writing.move(real, os.path.join(versions.root, earlier), parents=True)
    for path in reversed(parents_first):
        if present[path].mode and stat.S_IFMT(present[path].mode) != stat.S_IFMT(wanted[path].mode):
            with attempt(path) as real:
                _remove(real, may_stay=not wanted[path].mode)
    for path in parents_first:
        if wanted[path].mode and path not in failed:
            with attempt(path) as real:
                _put(versions, real, wanted[path], present[path])
    modes |= {path: version.mode for path, version in wanted.items() if is_directory(version) and path not in failed}
    for path in sorted(modes, reverse=True):
        with attempt(path) as real:
            if (status := versions.status(path)) and stat.S_ISDIR(status.st_mode):
                writing.set_mode(real, modes[path])
    return failed


def _make_parents_writable(versions: VersionStore, paths: list[str]) -> dict[str, int]:
    """Give the owner full access to the parents of these paths. Returns the modes to restore afterwards."""
    modes = {}
    for directory in sorted({os.path.dirname(path) for path in paths} - {""}):
        with contextlib.suppress(OSError):
            if (status := versions.status(directory)) and stat.S_ISDIR(status.st_mode) and ~status.st_mode & _OWNER:
                writing.set_mode(os.path.join(versions.root, directory), status.st_mode | _OWNER)
                modes[directory] = status.st_mode
    return modes


def _remove(real: str, may_stay: bool) -> None:
    """Delete a file or an empty directory. With `may_stay`, a directory that is not empty is no error."""
    try:
        writing.remove(real, files=True, directories=True, recursive=False)
    except OSError as error:
        if not (may_stay and error.errno in (errno.ENOTEMPTY, errno.EEXIST)):
            raise


def _put(versions: VersionStore, real: str, wanted: Version, present: Version) -> None:
    """Write one version. Whatever was there with another file type has been deleted."""
    is_same_kind = stat.S_IFMT(present.mode) == stat.S_IFMT(wanted.mode)
    if is_directory(wanted):
        writing.make_directory(real, _OWNER, parents=True)
    elif stat.S_ISLNK(wanted.mode):
        text = versions.contents.read(wanted.content)
        writing.make_directory(os.path.dirname(real), 0o777, parents=True)
        if is_same_kind:
            _remove(real, may_stay=False)
        writing.symbolic_link(text, real)
    elif is_same_kind and present.content == wanted.content:
        writing.set_mode(real, wanted.mode)
    elif stat.S_ISREG(wanted.mode):
        mode = stat.S_IMODE(wanted.mode)
        with (
            versions.contents.open(wanted.content) as saved,
            writing.replacing(real, mode, even_read_only=True) as file,
        ):
            shutil.copyfileobj(saved, file, 1 << 20)
    else:
        raise failure(errno.EINVAL, "pipes, sockets and devices are not remade")
