"""Errors teach: count what fixed each one in the fabric, and say so when it returns."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence

from cortex.config.settings import Settings
from cortex.fabric.fabric import Fabric, table_of
from cortex.fabric.project import LazyFabric
from cortex.fabric.strength import Reflex, is_failing
from cortex.feedback.lessons_reading import WINDOW, Attempt, Reader, error_of, identity
from cortex.feedback.traces import decoded
from cortex.monitor import commands
from cortex.monitor.events import Observation
from cortex.store.database import Database, storable
from cortex.store.observations import Row
from cortex.types import CortexError
from cortex_prompts import say

_MOST_HINTS = 2
_RECENT = (
    "SELECT * FROM observations WHERE id > max(?, (SELECT max(id) FROM observations) - 5000) AND session = ? "
    "ORDER BY id DESC LIMIT ?"
)


class Lessons:
    """Follows one session through the journal, to which other processes may add."""

    def __init__(self, database: Database, root: str, session: str, settings: Settings) -> None:
        self._database, self._root, self.session, self._settings = database, root, session, settings
        self._reader, self._cursor = Reader(), 0

    def after(self, turn: int, step: Sequence[Observation]) -> list[str]:
        """Learn from a step that has been journalled. Returns lines for the model."""
        rows = self._database.execute(_RECENT, (self._cursor, storable(self.session), WINDOW + len(step)))
        decided: list[tuple[Row, list[Attempt]]] = []
        for row, record in decoded(map(Row._make, reversed(rows))):
            self._cursor = row.id
            if (attempts := self._reader.see(record.seen)) and row.turn == turn:
                decided.append((row, attempts))
        speaks = self._settings.mode == "enforce"
        errors = _left_standing(step) if speaks and self._settings.fabric.hints else []
        if not (decided or errors):
            return []
        hints: list[str] = []
        with contextlib.closing(LazyFabric(self._root, self._settings)) as lazy, contextlib.suppress(CortexError):
            for row, attempts in decided:
                learn(lazy.open(), mark_of(row), attempts)
            if lazy.exists():
                hints = list(_hints(lazy.open(), errors))[:_MOST_HINTS]
        return [*hints, *lazy.notices()] if speaks else []


def mark_of(row: Row) -> bytes:
    """The same whether the row is met live or in training."""
    return hashlib.blake2b(repr((row.id, row.session, row.at)).encode(), digest_size=16).digest()


def learn(fabric: Fabric, mark: bytes, attempts: Iterable[Attempt], at: float | None = None) -> int | None:
    """How many outcomes were counted, or None if this mark has been counted before."""
    table = table_of(fabric)

    def work(_: object) -> int | None:
        if not table.is_uncounted(mark):
            return None
        counted = 0
        for attempt in attempts:
            features = {"error": attempt.error}
            numbers = [fix.id for fix in _fixes(fabric, attempt.error) if _was_tried(fix, attempt)]
            if attempt.worked and not numbers:
                numbers = [table.add("E", features, list(attempt.completed))]
            for number in numbers:
                table.count(number, attempt.worked, at)
            counted += len(numbers)
        return counted

    return table.database.run(work, write=True)


def _fixes(fabric: Fabric, error: str) -> list[Reflex]:
    """Anyone may have stored something else under these features."""
    return [
        reflex
        for reflex in fabric.reflexes("E", {"error": error})
        if isinstance(lines := reflex.response, list) and lines and all(isinstance(line, str) for line in lines)
    ]


def _was_tried(fix: Reflex, attempt: Attempt) -> bool:
    """A fix that has stopped working gets no credit for a success that other commands had a part in."""
    needed, ran = _essences(fix.response), _essences(attempt.completed if attempt.worked else attempt.tried)
    return needed == ran if attempt.worked and fix.misses_in_a_row else needed <= ran


def _essences(lines: Iterable[str]) -> set[str]:
    return {commands.read(line).essence for line in lines}


def _left_standing(step: Sequence[Observation]) -> list[str]:
    """The errors that the step did not get past by itself."""
    return list(filter(None, map(error_of, {identity(seen): seen for seen in step}.values())))


def _hints(fabric: Fabric, errors: Iterable[str]) -> Iterator[str]:
    given: list[object] = []
    for error in dict.fromkeys(errors):
        fix = next(filter(_is_worth_offering, _fixes(fabric, error)), None)
        if fix and fix.response not in given:
            given.append(fix.response)
            misses = say("fabric.hint_misses", times=_times(fix.misses)) if fix.misses else ""
            lines = "\n".join(f"  {line}" for line in fix.response)
            yield say("fabric.hint", times=_times(fix.hits), misses=misses, commands=lines)


def _is_worth_offering(fix: Reflex) -> bool:
    return fix.hits > 0 and not is_failing(fix)


def _times(count: int) -> str:
    return f"{count} time" + "s" * (count != 1)
