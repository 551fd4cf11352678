"""The verdicts on one call's operations, and the answer that a harness is able to give for them."""

import os
import time

from msgspec.structs import replace

from cortex.gate import messages
from cortex.hooks.adapter import Answer, Capabilities, Payload
from cortex.hooks.tool_mapping import ToolMapper
from cortex.policy.engine import PolicyEngine
from cortex.store.journal import Entry
from cortex.types import PASS, STRICTNESS, Operation, Verdict
from cortex_prompts import render

_LONGEST_SUGGESTION = 2000


class HookResponse:
    """What a harness cannot express is made stricter: a change or a question becomes a refusal."""

    def __init__(self, engine: PolicyEngine, mapper: ToolMapper, can: Capabilities, payload: Payload) -> None:
        self._engine, self._can = engine, can
        self.given = mapper.operations()
        mode = engine.settings.mode
        self._judged = [PASS if mode == "off" else engine.judge(op, payload) for op in self.given]
        self._is_enforced = mode == "enforce"
        acted = list(zip(self.given, self._judged, strict=True)) if self._is_enforced else []
        self._op, self._verdict = max(acted, key=lambda pair: STRICTNESS[pair[1].action], default=(self.given[0], PASS))
        self._asked = [verdict.operation or op for op, verdict in acted if verdict.action == "ask"]
        self.final = [verdict.operation or op for op, verdict in acted] or self.given
        self._args: Payload | None = None
        self._change = next((pair for pair in acted if pair[1].operation not in (None, pair[0])), None)
        if self._change and can.modify and len(acted) == 1:
            self._args = mapper.arguments(self.given[0], self.final[0])
        self._is_stuck = self._change is not None and self._args is None

    @property
    def needs_approval(self) -> bool:
        return self._verdict.action == "ask" and not self._is_stuck

    def permit(self, holder: str) -> tuple[str, str]:
        """The fingerprint and the description of all that needs approval, so that one permit covers the call."""
        from cortex.gate.approvals import fingerprint

        texts = [messages.describe(op, self._engine.zones) for op in self._asked]
        marks = (fingerprint(op, text, holder) for op, text in zip(self._asked, texts, strict=True))
        return "".join(marks), self._engine.mask("; ".join(dict.fromkeys(texts)))

    def asked_entries(self) -> list[Entry]:
        return [entry_for(op, self._engine) for op in self._asked]

    def answer(self, *, approved: bool = False, permit_id: str = "", again: str = "") -> Answer:
        if self._verdict.action == "deny":
            return Answer("deny", self._worded("gate.denied", self._op, self._verdict))
        if self._change and self._is_stuck:
            return Answer(
                "deny", f"{self._worded('hooks.cannot_modify', *self._change)} {self._instead(*self._change)}"
            )
        if self.needs_approval and not approved:
            reason = self._worded("hooks.question" if self._can.ask else "hooks.cannot_ask", self._op, self._verdict)
            reason += again
            reason += (
                f" {render('hooks.offer', id=permit_id)}" if permit_id else ""
            )  # without a user, a question refuses
            return Answer("ask", reason, self._args) if self._can.ask else Answer("deny", reason)
        return Answer("modify", self.note(), self._args) if self._change else Answer()

    def note(self) -> str:
        """What the model must know about a call that was changed."""
        if self._args is None:
            return ""
        op, verdict = self.final[0], self._verdict
        now = f" Now: {op.command[:200]}" if op.kind == "shell" else ""
        return self._engine.mask(render("effects.modified", rule=verdict.rules[0], reason=verdict.reason + now))

    def entries(self, answer: Answer) -> list[Entry]:
        entries = []
        for op, verdict in zip(self.given if answer.action == "deny" else self.final, self._judged, strict=True):
            entry = entry_for(op, self._engine)
            if verdict is not PASS:
                entry.action, entry.rules = verdict.action, ",".join(verdict.rules)
                entry.reason = self._engine.mask(verdict.reason)
            entry.outcome = self._outcome(verdict, answer)
            entries.append(entry)
        return entries

    def _outcome(self, verdict: Verdict, answer: Answer) -> str:
        if answer.action == "deny":
            return "refused"
        if verdict.action == "pass":
            return ""
        if not self._is_enforced:
            return "observed"
        return "modified" if verdict.action == "modify" else "asked" if answer.action == "ask" else "approved"

    def _instead(self, op: Operation, verdict: Verdict) -> str:
        new = verdict.operation or op
        text = messages.describe(replace(new, content=None), self._engine.zones)
        if new.content != op.content:
            text = render("hooks.with_content", what=text, content=os.fsdecode(new.content or b""))
        return self._engine.mask(text)[:_LONGEST_SUGGESTION]

    def _worded(self, section: str, op: Operation, verdict: Verdict) -> str:
        return self._engine.mask(messages.refusal(section, op, verdict, self._engine.zones))


def entry_for(op: Operation, engine: PolicyEngine) -> Entry:
    return Entry(time.time(), op.kind, engine.mask(messages.target(op, engine.zones)[: messages.MAX_TARGET]))
