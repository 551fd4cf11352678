"""Recognise a tool call that a harness reports more than once.

Each tool call is one turn in the journal, but it reaches Cortex as several hook processes: one before the tool, one
after it, and each of those twice where the hooks are installed twice (for the user and for the project, or in both
Copilot's and Claude Code's settings). The `calls` table links these reports, which are called deliveries. Joining too
little would record a call twice and look like a loop. Joining too much would let a real repeat use a spent permit.

A call is in one of four stages:

| Stage | Event | Next stage |
|---|---|---|
| (new) | before, denied | `refused`, which is final |
| (new) | before, any other answer | `open` |
| (new) | after, with no call to match | `done` |
| `open` | after | `done` |
| `open` | a stop or a prompt | `lost`: no result came, perhaps because the user declined |
| `lost` | after | `done` |

An event can only match a recent call of its session with the same operations (their digest), and with the same id if
both have one. For the result of an open call, the id alone is enough. A matching event is a duplicate if:

| Evidence | Before the tool | After the tool |
|---|---|---|
| The same id, or the same timestamp | yes | yes |
| Else, no such delivery in the last 10 seconds | no | no |
| Else, it has another event name, so another hook sent it | if the call is `open` or `refused` | yes |
| Else | if the call is `open` and the event has no timestamp | if fewer came after the tool than before it |

A duplicate that would get another answer than the call did, because a permit was granted or spent in between, is a
retry after all (`HookRecords._has_same_answer`).
"""

import hashlib
import time
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

import msgspec

from cortex.hooks.adapter import Event
from cortex.store.database import Database
from cortex.types import Operation
from cortex.util.terminal import storable

Stage = Literal["refused", "open", "done", "lost"]

_DUPLICATE_SECONDS = 10
_DELIVERIES_KEPT = 8
_LOOK_BACK = 200  # calls
_COLUMNS = "turn, id, digest, final_digest, stage, note, deliveries"


class Delivery(msgspec.Struct, array_like=True):
    """One hook process's report of a call. It is stored as a JSON array, so the order of the fields is fixed."""

    moment: str
    event_name: str  # the harness's own
    sent_at: str  # the payload's timestamp, in any form, or empty
    received: float


class Call(msgspec.Struct):
    turn: int
    id: str  # the harness's, or empty
    digest: str  # of the operations as they were requested
    final_digest: str  # ... and as a rule modified them, which is how later hooks see them
    stage: Stage
    note: str = ""  # for the model, to go out with the call's result
    deliveries: list[Delivery] = []

    def add_delivery(self, event: Event) -> None:
        delivery = Delivery(event.moment, event.name, storable(event.sent_at), time.time())
        self.deliveries = [*self.deliveries, delivery][-_DELIVERIES_KEPT:]

    def has_same_id_or_timestamp(self, event: Event) -> bool:
        """Whether a matching event is certainly about this call: by its id, or by its timestamp."""
        stamps = [one.sent_at for one in self.deliveries if one.moment == event.moment and one.sent_at]
        return bool(self.id and event.call) or event.sent_at in stamps

    def has_new_event_name(self, event: Event) -> bool:
        return all(delivery.event_name != event.name for delivery in self.deliveries)

    def is_duplicate(self, event: Event) -> bool:
        """The second table in this module's docstring."""
        if self.has_same_id_or_timestamp(event):
            return True
        same_moment = [delivery for delivery in self.deliveries if delivery.moment == event.moment]
        if not same_moment or abs(time.time() - same_moment[-1].received) > _DUPLICATE_SECONDS:
            return False
        has_new_event_name = self.has_new_event_name(event)
        if event.moment == "before":
            if has_new_event_name:
                return self.stage in ("open", "refused")
            return self.stage == "open" and not event.sent_at  # with another timestamp, it is another call
        return has_new_event_name or len(same_moment) < len(self.deliveries) - len(same_moment)


def digest_of(operations: Iterable[Operation]) -> str:
    parts = [
        (op.kind, op.paths, op.command, op.cwd, op.content, op.replaced, op.tool, sorted((op.arguments or {}).items()))
        for op in operations
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class Calls:
    """One session's rows in the `calls` table."""

    def __init__(self, database: Database, session: str) -> None:
        self._database, self._session = database, storable(session)

    def matching(self, event: Event, digest: str) -> list[Call]:
        """The recent calls that the event could be about, newest first.

        For the result of an open call its id is enough, since another program's hook may have changed the arguments.
        """
        rows = self._database.execute(
            f"SELECT * FROM (SELECT {_COLUMNS} FROM calls WHERE session = ?1 ORDER BY turn DESC LIMIT {_LOOK_BACK}) "
            "WHERE CASE WHEN id = '' OR ?2 = '' THEN ?3 IN (digest, final_digest) "
            "ELSE id = ?2 AND (?3 IN (digest, final_digest) OR (?4 AND stage = 'open')) END ORDER BY turn DESC",
            (self._session, storable(event.call), digest, event.moment == "after"),
        )
        return list(map(_call, rows))

    def duplicated_by(self, event: Event, digest: str) -> Call | None:
        """For an event before a tool: the call that another hook has already reported, if this is the same one."""
        calls = self.matching(event, digest)
        named = (call for call in calls if call.has_same_id_or_timestamp(event))
        return next(named, calls[0] if calls and calls[0].is_duplicate(event) else None)

    def take_over_patch(self, event: Event, digest: str) -> None:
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
        """Whether the model has had this note. One on a call that got no result never reached it."""
        query = "SELECT 1 FROM calls WHERE session = ? AND stage = 'done' AND instr(note, ?) LIMIT 1"
        return bool(self._database.execute(query, (self._session, storable(note))))

    def mark_prompted(self) -> None:
        """Note on the newest call that the user has written since."""
        newest = "SELECT max(turn) FROM calls WHERE session = ?"
        self._database.execute(f"UPDATE calls SET prompted = ? WHERE turn = ({newest})", (time.time(), self._session))


def _call(row: tuple[int, str, str, str, Stage, str, str]) -> Call:
    return Call(*row[:-1], [Delivery(*fields) for fields in msgspec.json.decode(row[-1])])
