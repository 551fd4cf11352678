"""One turn's gate. The handler of an SDK call passes each operation through it before performing that.

| For | Call | Steps |
|---|---|---|
| A read or a search | `authorize(op)` | decide, record, ask or refuse |
| A change to files, or an outside tool | `with operation(op)` | the same, then save the files that will change |
| Changes to several files | `with operations(decisions)` | the same, with one question for all |
| A command | `with command(op)`, then `record_exit` | the same, then checkpoint the workspace |

Each gives back the operation to perform, which a rule may have modified, or raises `Denied`. If the disk has no room
for the checkpoint, the user is asked whether to go on without, since the operation may be the one that makes room.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cortex.config.zones import inside
from cortex.effects.jobs import Writes
from cortex.feedback.details import Details, Rules
from cortex.feedback.turn_events import TurnEvents, details_of, of_call
from cortex.gate import messages
from cortex.gate.approvals import Approver, Requester
from cortex.gate.asking import Asker, summary
from cortex.gate.decision import Decision, Restriction, decide
from cortex.gate.recorder import TurnRecorder, mark_running
from cortex.gate.saving import Saver
from cortex.history.tracker import Tracker
from cortex.policy.engine import PolicyEngine
from cortex.policy.suggestions import SuggestionRules
from cortex.sandbox.worker_loop import retry_in_thread
from cortex.store.database import Database
from cortex.store.journal import Entry, Outcome, failed
from cortex.types import PASS, Operation, Verdict
from cortex.util.deadline import Deadline
from cortex_prompts import render
from cortex_sdk.errors import Denied

_NO_ROOM = "disk-full"  # stands for a rule in the question
_UNSAVED = "without undo"


class Authorized(NamedTuple):
    operation: Operation
    entry: Entry  # its row in the journal


class RunningCommand:
    """A command that has passed the gate. `end` must follow its exit."""

    def __init__(self, op: Operation, entry: Entry) -> None:
        self.op, self.entry = op, entry
        self.may_write = False
        self._unmark: Callable[[], None] | None = None
        self._tracker: Tracker | None = None

    def prepare(self, engine: PolicyEngine, tracker: Tracker, save: Callable[[Callable[[], None]], bool]) -> None:
        """If the command may write, mark it as running and checkpoint the workspace. `save` is `Gate._save`."""
        self.may_write = mark_running(engine, self.op)
        if self.may_write:
            self._unmark = engine.after_command
            if save(partial(tracker.before_command, engine.builtin_rules.changed_paths(self.op))):
                self._tracker = tracker

    def end(self) -> None:
        """Calling it again does nothing."""
        tracker, unmark, self._tracker, self._unmark = self._tracker, self._unmark, None, None
        if tracker:
            tracker.after_command()
        if unmark:
            unmark()

    def detach(self) -> Callable[[], None]:
        """Make it a job, which the tracker counts as running until the turn ends. Returns what must follow its exit."""
        self._tracker = None
        return self.end


class CallDecisions:
    """What the gate has decided for one SDK call.

    A handler that has to wait is run again from its start, in a thread (`retry_in_thread`). The second run finds the
    first one's decisions here, so that nothing is judged or recorded twice.
    """

    __slots__ = ("authorized", "made", "may_go_unsaved", "position")

    def __init__(self) -> None:
        self.made: list[Decision] = []
        self.position = 0  # how many of them the current run has reached
        self.authorized: dict[int, Authorized] = {}  # by the decision's id()
        self.may_go_unsaved = False  # the user has approved that, on a full disk


class _CurrentCall(threading.local):
    def __init__(self) -> None:
        self.decisions = CallDecisions()


class Gate:
    """Safe to use from the several threads that answer one turn's calls."""

    def __init__(
        self,
        engine: PolicyEngine,
        restrictions: Sequence[Restriction],
        *,
        recorder: TurnRecorder,
        tracker: Tracker,
        deadline: Deadline,
        database: Database,
        approver: Approver,
        requester: Requester,
        base_env: Mapping[str, str],
        propose: Callable[[str, Rules], str],
        harness_rules: Restriction | None = None,
    ) -> None:
        self.harness_rules = harness_rules
        self.recorder = recorder
        self.file_operation = engine.file_operation
        self.notes: dict[str, None] = {}  # an ordered set, for the turn's result
        self._activity: str | Operation = ""
        self.events = TurnEvents()  # for the monitor
        self._engine, self._tracker, self._deadline = engine, tracker, deadline
        self._restrictions = [*restrictions, *filter(None, [harness_rules])]
        self.suggestion_rules = SuggestionRules(engine, self._restrictions)
        self._base_env = base_env
        self._current = _CurrentCall()
        self.asker = Asker(
            engine,
            recorder=recorder,
            deadline=deadline,
            database=database,
            approver=approver,
            requester=requester,
            base_env=base_env,
            propose=propose,
            suggestion_rules=self.suggestion_rules,
        )
        self.refusals = self.asker.refusals
        self._saver = Saver(engine, tracker, self.notes)

    @property
    def activity(self) -> str:
        """What the turn is doing, for progress reports. An operation is put into words only when somebody asks."""
        if isinstance(now := self._activity, str):
            return now
        return f"{now.kind} {self._engine.mask(messages.journal_target(now, self._engine.zones))[:100]}"

    @activity.setter
    def activity(self, text: str) -> None:
        self._activity = text

    def begin_call(self, earlier: CallDecisions | None) -> CallDecisions:
        """This thread starts on an SDK call. If the call is being run again, pass what this returned the first time."""
        self._current.decisions = decisions = earlier or CallDecisions()
        decisions.position = 0
        return decisions

    def preview(self, op: Operation) -> Decision:
        """The decision on an operation that is not about to be performed."""
        decision = decide(op, self._engine.judge, self._engine.settings.mode, self._restrictions)
        if self.asker.approved_searches and self.asker.is_part_of_search(op, decision.enforced):
            return replace(decision, enforced=PASS, observed=PASS)
        return decision

    def decide(self, op: Operation) -> Decision:
        """For a handler that looks at the decision first. It then passes that to `authorize` or `operation`."""
        call = self._current.decisions
        if call.position == len(call.made) or call.made[call.position].requested != op:
            call.made.insert(call.position, self.preview(op))
        call.position += 1
        return call.made[call.position - 1]

    @property
    def has_project_reflexes(self) -> bool:
        return self._engine.has_reflexes()

    def may_depend_on_content(self, decision: Decision) -> bool:
        """Whether a write is better judged once its content is known: by the user, or by a project rule."""
        verdict = decision.enforced
        return verdict.action == "ask" or (
            verdict.action == "deny" and self._engine.is_project_reflex(verdict.rules[0])
        )

    def authorize(self, op: Operation | Decision, *, quietly: bool = False) -> Operation:
        """Returns the operation to perform. Raises Denied.

        `quietly` keeps a plain pass out of the journal, for a read that is only part of a change.
        """
        decision = op if isinstance(op, Decision) else self.decide(op)
        if not self._is_authorized(decision):  # as it is in a handler's second run
            self.events.reads.append(decision.requested)
        return decision.operation if quietly and decision.observed is PASS else self._authorize(decision).operation

    def authorize_read(self, path: bytes) -> str:
        """`authorize` for the commonest call. Returns the real path. The handler must not `retry_in_thread` later."""
        decision = self.decide(op := self.file_operation("read", path))
        if decision.observed is not PASS or self._deadline.is_over:
            return self.authorize(decision).paths[0]
        self.events.reads.append(op)
        self._activity = op
        self.recorder.record_read(real := op.paths[0])
        return real

    @contextlib.contextmanager
    def operation(self, op: Operation | Decision, *, is_complete: bool = True) -> Iterator[Authorized]:
        """Authorize a change, which the block performs. By then it is in the journal, and its files are saved.

        If it goes on after the block, as writing to an open file does, pass `is_complete=False` and call `complete`.
        """
        op, entry = authorized = self._authorize(op if isinstance(op, Decision) else self.decide(op))
        self.recorder.flush()
        try:
            if op.paths:
                self._save(authorized, partial(self._tracker.before_change, op))
            yield authorized
        except Exception as error:
            if entry.outcome != "refused":
                entry.outcome = failed(getattr(error, "strerror", None) or type(error).__name__)
            self.recorder.update(entry)
            raise
        if op.paths and is_complete:
            self.complete(op)

    @contextlib.contextmanager
    def operations(self, decisions: Sequence[Decision]) -> Iterator[None]:
        """Authorize changes to files that the block makes together. Nobody is asked if one of them is denied.

        One approval covers all that need it. A permit is spent when it is used, so with one for each change, a retry
        would spend the first and stop at the second.
        """
        for decision in decisions:
            if decision.enforced.action == "deny":
                self._authorize(decision)
        if asked := [one for one in decisions if one.enforced.action == "ask" and not self._is_authorized(one)]:
            self._get_approval(asked)
        with contextlib.ExitStack() as stack:
            for decision in decisions:
                stack.enter_context(self.operation(decision))
            yield

    def complete(self, op: Operation) -> None:
        """Tell the project's rules and the monitor that an operation on files is done."""
        if op.kind != "mkdir" and inside(op.paths[-1], self._engine.root):
            self.events.changed(op)
        self._notify_project_rules(op, "", 0)

    @contextlib.contextmanager
    def command(self, op: Operation) -> Iterator[RunningCommand]:
        """Authorize a command, which the block starts. By then the workspace has a checkpoint, if it may write."""
        with self.operation(op) as authorized:
            running = RunningCommand(*authorized)
            try:
                with self._deadline.paused():  # a project's first checkpoint copies the tree
                    running.prepare(self._engine, self._tracker, partial(self._save, authorized))
                yield running
            except BaseException:
                running.end()
                raise

    def ask_about_connection(self, decision: Decision) -> None:
        """For `ConnectionGate`, which records and reports the answer itself. Raises Denied.

        Once the turn is over nobody is asked, and only a permit or a remembered answer gives a yes.
        """
        try:
            self._ask([decision.operation], decision.operation, decision.enforced)
        except Denied as refusal:
            self.refusals.pop(str(refusal), None)
            raise

    def expected_writes(self, running: RunningCommand) -> Writes | None:
        """What a command that is to be a job is seen to change. None if it only reads."""
        from cortex.history.jobs.job_attribution import expected_writes

        if not running.may_write:
            return None
        return expected_writes(self._engine.builtin_rules.accesses(running.op), self._engine.root)

    def record_exit(self, op: Operation, entry: Entry, output: str, exit_code: int | None) -> None:
        """Record how a command or an outside tool ended, and tell the project's rules and the monitor."""
        self.events.ran(of_call(op.tool, op.command or entry.target, output, exit_code), self.details(op, entry), op)
        self.recorder.record_exit(entry, output, exit_code)
        self._notify_project_rules(op, entry.output, exit_code)

    def details(self, op: Operation, entry: Entry) -> Details:
        """What the fabric must know of a command that has passed the gate."""
        return details_of(op, self._engine.root, self._base_env, entry.action in ("ask", "deny"))

    def _save(self, authorized: Authorized, checkpoint: Callable[[], None]) -> bool:
        """See `Saver.save`."""
        return self._saver.save(authorized.operation, checkpoint, partial(self._ask_to_go_unsaved, *authorized))

    def _ask_to_go_unsaved(self, op: Operation, entry: Entry, why: str) -> None:
        """Raises Denied. The `detail` sets this question's permit apart from one for a rule."""
        if self._current.decisions.may_go_unsaved:
            return
        retry_in_thread()
        verdict = Verdict("ask", (_NO_ROOM,), render("gate.no_room", why=why), render("gate.no_room_safer"))
        entry.action, entry.rules = "ask", ",".join(filter(None, (entry.rules, _NO_ROOM)))
        entry.reason, entry.outcome = f"{entry.reason} {verdict.reason}".strip(), "refused"
        try:
            self._ask([replace(op, detail=f"{op.detail}, {_UNSAVED}" if op.detail else _UNSAVED)], op, verdict)
            entry.outcome = "approved"
        finally:
            self.recorder.update(entry)
        self._current.decisions.may_go_unsaved = True

    def _notify_project_rules(self, op: Operation, output: str, exit_code: int | None) -> None:
        mode = self._engine.settings.mode
        if mode != "off" and not self._deadline.is_over:
            notes = self._engine.after_operation(op, output, exit_code)
            if mode == "enforce":
                self.notes.update(dict.fromkeys(notes))

    def _is_authorized(self, decision: Decision) -> bool:
        return id(decision) in self._current.decisions.authorized

    def _authorize(self, decision: Decision) -> Authorized:
        self._raise_if_over()
        done = self._current.decisions.authorized
        if id(decision) in done:
            return done[id(decision)]
        op, verdict = decision.operation, decision.enforced
        if verdict.action == "ask":
            self._get_approval([decision])
            return done[id(decision)]
        entry = self.recorder.record(decision, decision.outcome)
        self._activity = op
        if verdict.action == "deny":
            self.asker.deny(op, verdict)
        elif verdict.action == "modify":
            self.notes[self._engine.mask(messages.modification(op, verdict))] = None
        done[id(decision)] = authorized = Authorized(op, entry)
        return authorized

    def _raise_if_over(self) -> None:
        if self._deadline.is_over:
            raise InterruptedError("the turn has ended")

    def _get_approval(self, decisions: Sequence[Decision]) -> None:
        """Ask one question about these decisions, and record the answer for each. Raises Denied."""
        self._raise_if_over()
        retry_in_thread()
        entries = [self.recorder.record(decision, "asked") for decision in decisions]
        outcome: Outcome = "refused"
        try:
            unconfined = self._ask([decision.operation for decision in decisions], *summary(decisions))
            outcome = "approved"
        finally:
            for entry in entries:
                entry.outcome = outcome
                self.recorder.update(entry)
        for decision, entry in zip(decisions, entries, strict=True):
            approved = replace(decision.operation, unconfined=unconfined)
            self._current.decisions.authorized[id(decision)] = Authorized(approved, entry)

    def _ask(self, operations: Sequence[Operation], op: Operation, verdict: Verdict) -> bool:
        """See `Asker.ask`."""
        unconfined = self.asker.ask(operations, op, verdict, partial(setattr, self, "activity"))
        self._activity = op
        return unconfined
