"""One turn's gate."""

import contextlib
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

from msgspec import Struct
from msgspec.structs import replace

from cortex.config.zones import inside
from cortex.feedback.turn_events import TurnEvents
from cortex.gate import messages, restrictions
from cortex.gate.approvals import Approvals, fingerprint
from cortex.history.tracker import Tracker
from cortex.policy.engine import PolicyEngine
from cortex.result import Request
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.store.journal import Entry, Journal
from cortex.types import PASS, STRICTNESS, Operation, Verdict
from cortex.util.deadline import Deadline
from cortex_prompts import abbreviate_list, render
from cortex_sdk.errors import Denied

TEMPORARY = "a temporary file"  # the detail of a write whose path differs on each retry
_MAX_UNSAVED = 1000
_KEPT_OUTPUT = 8192


class RunningCommand:
    """A command that has passed the gate. `end` must follow its exit."""

    def __init__(self, op: Operation, entry: Entry, engine: PolicyEngine, tracker: Tracker) -> None:
        self.op, self.entry = op, entry
        self._endings: list[Callable[[], None]] = []
        if not engine.policy.only_reads(op):
            tracker.before_command()
            engine.before_command()
            self._endings = [engine.after_command, tracker.after_command]

    def end(self) -> None:
        while self._endings:
            self._endings.pop()()

    def detach(self) -> Callable[[], None]:
        """For a job, which counts as running for the rest of the turn. Returns what must follow its exit."""
        del self._endings[1:]
        return self.end


class Decision(Struct, gc=False):
    """The verdict on one operation. Passing it back to the gate spares judging the operation again."""

    op: Operation
    enforced: Verdict
    observed: Verdict  # the one to record; in `observe` it differs
    admitted: tuple[Operation, Entry] | None = None


class _Call(threading.local):
    """The decisions of the SDK call that this thread answers."""

    def __init__(self) -> None:
        self.made: list[Decision] = []
        self.earlier: deque[Decision] = deque()


