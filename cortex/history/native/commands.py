"""Share out the workspace's changes among the harnesses' own commands, which only hooks tell of.

Such commands overlap with each other and with other turns, and the end of one may never be reported. So whenever
anybody is about to write, has finished writing, or reads the history, `settle` takes one snapshot. It gives each change
since the previous one to at most one command (`_owner`), and makes the snapshot the new baseline of them all.

    The command                 Its changes are                      Afterwards it is
    has a result                recorded, with those that were held  forgotten, unless it goes on in the background
    has none, and is `active`   recorded                             `parked`, if it does not seem to be running
    is `parked`                 held, but recorded at a stop         `passed`, if its agent has stopped or moved on
    is `passed`                 held                                 forgotten after a while
    runs in the background      recorded; after a stop, only those   forgotten once its processes are gone
                                to paths that it names

So a command that was declined, or whose harness was killed, does not go on collecting the user's edits. And if it was
only slow to start, nothing is lost.
"""

import math
import os
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cortex.config.paths import mark_open_command
from cortex.history import oversize, snapshots
from cortex.history.losses import outside_notes
from cortex.history.native.command_turns import CommandTurns
from cortex.history.spans import Baseline, ChangeSet, IdlePeriods, Span
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker
from cortex.history.versions import CLOCK_SLACK, is_cache, is_directory, is_repository
from cortex.store.changes import Announced, Change, Version
from cortex.store.commands import Amendments, Command, Commands
from cortex.store.journal import is_alive
from cortex.types import Operation, Target
from cortex.util.locks import FileLock
from cortex.util.terminal import storable
from cortex_prompts import render

_PRESUMED_RUNNING = 15 * 60  # seconds after its last sign of life in which a command without a result may have written
_KEPT = 4 * 3600  # seconds for which a result is waited for, since the user may be slow to approve
_AT_ONCE = 2  # seconds within which a command's end counts as just now


def start(
    store: HistoryStore, turn: int, targets: Sequence[Target], patches: Sequence[Operation], deadline: float
) -> None:
    """Take a command's baseline, unless that lasts beyond `deadline`, the monotonic time at which it may begin."""
    table = Commands(store.database)
    with FileLock(store.database.directory, "recovery").held(), Tracker(store, turn, host="") as tracker:
        with store.versions.sparing():  # a hook cannot ask, and the result names what is lost for lack of room
            for op in patches:
                tracker.before_change(op)
            tracker.before_command(targets)
        assert tracker.baseline
        _Settlement(store).run(tracker.baseline)
        if time.monotonic() < deadline and (command := table.get(turn)) and not (command.result or command.stopped):
            olds = store.log.announced(turn).items()
            command.progress.olds = {os.fsencode(path): old.version for path, old in olds}
            command.progress.outside = {os.fsencode(path): seen for path, seen in tracker.outside.items()}
            _move_baseline(store, command, tracker.baseline)
            table.save(command)
            mark_open_command(store.database.directory, True)


def settle(store: HistoryStore, finished: tuple[str, int] | None = None) -> list[str]:
    """Record what the commands have changed so far. `finished` is the session and turn of a call that just ended.

    If that is a command, this returns sentences that name what it changed and an undo cannot restore.
    """
    with FileLock(store.database.directory, "recovery").held(), store.in_use():
        (settlement := _Settlement(store, finished)).run()
        return settlement.losses()


