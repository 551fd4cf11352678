"""What a hook opens: the database, the history, the monitor, the project's secrets and the processes of its rules.

A hook on its own uses them for one call. The hook server keeps them for the next, and each is opened again when what it
was made from has changed. Settings, trust and zones are not kept, so both ways judge by the policy as it is now.
"""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from cortex.config.paths import project_directory
from cortex.policy.engine import PolicyEngine
from cortex.policy.project_secrets import ProjectSecrets
from cortex.store.database import Database

if TYPE_CHECKING:
    from cortex.fabric.fabric import LazyFabric
    from cortex.feedback.service import FeedbackService
    from cortex.history.store import HistoryStore
    from cortex.policy.reflex_processes import ReflexProcesses

# A hook that times out lets the call through, so it waits only briefly for the store.
_BUSY_MILLISECONDS = 1500
_LARGEST_WAL = 512 << 10
_MOST_PROJECTS = 3  # a harness's subagents may work in several worktrees at once


class ProjectResources:
    def __init__(self, root: str, *, is_kept: bool) -> None:
        self._root, self._is_kept = root, is_kept
        self._database: Database | None = None
        self._database_inode = 0
        self._history: HistoryStore | None = None
        self._history_inputs: object = None
        self._feedback: FeedbackService | None = None
        self._feedback_inputs: object = None
        self._fabric: LazyFabric | None = None
        self._secrets: ProjectSecrets | None = None
        self._reflex_processes: ReflexProcesses | None = None
        self.is_in_store = False  # stays true if work in the store fails, or outlasts its call

    @contextlib.contextmanager
    def database(self) -> Iterator[Database]:
        self.is_in_store = True
        if self._database and not self._is_current(self._database):
            self._close_store()
        if not (database := self._database):
            database = self._database = Database(self._root)
            database.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
            self._database_inode = os.stat(database.path).st_ino
        yield database
        # Closing checkpoints SQLite's write-ahead log and waits for the disk, so it is put off until the log has grown.
        if not self._is_kept and os.path.getsize(f"{database.path}-wal") > _LARGEST_WAL:
            database.close()
        self.is_in_store = False

    def history(self, database: Database, engine: PolicyEngine) -> "HistoryStore":
        """Keeping it lets a snapshot follow the changes since the last one."""
        from cortex.history.store import HistoryStore
        from cortex.sandbox.host_git import run_git

        inputs = (engine.zones.data, engine.zones.git, engine.settings.history, engine.settings.limits)
        if self._history is None or inputs != self._history_inputs:
            self._history = HistoryStore(database, engine.zones, engine.settings, partial(run_git, self._root))
            self._history_inputs = inputs
        self._history.zones = engine.zones  # each call may be granted other directories
        return self._history

    def feedback(self, database: Database, engine: PolicyEngine, session: str) -> "FeedbackService":
        """Keeping it spares reading the session's earlier records again."""
        from cortex.feedback.service import FeedbackService

        self._mask = engine.mask
        if self._feedback is None or (session, engine.settings) != self._feedback_inputs:
            self._close_feedback()
            if self._is_kept:
                from cortex.fabric.fabric import LazyFabric

                self._fabric = LazyFabric(self._root, engine.settings)
            self._feedback = FeedbackService(
                database, self._root, session, engine.settings, lambda text: self._mask(text), self._fabric
            )
            self._feedback_inputs = (session, engine.settings)
        return self._feedback

    def export_traces(self) -> None:
        """The hook server leaves this to `between_calls`."""
        if self._feedback and not self._is_kept:
            self._feedback.export()

    def between_calls(self) -> None:
        """Work on which no reply depends: write the trace files, and bring the project's record up to date."""
        if self._feedback:
            self._feedback.export()
        project_directory(self._root)

    def secrets(self) -> ProjectSecrets:
        """The logs mask them for as long as they are held here."""
        if self._secrets and not self._secrets.is_like_new():
            self._secrets.close()
            self._secrets = None
        self._secrets = self._secrets or ProjectSecrets(self._root, is_brief=True)
        return self._secrets

    def reflex_processes(self) -> "ReflexProcesses":
        from cortex.policy.reflex_processes import ReflexProcesses

        self._reflex_processes = self._reflex_processes or ReflexProcesses(None)
        return self._reflex_processes

    def end_call(self, *, keep_rules: bool) -> None:
        """A rule that has failed starts afresh, as it would in the next hook's own process."""
        if (rules := self._reflex_processes) and not (self._is_kept and keep_rules and rules.are_sound()):
            self._reflex_processes = None
            rules.close()

    def close(self) -> None:
        self.end_call(keep_rules=False)
        self.between_calls()
        self._close_store()
        if self._secrets:
            self._secrets.close()

    def _is_current(self, database: Database) -> bool:
        """False if the project or the file has been replaced, or a later release has migrated it."""
        try:
            return (
                project_directory(self._root, create=True) == database.directory
                and os.stat(database.path).st_ino == self._database_inode
                and database.execute("PRAGMA user_version")[0][0] == len(database.migrations)
            )
        except OSError:
            return False

    def _close_feedback(self) -> None:
        if self._fabric:
            self._fabric.close()
        self._feedback = self._fabric = None

    def _close_store(self) -> None:
        self._close_feedback()
        if self._history:
            self._history.release()
        if self._database:
            self._database.close()
        self._database = self._history = None


class Resources:
    """Those of the projects that were used last."""

    def __init__(self, *, is_kept: bool) -> None:
        self._is_kept = is_kept
        self._projects: dict[str, ProjectResources] = {}

    def of(self, root: str) -> ProjectResources:
        found = self._projects.pop(root) if root in self._projects else ProjectResources(root, is_kept=self._is_kept)
        self._projects[root] = found
        for oldest in list(self._projects)[:-_MOST_PROJECTS]:
            self._projects.pop(oldest).close()
        return found

    @property
    def is_in_store(self) -> bool:
        return any(project.is_in_store for project in self._projects.values())

    def between_calls(self) -> None:
        for project in self._projects.values():
            project.between_calls()

    def close(self) -> None:
        while self._projects:
            self._projects.popitem()[1].close()