class Gate:
    def __init__(
        self,
        engine: PolicyEngine,
        approvals: Approvals,
        journal: Journal,
        tracker: Tracker,
        turn: int,
        deadline: Deadline,
        env: Mapping[str, str],
    ) -> None:
        self.file_operation = engine.file_operation
        self._tracker = tracker
        self.notes: dict[str, None] = {}
        self.refusals: dict[str, None] = {}
        self.activity = ""
        self.events = TurnEvents()
        self._engine, self._approvals, self._journal, self._turn, self._deadline = (
            engine,
            approvals,
            journal,
            turn,
            deadline,
        )
        self._usual_env = env
        self._unsaved: list[Entry] = []
        self._lock = threading.Lock()
        self._call = _Call()
        self._approved: dict[str, None] = {}  # what this turn has done with approval

    def begin_call(self, earlier: list[Decision] | None) -> list[Decision]:
        """Returns the list that will hold the call's decisions.

        A handler that has to wait starts again in a thread. Given its first run's list, nothing is judged or recorded
        a second time.
        """
        call = self._call
        call.made = []
        call.earlier.clear()
        if earlier:
            call.earlier += earlier
        return call.made

    def decide(self, op: Operation) -> Decision:
        call = self._call
        is_repeat = call.earlier and call.earlier[0].op == op
        call.made.append(decision := call.earlier.popleft() if is_repeat else Decision(op, *self.verdict(op)))
        return decision

    @property
    def has_project_reflexes(self) -> bool:
        return self._engine.has_reflexes()

    def may_depend_on_content(self, decision: Decision) -> bool:
        """Whether a write is better judged once its content is known: by the user, or by a project reflex."""
        verdict = decision.enforced
        return verdict.action == "ask" or (
            verdict.action == "deny" and self._engine.is_project_reflex(verdict.rules[0])
        )

    def authorize(self, op: Operation | Decision, *, quietly: bool = False) -> Operation:
        """The operation to perform, which a reflex may have changed. Raises Denied.

        `quietly` keeps a plain pass out of the journal, for a read that is only part of a change.
        """
        decision = op if isinstance(op, Decision) else self.decide(op)
        self.events.reads.append(decision.op)
        return decision.op if quietly and decision.observed is PASS else self._authorize(decision)[0]

    @contextlib.contextmanager
    def operation(self, asked: Operation | Decision, *, is_complete: bool = True) -> Iterator[tuple[Operation, Entry]]:
        """Admit an operation, to be performed in the block. It is in the journal before it starts.

        If it goes on after the block, as writing to an open file does, the caller calls `complete`.
        """
        op, entry = self._authorize(asked if isinstance(asked, Decision) else self.decide(asked))
        self.save()
        try:
            if op.paths:
                self._tracker.before_change(op)
            yield op, entry
        except Exception as error:
            entry.outcome = f"failed: {getattr(error, 'strerror', None) or type(error).__name__}"
            self.record(entry)
            raise
        if op.paths and is_complete:
            self.complete(op)

    def complete(self, op: Operation) -> None:
        """Let the project's reflexes and the monitor see that an operation on files is done."""
        if op.kind != "mkdir" and inside(op.paths[-1], self._engine.root):
            self.events.changed(op)
        self._react(op, "", 0)

    @contextlib.contextmanager
    def command(self, op: Operation) -> Iterator[RunningCommand]:
        """Admit a command, to be started in the block, once the workspace has a checkpoint."""
        with self.operation(op) as (op, entry):
            with self._deadline.paused():  # a project's first checkpoint copies the tree
                started = RunningCommand(op, entry, self._engine, self._tracker)
            try:
                yield started
            except BaseException:
                started.end()
                raise

    def record_exit(self, op: Operation, entry: Entry, output: str, exit_code: int | None) -> None:
        """Record how a command or an outside tool ended, and let the project's reflexes and the monitor see that."""
        self.events.ran(op.tool or "Bash", op.command or entry.target, output, exit_code)
        entry.exit_code, entry.output = exit_code, self._engine.mask(output[-2 * _KEPT_OUTPUT :])[-_KEPT_OUTPUT:]
        self.record(entry)
        self._react(op, entry.output, exit_code)

    def verdict(self, op: Operation) -> tuple[Verdict, Verdict]:
        """The one to act on, and the one to record: in `observe` they differ."""
        mode, zones = self._engine.settings.mode, self._engine.zones
        judged = PASS if mode == "off" else self._engine.judge(op)
        verdict = judged if mode == "enforce" else PASS
        final = verdict.operation or op
        if verdict.action != "deny" and (limit := restrictions.check(final, zones)) is not PASS:
            return limit, limit
        if op.unconfined and STRICTNESS[verdict.action] < STRICTNESS["ask"]:
            reason, safer = render("gate.unconfined"), render("gate.unconfined_safer")
            verdict = judged = Verdict("ask", ("unconfined",), reason, safer, operation=verdict.operation)
        return verdict, judged

    def record(self, entry: Entry) -> None:
        with self._lock:
            self._unsaved.append(entry)
        if len(self._unsaved) >= _MAX_UNSAVED:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            with self._journal.transaction(), self._lock:  # in this order, since a caller may be in a transaction
                self._journal.record(self._turn, self._unsaved)
                self._unsaved = []

    def _react(self, op: Operation, output: str, exit_code: int | None) -> None:
        if self._engine.settings.mode != "off" and not self._deadline.is_over:
            notes = self._engine.after_operation(op, output, exit_code)
            if self._engine.settings.mode == "enforce":
                self.notes.update(dict.fromkeys(notes))

    def _authorize(self, decision: Decision) -> tuple[Operation, Entry]:
        if self._deadline.is_over:
            raise InterruptedError("the turn has ended")
        if decision.admitted:
            return decision.admitted
        op, verdict, judged = decision.op, decision.enforced, decision.observed
        if verdict.action == "ask":
            retry_in_thread()
        op = verdict.operation or op
        target = messages.target(op, self._engine.zones)[: messages.MAX_TARGET]
        entry = Entry(time.time(), op.kind, self._engine.mask(target))
        self.activity = f"{op.kind} {entry.target[:100]}"
        try:
            if judged is not PASS:
                entry.action, entry.rules = judged.action, ",".join(judged.rules)
                entry.reason = self._engine.mask(judged.reason)
                entry.outcome = "observed" if verdict is PASS else "refused"
                op = self._act_on(verdict, op, entry)
        finally:
            self.record(entry)
        decision.admitted = op, entry
        return op, entry

    def _act_on(self, verdict: Verdict, op: Operation, entry: Entry) -> Operation:
        if verdict.action == "deny":
            self._refuse("gate.denied", op, verdict)
        if verdict.action == "ask":
            op = self._ask(op, verdict, entry)
            entry.outcome = "approved"
            self._approved[messages.refused(op, PASS, self._engine.zones)] = None
        elif verdict.action == "modify":
            entry.outcome = "modified"
            now = f" Now: {entry.target[:200]}" if op.kind == "shell" else ""
            self.notes[render("effects.modified", rule=verdict.rules[0], reason=verdict.reason + now)] = None
        return op

    def _ask(self, op: Operation, verdict: Verdict, entry: Entry) -> Operation:
        description, holder = self._described(op), self._approvals.holder
        mark = fingerprint(op, description, holder)
        self.save()
        earlier = self._journal.approved_before(entry, self._approvals.session, self._approvals.agent)
        description += f" {render('gate.again', turn=earlier)}" if earlier else ""
        unconfined = op.unconfined or (op.kind == "shell" and self._engine.policy.leaves_confinement(op))
        mask = self._engine.mask
        details = (mask(verdict.reason), verdict.safer, mask(op.command), list(op.paths), unconfined, self._turn)
        request = Request(op.kind, mask(description), verdict.rules[0], *details)
        self.activity = f"waiting for approval to {request.description[:100]}"
        with self._deadline.paused():
            try:
                answer = self._approvals.answer(request, verdict.rules, mark, lambda: self._deadline.is_over)
            except Exception as error:
                self._refuse("gate.denied", op, replace(verdict, safer=f"Asking for approval failed: {error!r}"))
        if answer != "yes":  # a client without a person at it may decline by itself, so a no gets an id too
            offered = request.description + (", outside the confinement" if unconfined else "")
            section = "gate.declined" if answer == "no" else "gate.unanswered"
            permit = self._approvals.permits.offer(mark, holder, offered)
            self._refuse(section, op, verdict, id=permit, retry=self._retry_advice(op, earlier))
        return replace(op, unconfined=unconfined)

    def _retry_advice(self, op: Operation, earlier: int | None) -> str:
        """Sending a whole program again would repeat what it has done with approval."""
        if op.detail == TEMPORARY:
            return render("gate.retry_temporary")
        if done := list(self._approved):
            return render("gate.retry_rest", done=abbreviate_list(done, 5))
        return render("gate.retry_repeat", turn=earlier) if earlier else render("gate.retry")

    def _described(self, op: Operation) -> str:
        """A variable or the input can change what a command does, so whoever approves it sees those too."""
        changed = [(name, value) for name, value in (op.env or {}).items() if self._usual_env.get(name) != value]
        variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in sorted(changed))
        text = messages.describe(op, self._engine.zones) + (f" with {variables}" if variables else "")
        return text + (f" with the input {op.stdin[:2000].decode('utf-8', 'replace')!r}" if op.stdin else "")

    def _refuse(self, section: str, op: Operation, verdict: Verdict, **more: str) -> NoReturn:
        message = self._engine.mask(messages.refusal(section, op, verdict, self._engine.zones, **more))
        self.refusals[message] = None
        raise Denied(message, verdict.rules[0], verdict.reason)
