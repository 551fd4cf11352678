"""Tell which executors are alive, so that the runs of dead ones can be resumed. DBOS leaves this to the application.

With SQLite all executors are on one machine, and each holds a file lock. With PostgreSQL they may be on several, and
each writes a heartbeat to a table.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from cortex.agents.engine import database
from cortex.util import log
from cortex.util.files import replacing
from cortex.util.locks import is_locked, locking

BEAT_SECONDS = 1
SILENCE_SECONDS = 10


class Liveness(Protocol):
    """A registry of the executors that are running."""

    def announced(self, executor: str) -> contextlib.AbstractContextManager[None]:
        """Count an executor as alive for the block."""

    def alive(self) -> set[str]:
        """The ids of the executors that are alive."""

    def is_reliable(self) -> bool:
        """Whether an executor that is missing from `alive` may be taken for dead."""

    def close(self) -> None: ...


def liveness_in(store: database.EngineDatabase) -> Liveness:
    """The implementation that suits the database."""
    return _Locks() if store.is_local else _Heartbeats(store)


class _Locks:
    """A locked file for each executor. The kernel frees it when the process dies, but not when a laptop sleeps."""

    def __init__(self) -> None:
        self._directory = os.path.join(database.directory(), "executors")
        os.makedirs(self._directory, exist_ok=True)

    @contextlib.contextmanager
    def announced(self, executor: str) -> Iterator[None]:
        path = os.path.join(self._directory, executor)
        with contextlib.ExitStack() as stack:
            with replacing(path) as draft:  # locked under a hidden name, so that nobody finds it unlocked
                file = stack.enter_context(open(draft, "wb"))
                stack.enter_context(locking(file.fileno()))
            stack.callback(Path(path).unlink, missing_ok=True)
            yield

    def alive(self) -> set[str]:
        return {name for name in os.listdir(self._directory) if not name.startswith(".") and self._is_held(name)}

    def is_reliable(self) -> bool:
        return True

    def close(self) -> None:
        pass

    def _is_held(self, name: str) -> bool:
        """Whether the executor still holds its lock. The file of a dead one is removed."""
        path = os.path.join(self._directory, name)
        with contextlib.suppress(FileNotFoundError):
            if is_locked(path):
                return True
            os.unlink(path)
        return False


class _Heartbeats:
    """A row for each executor, updated every second. It uses the database's clock, so the machines' may differ."""

    def __init__(self, store: database.EngineDatabase) -> None:
        self._engine = sa.create_engine(store.url, pool_size=2, pool_pre_ping=True, isolation_level="AUTOCOMMIT")
        self._steady_from = self._last_beat = 0.0
        with database.lock("migrating").held():
            self._execute("CREATE TABLE IF NOT EXISTS dbos.cortex_workers (id text PRIMARY KEY, seen timestamptz)")

    @contextlib.contextmanager
    def announced(self, executor: str) -> Iterator[None]:
        stopped = threading.Event()

        def keep_beating() -> None:
            while not stopped.wait(BEAT_SECONDS):
                with log.log_errors("a heartbeat failed", sa.exc.SQLAlchemyError):
                    self._beat(executor)

        self._execute("DELETE FROM dbos.cortex_workers WHERE seen < now() - interval '1 day'")
        self._beat(executor)
        thread = threading.Thread(target=keep_beating, name="cortex-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join(SILENCE_SECONDS)
            with log.log_errors("cannot remove this executor's heartbeat", sa.exc.SQLAlchemyError):
                self._execute("DELETE FROM dbos.cortex_workers WHERE id = :id", id=executor)

    def alive(self) -> set[str]:
        query = "SELECT id FROM dbos.cortex_workers WHERE seen > now() - make_interval(secs => :seconds)"
        return set(self._execute(query, seconds=SILENCE_SECONDS))

    def is_reliable(self) -> bool:
        # After an outage of the database every executor looks dead, until each has had time for a heartbeat.
        return self._steady_from + 3 * BEAT_SECONDS <= time.monotonic() <= self._last_beat + 3 * BEAT_SECONDS

    def close(self) -> None:
        self._engine.dispose()

    def _beat(self, executor: str) -> None:
        query = "INSERT INTO dbos.cortex_workers VALUES (:id, now()) ON CONFLICT (id) DO UPDATE SET seen = now()"
        self._execute(query, id=executor)
        if (now := time.monotonic()) - self._last_beat > 3 * BEAT_SECONDS:
            self._steady_from = now
        self._last_beat = now

    def _execute(self, query: str, **values: object) -> list[str]:
        with self._engine.connect() as connection:
            result = connection.execute(sa.text(query), values)
            return list(result.scalars()) if result.returns_rows else []
