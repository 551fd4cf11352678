"""`History`, the room's way in."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cortex.history import diffs, pruning, recovery, undo
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker, paths_of
from cortex.result import Undone
from cortex.types import CortexError
from cortex.util.secrets import is_secret
from cortex_prompts import abbreviate_list, render

_TURNS_BETWEEN_LOOKS = 100


class TurnChanges(NamedTuple):
    """The files that a finished turn left changed."""

    changed: list[str]  # sorted paths, relative to the workspace
    description: Sequence[str]  # one line for each path, such as `src/a.py +3 -1`
    notes: Sequence[str]  # for the model: what was rolled back, and what could not be


class History:
    """For one thread at a time."""

    def __init__(self, store: HistoryStore) -> None:
        self._store = store
        self._turns = 0

    def track(self, turn: int) -> Tracker:
        if self._turns == 0:
            with contextlib.suppress(CortexError, OSError):  # an undo tries again, and says what is wrong
                recovery.recover(self._store)
        elif self._turns % _TURNS_BETWEEN_LOOKS == 0:
            self.tidy()
        self._turns += 1
        return Tracker(self._store, turn)

    def finish(self, tracker: Tracker, roll_back: bool) -> TurnChanges:
        """What stays changed."""
        notes: list[str] = []
        with tracker:
            try:
                if tracker.open_marks and not roll_back:
                    in_block = tracker.since(min(tracker.open_marks)).changes
                    restored, notes = undo.roll_back(tracker, in_block, is_whole=False)
                    notes += [render("history.block_rolled_back", paths=abbreviate_list(restored))] * bool(restored)
                changes = tracker.finish().changes
                if roll_back:
                    restored, notes = undo.roll_back(tracker, changes, is_whole=True)
                    gone = set(restored)
                    changes = [change for change in changes if change.path not in gone]
                return TurnChanges(paths_of(changes), diffs.describe(changes, self._store.contents), notes)
            except (CortexError, OSError) as error:
                return TurnChanges([], (), [render("history.not_tracked", why=error, turn=tracker.turn)])

    def undo(self, turn: int | None, *, session: str | None, force: bool) -> Undone:
        recovery.recover(self._store, waiting_too=True)
        if turn is not None and self._store.journal.turn(turn).status != "running":
            recovery.conclude(self._store, turn, may_wait=True)  # its own process failed to
        return undo.undo(self._store, turn, session, force)

    def diff(self, turn: int, mask: Callable[[str], str]) -> str:
        recovery.recover(self._store, waiting_too=True)
        root, changes = self._store.zones.root, self._store.log.changes(turn)
        return mask(diffs.unified(changes, self._store.contents, lambda path: is_secret(os.path.join(root, path))))

    def notices(self) -> list[str]:
        return [
            render(
                "history.interrupted_with" if turn.changed else "history.interrupted",
                turn=turn.turn,
                paths=abbreviate_list(turn.changed),
            )
            for turn in self._store.journal.close_interrupted()[-3:]
        ]

    def prune(self) -> pruning.Pruned:
        recovery.recover(self._store, waiting_too=True)
        if (pruned := pruning.prune(self._store, patience=10)) is None:
            raise CortexError("a session is changing files just now; try again when its turn has ended")
        return pruned

    def tidy(self) -> None:
        """Prune if that is due. What this session cannot, a later one will."""
        with contextlib.suppress(CortexError, OSError):
            if pruning.is_due(self._store):
                pruning.prune(self._store, patience=0)
