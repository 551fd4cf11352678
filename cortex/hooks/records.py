"""What a hook writes to the store. No turn is left running: a call's result may never come."""

import time
from functools import cached_property
from typing import TYPE_CHECKING

from cortex.hooks.adapter import Answer, Event
from cortex.hooks.dedup import Call, Calls, Stage, digest_of
from cortex.hooks.response import HookResponse, entry_for
from cortex.policy.engine import PolicyEngine
from cortex.store.database import Database
from cortex.store.journal import Entry, Journal
from cortex.store.permits import Permits
from cortex.types import Operation
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.hooks.checkpoints import Checkpoints
    from cortex.hooks.coaching import HookFeedback

_CHANGES = ("write", "delete", "move")
_REFUSALS_AT_ONCE = 3


class Records:
    def __init__(self, database: Database, engine: PolicyEngine, session: str, event: Event) -> None:
        self._database, self._engine, self._session, self._event = database, engine, session, event
        self._journal, self._calls = Journal(database), Calls(database, session)
        self._new: Call | None = None

    def admit(self, response: HookResponse, notices: list[str]) -> Answer:
        """Record a call before its tool runs. The answer takes the user's permits into account."""
        digest = digest_of(response.given)
        with self._database.transaction():
            if self._event.tool == "apply_patch":
                self._calls.hand_over(self._event, digest)
            echoed = self._echoed(digest)
            answer = self._with_permits(response, echoed) if response.needs_approval else response.answer()
            is_refused = answer.action == "deny"
            if echoed and (echoed.stage == "refused") == is_refused and not self._is_answered_anew(echoed, answer):
                call = echoed
            else:
                turn = self._begin(response.entries(answer))
                note = "\n".join(
                    filter(None, [response.note(), *(n for n in notices if not self._calls.was_delivered(n))])
                )
                stage: Stage = "refused" if is_refused else "open"
                # Without the command, so that `hand_over` knows a patch in it again.
                final = [op for op in response.final if op.kind != "shell"] or response.final
                call = self._new = Call(turn, self._event.call, digest, digest_of(final), stage, note)
                status = "denied" if answer.action in ("ask", "deny") else "ok"  # until a result shows the user's yes
                self._journal.finish(turn, status, 0, answer.reason, [], b"", 0)
            call.add_delivery(self._event)
            self._calls.save(call)
        return answer

    @property
    def has_news(self) -> bool:
        """Whether the call just admitted carries something that the session has not been told."""
        return bool(self._new and self._new.note)

    def checkpoint(self, operations: list[Operation]) -> None:
        changes = [op for op in operations if op.kind in _CHANGES]
        if changes and self._new and self._new.stage == "open":
            unanswered = [call.turn for call in self._calls.still_open() if call.turn != self._new.turn]
            self._checkpoints.take(self._new.turn, changes, unanswered)

    def on_refusal(self, op: Operation, reason: str) -> list[str]:
        """The monitor's lines. It is slow to load and one refusal is no loop, so it hears of repeats in threes."""
        turns = self._calls.refusals(self._new.digest) if self._new else []
        if not turns or len(turns) % _REFUSALS_AT_ONCE:
            return []
        return self.feedback.after_refusals(turns[-_REFUSALS_AT_ONCE:], op, reason)

    def complete(self, operations: list[Operation], output: str) -> Call | None:
        """Record how a call ended. None if that was known already."""
        event, digest = self._event, digest_of(operations)
        with self._database.transaction():
            known = [call for call in self._calls.matching(event, digest) if call.stage != "refused"]
            call = next((call for call in known if call.stage == "open"), known[0] if known else None)
            if call is None or (call.stage == "done" and not call.is_duplicate(event)):
                turn = self._begin([entry_for(op, self._engine) for op in operations])
                call = Call(turn, event.call, digest, digest, "open")
            is_news, call.stage = call.stage != "done", "done"
            call.add_delivery(event)
            self._calls.save(call)
            if is_news:
                self._finish(call.turn, output)
        if is_news and any(op.kind in _CHANGES for op in operations):
            self._checkpoints.conclude(call.turn)
        return call if is_news else None

    def close_turn(self) -> None:
        """The agent has stopped, or its user has written. A call that is still open will get no result."""
        is_stop = self._event.moment == "stop"
        self._calls.mark("stopped" if is_stop else "prompted")
        for call in self._calls.still_open():
            # Without a stop in between, the user has cut the agent short, most often by declining this call.
            (self._checkpoints.conclude if is_stop else self._checkpoints.drop)(call.turn)
            call.stage = "lost"
            self._calls.save(call)
        if is_stop:
            self._checkpoints.tidy()

    def _echoed(self, digest: str) -> Call | None:
        """The call that another hook has already reported."""
        event, calls = self._event, self._calls.matching(self._event, digest)
        named = (call for call in calls if call.is_named_by(event))
        return next(named, calls[0] if calls and calls[0].is_duplicate(event) else None)

    def _with_permits(self, response: HookResponse, echoed: Call | None) -> Answer:
        """A permit is good for one call, however many hooks hear of it. What may be a repeat is taken for one."""
        holder = f"session {self._session}"
        permits, (mark, description) = Permits(self._database), response.permit(holder)
        is_same = echoed and (echoed.is_named_by(self._event) or echoed.is_new_route(self._event))
        is_approved = echoed and is_same and echoed.stage == "open" and self._has(echoed, "approved")
        if is_approved or permits.use(mark):
            return response.answer(approved=True)
        earlier = max(self._journal.approved_before(entry, self._session) or 0 for entry in response.asked_entries())
        again = f" {render('gate.again', turn=earlier)}" if earlier else ""
        return response.answer(permit_id=permits.offer(mark, holder, description + again), again=again)

    def _is_answered_anew(self, call: Call, answer: Answer) -> bool:
        """Whether a permit has been granted or spent since, which makes this a retry and no echo."""
        if answer.action == "ask":
            return self._has(call, "approved")
        return answer.action in ("pass", "modify") and self._has(call, "asked")

    def _has(self, call: Call, outcome: str) -> bool:
        return any(entry.outcome == outcome for entry in self._journal.entries(call.turn))

    def _begin(self, entries: list[Entry]) -> int:
        targets = ", ".join(dict.fromkeys(entry.target for entry in entries))
        title = targets if entries[0].kind == "tool" else f"{self._engine.mask(self._event.tool)}: {targets}"
        turn = self._journal.begin(self._session, title)
        self._journal.record(turn, entries)
        return turn

    def _finish(self, turn: int, output: str) -> None:
        event, record, entries = self._event, self._journal.turn(turn), self._journal.entries(turn)
        for entry in entries:
            if entry.kind in ("shell", "tool") or event.failed:  # a file's content has no place in the journal
                entry.output, entry.exit_code = output, event.exit_code
            if entry.outcome == "asked":
                entry.outcome = "approved"
            if event.failed and event.exit_code is None:
                entry.outcome = "failed"
        self._journal.record(turn, entries)
        status, text = "error" if event.failed or event.exit_code else "ok", entries[0].output
        kept, printed = text.encode("utf-8", "replace"), len(event.output.encode("utf-8", "replace"))
        self._journal.finish(turn, status, time.time() - record.started, text, record.changed, kept, printed)

    @cached_property
    def _checkpoints(self) -> "Checkpoints":
        from cortex.hooks.checkpoints import Checkpoints

        return Checkpoints(self._database, self._engine)

    @cached_property
    def feedback(self) -> "HookFeedback":
        from cortex.hooks.coaching import HookFeedback

        return HookFeedback(self._database, self._engine, self._session, self._event)