class _Settlement:
    def __init__(self, store: HistoryStore, finished: tuple[str, int] | None = None) -> None:
        self._store, self._finished = store, finished
        self._table, self._rows = Commands(store.database), Amendments(store.database)
        self._all = self._table.all()
        self._commands = [command for command in self._all if command.snapshot]
        for command in self._commands:
            if command.stopped and not command.progress.stopped_at:
                command.progress.stopped_at = time.time()
        self._running = _with_processes(store.zones.root, self._commands)
        self._span = Span(store.versions, IdlePeriods())
        self._turns = CommandTurns(store, self._span)

    def run(self, now: Baseline | None = None) -> None:
        store = self._store
        for command in self._all:
            if not command.snapshot and (command.result or command.stopped or _has_expired(command)):
                with store.database.transaction():
                    store.log.open(command.turn, "", None)
                    store.log.end(command.turn, [], 0, [render("history.not_covered", turn=command.turn)], time.time())
                    self._table.remove(command.turn)
        if self._commands:
            store.database.workspace.require_in_place()
            with store.versions.sparing():
                started = time.time()
                now = now or Baseline(store.scanner.scan(), started)
                found = self._changes_until(now)
                store.contents.flush()
                with store.database.transaction():
                    self._share_out(found, now)
            if not any(command.snapshot and not command.stopped for command in self._table.all()):
                mark_open_command(store.database.directory, False)

    def losses(self) -> list[str]:
        found: list[str] = []
        for command in self._commands:
            if self._finished and command.turn == self._finished[1]:
                checkpoints = filter(
                    None, map(self._store.log.checkpoint, sorted({command.turn, command.progress.part}))
                )
                found += [loss for checkpoint in checkpoints for loss in checkpoint.losses]
                found += oversize.notes(self._store, self._store.log.changes(command.progress.part))
                before = {os.fsdecode(name): seen for name, seen in command.progress.outside.items()}
                found += outside_notes(self._store.versions, before)
        return found

    def _changes_until(self, now: Baseline) -> list[Change]:
        first, span = self._commands[0], self._span
        assert first.snapshot
        span.base = Baseline(snapshots.load(first.snapshot, self._store.contents, now.top), first.progress.scanned)
        for command in self._commands:
            for name, old in command.progress.olds.items():
                span.olds.setdefault(os.fsdecode(name), Announced(Version(*old), span.base.at))
        found = span.changes(now.top, []).changes
        if found and self._store.has_jobs():
            from cortex.history.jobs.job_writes import written_by_jobs

            unnamed = [change for change in found if not any(_names(one, change.path) for one in self._commands)]
            theirs = written_by_jobs(self._store, [change for change in unnamed if not is_repository(change.path)])
            return [change for change in found if change.path not in theirs]
        return found

    def _share_out(self, found: list[Change], now: Baseline) -> None:
        shares = self._shares(self._turns.unrecorded(found, self._commands[0].progress.sequence))
        for command in self._commands:
            if command.result:
                self._turns.release(command)
        for command in sorted(self._commands, key=self._order):
            if not shares[command].changes:
                continue
            if self._is_recorded(command):
                self._turns.record(command, shares[command])
                continue
            held = self._turns.hold(shares[command].changes)
            for one in self._commands:  # whichever of them gets a result first
                if one is command or not (self._is_recorded(one) or _is_bounded(one)):
                    one.progress.held.append(held)
        kept = [command for command in self._commands if self._advance(command, shares[command].foreign)]
        news = {os.fsencode(change.path): change.new for change in found}
        for command in kept:
            command.progress.olds = {name: news.get(name, old) for name, old in command.progress.olds.items()}
            _move_baseline(self._store, command, now)
            self._table.save(command)
        wanted = {held for command in kept for held in command.progress.held}
        for held in {held for command in self._commands for held in command.progress.held} - wanted:
            self._rows.drop_held(held.turn)

    def _is_recorded(self, command: Command) -> bool:
        """Whether its changes are recorded, rather than held."""
        phase, is_known_to_run = command.progress.phase, bool(command.result) or command in self._running
        return is_known_to_run or phase == "active" or (phase == "parked" and bool(command.stopped))

    def _order(self, command: Command) -> tuple[bool, int]:
        return not self._is_recorded(command), command.turn

    def _shares(self, found: ChangeSet) -> dict[Command, ChangeSet]:
        store, shares = self._store, {command: ChangeSet([], []) for command in self._commands}
        turns = {command.turn for command in self._all}
        others = [one for one in store.log.unended() if one.turn not in turns and (not one.host or is_alive(one.host))]
        announced = {path: other for other in others for path in store.log.announced(other.turn)}
        has_rival = any(other.host and other.snapshot for other in others)  # a program that runs commands too
        owners: dict[str, Command] = {}
        for change in reversed(found.changes):  # a directory comes after its entries
            other = announced.get(change.path)
            if not (owner := self._owner(change, has_rival, is_wanted=bool(other))):
                continue
            if is_directory(change.new) and not change.old.mode:  # it must be there until all its entries are undone
                owner = min(owner, owners.get(change.path, owner), key=self._order)
            if other and (other.host or other.turn > owner.turn or not self._is_recorded(owner)):
                continue
            git = found.repositories.get(change.path)
            items = git.dated_items if git else [""]
            is_dated = bool(git and items) or not (is_directory(change.new) or is_cache(change.path))
            if is_dated and all(self._is_outside_run(owner, change.path + item) for item in items):
                if owner.result or not _names(owner, change.path):
                    shares[owner].foreign.append(change.path)
                    continue
                change = change._replace(shared=True)  # the user may have edited what the command wrote
            elif is_dated and not owner.result and all(self._is_after_stop(owner, change.path + one) for one in items):
                change = change._replace(shared=True)  # the process that passes for the command's may be another
            if other:  # an earlier edit that has not happened, most often because it was declined
                self._rows.set_old(other.turn, change.path, change.new)
            shares[owner].changes.append(change)
            shares[owner].repositories.update({change.path: git} if git else {})
            parent = os.path.dirname(change.path)
            owners[parent] = min(owner, owners.get(parent, owner), key=self._order)
        for share in shares.values():
            share.changes.sort()
            share.foreign.sort()
        return shares

    def _owner(self, change: Change, has_rival: bool, is_wanted: bool = False) -> Command | None:
        """The command that most likely changed a path. `is_wanted` says that another turn has announced it."""

        def likelihood(command: Command) -> tuple[bool, ...]:
            is_named, has_ended = _names(command, change.path), _has_just_ended(command)
            is_possible = is_named or not (_is_bounded(command) or (has_rival and not has_ended))
            if command.progress.only_removes and not command.result and change.new.mode:
                is_possible &= is_repository(change.path)
            is_certain = is_named and (has_ended or command in self._running)
            return (
                is_possible,
                self._is_recorded(command),
                is_certain,
                has_ended,
                is_named,
                not command.progress.is_background,
            )

        best = max(reversed(self._commands), key=likelihood)
        if likelihood(best)[0]:
            return best
        # A command can change more than it names, as through a link. With nobody else about, it is taken to have.
        is_alone = all(one is best or one.stopped for one in self._commands)
        return best if _has_just_ended(best) and is_alone and not (has_rival or is_wanted) else None

    def _is_outside_run(self, command: Command, path: str) -> bool:
        """Whether a file was last changed before the command ran, or after it had ended."""
        progress, now = command.progress, time.time()
        if command in self._running:
            until = now
        elif command.until and not progress.is_background:
            until = command.until
        else:
            until = now if command.stopped == "stop" else max(progress.started.time, progress.seen) + _PRESUMED_RUNNING
        is_over = until < now - (_AT_ONCE if command.result else 0)
        if not (command.since or is_over):
            return False
        try:
            changed = os.lstat(os.path.join(self._store.zones.root, path)).st_ctime
        except OSError:
            return False
        if abs(progress.clock_jump) > _AT_ONCE:
            return False
        return progress.scanned < changed < command.since or (is_over and until + CLOCK_SLACK < changed <= now)

    def _is_after_stop(self, command: Command, path: str) -> bool:
        status = self._store.versions.status(path) if command.progress.stopped_at else None
        return status is not None and status.st_ctime > command.progress.stopped_at

    def _advance(self, command: Command, foreign: list[str]) -> bool:
        """Apply the last column of the table above. Returns whether the command is still followed."""
        progress = command.progress
        is_new_job = command.result == "background" and not progress.is_background  # it may not have started yet
        if is_running := command in self._running or is_new_job:
            progress.phase, progress.seen, progress.is_background = "active", time.time(), bool(command.result)
            progress.is_bounded |= bool(command.stopped)
        elif command.stopped or self._has_moved_on(command):
            progress.phase = "passed"
        elif progress.phase == "active" and (self._finished or self._store.log.changes(progress.part)):
            progress.phase = "parked"
        is_over = not is_running and (bool(command.result) or _has_expired(command))
        # While it is open, a checkpoint keeps the copies of `olds` from being pruned.
        if is_over or command.result or command.stopped or (progress.phase != "active" and not progress.olds):
            self._turns.close(command, foreign)
        if is_over:
            self._table.remove(command.turn)
        return not is_over

    def _has_moved_on(self, command: Command) -> bool:
        """Whether a later call of its conversation has just ended."""
        session, turn = self._finished or ("", 0)
        return storable(session) == command.session and turn > command.turn


