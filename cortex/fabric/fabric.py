"""`Fabric`, the room's way in."""

import contextlib
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from cortex.config import loading
from cortex.config.paths import project_directory, real_directory
from cortex.config.settings import Settings
from cortex.fabric import canonical_json
from cortex.fabric.canonical_json import load, trigger_of
from cortex.fabric.storage import FabricDatabase, FabricError, Table
from cortex.fabric.strength import DAY, FRESH, SERVED, Hit, Reflex, decayed
from cortex.types import CortexError

Features = Mapping[str, Any]
Fallback = Callable[[Any], Any]

_SERVED = (
    "SELECT response, strength, hardened, last_used FROM reflexes INDEXED BY served "
    "WHERE trigger_hash = ? AND strength >= 0.8 AND hits + misses >= 5 AND misses_in_a_row < 2"
)


class NoAnswer(CortexError):
    """No reflex is strong enough, and no fallback answered."""


class Fabric:
    """Learned reflexes in the SQLite file at `path`. Threads may share one; each process opens its own.

    `clock()` gives seconds since the epoch. `on_notice(text)` hears that a damaged file was set aside, which is
    otherwise logged. `timeout` is how many seconds to wait for another writer.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        half_life_days: float = 14,
        clock: Callable[[], float] = time.time,
        on_notice: Callable[[str], object] | None = None,
        timeout: float = 30,
    ) -> None:
        if not (isinstance(half_life_days, (int, float)) and 0 < half_life_days <= math.inf):
            raise ValueError(f"half_life_days must be a positive number, not {half_life_days!r}")
        self._half_life, self._clock = half_life_days * DAY, clock
        self._database = FabricDatabase(os.fspath(path), timeout, on_notice or _log)
        self._table = Table(self._database, self._half_life, clock)

    def lookup(self, type: str, features: Features) -> Hit | None:
        """The strongest response that is served for these features. It changes nothing."""
        trigger, database = trigger_of(type, features), self._database
        try:
            with database.lock:
                rows = database.cursor.execute(_SERVED, (trigger,)).fetchall()
            best, least = None, SERVED
            for response, strength, hardened, last_used in rows:
                if not hardened:
                    strength = decayed(strength, False, self._clock() - last_used, self._half_life)
                if strength >= least:
                    best, least = Hit(load(response), strength, hardened == 1), strength
            return best
        except (sqlite3.Error, ValueError):  # the slower way mends it, or says what is wrong
            served = [reflex for reflex in self._table.rivals(type, features) if reflex.served]
            return Hit(served[0].response, served[0].strength, served[0].hardened) if served else None

    def observe(self, type: str, features: Features, response: Any, success: bool = True) -> Reflex:
        """Count one outcome of a response, which is any JSON value. Returns its record."""
        if success not in (True, False):
            raise TypeError(f"success must be True or False, not {success!r}")

        def work(_: object) -> Reflex:
            self._table.count(number := self._table.add(type, features, response), success)
            return self._table.select("id = ?", (number,))[0]

        return self._database.run(work, write=True)

    def route(self, type: str, features: Features, fallback: Fallback | Iterable[Fallback] = ()) -> Any:
        """A served response, or else the first answer of `fallback(features)`, which is recorded.

        A fallback that raises or returns None is down. If all are, a hardened reflex answers, or NoAnswer is raised.
        """
        chain = [fallback] if callable(fallback) else list(fallback)
        if not all(map(callable, chain)):
            raise TypeError("fallback must be a function, or a list of functions")
        rivals = self._table.rivals(type, features)
        if served := next((reflex for reflex in rivals if reflex.served), None):
            return self._use(served)
        failures: list[Exception] = []
        for ask in chain:
            try:
                answer = ask(features)
            except Exception as error:
                failures.append(error)
                continue
            if answer is not None:
                with contextlib.suppress(FabricError):  # the answer is worth more than its record
                    self._record(type, features, answer)
                return answer
        if hardened := next((reflex for reflex in rivals if reflex.hardened), None):
            return self._use(hardened)
        causes = "".join(f"; {error!r}" for error in failures)
        last = failures[-1] if failures else None
        raise NoAnswer(f"no reflex is served and no fallback answered{causes}") from last

    def reflexes(self, type: str | None = None, features: Features | None = None) -> list[Reflex]:
        """All records, served or not, or those of a type, or those for its features. The strongest come first."""
        if type is None and features is None:
            return self._table.select()
        canonical_json.check_type(type)
        return self._table.select("type = ?", (type,)) if features is None else self._table.rivals(str(type), features)

    def forget(self, id: int) -> bool:
        """Remove a reflex. Returns whether there was one."""
        return abs(id) < 1 << 63 and bool(self._table.remove(lambda: self._table.select("id = ?", (id,))))

    def maintain(self) -> list[Reflex]:
        """Remove the reflexes whose strength is under 0.25, and return them."""
        return self._table.remove(self._table.weak)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _use(self, reflex: Reflex) -> Any:
        """Being served puts off decay, but is no evidence of being right."""
        if (now := self._clock()) - reflex.last_used >= FRESH:
            with contextlib.suppress(FabricError):
                self._table.rows("UPDATE reflexes SET last_used = ? WHERE id = ?", (now, reflex.id))
        return reflex.response

    def _record(self, kind: str, features: Features, answer: object) -> None:
        """It counts against the other answers, or a fallback that wavers would have one of them served."""

        def work(_: object) -> None:
            number = self._table.add(kind, features, answer)
            for reflex in self._table.rivals(kind, features):
                is_it = reflex.id == number
                self._table.count(reflex.id, is_it, None if is_it else reflex.last_used)

        self._database.run(work, write=True)


def table_of(fabric: Fabric) -> Table:
    return fabric._table


def _log(notice: str) -> None:
    import logging

    logging.getLogger("cortex.fabric").warning(notice)


_PATIENCE = 2  # seconds that a turn or a hook waits for another writer


def project_fabric(root: str | os.PathLike[str], *, on_notice: Callable[[str], object] | None = None) -> Fabric:
    """Open the fabric that the project's programs, hooks and `cortex fabric` use, with the project's settings."""
    root = real_directory(root)
    settings = loading.load(root, os.environ).settings
    return Fabric(_path(root), half_life_days=settings.fabric.half_life_days, on_notice=on_notice)


class LazyFabric:
    """A project's fabric, opened when it is first needed."""

    def __init__(self, root: str, settings: Settings) -> None:
        self.root, self._settings = root, settings
        self._lock = threading.Lock()
        self._fabric: Fabric | None = None
        self._notices: list[str] = []

    def exists(self) -> bool:
        return os.path.exists(_path(self.root))

    def open(self) -> Fabric:
        with self._lock:
            self._fabric = self._fabric or Fabric(
                _path(self.root),
                half_life_days=self._settings.fabric.half_life_days,
                on_notice=self._notices.append,
                timeout=_PATIENCE,
            )
            return self._fabric

    def notices(self) -> list[str]:
        """Each is given once."""
        return [self._notices.pop(0) for _ in range(len(self._notices))]

    def close(self) -> None:
        if self._fabric:
            self._fabric.close()


def _path(root: str) -> str:
    return os.path.join(project_directory(root), "fabric.db")
