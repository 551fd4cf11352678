"""The calls of a harness's own tools, each a turn in the journal, and how to know one that is reported again.

Hooks may be registered twice: for the user and for the project, or in Copilot's settings and in Claude Code's. Not
every harness gives its calls an id, and an agent that repeats a call must not be taken for an echo.
"""

import hashlib
import time
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

import msgspec

from cortex.hooks.adapter import Event
from cortex.store.database import Database, storable
from cortex.types import Operation

Stage = Literal["refused", "open", "done", "lost"]  # `lost`: the agent went on, and no result had come
Delivery = tuple[str, str, str, float]  # the moment, the harness's name for it, its timestamp, and our time

_ECHO = 10  # seconds within which a second hook hears of the same call
_LOOK_BACK = 200
_COLUMNS = "turn, id, digest, final_digest, stage, note, deliveries"


class Call(msgspec.Struct):
    turn: int
    id: str
    digest: str
    final_digest: str
    stage: Stage
    note: str = ""
    deliveries: list[Delivery] = []

    def add_delivery(self, event: Event) -> None:
        self.deliveries = [*self.deliveries[-7:], (event.moment, event.name, storable(event.sent_at), time.time())]

    def is_named_by(self, event: Event) -> bool:
        """By its id, or by the very timestamp."""
        stamps = [sent_at for moment, _, sent_at, _ in self.deliveries if moment == event.moment and sent_at]
        return bool(self.id and event.call) or event.sent_at in stamps

    def is_new_route(self, event: Event) -> bool:
        return all(name != event.name for _, name, _, _ in self.deliveries)

    def is_duplicate(self, event: Event) -> bool:
        if self.is_named_by(event):
            return True
        alike = [delivery for delivery in self.deliveries if delivery[0] == event.moment]
        if not alike or time.time() - alike[-1][3] > _ECHO:
            return False
        is_new_route = self.is_new_route(event)
        if event.moment == "before":
            if is_new_route:
                return self.stage in ("open", "refused")
            return self.stage == "open" and not event.sent_at  # with another timestamp, it is another call
        return is_new_route or len(alike) < len(self.deliveries) - len(alike)


def digest_of(operations: Iterable[Operation]) -> str:
    parts = [
        (op.kind, op.paths, op.command, op.cwd, op.content, op.replaced, op.tool, sorted((op.arguments or {}).items()))
        for op in operations
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class Calls:
    """One session's."""

    def __init__(self, database: Database, session: str) -> None:
        self._database, self._session = database, storable(session)

    def matching(self, event: Event, digest: str) -> list[Call]:
        """The recent calls that the event could be about, newest first. Another hook may have changed the arguments."""
        rows = self._database.execute(
            f"SELECT * FROM (SELECT {_COLUMNS} FROM calls WHERE session = ?1 ORDER BY turn DESC LIMIT {_LOOK_BACK}) "
            "WHERE CASE WHEN id = '' OR ?2 = '' THEN ?3 IN (digest, final_digest) "
            "ELSE id = ?2 AND (?3 IN (digest, final_digest) OR (?4 AND stage = 'open')) END ORDER BY turn DESC",
            (self._session, storable(event.call), digest, event.moment == "after"),
        )
        return list(map(_call, rows))

    def hand_over(self, event: Event, digest: str) -> None:
        """Codex reports a command that is only a patch again, under a new id, as a call of its patch tool."""
        self._database.execute(
            "UPDATE calls SET id = ?2, digest = ?3 WHERE turn = (SELECT max(turn) FROM calls "
            "WHERE session = ?1 AND stage = 'open' AND final_digest = ?3 AND digest != ?3)",
            (self._session, storable(event.call), digest),
        )

    def refusals(self, digest: str) -> list[int]:
        """The turns in which these operations were refused since the user last wrote, oldest first."""
        query = (
            f"SELECT turn, digest, stage, prompted FROM calls WHERE session = ? ORDER BY turn DESC LIMIT {_LOOK_BACK}"
        )
        recent = takewhile(lambda row: row[3] is None, self._database.execute(query, (self._session,)))
        return [turn for turn, same, stage, _ in recent if (same, stage) == (digest, "refused")][::-1]

    def still_open(self) -> list[Call]:
        query = f"SELECT {_COLUMNS} FROM calls WHERE session = ? AND stage = 'open' ORDER BY turn"
        return list(map(_call, self._database.execute(query, (self._session,))))

    def save(self, call: Call) -> None:
        texts = (storable(call.id), call.digest, call.final_digest, call.stage, storable(call.note))
        self._database.execute(
            f"INSERT INTO calls ({_COLUMNS}, session) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (turn) DO UPDATE SET stage = excluded.stage, deliveries = excluded.deliveries",
            (call.turn, *texts, msgspec.json.encode(call.deliveries).decode(), self._session),
        )

    def was_delivered(self, note: str) -> bool:
        """A note goes out with a call's result, so one on a call that got none was never said."""
        query = "SELECT 1 FROM calls WHERE session = ? AND stage = 'done' AND instr(note, ?) LIMIT 1"
        return bool(self._database.execute(query, (self._session, storable(note))))

    def mark(self, column: Literal["stopped", "prompted"]) -> None:
        """Note on the newest call that the agent has stopped since, or that its user has written."""
        newest = "SELECT max(turn) FROM calls WHERE session = ?"
        self._database.execute(f"UPDATE calls SET {column} = ? WHERE turn = ({newest})", (time.time(), self._session))


def _call(row: tuple[int, str, str, str, Stage, str, str]) -> Call:
    return Call(*row[:-1], msgspec.json.decode(row[-1]))