def _has_just_ended(command: Command) -> bool:
    return bool(command.result) and not command.progress.is_background


def _has_expired(command: Command) -> bool:
    progress = command.progress
    age = time.time() - max(progress.started.time + progress.clock_jump, progress.seen)
    return age > (_PRESUMED_RUNNING if command.stopped else _KEPT)


def _is_bounded(command: Command) -> bool:
    """After an interrupt, the user has had the workspace for an unknown time."""
    return command.progress.is_bounded or (command.progress.is_background and command.stopped == "prompt")


def _names(command: Command, path: str) -> bool:
    """Whether the command names the path, one above or below it, or the file of which it is a backup."""
    if os.fsencode(path) in command.progress.olds:
        return True
    inner = f"{path.rstrip('/')}/"
    for name in map(os.fsdecode, command.progress.names):
        if name == "." or inner.startswith((f"{name}/", f"{name}.", f"{name}~")) or name.startswith(inner):
            return True
        if any(special in name for special in "*?[") and fnmatchcase(inner, f"{name}[/.~]*"):
            return True
    return False


def _move_baseline(store: HistoryStore, command: Command, base: Baseline) -> None:
    command.snapshot, command.progress.scanned = base.top.digest, base.at
    command.progress.sequence = Amendments(store.database).last_sequence()


def _with_processes(root: str, commands: list[Command]) -> set[Command]:
    """The commands during which a process began that is still there."""
    starts = {one: one.progress.started.time + one.progress.clock_jump for one in commands if one.result != "ended"}
    if not starts:
        return set()
    from cortex.history.native.command_processes import start_times  # slow to import, and most commands just end

    times = start_times(root, min(starts.values()))
    return {one for one, began in starts.items() if any(began <= at <= _last_start(one) for at in times)}


def _last_start(command: Command) -> float:
    """The latest time at which a process of the command can have begun."""
    latest = command.until + _AT_ONCE if command.until else math.inf
    if command.progress.stopped_at and not command.result:  # a harness starts its other hooks just before ours
        return min(latest, command.progress.stopped_at - _AT_ONCE)
    return latest
