"""From the gate's decisions on one tool call to an answer that the harness is able to give.

A call may be several operations, as a patch is, and the strictest verdict holds for them all. What a harness cannot
express is made stricter: a modification or a question becomes a refusal that says what to do instead.
"""

import os
from functools import partial

from msgspec.structs import replace

from cortex.gate import messages
from cortex.gate.decision import Decision, decide
from cortex.hooks.adapter import Answer, Capabilities, Payload
from cortex.hooks.tool_mapping import ToolMapper
from cortex.policy.engine import PolicyEngine
from cortex.store.journal import Outcome
from cortex.types import STRICTNESS
from cortex_prompts import render

_LONGEST_SUGGESTION = 2000


class HookResponse:
    def __init__(self, engine: PolicyEngine, mapper: ToolMapper, can: Capabilities, payload: Payload) -> None:
        self._engine, self._can = engine, can
        self.requested = mapper.operations()
        judge = partial(engine.judge, raw=payload)
        self._decisions = [decide(op, judge, engine.settings.mode) for op in self.requested]
        self.operations = [decision.operation for decision in self._decisions]
        self.questions = [one for one in self._decisions if one.enforced.action == "ask"]
        self._strictest = max(self._decisions, key=lambda decision: STRICTNESS[decision.enforced.action])
        self._modified = next((one for one in self._decisions if one.operation != one.requested), None)
        self._new_args: Payload | None = None
        if self._modified and can.modify and len(self._decisions) == 1:
            self._new_args = mapper.arguments(self._modified.requested, self._modified.operation)

    @property
    def is_question(self) -> bool:
        """Whether the user's approval is all that the call needs to go ahead."""
        return self._strictest.enforced.action == "ask" and not (self._modified and self._new_args is None)

    def answer(self, *, approved: bool = False, permit_id: str = "", repeat_warning: str = "") -> Answer:
        """For a question, `approved` says that a permit was used, and `permit_id` names one that is on offer."""
        if self._strictest.enforced.action == "deny":
            return Answer("deny", self._message("gate.denied", self._strictest))
        if self._modified and self._new_args is None:
            refusal = self._message("hooks.cannot_modify", self._modified)
            return Answer("deny", f"{refusal} {self._suggestion(self._modified)}")
        if self.is_question and not approved:
            reason = self._message("hooks.question" if self._can.ask else "hooks.cannot_ask", self._strictest)
            reason += repeat_warning
            if permit_id:  # also where the harness asks, since with no user present it refuses
                reason += f" {render('hooks.offer', id=permit_id)}"
            return Answer("ask", reason, self._new_args) if self._can.ask else Answer("deny", reason)
        return Answer("modify", self.note(), self._new_args) if self._modified else Answer()

    def note(self) -> str:
        """What the model must know about a call whose arguments were changed."""
        if self._new_args is None:
            return ""
        return self._engine.mask(messages.modification(self._strictest.operation, self._strictest.enforced))

    def outcomes(self, answer: Answer) -> list[tuple[Decision, Outcome]]:
        """Each decision, with what the journal says of it once the harness has been given `answer`."""
        if answer.action == "deny":  # nothing ran, so nothing was modified
            return [(replace(decision, operation=decision.requested), "refused") for decision in self._decisions]
        is_waiting = answer.action == "ask"  # only a result will show that the user said yes
        return [
            (one, "asked" if is_waiting and one.enforced.action == "ask" else one.outcome) for one in self._decisions
        ]

    def _suggestion(self, decision: Decision) -> str:
        """The modified operation, for the model to send by itself."""
        new = decision.operation
        text = messages.describe(replace(new, content=None), self._engine.zones)
        if new.content != decision.requested.content:
            text = render("hooks.with_content", what=text, content=os.fsdecode(new.content or b""))
        return self._engine.mask(text)[:_LONGEST_SUGGESTION]

    def _message(self, section: str, decision: Decision) -> str:
        return self._engine.mask(messages.refusal(section, decision.requested, decision.enforced, self._engine.zones))
