"""Save what a harness's own tool is about to overwrite, so that `cortex undo` covers it.

This is a module of its own because `cortex.history` is slow to import, and most hooks do not need it.
"""

import time
from collections.abc import Sequence
from typing import NoReturn

from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker
from cortex.policy.engine import PolicyEngine
from cortex.store.database import Database
from cortex.types import Operation


class Checkpoints:
    def __init__(self, database: Database, engine: PolicyEngine) -> None:
        self._store = HistoryStore(database, engine.zones, engine.settings, _no_helper)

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


def _no_helper(argv: Sequence[str], cwd: str, most: int) -> NoReturn:
    """git runs only under a supervisor, which a hook does not have."""
    raise FileNotFoundError(argv[0])
