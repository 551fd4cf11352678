"""Save what a harness's own tool is about to overwrite, so that `cortex undo` covers it.

This is a module of its own because `cortex.history` is slow to import, and most hooks do not need it.
"""

import time
from collections.abc import Sequence

from cortex.history import oversize
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker
from cortex.types import Operation, Target
from cortex.util.locks import FileLock


class Checkpoints:
    def __init__(self, store: HistoryStore) -> None:
        self._store = store
        self.scan_lock = FileLock(store.database.directory, "catch-up")  # held by the process of `catch_up.py`

    def take(self, turn: int, changes: Sequence[Operation], unanswered: Sequence[int]) -> None:
        """Save the files that a call is about to change.

        An earlier call on the same files that got no result is closed first, or it would claim this change too.
        """
        paths = {self._store.zones.short(path) for op in changes for path in op.paths}
        for earlier in unanswered:
            if (named := self._store.log.announced(earlier).keys()) and named <= paths:
                self.conclude(earlier)
        with Tracker(self._store, turn, host="") as tracker:
            for op in changes:
                tracker.before_change(op)

    def before_edit(self) -> None:
        """Record what commands have changed until now. A failure is only logged."""
        self._store.settle_commands()

    def before_command(
        self, turn: int, targets: Sequence[Target], patches: Sequence[Operation], deadline: float
    ) -> None:
        """Take a command's baseline. `patches` are the file operations that it is known to perform."""
        from cortex.history import recovery
        from cortex.history.native import commands

        with self.scan_lock.held(shared=True):  # to wait for a scan that is under way is quicker than to repeat it
            recovery.end_abandoned(self._store, include_hooks=True)
            commands.start(self._store, turn, targets, patches, deadline)

    def settle(self, finished: tuple[str, int] | None = None) -> list[str]:
        """Record what commands have changed so far; see `commands.settle`."""
        from cortex.history.native import commands

        return commands.settle(self._store, finished)

    def losses(self, turn: int) -> list[str]:
        """Sentences that name what the turn changed and undo cannot restore."""
        if (checkpoint := self._store.log.checkpoint(turn)) is None:
            return []
        return [*checkpoint.losses, *oversize.notes(self._store, self._store.log.changes(turn))]

    def scan(self) -> None:
        """Bring the stored snapshot up to date, which makes the next one quick."""
        with self._store.in_use():
            self._store.scanner.scan()

    def conclude(self, turn: int) -> None:
        """Compare the saved files with what they hold now, and record the difference as the turn's changes."""
        from cortex.history.recovery import conclude

        conclude(self._store, turn)

    def tidy(self, *, by_age: bool = True) -> None:
        """Prune old history. A project that only hooks write to has no session that would."""
        from cortex.history import pruning

        pruning.prune_if_due(self._store, patience=0.5, by_age=by_age)
        if by_age:
            from cortex.history.collection import collect_if_due

            collect_if_due(self._store.database, self._store.settings.keep_days)

    def drop(self, turn: int) -> None:
        """Close the checkpoint of a call that never ran, since any change to its files is the user's work."""
        if (checkpoint := self._store.log.checkpoint(turn)) and checkpoint.ended is None:
            self._store.log.end(turn, [], 0, [], time.time())
