"""The gate for connections that commands make from the strict sandbox.

It belongs to the session and not to a turn, since a job connects between turns too. A connection's row goes to the turn
that is running, or else to the last one, and a note about it to the next result.
"""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator

from cortex.config.advice import advice
from cortex.config.hosts import AllowList, Destination, entry_for
from cortex.config.settings import Settings
from cortex.effects.network.dialing import LocalAddressError, cause
from cortex.gate import messages
from cortex.gate.decision import Decision, Restriction, decide
from cortex.gate.gate import Gate
from cortex.gate.recorder import TurnRecorder
from cortex.policy.engine import PolicyEngine
from cortex.store.database import StoreError
from cortex.store.journal import DetailedOutcome, Entry, Outcome, failed
from cortex.types import PASS, Operation, Verdict
from cortex.util import log
from cortex_prompts import render
from cortex_sdk.errors import Denied

RULE = "allow-hosts"
_NOTES_SHOWN = 5
_MAX_PROBLEMS = 1000
# For each turn. Past these, a row counts the connections to one destination, and at last one row counts all others.
_MAX_ROWS = {"made": 5000, "refused": 500}
_MAX_COUNTING_ROWS = 200


class ConnectionGate:
    """Safe to share between threads. Call `begin_turn` before the first connection."""

    def __init__(self, engine: PolicyEngine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._notes: dict[str, str] = {}  # by what each is about
        self._has_more_notes = False
        self._problems: dict[tuple[str, int], tuple[float, OSError]] = {}
        self._gate: Gate | None = None
        self._rows: _Rows | None = None  # None once it is closed, too
        self.configure(engine.settings)

    def configure(self, settings: Settings) -> None:
        self._has_network = settings.shell.network
        self.allowed = AllowList(settings.shell.allow_hosts if self._has_network else ())

    def begin_turn(self, gate: Gate) -> None:
        self._gate = gate
        self._replace_rows(_Rows(gate.recorder))

    @contextlib.contextmanager
    def connection(self, destination: Destination) -> Iterator[None]:
        """Judge a connection, which the block opens, and record how that went. Raises Denied or ConnectionError."""
        decision = self._decide(destination)
        if decision.enforced.action == "deny":
            raise self._refuse(destination, decision)
        if decision.enforced.action == "ask":
            assert self._gate
            try:
                self._gate.ask_about_connection(decision)
            except Denied as refusal:
                raise self._refuse(destination, decision, str(refusal)) from None
        try:
            yield
        except LocalAddressError as error:
            verdict = self._local_address(destination, error)
            raise self._refuse(
                destination, Decision(decision.requested, decision.operation, verdict, verdict, (decision.observed,))
            ) from None
        except OSError as error:
            self._record(destination, decision, failed(self._engine.mask(cause(error))))
            raise self.unreachable(destination, cause(error)) from None
        self._record(destination, decision, decision.outcome)

    def unreachable(self, destination: Destination, why: str) -> ConnectionError:
        """The error for a destination that was allowed and failed. A client often shows only the proxy's status."""
        error = ConnectionError(self._engine.mask(render("network.unreachable", to=self._shown(destination), why=why)))
        self._report(destination, str(destination), error)
        return error

    def record_blocked(self, destination: Destination) -> None:
        """Record a connection that found no way out of the sandbox, since its port is not listed."""
        op = _operation(destination)
        verdict = self._unlisted(destination)
        self._refuse(destination, Decision(op, op, verdict, verdict))

    def take_problem(self, destination: Destination, since: float) -> OSError | None:
        """Why a connection has failed since a `time.monotonic()`. The caller will raise it, so it gets no note."""
        with self._lock:
            at, error = self._problems.get(_key(destination), (0, None))
            if error is None or at < since:
                return None
            self._notes = {subject: note for subject, note in self._notes.items() if note != str(error)}
        # Several threads may raise it.
        return (
            Denied(str(error), error.rule, error.reason) if isinstance(error, Denied) else ConnectionError(str(error))
        )

    def notes(self) -> list[str]:
        """The refusals and failures since the last call."""
        with self._lock:
            notes = [*self._notes.values(), *([render("network.more")] if self._has_more_notes else [])]
            self._notes, self._has_more_notes = {}, False
        return notes

    def flush(self) -> None:
        self._store(self._rows)

    def close(self) -> None:
        self._replace_rows(None)

    def _decide(self, destination: Destination) -> Decision:
        def allow_list(op: Operation) -> Verdict:
            return PASS if self.allowed.covers(destination) else self._unlisted(destination)

        harness_rules = self._gate.harness_rules if self._gate else None
        restrictions: list[Restriction] = [harness_rules, allow_list] if harness_rules else [allow_list]
        return decide(_operation(destination), self._engine.judge, self._engine.settings.mode, restrictions)

    def _unlisted(self, destination: Destination) -> Verdict:
        if not self._has_network:
            return Verdict("deny", (RULE,), render("network.off"))
        return Verdict("deny", (RULE,), render("network.unlisted"), self._listing(destination))

    def _local_address(self, destination: Destination, error: LocalAddressError) -> Verdict:
        reason = render("network.private" if error.is_private else "network.local", address=error.address.host)
        return Verdict("deny", (RULE,), reason, self._listing(destination if error.is_private else error.address))

    def _listing(self, destination: Destination) -> str:
        """How to allow it. Nobody is told to allow a name with a secret in it."""
        if self._shown(destination) != str(destination):
            return ""
        return advice("shell.allow_hosts", [entry_for(destination)], self._engine.zones)

    def _refuse(self, destination: Destination, decision: Decision, message: str = "") -> Denied:
        self._record(destination, decision, "refused")
        if self._gate:
            self._gate.events.has_blocked_connection = True
        verdict, shown = decision.enforced, Operation("connect", address=self._shown(destination))
        message = message or self._engine.mask(messages.refusal("gate.denied", shown, verdict, self._engine.zones))
        refusal = Denied(message, verdict.rules[0], verdict.reason)
        self._report(destination, (verdict.rules == (RULE,) and verdict.safer) or str(destination), refusal)
        return refusal

    def _report(self, destination: Destination, subject: str, error: OSError) -> None:
        with self._lock:
            self._problems.pop(_key(destination), None)
            self._problems[_key(destination)] = time.monotonic(), error
            if len(self._problems) > _MAX_PROBLEMS:
                del self._problems[next(iter(self._problems))]
            if subject in self._notes or len(self._notes) < _NOTES_SHOWN:
                self._notes[subject] = str(error)
            else:
                self._has_more_notes = True

    def _record(self, destination: Destination, decision: Decision, outcome: Outcome | DetailedOutcome) -> None:
        entry = decision.entry("", self._engine.zones, mask=str)
        entry.target, entry.outcome = self._shown(destination), outcome
        entry.reason = entry.reason and self._engine.mask(entry.reason)
        log.debug("connect %s: verdict %s", entry.target, entry.action)
        with self._lock, log.log_errors("a connection was not recorded", StoreError):
            if self._rows:
                self._rows.add(entry)

    def _replace_rows(self, rows: "_Rows | None") -> None:
        with self._lock:
            earlier, self._rows = self._rows, rows
        self._store(earlier)

    def _store(self, rows: "_Rows | None") -> None:
        if rows and rows.is_unsaved:
            with log.log_errors("connections were not recorded", StoreError):
                with self._lock:
                    rows.hand_over()
                rows.recorder.flush()  # without the lock, so that connections do not wait for a busy database

    def _shown(self, destination: Destination) -> str:
        """With secrets masked. That takes the name as it was written, since lower case would disguise them."""
        written = destination.spelled or destination.host
        masked = self._engine.mask(written)
        return str(destination) if masked == written else f"{masked}:{destination.port}"


class _Rows:
    """The rows of one turn's connections, whose number is bounded."""

    def __init__(self, recorder: TurnRecorder) -> None:
        self.recorder = recorder
        self._added: Counter[str] = Counter()
        self._counting: dict[tuple[str, str], Entry] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._changed: set[tuple[str, str]] = set()
        self.is_unsaved = False

    def add(self, entry: Entry) -> None:
        group = "refused" if entry.outcome == "refused" else "made"
        self._added[group] += 1
        self.is_unsaved = True
        if self._added[group] <= _MAX_ROWS[group]:
            self.recorder.update(entry)
            return
        key = (group, entry.target)
        if key not in self._counting and sum(other == group for other, _ in self._counting) >= _MAX_COUNTING_ROWS:
            key = (group, "other hosts")
        self._counts[key] += 1
        self._counting.setdefault(key, entry).target = f"{key[1]} ({self._counts[key]:,} more)"
        self._changed.add(key)

    def hand_over(self) -> None:
        """Give the recorder the counts that have changed. The caller then flushes it."""
        while self._changed:
            self.recorder.update(self._counting[self._changed.pop()])
        self.is_unsaved = False


def _operation(destination: Destination) -> Operation:
    return Operation(
        "connect", address=str(destination), arguments={"host": destination.host, "port": destination.port}
    )


def _key(destination: Destination) -> tuple[str, int]:
    return "localhost" if destination.is_loopback else destination.host, destination.port
