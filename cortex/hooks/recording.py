"""What a hook writes to the store: each tool call is a turn, written with the gate's `TurnRecorder`.

A call's result may never come, so no turn is left running. `before_tool` finishes the turn at once, and `after_tool`
finishes it again with the result. `dedup.py` explains how the two, and reports of the same call, find each other.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cortex.config.paths import is_no_project, is_project
from cortex.gate import messages
from cortex.gate.decision import Decision
from cortex.gate.recorder import TurnRecorder
from cortex.hooks.adapter import Answer, Event
from cortex.hooks.context import HookPolicyEngine
from cortex.hooks.dedup import Call, Calls, digest_of
from cortex.hooks.response import HookResponse
from cortex.store import usage
from cortex.store.database import Database
from cortex.store.journal import Journal, Outcome, TurnEnd
from cortex.types import PASS, STRICTNESS, Action, Operation, Target
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.gate.approvals import PendingApproval
    from cortex.hooks.checkpoints import Checkpoints
    from cortex.hooks.monitoring import HookMonitor
    from cortex.hooks.shell_calls import ShellCalls

_CHANGES = ("write", "delete", "move")
_REFUSALS_AT_ONCE = 3


class HookRecords:
    """The store, as one event of one session uses it."""

    def __init__(self, database: Database, engine: HookPolicyEngine, session: str, event: Event, harness: str) -> None:
        self._database, self._engine, self._session, self._event = database, engine, session, event
        self._harness = harness
        self._journal, self._calls = Journal(database), Calls(database, session)
        self._new_call: Call | None = None  # set by `before_tool`, unless the event was a duplicate
        self._ended: int | None = None  # set by `after_tool` to the call's turn, if it may have changed files
        self._is_command = False  # whether that call is a command that is followed
        self.is_uncovered = False  # whether it is a command that may have written, and has no baseline
        self.verdict: Action = "pass"  # set by `after_tool` to the strictest that the rules gave the call
        self.is_scanning = False  # while it is, running out of time calls for `catch_up`

    def before_tool(self, response: HookResponse, notices: list[str]) -> Answer:
        """Record a call before its tool runs. The answer takes the user's permits into account."""
        digest = digest_of(response.requested)
        if response.operations[0].kind in _CHANGES and self._has_commands():
            self._checkpoints.before_edit()  # first, since a turn that this adds must be older than the call's
        pending = self._pending(response) if response.is_question else None
        # This reads files, so it comes before the database is locked.
        details = pending.details([one.enforced for one in response.questions]) if pending else ""
        with self._database.transaction():
            if self._event.tool == "apply_patch":
                self._calls.take_over_patch(self._event, digest)
            earlier = self._calls.duplicated_by(self._event, digest)
            answer, permit = response.answer(), ""
            if pending and self._is_approved(pending, earlier):
                answer = response.answer(approved=True)
            elif pending:
                permit = pending.offer_permit(details)
                answer = response.answer(permit_id=permit, repeat_warning=pending.repeat_warning)
            if earlier and self._has_same_answer(earlier, answer):
                call = earlier
            else:
                call = self._new_call = self._add_call(response, answer, digest, notices)
                if call.stage == "open" and self._engine.builtin_rules.is_writing_command(response.operations[0]):
                    self._shell_calls.add(call.turn, response.operations)
            call.add_delivery(self._event)
            self._calls.save(call)
            if pending and permit:
                pending.set_turn(call.turn)
        return answer

    @property
    def has_new_note(self) -> bool:
        """Whether the call just recorded carries a note that the session has not been given."""
        return bool(self._new_call and self._new_call.note)

    def checkpoint(self, operations: list[Operation], targets: Sequence[Target], deadline: float) -> None:
        """Save what the call just recorded is about to change. After `deadline`, its tool may have begun."""
        changes, call = [op for op in operations if op.kind in _CHANGES], self._new_call
        if not call or call.stage != "open":
            return
        if self._engine.builtin_rules.is_writing_command(operations[0]) and not self._is_too_wide:
            with self._scanning():
                self._checkpoints.before_command(call.turn, targets, changes, deadline)
        elif changes:
            unanswered = [other.turn for other in self._calls.still_open() if other.turn != call.turn]
            self._checkpoints.take(call.turn, changes, unanswered)

    def proposal(self, op: Operation) -> str:
        """For the user, if the question about a new call has always been answered with yes."""
        return self.monitor.proposal(op) if self._new_call and op.command and self._database.has_fabric() else ""

    def on_refusal(self, op: Operation, reason: str) -> list[str]:
        """The monitor's lines. It is slow to load and one refusal is no loop, so it is told of repeats in threes."""
        turns = self._calls.refusals(self._new_call.digest) if self._new_call else []
        if not turns or len(turns) % _REFUSALS_AT_ONCE:
            return []
        return self.monitor.after_refusals(turns[-_REFUSALS_AT_ONCE:], op, reason)

    def after_tool(self, operations: list[Operation], output: str) -> Call | None:
        """Record how a call ended. Returns None if that was known already."""
        event, digest = self._event, digest_of(operations)
        with self._database.transaction():
            known = [call for call in self._calls.matching(event, digest) if call.stage != "refused"]
            call = next((call for call in known if call.stage == "open"), known[0] if known else None)
            if call is None or (call.stage == "done" and not call.is_duplicate(event)):
                # No hook saw this call before it ran, so it was never judged.
                recorder = self._begin([(Decision(op, op, PASS, PASS), "") for op in operations])
                recorder.flush()
                call = Call(recorder.turn, event.call, digest, digest, "open")
                self.is_uncovered = self._engine.builtin_rules.is_writing_command(operations[0])
            is_first_result, call.stage = call.stage != "done", "done"
            call.add_delivery(event)
            self._calls.save(call)
            if self._database.execute("SELECT 1 FROM commands WHERE turn = ? AND result = ''", (call.turn,)):
                self._is_command, self.is_uncovered = True, not self._shell_calls.report_result(call, operations[0])
            elif is_first_result and operations[0].kind == "shell":  # it may have been given up on
                self.is_uncovered |= bool(
                    self._database.execute("SELECT 1 FROM checkpoints WHERE turn = ?", (call.turn,))
                )
            if is_first_result:
                self._add_result(call.turn, output)
        if self._is_command or (is_first_result and any(op.kind in _CHANGES for op in operations)):
            self._ended = call.turn
        return call if is_first_result else None

    def conclude(self) -> list[str]:
        """Record what the call that has just ended changed. Returns lines that name what undo cannot restore."""
        if self._ended is None:
            return []
        if not os.path.isdir(self._engine.root):  # the changes are recorded once a directory is there again
            return [render("project.deleted_in_turn", turn=self._ended)]
        losses = []
        if not self._is_command:
            self._checkpoints.conclude(self._ended)
            losses += self._checkpoints.losses(self._ended)
        if self._has_commands():
            with self._scanning():
                losses += self._checkpoints.settle((self._session, self._ended))
        return losses

    def why_uncovered(self, turn: int) -> str:
        """For a command that has no baseline here. If it replaced the project, the earlier one has that."""
        from cortex.config.projects import identity

        is_new = not self._database.execute("SELECT 1 FROM checkpoints LIMIT 1")
        if is_new and identity.was_replaced_by_turn(self._engine.root, self._database.directory):
            return render("project.replaced_in_turn")
        return render("history.not_covered", turn=turn)

    def prepare(self) -> None:
        """Take a project's first snapshot, which reads every file, before a command has to wait for it."""
        is_first = self._database.execute("SELECT 1 FROM workspace WHERE snapshot IS NULL")
        if is_first and is_project(self._engine.root) and not self._is_too_wide:
            with self._scanning(), self._checkpoints.scan_lock.held(lambda: True, shared=True) as is_free:
                if is_free:
                    self._checkpoints.scan()

    def hold_size_limit(self) -> None:
        """An agent may work for hours before it stops, so this follows each call."""
        had_checkpoint = "_checkpoints" in vars(self)
        if had_checkpoint or usage.is_too_large(self._database, self._engine.settings.history):
            self._checkpoints.tidy(by_age=False)

    def close_open_calls(self) -> None:
        """The agent has stopped, or its user has written. A call that is still open will get no result."""
        is_stop = self._event.moment == "stop"
        if not is_stop:
            self._calls.mark_prompted()
        unanswered = self._calls.still_open()
        commands = self._shell_calls.report_stop(unanswered) if self._has_commands() else set()
        for call in unanswered:
            if is_stop:
                self._checkpoints.conclude(call.turn)
            elif call.turn not in commands:  # with no stop in between, the user has most likely declined this call
                self._checkpoints.drop(call.turn)
            call.stage = "lost"
            self._calls.save(call)
        if not os.path.isdir(self._engine.root):
            return
        if asked := [call.turn for call in unanswered if self._has_outcome(call, "asked")]:
            self.monitor.after_answers(asked)
        if commands:
            with self._scanning():
                self._checkpoints.settle()
        if is_stop:
            self._checkpoints.tidy()

    def _has_commands(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM commands LIMIT 1"))

    @property
    def _is_too_wide(self) -> bool:
        """Whether the harness was started where a snapshot would copy all that the user has."""
        return is_no_project(self._engine.root)

    @contextlib.contextmanager
    def _scanning(self) -> Iterator[None]:
        self.is_scanning = True
        try:
            yield
        finally:
            self.is_scanning = False

    def _add_call(self, response: HookResponse, answer: Answer, digest: str, notices: list[str]) -> Call:
        recorder = self._begin(response.outcomes(answer))
        # A question counts as denied until a result shows the user's yes.
        recorder.finish(TurnEnd("denied" if answer.action in ("ask", "deny") else "ok", 0, answer.reason))
        new_notices = (notice for notice in notices if not self._calls.was_delivered(notice))
        note = "\n".join(filter(None, [response.note(), *new_notices]))
        # The command is left out, so that `take_over_patch` recognises a patch that was part of it.
        final = [op for op in response.operations if op.kind != "shell"] or response.operations
        is_refused = answer.action == "deny"
        return Call(
            recorder.turn, self._event.call, digest, digest_of(final), "refused" if is_refused else "open", note
        )

    def _pending(self, response: HookResponse) -> "PendingApproval":
        from cortex.gate.approvals import PendingApproval, Requester  # slow to import, and most calls ask nothing

        operations = [one.operation for one in response.questions]
        return PendingApproval(self._database, self._engine, Requester(self._session), operations, {})

    def _is_approved(self, pending: "PendingApproval", earlier: Call | None) -> bool:
        """A permit covers one call, however many hooks report it. When in doubt, this is a second call."""
        event = self._event
        is_same = (
            earlier
            and earlier.stage == "open"
            and (earlier.has_same_id_or_timestamp(event) or earlier.has_new_event_name(event))
        )
        return bool(earlier and is_same and self._has_outcome(earlier, "approved")) or pending.use_permit()

    def _has_same_answer(self, call: Call, answer: Answer) -> bool:
        """If not, a permit has been granted or spent since `call`, so this event is a retry and not a duplicate."""
        if (call.stage == "refused") != (answer.action == "deny"):
            return False
        if answer.action == "deny":
            return True
        return not self._has_outcome(call, "approved" if answer.action == "ask" else "asked")

    def _has_outcome(self, call: Call, outcome: Outcome) -> bool:
        return any(entry.outcome == outcome for entry in self._journal.entries(call.turn))

    def _begin(self, outcomes: Sequence[tuple[Decision, Outcome]]) -> TurnRecorder:
        operations = [decision.operation for decision, _ in outcomes]
        targets = ", ".join(dict.fromkeys(messages.journal_target(op, self._engine.zones) for op in operations))
        title = targets if operations[0].kind == "tool" else f"{self._event.tool}: {targets}"
        recorder = TurnRecorder.begin(self._journal, self._engine, self._session, title)
        for decision, outcome in outcomes:
            recorder.record(decision, outcome)
        return recorder

    def _add_result(self, turn: int, output: str) -> None:
        event, recorder = self._event, TurnRecorder(self._journal, self._engine, turn)
        record, entries = self._journal.turn(turn), self._journal.entries(turn)
        actions = {entry.action for entry in entries}
        self.verdict = next((action for action in reversed(STRICTNESS) if action in actions), "pass")
        for entry in entries:
            if event.failed and event.exit_code is None:
                entry.outcome = "failed"
            elif entry.outcome == "asked":
                entry.outcome = "approved"
            if entry.kind in ("shell", "tool") or event.failed:
                recorder.record_exit(entry, output, event.exit_code)
            else:  # the output is a file's content, which has no place in the journal
                recorder.update(entry)
        status, text = "error" if event.failed or event.exit_code else "ok", entries[0].output
        kept, printed = text.encode("utf-8", "replace"), len(event.output.encode("utf-8", "replace"))
        if self.is_uncovered:
            text = f"{text}\n{self.why_uncovered(turn)}".lstrip()
        recorder.finish(TurnEnd(status, time.time() - record.started, text, record.changed, kept, printed))

    @cached_property
    def _checkpoints(self) -> "Checkpoints":
        from cortex.hooks.checkpoints import Checkpoints

        return Checkpoints(self._engine.resources.history(self._database, self._engine))

    @cached_property
    def _shell_calls(self) -> "ShellCalls":
        from cortex.hooks.shell_calls import ShellCalls

        return ShellCalls(self._database, self._engine, self._session, self._event)

    @cached_property
    def monitor(self) -> "HookMonitor":
        from cortex.hooks.monitoring import HookMonitor

        return HookMonitor(self._database, self._engine, self._session, self._event, self._harness)
