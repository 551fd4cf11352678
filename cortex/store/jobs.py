"""The background jobs whose writes are still to be recorded, and what is known of their activity.

A row lets another process record a job's writes: while its session lives, or after its host was killed.
"""

import os
from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec import Struct

from cortex.store.database import Database, StoreError
from cortex.util.terminal import storable

Ending = Literal["", "succeeded", "failed", "stopped"]  # empty while the job runs


class Period(Struct, array_like=True, frozen=True):
    """A time in which a job's processes ran. It is stored as an array, so the order of the fields must stay."""

    start: float
    end: float
    written: int = 0  # bytes that they gave to `write`, apart from the job's own output
    dirtied: int = 0  # bytes of pages that they made dirty, which only file systems on a disk count
    is_uncounted: bool = False  # they may have written any amount more

    @property
    def may_have_written(self) -> bool:
        return bool(self.written or self.dirtied or self.is_uncounted)


class Activity(Struct):
    """What a job has done since its writes were last recorded. Paths are bytes, and relative to the workspace."""

    periods: list[Period] = []
    opened: set[bytes] = set()  # files that it had open for writing
    is_counted: bool = False  # whether the system has ever told what its processes wrote
    until: float = 0  # when the newest measurement began; what the job did after that may be missing
    ending: Ending = ""


class WatchedJob(Struct):
    """A job, and the snapshot with which the workspace is compared to find its writes."""

    id: int
    session: str
    turn: int  # that started it
    host: str
    name: str
    command: str  # masked
    writes: list[bytes]  # globs of the paths that its command is seen to write
    removes: list[bytes]  # and to remove
    snapshot: bytes = b""
    scanned: float = 0
    newest_turn: int = 0  # when the snapshot was taken
    known: set[bytes] = set()  # files that were recorded as its work before
    in_own_turn: set[bytes] = set()  # what the turn that started it changed, which may include its log
    activity: Activity = msgspec.field(default_factory=Activity)


class JobLog:
    """Queries on the table `jobs`, and on the columns of `checkpoints` that mark a job's turns."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, job: WatchedJob) -> None:
        """Store a new job, and give it its id."""
        with self._database.transaction() as connection:
            job.id = connection.execute("INSERT INTO jobs VALUES (NULL, x'', x'', x'')").lastrowid or 0
            self.update(job)

    def update(self, job: WatchedJob) -> None:
        texts = {field: storable(getattr(job, field)) for field in ("session", "name", "command")}
        data = msgspec.msgpack.encode(msgspec.structs.replace(job, activity=Activity(), **texts))
        values = (job.snapshot, data, msgspec.msgpack.encode(job.activity), job.id)
        self._database.execute("UPDATE jobs SET snapshot = ?, job = ?, activity = ? WHERE id = ?", values)

    def set_activity(self, job: int, activity: Activity) -> None:
        self._database.execute("UPDATE jobs SET activity = ? WHERE id = ?", (msgspec.msgpack.encode(activity), job))

    def remove(self, job: int) -> None:
        self._database.execute("DELETE FROM jobs WHERE id = ?", (job,))

    def watched(self) -> list[WatchedJob]:
        found = []
        for data, activity in self._database.execute("SELECT job, activity FROM jobs ORDER BY id"):
            try:
                found.append(msgspec.msgpack.decode(data, type=WatchedJob))
                found[-1].activity = msgspec.msgpack.decode(activity, type=Activity)
            except msgspec.MsgspecError as error:
                raise StoreError(f"{self._database.path}: the record of a job is damaged: {error}") from None
        return found

    def mark_turn(self, turn: int, started_by: int, is_doubtful: bool) -> None:
        """Record that a turn holds the writes of a job, or with `is_doubtful`, changes that may be the job's."""
        statement = "UPDATE checkpoints SET job_of = ?, doubtful = ? WHERE turn = ?"
        self._database.execute(statement, (started_by, is_doubtful, turn))

    def turns_of(self, starters: Collection[int]) -> list[tuple[int, bool]]:
        """The turns of the jobs that these turns started, oldest first, each with whether it is doubtful."""
        query = "SELECT turn, doubtful, job_of FROM checkpoints WHERE turn > ? AND job_of IS NOT NULL ORDER BY turn"
        rows = self._database.execute(query, (min(starters),)) if starters else []
        return [(turn, bool(doubtful)) for turn, doubtful, job_of in rows if job_of in starters]

    def starters(self, turns: Collection[int]) -> set[int]:
        """These turns, with each turn of a job replaced by the one that started the job."""
        query = "SELECT turn, job_of FROM checkpoints WHERE turn >= ? AND job_of IS NOT NULL"
        job_of = dict(self._database.execute(query, (min(turns, default=0),)))
        return {job_of.get(turn, turn) for turn in turns}

    def certain_turns(self, after: int, session: str | None) -> list[tuple[int, int]]:
        """The later turns of jobs that are not doubtful, oldest first, each with the turn that started its job."""
        return self._database.execute(
            "SELECT turn, job_of FROM checkpoints JOIN turns ON id = turn "
            "WHERE turn > ?1 AND job_of IS NOT NULL AND NOT doubtful AND (?2 IS NULL OR session = ?2) ORDER BY turn",
            (after, session and storable(session)),
        )

    def turns_after(self, job: WatchedJob) -> list[int]:
        """The turns whose changes may be missing from the job's snapshot, in the order in which they ended."""
        query = "SELECT turn FROM checkpoints WHERE turn > ? OR ended > ? ORDER BY sequence, ended"
        return [turn for (turn,) in self._database.execute(query, (job.newest_turn, job.scanned))]

    def newest_content(self, path: str) -> bytes | None:
        """What the last turn that changed a path left in it."""
        query = "SELECT new_content FROM changes WHERE path = ? AND new_mode IS NOT NULL ORDER BY turn DESC LIMIT 1"
        return next((content for (content,) in self._database.execute(query, (os.fsencode(path),))), None)

    def set_old_version(self, turn: int, path: str, mode: int, content: bytes) -> None:
        statement = "UPDATE changes SET old_mode = ?, old_content = ? WHERE turn = ? AND path = ?"
        self._database.execute(statement, (mode, content, turn, os.fsencode(path)))
