"""`History`, the room's way in."""

import contextlib
import os
from collections.abc import Callable

from cortex.history import diffs, pruning, recovery, undo
from cortex.history.store import Vault
from cortex.history.tracker import Changes, Tracker, paths_of
from cortex.result import Undone
from cortex.types import CortexError
from cortex.util.secrets import is_secret
from cortex_prompts import few, say

_TURNS_BETWEEN_LOOKS = 100


class History:
    """For one thread at a time."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._turns = 0

    def track(self, turn: int) -> Tracker:
        if self._turns == 0:
            with contextlib.suppress(CortexError, OSError):  # an undo tries again, and says what is wrong
                recovery.recover(self._vault)
        elif self._turns % _TURNS_BETWEEN_LOOKS == 0:
            self.tidy()
        self._turns += 1
        return Tracker(self._vault, turn)

    def finish(self, tracker: Tracker, roll_back: bool) -> Changes:
        """What stays changed."""
        notes: list[str] = []
        with tracker:
            try:
                if tracker.open_marks and not roll_back:
                    in_block = tracker.since(min(tracker.open_marks)).changes
                    restored, notes = undo.roll_back(tracker, in_block, is_whole=False)
                    notes += [say("history.block_rolled_back", paths=few(restored))] * bool(restored)
                changes = tracker.finish().changes
                if roll_back:
                    restored, notes = undo.roll_back(tracker, changes, is_whole=True)
                    gone = set(restored)
                    changes = [change for change in changes if change.path not in gone]
                return Changes(paths_of(changes), diffs.describe(changes, self._vault.contents), notes)
            except (CortexError, OSError) as error:
                return Changes([], (), [say("history.not_tracked", why=error, turn=tracker.turn)])

    def undo(self, turn: int | None, *, session: str | None, force: bool) -> Undone:
        recovery.recover(self._vault, waiting_too=True)
        if turn is not None and self._vault.journal.turn(turn).status != "running":
            recovery.conclude(self._vault, turn, may_wait=True)  # its own process failed to
        return undo.undo(self._vault, turn, session, force)

    def diff(self, turn: int, mask: Callable[[str], str]) -> str:
        recovery.recover(self._vault, waiting_too=True)
        root, changes = self._vault.zones.root, self._vault.log.changes(turn)
        return mask(diffs.unified(changes, self._vault.contents, lambda path: is_secret(os.path.join(root, path))))

    def notices(self) -> list[str]:
        return [
            say(
                "history.interrupted_with" if turn.changed else "history.interrupted",
                turn=turn.turn,
                paths=few(turn.changed),
            )
            for turn in self._vault.journal.close_interrupted()[-3:]
        ]

    def prune(self) -> pruning.Pruned:
        recovery.recover(self._vault, waiting_too=True)
        if (pruned := pruning.prune(self._vault, patience=10)) is None:
            raise CortexError("a session is changing files just now; try again when its turn has ended")
        return pruned

    def tidy(self) -> None:
        """Prune if that is due. What this session cannot, a later one will."""
        with contextlib.suppress(CortexError, OSError):
            if pruning.is_due(self._vault):
                pruning.prune(self._vault, patience=0)
