"""Run one session's turns, in the order in which they were sent. This is all of `Session` that is not public."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from cortex.config.paths import real_directory
from cortex.gate.approvals import Approve
from cortex.history.history import History
from cortex.history.net_changes import PathPattern
from cortex.history.store import HistoryStore
from cortex.policy.engine import PolicyEngine
from cortex.result import Result, Undone
from cortex.sandbox.worker_loop import Wakeup
from cortex.session.idle import IdleWatch, are_few
from cortex.session.services import SessionServices, TurnRequest
from cortex.session.turn import run_turn
from cortex.store.database import Database
from cortex.types import CortexError
from cortex.util.threads import in_thread

if TYPE_CHECKING:
    from cortex.history.undo.choosing import UndoRequest


class QueueEntry:
    def __init__(self) -> None:
        self.cancelled = False

    def is_cancelled(self) -> bool:
        return self.cancelled


class TurnQueue:
    """First come, first served, across threads."""

    def __init__(self) -> None:
        self._wakeup: Wakeup | None = None
        self._changed = threading.Condition()
        self._entries: list[QueueEntry] = []

    @property
    def wakeup(self) -> Wakeup:
        """Makes the running turn notice that it is cancelled."""
        with self._changed:
            self._wakeup = self._wakeup or Wakeup()
            return self._wakeup

    def release(self) -> None:
        self._wakeup = None

    def join(self) -> QueueEntry:
        with self._changed:
            self._entries.append(entry := QueueEntry())
        return entry

    def join_if_empty(self) -> QueueEntry | None:
        with self._changed:
            return None if self._entries else self.join()

    @contextlib.contextmanager
    def served(self, entry: QueueEntry) -> Iterator[None]:
        """The block starts when the entry is first in line, or has been cancelled."""
        try:
            with self._changed:
                self._changed.wait_for(lambda: entry.cancelled or self._entries[0] is entry)
            yield
        finally:
            with self._changed:
                self._entries.remove(entry)
                self._changed.notify_all()

    def cancel(self, entry: QueueEntry | None = None) -> None:
        """Without an entry, cancel the turn that is running."""
        with self._changed:
            for chosen in [entry] if entry else self._entries[:1]:
                chosen.cancelled = True
            self._changed.notify_all()
        if wakeup := self._wakeup:
            wakeup.ring()

    def cancel_all(self) -> None:
        """Also waits for the turns to end, for up to ten seconds."""
        with self._changed:
            for entry in self._entries:
                self.cancel(entry)
            self._changed.wait_for(lambda: not self._entries, 10)


class SessionRunner:
    """Every method is safe to call from any thread. `Session` documents the arguments."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        id: str | None = None,
        approve: Approve | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        open_engine: Callable[..., PolicyEngine] = PolicyEngine,
    ) -> None:
        if id is not None and not (isinstance(id, str) and id):
            raise CortexError(f"a session's id must be a string that is not empty, not {id!r}")
        self.root = real_directory(root)
        self.id = id or f"s-{os.urandom(6).hex()}"
        self._queue = TurnQueue()
        self.services = SessionServices(
            self.root, self.id, approve, {} if tools is None else tools, is_named=bool(id), open_engine=open_engine
        )
        self.idle = IdleWatch(partial(_release, self._queue, self.services))
        self._finalizer = weakref.finalize(self, _close, self._queue, self.services, self.idle, os.getpid())
        with self.idle.busy():  # a session that never runs a turn goes idle too
            pass

    @property
    def activity(self) -> str:
        """What the running turn is doing, for progress reports."""
        return (self.services.history.progress or turn.gate.activity) if (turn := self.services.running_turn) else ""

    @property
    def running_jobs(self) -> list[str]:
        return [job.name for job in self.services.jobs.running()]

    @property
    def was_replaced(self) -> bool:
        """Whether another project is now at `root`, so that a server should open a new session."""
        return not self.services.database.workspace.is_in_place() and os.path.isdir(self.root)

    def warm_up(self) -> None:
        """Start the workers now, so that the first turn need not wait for them."""
        with self.idle.busy():
            self.services.pool.start()

    def run(self, request: TurnRequest) -> Result:
        self._require_open()
        return self._run(request, self._queue.join())

    async def arun(self, request: TurnRequest) -> Result:
        import asyncio  # slow to import, and most sessions never need it

        self._require_open()
        entry = self._queue.join()
        done = asyncio.wrap_future(in_thread(lambda: self._run(request, entry)))
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            self._queue.cancel(entry)
            await asyncio.wait([done])
            raise

    def cancel(self) -> None:
        self._queue.cancel()

    def undo(self, request: "UndoRequest") -> Undone:
        self._require_open()
        with self._queue.served(self._queue.join()), self.idle.busy():
            self.services.database.workspace.require_in_place()
            return self.services.history.undo(request, self.services.engine.mask)

    def diff(self, since: int | None, paths: list[str]) -> str:
        """It has a connection of its own and does not queue, so that `approve` or a tool may call it during a turn."""
        self._require_open()
        self.services.database.workspace.require_in_place()
        patterns, engine = [PathPattern(path, self.root) for path in paths], self.services.engine
        if self.services.job_writes.is_watching and (entry := self._queue.join_if_empty()):
            with self._queue.served(entry), self.idle.busy():  # its own history knows best what its jobs have done
                return self.services.history.review(engine.mask, [self.id], since, patterns).patch()
        with self.idle.busy(), contextlib.closing(Database(self.root)) as database:
            store = HistoryStore(database, engine.zones, engine.settings, self.services.shell.run_helper)
            return History(store).review(engine.mask, [self.id], since, patterns).patch()

    def close(self) -> None:
        self._finalizer()

    def _run(self, request: TurnRequest, entry: QueueEntry) -> Result:
        with self._queue.served(entry), self.idle.busy():
            return run_turn(self.services, request, entry.is_cancelled, self._queue.wakeup).result

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            raise CortexError("the session is closed")


def _release(queue: TurnQueue, services: SessionServices) -> bool:
    queue.release()
    return services.release(keep_helpers=are_few())


def _close(queue: TurnQueue, services: SessionServices, idle: IdleWatch, owner: int) -> None:
    if os.getpid() == owner:  # a fork's exit must not end its parent's session
        idle.close()
        queue.cancel_all()
        queue.release()
        services.close()
