"""Take changes back. That is a turn of its own, which keeps what it overwrites and so can be undone too."""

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
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker, paths_of
from cortex.history.versions import NOTHING, UNKNOWN, VersionStore, inode_of, is_cache, is_directory, is_kept, unkept
from cortex.result import Undone
from cortex.store.changes import Change, Version
from cortex.store.database import StoreError
from cortex.types import CortexError
from cortex.util.locks import FileLock
from cortex.util.paths import failure
from cortex_prompts import abbreviate_list, render

_MOST_REMOVED = 5000  # entries, and
_MOST_REMOVED_BYTES = 64 << 20  # bytes of a new large directory, which are copied before they are deleted


class Plan(NamedTuple):
    wanted: dict[str, Version]
    moves: dict[str, str]  # from where something is now, back to where it was
    lost: list[str]  # cannot be restored
    spared: list[str]  # new, and left, since they may be what became of the lost


def plan(keeper: VersionStore, changes: Sequence[Change], started: float, ended: float) -> Plan:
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
            found.lost.append(change.path + "/" * is_directory(change.old))
    olds, stems = {change.old.content for change in changes}, tuple(found.lost)
    for path, version in new.items():
        if any(path == place or path.startswith(f"{place}/") for place in found.moves):
            del wanted[path]
        elif is_directory(version) and not is_kept(version):
            if not found.lost and (inner := _untouched(keeper, path, ended)) is not None:
                wanted.update(dict.fromkeys(inner, NOTHING))
            elif not is_cache(path):
                found.lost.append(f"{path}/")
        elif stems and path in statuses and not is_directory(version) and version.content not in olds:
            is_moved = statuses[path].st_mtime < started - 0.05  # a move keeps the time
            if is_moved or path.startswith(stems):
                found.spared.append(path)
                del wanted[path]
    found.lost.extend(f"{one.path}/" for one in changes if is_directory(one.old) and is_kept(one.old) and _grew(one))
    return found


def _grew(change: Change) -> bool:
    """Into a large directory, in which new files stay."""
    return is_directory(change.new) and not is_kept(change.new) and change.new.mode == change.old.mode


def _status(keeper: VersionStore, path: str) -> os.stat_result | None:
    try:
        return keeper.status(path)
    except OSError:
        return None


def _is_older(keeper: VersionStore, path: str, moment: float) -> bool:
    inner = (_status(keeper, name) for name in [path, *islice(keeper.below(path), 50)])
    return any(status and status.st_mtime < moment for status in inner)


def _untouched(keeper: VersionStore, directory: str, since: float) -> list[str] | None:
    """All that a directory holds, if that is not too much and nobody has changed it since."""
    inner = list(islice(keeper.below(directory), _MOST_REMOVED + 1))
    if len(inner) > _MOST_REMOVED:
        return None
    statuses = [status for path in (directory, *inner) if (status := _status(keeper, path))]
    is_small = sum(status.st_size for status in statuses) <= _MOST_REMOVED_BYTES
    return inner if is_small and all(status.st_ctime <= since for status in statuses) else None


_OWNER = stat.S_IRWXU


def restore(
    keeper: VersionStore, wanted: Mapping[str, Version], present: Mapping[str, Version], moves: Mapping[str, str]
) -> dict[str, str]:
    """Returns the paths that failed, each with the reason. A directory that others have put files into stays."""
    failed: dict[str, str] = {}

    @contextlib.contextmanager
    def attempt(path: str) -> Iterator[str]:
        try:
            yield os.path.join(keeper.root, path)
        except (OSError, StoreError) as error:
            failed.setdefault(path, getattr(error, "strerror", None) or str(error))

    parents_first = sorted(wanted)
    modes = _unlock_directories(keeper, parents_first)
    for path, earlier in moves.items():
        with attempt(path) as real:
            writing.move(real, os.path.join(keeper.root, earlier), parents=True)
    for path in reversed(parents_first):
        if present[path].mode and stat.S_IFMT(present[path].mode) != stat.S_IFMT(wanted[path].mode):
            with attempt(path) as real:
                _remove(real, may_stay=not wanted[path].mode)
    for path in parents_first:
        if wanted[path].mode and path not in failed:
            with attempt(path) as real:
                _put(keeper, real, wanted[path], present[path])
    modes |= {path: version.mode for path, version in wanted.items() if is_directory(version) and path not in failed}
    for path in sorted(modes, reverse=True):
        with attempt(path) as real:
            if (status := keeper.status(path)) and stat.S_ISDIR(status.st_mode):
                writing.set_mode(real, modes[path])
    return failed


def _unlock_directories(keeper: VersionStore, paths: list[str]) -> dict[str, int]:
    """Returns the modes to give back."""
    modes = {}
    for directory in sorted({os.path.dirname(path) for path in paths} - {""}):
        with contextlib.suppress(OSError):
            if (status := keeper.status(directory)) and stat.S_ISDIR(status.st_mode) and ~status.st_mode & _OWNER:
                writing.set_mode(os.path.join(keeper.root, directory), status.st_mode | _OWNER)
                modes[directory] = status.st_mode
    return modes


def _remove(real: str, may_stay: bool) -> None:
    try:
        writing.remove(real, files=True, directories=True, recursive=False)
    except OSError as error:
        if not (may_stay and error.errno in (errno.ENOTEMPTY, errno.EEXIST)):
            raise


