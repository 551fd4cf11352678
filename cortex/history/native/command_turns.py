"""Store the changes of a harness's own command, so that turns can always be undone newest first.

A command's changes may be found in several portions. A portion is added to its turn, unless a later turn has changed
the same paths since, or the turn has been undone. Then it becomes a new turn, which says whose changes it continues.

A portion that may be the user's work is *held*: it gets a turn's number and rows in `changes`, but no turn and no
checkpoint, so that nothing shows or undoes it. A result for the command releases it, in its right place.
"""

import time

from cortex.history.spans import ChangeSet, Span, end_checkpoint, settle_repositories
from cortex.history.store import HistoryStore
from cortex.history.versions import UNKNOWN, is_cache, is_directory, paths_of, with_parents
from cortex.store.changes import Change
from cortex.store.commands import Amendments, Command, Held
from cortex.store.journal import is_alive
from cortex_prompts import render


class CommandTurns:
    """`span` is the time since the commands' baseline."""

    def __init__(self, store: HistoryStore, span: Span) -> None:
        self._store, self._span, self._rows = store, span, Amendments(store.database)

    def unrecorded(self, found: list[Change], sequence: int) -> ChangeSet:
        """What is left of these changes after those of the turns that have ended since `sequence`."""
        left = {change.path: change for change in found}
        log = self._store.log
        theirs = {change.path: change.new for turn in self._rows.ended_after(sequence) for change in log.changes(turn)}
        for path, version in theirs.items():
            if change := left.get(path):
                left[path] = change._replace(old=version, shared=False)
            elif (now := self._store.versions.observe(path).version) != UNKNOWN:
                # It is as in the baseline again. Of a directory, only a snapshot would tell more than the mode.
                left[path] = Change(path, version, version if is_directory(now) and now.mode == version.mode else now)
        changes = sorted(change for change in left.values() if change.old != change.new)
        return settle_repositories(self._store, self._span, ChangeSet(changes, []))

    def record(self, command: Command, found: ChangeSet, held: Held | None = None) -> None:
        """Store a portion of a command's changes. `held` is its place, if it was found earlier."""
        store, progress = self._store, command.progress
        if self._can_extend(progress.part, found.changes, held):
            sequence = self._rows.sequence_of(progress.part)  # a job that keeps writing does not keep becoming newest
        else:
            title = render("history.continued", turn=command.turn, title=store.journal.turn(command.turn).code)
            progress.part, sequence = held or (self._rows.reserve_turn(), None)
            self._rows.add_turn(progress.part, command.session, title)
            store.log.open(progress.part, "", None, progress.started.time)
        merged = {change.path: change for change in store.log.changes(progress.part)}
        for change in found.changes:
            known = merged.get(change.path, change)
            merged[change.path] = change._replace(old=known.old, shared=known.shared or change.shared)
        changes = sorted(change for change in merged.values() if change.old != change.new)
        if changes != found.changes or held:
            found = settle_repositories(store, self._span, ChangeSet(changes, found.foreign))
        end_checkpoint(store, progress.part, self._span, found, time.time())
        if sequence is not None:
            self._rows.set_sequence(progress.part, sequence)
        if not command.result:
            self._rows.add_limit(progress.part, render("history.no_result", turn=command.turn))
        elif progress.is_background or command.result == "background":
            self._rows.add_limit(progress.part, render("history.in_background", turn=command.turn))
        store.journal.set_changed(progress.part, paths_of(changes))

    def hold(self, changes: list[Change]) -> Held:
        held = Held(self._rows.reserve_turn(), self._rows.last_sequence())
        self._rows.hold(held.turn, changes)
        return held

    def release(self, command: Command) -> None:
        """Record what was held for a command, unless another one has had it."""
        for held in command.progress.held:
            if self._store.log.checkpoint(held.turn) is None and (changes := self._store.log.changes(held.turn)):
                self._rows.drop_held(held.turn)
                self.record(command, ChangeSet(changes, []), held)
        command.progress.held = []

    def close(self, command: Command, foreign: list[str]) -> None:
        """End the command's checkpoint, if no change has done so."""
        if self._rows.sequence_of(command.turn) is None:
            end_checkpoint(self._store, command.turn, self._span, ChangeSet([], foreign), time.time())

    def _can_extend(self, turn: int, changes: list[Change], held: Held | None) -> bool:
        log = self._store.log
        if log.checkpoint(turn) is None or (held and held.turn < turn):
            return False
        if (sequence := self._rows.sequence_of(turn)) is not None:
            left = {change.path: change.new for change in log.changes(turn)}
            if log.undone_by(turn) or any(left.get(change.path, change.old) != change.old for change in changes):
                return False
            if any(other.snapshot and is_alive(other.host) for other in log.unended()):
                return False  # a running program would not notice that a turn from before its start has grown
        theirs = self._rows.paths_after(turn, sequence, held)
        ours = {change.path for change in changes if not is_cache(change.path)}
        return theirs.isdisjoint(with_parents(*ours)) and ours.isdisjoint(with_parents(*theirs))
