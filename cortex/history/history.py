"""`History`: the entry point for tracking turns, showing their changes, undoing them and pruning."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cortex.history import diffs, losses, oversize, pruning, recovery
from cortex.history.net_changes import PathPattern
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker
from cortex.history.versions import is_restorable, listed_files, paths_of
from cortex.result import Undone
from cortex.store.changes import Change, Version
from cortex.store.database import DiskFullError, StoreError
from cortex.types import CortexError
from cortex.util import log
from cortex_prompts import abbreviate_list, render

if TYPE_CHECKING:  # most processes undo and review nothing
    from cortex.history.review.patches import Differ
    from cortex.history.review.review import Form, Review
    from cortex.history.undo.choosing import UndoRequest
    from cortex.history.undo.undo import Preview

_TURNS_BETWEEN_AGE_CHECKS = 100
_MANY_FILES = 100
_PATIENCE = 2  # seconds that a turn waits for others to let it prune


class TurnChanges(NamedTuple):
    """The files that a finished turn left changed."""

    changed: list[str]  # sorted paths, relative to the workspace
    description: Sequence[str]  # one line for each path, such as `src/a.py +3 -1`
    notes: Sequence[str]  # for the model: what was rolled back, and what could not be
    files: Sequence[Change] = ()  # the old and the new version of each path


class History:
    """A project's file history, as one session sees it. Only one thread may use it at a time."""

    def __init__(self, store: HistoryStore) -> None:
        self._store = store
        self._turns = 0
        self._patience: float = _PATIENCE
        self._has_changed_files = False  # in the newest turn

    @property
    def progress(self) -> str:
        """Words for a checkpoint that is copying many files just now; else empty. Any thread may ask."""
        count = self._store.files_saved
        return f"saving a checkpoint for undo: {count:,} files so far" if count >= _MANY_FILES else ""

    def track(self, turn: int) -> Tracker:
        """A tracker for a new turn. Pass it to `finish` when the turn's processes have ended."""
        if self._turns == 0:
            with log.log_errors("recovery failed; an undo will try again, and report it", CortexError, OSError):
                recovery.recover(self._store)
        self._turns += 1
        return Tracker(self._store, turn)

    def finish(self, tracker: Tracker, roll_back: bool) -> TurnChanges:
        """End the turn's checkpoint. With `roll_back` all its changes are taken back; else those of open transactions.

        A failure is reported in the notes, and not raised, since the turn has a result either way.
        """
        if roll_back or tracker.open_savepoints:
            from cortex.history.undo import undo
        notes: list[str] = []
        with tracker:
            try:
                if tracker.open_savepoints and not roll_back:
                    in_block = tracker.since(min(tracker.open_savepoints)).changes
                    restored, notes = undo.roll_back(tracker, in_block, is_whole=False)
                    if restored:
                        notes.append(render("history.block_rolled_back", paths=abbreviate_list(restored)))
                changes = tracker.finish().changes
                self._has_changed_files = bool(changes)
                if roll_back:
                    restored, notes = undo.roll_back(tracker, changes, is_whole=True)
                    gone = set(restored)
                    changes = [change for change in changes if change.path not in gone]
                elif checkpoint := tracker.is_open and self._store.log.checkpoint(tracker.turn):
                    notes += [*checkpoint.losses, *oversize.notes(self._store, changes)]
                notes += losses.outside_notes(self._store.versions, tracker.outside)
                description = diffs.describe(changes, self._store.contents)
                return TurnChanges(paths_of(changes), description, notes, listed_files(changes))
            except (CortexError, OSError) as error:
                log.exception("the changes of turn %s could not be worked out", tracker.turn)
                return TurnChanges([], (), [render("history.not_tracked", why=error, turn=tracker.turn)])

    def content(self, version: Version, largest: int) -> bytes | None:
        """What a file held. None if no copy was saved, or it has more than `largest` bytes."""
        with log.log_errors("a version's copy is gone", StoreError):
            if version.content and is_restorable(version):
                data = self._store.contents.read(version.content, largest + 1)
                return data if len(data) <= largest else None
        return None

    def undo(self, request: "UndoRequest", mask: Callable[[str], str]) -> Undone:
        """Take back turns; by default the newest whose changes still stand. What it says is masked.

        Raises RefusedError if there is nothing to undo, or if later work is in the way and `force` is not set.
        """
        from cortex.history.undo import undo
        from cortex.history.undo.choosing import RefusedError

        self._recover_for(request)
        try:
            with self._store.versions.sparing() if request.force else contextlib.nullcontext():
                return undo.undo(self._store, request, mask)
        except RefusedError as refusal:
            raise RefusedError(mask(str(refusal))) from None
        except DiskFullError as error:
            if request.force:
                raise
            raise RefusedError(mask(render("history.undo_no_room", why=error))) from None
        finally:
            self.tidy(by_age=False)

    def preview_undo(self, request: "UndoRequest") -> "Preview":
        """What `undo` would do, and what is in its way. Nothing in it is masked. Raises RefusedError as `undo` does."""
        from cortex.history.undo import undo

        self._recover_for(request)
        return undo.preview(self._store, request)

    def differ(self, mask: Callable[[str], str]) -> "Differ":
        """Compares saved versions: masked, and without the content of secret files."""
        from cortex.history.review import review

        return review.differ(self._store, mask)

    def diff(self, turn: int, mask: Callable[[str], str]) -> str:
        """A turn's changes as a unified diff, masked, and without the content of secret files."""
        recovery.recover(self._store, include_hooks=True)
        changes = self._store.log.changes(turn)
        return self.differ(mask).readable(changes) if changes else ""

    def review(
        self,
        mask: Callable[[str], str],
        sessions: Collection[str],
        since: int | None,
        patterns: Sequence[PathPattern],
        form: "Form" = "patch",
    ) -> "Review":
        """The net change of these sessions, or of all if none is given, from before turn `since`.

        Raises CortexError if there is no such turn.
        """
        from cortex.history.review import review

        self.recover()
        return review.review(self._store, mask, sessions, since, patterns, form)

    def recover(self) -> None:
        """Record the changes of killed turns, of jobs, and of a harness's tools that have reported no result."""
        recovery.recover(self._store, include_hooks=True)

    def notices(self) -> list[str]:
        """Mark the turns whose host process died as interrupted, and describe the last three for the model."""
        return [
            render(
                "history.interrupted_with" if turn.changed else "history.interrupted",
                turn=turn.turn,
                paths=abbreviate_list(turn.changed),
            )
            for turn in self._store.journal.close_interrupted()[-3:]
        ]

    def prune(self) -> pruning.Pruned:
        """Prune now. Raises CortexError if another session keeps changing files."""
        recovery.recover(self._store, include_hooks=True)
        if (pruned := pruning.prune(self._store, patience=10)) is None:
            raise CortexError("a session is changing files just now; try again when its turn has ended")
        return pruned

    def after_turn(self) -> None:
        """Hold the limits once a turn is recorded. Most turns only have the size looked up."""
        is_periodic = self._turns % _TURNS_BETWEEN_AGE_CHECKS == 0
        self.tidy(by_age=is_periodic, is_changed=is_periodic or self._turns == 1 or self._has_changed_files)

    def tidy(self, *, by_age: bool = True, is_changed: bool = True) -> None:
        """Prune if that is due. Failures are only logged: a later turn tries again."""
        with log.log_errors("pruning failed", CortexError, OSError):
            is_done = pruning.prune_if_due(self._store, self._patience, by_age=by_age, is_changed=is_changed)
            self._patience = _PATIENCE if is_done else 0  # so that another's long transaction delays only one turn

    def release(self, *, is_idle: bool = False) -> None:
        """Give back the memory of the latest snapshot, and the watches, unless another session still uses them.

        Everything works afterwards. The next turn that needs a snapshot reads it from the store, and scans in full.
        With `is_idle`, both stay until a session in another watched workspace goes idle, or one here is closed.
        """
        self._store.release(is_idle=is_idle)

    def _recover_for(self, request: "UndoRequest") -> None:
        self.recover()
        if request.turn is not None and self._store.journal.turn(request.turn).status != "running":
            # Its own process may have failed to end it.
            recovery.conclude(self._store, request.turn, keep_open_if_unchanged=True)
