"""Write one turn to the journal: its start, each operation with its verdict, and its end.

A program's turn calls `begin`, `record` and `finish` on one recorder. A hook calls them before the harness's tool runs,
and a later hook process makes a second recorder for the same turn, to add the result and `finish` again.
"""

import re
import threading
import time
from collections.abc import Sequence
from itertools import groupby
from typing import Any, Self

from cortex.gate.decision import Decision
from cortex.gate.messages import MAX_TARGET
from cortex.policy.engine import PolicyEngine
from cortex.store.journal import Entry, Journal, Outcome, TurnEnd
from cortex.types import Operation
from cortex.util import log

_MAX_UNSAVED = 1000
_KEPT_OUTPUT = 8192  # characters, from the end
_UNUSUAL = r"[^\w\n ./@+-]"  # in a file's name

_Read = tuple[float, str]  # when, and the real path


class TurnRecorder:
    """Masks secrets in titles, operations and their output. Safe to share between threads.

    Entries are buffered, because a program may read thousands of files. Call `flush` before anything is changed, so
    that the journal shows it even if the host process is killed.
    """

    def __init__(self, journal: Journal, engine: PolicyEngine, turn: int) -> None:
        self.turn = turn
        self.has_objection = False  # whether any operation was denied or asked about, or would have been
        self._journal, self._engine = journal, engine
        self._unsaved: list[Entry | _Read] = []
        self._lock = threading.Lock()

    @classmethod
    def begin(cls, journal: Journal, engine: PolicyEngine, session: str, title: str) -> Self:
        """Start a turn. `title` is its program, or a line that describes it."""
        turn = journal.begin(session, engine.mask(title))
        log.debug("turn %s begins in session %s", turn, session)
        return cls(journal, engine, turn)

    def record(self, decision: Decision, outcome: Outcome) -> Entry:
        """Add an operation. After changing the entry that this returns, pass it to `update`."""
        entry = decision.entry(outcome, self._engine.zones, self._engine.mask)
        if entry.action in ("ask", "deny"):
            self.has_objection = True
        if entry.rules or entry.kind != "read":
            verdict = f"{entry.action} by {entry.rules}" if entry.rules else entry.action
            target = entry.target if len(entry.target) <= 200 else f"{entry.target[:200]}…"
            log.debug("turn %s: %s %s: verdict %s", self.turn, entry.kind, target, verdict)
        self.update(entry)
        return entry

    def record_read(self, path: str) -> None:
        """Add a read of one file that no rule objects to. Such rows are masked and stored many at a time."""
        self._add((time.time(), path))

    def record_exit(self, entry: Entry, output: str, exit_code: int | None) -> None:
        """Add how a command or a tool ended."""
        # More is masked than is kept, so that a secret that lies across the cut is still recognised.
        entry.exit_code, entry.output = exit_code, self._engine.mask(output[-2 * _KEPT_OUTPUT :])[-_KEPT_OUTPUT:]
        log.debug("turn %s: %s ended with exit code %s", self.turn, entry.kind, exit_code)
        self.update(entry)

    def update(self, entry: Entry) -> None:
        self._add(entry)

    def flush(self) -> None:
        if self._unsaved:
            with self._journal.transaction(), self._lock:  # in this order, since a caller may be in a transaction
                for kind, run in groupby(self._unsaved, type):
                    rows: list[Any] = list(run)
                    if kind is tuple:
                        times, paths = zip(*rows, strict=True)
                        self._journal.record_reads(self.turn, times, self._targets(paths))
                    else:
                        self._journal.record(self.turn, rows)
                self._unsaved = []

    def finish(self, end: TurnEnd) -> None:
        """Store the remaining entries and the turn's result, in one transaction. The result is masked already."""
        with self._journal.transaction():
            self.flush()
            self._journal.finish(self.turn, end)
        log.debug("turn %s: %s after %.3f s", self.turn, end.status, end.duration)

    def _add(self, row: Entry | _Read) -> None:
        with self._lock:
            self._unsaved.append(row)
        if len(self._unsaved) >= _MAX_UNSAVED:
            self.flush()

    def _targets(self, paths: Sequence[str]) -> list[str]:
        """The paths as the journal keeps them. One pass shows that none of them needs masking, as is usual."""
        short, mask = self._engine.zones.short, self._engine.mask
        names = [short(path)[:MAX_TARGET] for path in paths]
        joined = "\n".join(names)
        # With quotes or signs in it, one name could change how the next is read.
        return list(map(mask, names)) if re.search(_UNUSUAL, joined) or mask(joined) != joined else names


def mark_running(engine: PolicyEngine, op: Operation, token: str = "") -> bool:
    """Record that a command that may write is about to run, so that a change to the policy meanwhile needs trust.

    Returns whether `op` is such a command. If so, `engine.after_command(token)` must follow its exit.
    """
    may_write = engine.builtin_rules.is_writing_command(op)
    if may_write:
        engine.before_command(token)
    return may_write
