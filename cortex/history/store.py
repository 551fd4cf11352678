"""`HistoryStore`: the tables, settings and lock that the modules of this package share.

It is apart from `history` so that a hook can take a checkpoint without importing undo, diffs and pruning.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING

from cortex.config.settings import MIB, Settings
from cortex.config.zones import Zones
from cortex.effects.reading import QuickOpener
from cortex.history.versions import VersionStore
from cortex.store.changes import ChangeLog
from cortex.store.contents import Contents
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.types import CortexError
from cortex.util import log
from cortex.util.locks import FileLock

if TYPE_CHECKING:
    from cortex.effects.search.repository import Run
    from cortex.history.jobs.job_writes import JobWrites
    from cortex.history.scanner import Scanner

# Runs git in the sandbox with arguments, input, and an index file unless that is empty. Returns None if it fails.
Git = Callable[[Sequence[str], bytes, str], bytes | None]

_MIN_COPY_BUDGET = 1024 * MIB


class HistoryStore:
    """`run` runs git for the scanner, which asks it which ignored directories hold tracked files.

    `git` runs it for an undo. A store that only takes checkpoints needs none.
    """

    def __init__(
        self,
        database: Database,
        zones: Zones,
        settings: Settings,
        run: "Run",
        opener: QuickOpener | None = None,
        git: Git = lambda *_: None,
    ) -> None:
        self.database, self.zones, self.settings = database, zones, settings.history
        self.journal = Journal(database)
        self.log = ChangeLog(database)
        self.contents = Contents(database)
        self.versions = VersionStore(zones.root, self.contents, lambda path: self.scanner.scan_repository(path), opener)
        self.copy_budget = max(int(self.settings.max_mb * MIB), _MIN_COPY_BUDGET)  # bytes for one checkpoint
        self._min_free = settings.limits.min_free_mb * MIB
        self.lock = FileLock(database.directory, "contents")  # pruning holds it alone; see `in_use`
        self.job_writes: JobWrites | None = None  # of the session that uses this store
        self._run, self.git = run, git

    @cached_property
    def scanner(self) -> "Scanner":
        from cortex.effects.search.tree import Tree
        from cortex.history.scanner import Scanner

        return Scanner(self.database, self.versions, Tree(self.zones.root, self._run), self.zones, self.copy_budget)

    @property
    def files_saved(self) -> int:
        """How many files the running scan has saved so far; 0 if there is none. Any thread may ask."""
        scanner: Scanner | None = vars(self).get("scanner")
        return scanner.saved if scanner else 0

    def release(self, *, is_idle: bool = False) -> None:
        """Drop the scanner, which the next use makes anew."""
        from cortex.history import latest

        vars(self).pop("scanner", None)
        latest.release(self.database, is_idle=is_idle)

    def room_for_copies(self) -> float:
        """The bytes that copies of what commands wrote may take, so that they do not fill what `min_free_mb` kept."""
        free = self.database.reserve.free()
        return max(free - self._min_free, min(free / 8, 32 * MIB)) if self._min_free else math.inf

    def has_jobs(self) -> bool:
        """Whether any session has a job whose writes are still to be recorded."""
        return bool(self.database.execute("SELECT 1 FROM jobs LIMIT 1"))

    def settle_commands(self) -> None:
        """Record what harnesses' own commands have changed so far, before somebody else writes or reads the history."""
        if self.database.execute("SELECT 1 FROM commands LIMIT 1"):
            from cortex.history.native import commands

            with log.log_errors("the changes of a harness's command were not recorded yet", CortexError, OSError):
                commands.settle(self)

    def in_use(self) -> AbstractContextManager[bool]:
        """Hold this while adding contents. Otherwise pruning could delete them before a row refers to them."""
        return self.lock.held(shared=True)
