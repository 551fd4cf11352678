"""The one place that decides what happens to an operation. It does no I/O: callers pass in all that it consults."""

import time
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cortex.config.settings import Mode
from cortex.config.zones import Zones
from cortex.gate import messages
from cortex.store.journal import Entry, Outcome
from cortex.types import PASS, Action, Operation, Verdict
from cortex_prompts import render

Judge = Callable[[Operation], Verdict]
"""The verdict of the built-in and project rules, whatever the mode. Usually `PolicyEngine.judge`."""

Restriction = Callable[[Operation], Verdict]
"""A limit that holds in every mode. It returns `PASS`, a denial or a question."""

# The outcome of an operation that the rules objected to. Only the mode `observe` then enforces a pass.
_OUTCOMES: dict[Action, Outcome] = {"pass": "observed", "modify": "modified", "ask": "approved", "deny": "refused"}


class Decision(Struct, frozen=True, gc=False):
    requested: Operation  # as the agent sent it
    operation: Operation  # what to perform, after any modification
    enforced: Verdict  # what to act on
    observed: Verdict  # what to record; its action differs from that of `enforced` only in the mode `observe`
    earlier: tuple[Verdict, ...] = ()  # those that a restriction's denial has taken the place of

    @property
    def outcome(self) -> Outcome:
        """What the journal says of the operation, provided that any question about it gets a yes."""
        return "" if self.observed.action == "pass" else _OUTCOMES[self.enforced.action]

    def entry(self, outcome: Outcome, zones: Zones, mask: Callable[[str], str]) -> Entry:
        """The operation's row for the journal, with secrets masked."""
        op, verdict = self.operation, self.observed.over(*self.earlier) if self.earlier else self.observed
        entry = Entry(time.time(), op.kind, mask(messages.journal_target(op, zones)), outcome=outcome)
        if verdict.action != "pass":
            entry.action, entry.rules, entry.reason = verdict.action, ",".join(verdict.fired), mask(verdict.reason)
        return entry


def decide(op: Operation, judge: Judge, mode: Mode, restrictions: Sequence[Restriction] = ()) -> Decision:
    """Judge an operation, in three steps.

    1. The rules give their verdict. The mode `enforce` acts on it, `observe` only records it, and `off` skips it.
    2. Unless the rules deny the operation, the restrictions see it as modified. The first denial wins, in any mode,
       so nobody is asked about something that could not be done anyway. Their questions join those of the rules.
    3. A command that wants to leave the sandbox, or to see hidden files, needs approval, in any mode.
    """
    observed = PASS if mode == "off" else judge(op)
    if op.revealed and observed.rules == ("no-secrets", "read-secret"):  # the user decides which secrets it may read
        observed = replace(observed, action="ask", safer="")
    enforced = observed if mode == "enforce" else PASS
    final = enforced.operation or op
    if enforced.action != "deny":
        questions = []
        if op.unconfined and enforced.action != "ask":
            questions.append(
                Verdict("ask", ("unconfined",), render("gate.unconfined"), render("gate.unconfined_safer"))
            )
        elif op.revealed:
            questions.append(Verdict("ask", ("reveal",), render("gate.reveal"), render("gate.reveal_safer")))
        for restriction in restrictions:
            if (verdict := restriction(final)).action == "deny":
                return Decision(op, op, verdict, verdict, (observed, *questions))
            if verdict.action == "ask":
                questions.append(verdict)
        for question in questions:
            enforced = observed = _with_question(enforced, question).over(observed)
    return Decision(op, final, enforced, observed)


def _with_question(verdict: Verdict, question: Verdict) -> Verdict:
    """One question that covers both. A modification in `verdict` stays."""
    if verdict.action != "ask":
        return replace(question, operation=verdict.operation)
    reason, safer = f"{verdict.reason} {question.reason}", verdict.safer or question.safer
    return replace(verdict, rules=(*verdict.rules, *question.rules), reason=reason, safer=safer)