def _put(keeper: VersionStore, real: str, wanted: Version, present: Version) -> None:
    is_same_kind = stat.S_IFMT(present.mode) == stat.S_IFMT(wanted.mode)
    if is_directory(wanted):
        writing.make_directory(real, _OWNER, parents=True)
    elif stat.S_ISLNK(wanted.mode):
        text = keeper.contents.read(wanted.content)
        writing.make_directory(os.path.dirname(real), 0o777, parents=True)
        if is_same_kind:
            _remove(real, may_stay=False)
        writing.symbolic_link(text, real)
    elif is_same_kind and present.content == wanted.content:
        writing.set_mode(real, wanted.mode)
    elif stat.S_ISREG(wanted.mode):
        mode = stat.S_IMODE(wanted.mode)
        with keeper.contents.open(wanted.content) as saved, writing.replacing(real, mode, even_read_only=True) as file:
            shutil.copyfileobj(saved, file, 1 << 20)
    else:
        raise failure(errno.EINVAL, "pipes, sockets and devices are not remade")


class RefusedError(CortexError):
    """There is nothing to undo, or an undo would overwrite later work."""


class Reversal(NamedTuple):
    turn: int
    paths: list[str]
    remarks: list[str]
    ok: bool


def undo(store: HistoryStore, turn: int | None, session: str | None, force: bool) -> Undone:
    with FileLock(store.database.directory, "undo").held(lambda: False), store.in_use():
        turn = _chosen(store, turn, session)
        changes = store.log.changes(turn)
        if not force and (moved_on := [change.path for change in changes if _has_moved_on(store, change)]):
            raise RefusedError(render("history.changed_since", turn=turn, paths=abbreviate_list(moved_on)))
        done = reverse(store, turn, changes, session or "", "Undo")
    return Undone(done.ok, done.turn, turn, done.paths, store.journal.turn(done.turn).text)


def roll_back(tracker: Tracker, changes: Sequence[Change], is_whole: bool) -> tuple[list[str], list[str]]:
    """Take back a running turn's changes, but for those that another session shares. Returns paths and notes."""
    store, ours = tracker.store, [change for change in changes if not change.shared]
    shared = paths_of(change for change in changes if change.shared)
    notes = [render("history.shared", paths=abbreviate_list(shared))] if shared else []
    checkpoint = store.log.checkpoint(tracker.turn)
    limits = checkpoint.limits if checkpoint and is_whole else []
    if not ours:
        return [], [*notes, *limits]
    done = reverse(store, tracker.turn, ours, "", "Rollback", None if is_whole else tracker)
    if is_whole and done.paths:
        notes.insert(0, render("history.rolled_back", paths=abbreviate_list(done.paths), turn=done.turn))
    return done.paths, [*notes, *done.remarks, *limits]


def reverse(
    store: HistoryStore, turn: int, changes: Sequence[Change], session: str, title: str, running: Tracker | None = None
) -> Reversal:
    """`running` is the tracker of a turn that goes on, of which this takes back only a part."""
    started, checkpoint = time.perf_counter(), store.log.checkpoint(turn)
    assert checkpoint
    steps = plan(store.keeper, changes, checkpoint.started, checkpoint.ended or time.time())
    moved = [(path, path[len(place) :]) for place in steps.moves for path in (place, *store.keeper.below(place))]
    ends = [steps.moves[path[: len(path) - len(rest)]] + rest for path, rest in moved]
    touched = [*steps.wanted, *(path for path, _ in moved), *ends]
    number = store.journal.begin(session or store.journal.turn(turn).session, f"# {title} of turn {turn}")
    with Tracker(store, number, reverses=turn) as tracker:
        try:
            if running:
                running.announce(touched)
            present = {path: seen.version for path, seen in tracker.announce(touched, math.inf).items()}
        except (OSError, CortexError) as error:
            store.journal.finish(number, "error", time.perf_counter() - started, str(error), [], b"", 0)
            raise
        wanted = {path: version for path, version in steps.wanted.items() if present[path] not in (version, UNKNOWN)}
        failed = restore(store.keeper, wanted, present, steps.moves)
        paths = paths_of(tracker.finish().changes)
    if not (running or failed):
        store.log.set_whole(number)
    named = {
        "history.failed": [f"{path} ({why})" for path, why in failed.items()],
        "history.not_kept": steps.lost,
        "history.spared": steps.spared,
        "history.unreadable": [path for path in wanted if not is_kept(present[path])],
    }
    remarks = [render(section, paths=abbreviate_list(found)) for section, found in named.items() if found]
    headline = render(
        "history.undone" if paths else "history.undone_nothing", undone=turn, paths=abbreviate_list(paths), turn=number
    )
    text = "\n".join([headline, *remarks, *checkpoint.limits])
    store.journal.finish(number, "error" if failed else "ok", time.perf_counter() - started, text, paths, b"", 0)
    return Reversal(number, paths, remarks, not failed)


def _chosen(store: HistoryStore, turn: int | None, session: str | None) -> int:
    if turn is None:
        if (turn := store.log.newest_to_undo(session)) is None:
            raise RefusedError(render("history.nothing_here" if session else "history.nothing"))
        return turn
    if store.journal.turn(turn).status == "running":
        raise RefusedError(render("history.running", turn=turn))
    if undo := store.log.undone_by(turn):
        raise RefusedError(render("history.undone_already", turn=turn, undo=undo))
    if store.log.checkpoint(turn) is None:
        raise RefusedError(render("history.unchanged", turn=turn))
    return turn


def _has_moved_on(store: HistoryStore, change: Change) -> bool:
    if is_cache(change.path) or not is_kept(change.old):
        return False
    now = store.keeper.sight(change.path)
    if now.version == change.old or (
        is_directory(now.version) and is_directory(change.new) and not (change.old.mode and is_kept(change.new))
    ):
        return False
    is_as_left = now.version == change.new or (
        now.status is not None and stat.S_ISREG(now.status.st_mode) and unkept(now.status) == change.new
    )
    return change.shared or not is_as_left
