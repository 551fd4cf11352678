"""What the parts of the history share."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING

from cortex.config.settings import MIB, Settings
from cortex.config.zones import Zones
from cortex.history.versions import VersionStore
from cortex.store.changes import ChangeLog
from cortex.store.contents import Contents
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.util.locks import FileLock

if TYPE_CHECKING:
    from cortex.effects.search.repository import Run
    from cortex.history.snapshots import Scanner

_LEAST_ROOM = 1024 * MIB


class HistoryStore:
    def __init__(self, database: Database, zones: Zones, settings: Settings, run: "Run") -> None:
        self.database, self.zones, self.settings = database, zones, settings.history
        self.journal = Journal(database)
        self.log = ChangeLog(database)
        self.contents = Contents(database)
        self.keeper = VersionStore(zones.root, self.contents)
        self.room = max(int(self.settings.max_mb * MIB), _LEAST_ROOM)  # the most that one checkpoint copies
        self.lock = FileLock(database.directory, "contents")
        self._run = run

    @cached_property
    def scanner(self) -> "Scanner":
        from cortex.effects.search.tree import Tree
        from cortex.history.snapshots import Scanner

        return Scanner(self.database, self.keeper, Tree(self.zones.root, self._run).hides, self.zones.data, self.room)

    def in_use(self) -> AbstractContextManager[bool]:
        """Keeps a sweep from taking contents that nothing in the store points to yet."""
        return self.lock.held(lambda: False, shared=True)
