"""What a turn's gate does with an operation that may not simply pass: ask the user about it, or refuse it.

A refusal tells the model how to go on: with a permit's id, with what to send again, or with a line of settings.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NoReturn

from msgspec.structs import replace

from cortex.config.advice import writable_advice_for
from cortex.config.zones import inside
from cortex.feedback.details import Rules
from cortex.gate import messages
from cortex.gate.approvals import Approver, GateRequest, PendingApproval, Requester
from cortex.gate.decision import Decision
from cortex.gate.recorder import TurnRecorder
from cortex.gate.restrictions import BOUNDARY_RULE
from cortex.permissions.service import RULE as HARNESS_RULE
from cortex.policy.engine import PolicyEngine
from cortex.reflexes.rules.files import WRITE_OUTSIDE
from cortex.result import Request
from cortex.store.database import Database
from cortex.types import PASS, Operation, Verdict
from cortex.util import log
from cortex.util.deadline import Deadline
from cortex_prompts import abbreviate_list, render
from cortex_sdk.errors import Denied

TEMPORARY = "a temporary file"  # the `detail` of a write whose path differs on each retry
_MAX_ADVISED = 5  # paths


class Asker:
    """Serves one turn. `propose` gives the fabric's proposal for a command that is asked about."""

    def __init__(
        self,
        engine: PolicyEngine,
        *,
        recorder: TurnRecorder,
        deadline: Deadline,
        database: Database,
        approver: Approver,
        requester: Requester,
        base_env: Mapping[str, str],
        propose: Callable[[str, Rules], str],
        suggestion_rules: Rules,
    ) -> None:
        self._engine, self._recorder, self._deadline = engine, recorder, deadline
        self._database, self._approver, self._requester, self._base_env = database, approver, requester, base_env
        self._propose, self._suggestion_rules = propose, suggestion_rules
        # Dicts serve as ordered sets.
        self.refusals: dict[str, None] = {}  # the program may have caught some, and the model must still hear of them
        self._done_with_approval: dict[str, None] = {}
        self.has_answers = False  # whether the user has said yes or no to anything
        self.approved_searches: list[tuple[str, set[str]]] = []  # each directory, with the rules that asked

    def ask(
        self, operations: Sequence[Operation], op: Operation, verdict: Verdict, report: Callable[[str], None]
    ) -> bool:
        """Returns whether the approval lets a command out of the sandbox. The turn's time limit stands still meanwhile.

        The question shows each of `operations`, and a permit is tied to them. `op` and `verdict` are their summary.
        `report` is told what the turn waits for. Raises Denied unless the answer is yes.
        """
        self._recorder.flush()  # so that this turn's earlier approvals count as repeats too
        engine = self._engine
        pending = PendingApproval(self._database, engine, self._requester, operations, self._base_env)
        only_harness_asks = verdict.rules[0] == HARNESS_RULE  # so none of Cortex's own rules asks
        unconfined = op.unconfined or (not only_harness_asks and engine.builtin_rules.leaves_confinement(op))
        request = GateRequest(
            kind=op.kind,
            description=pending.description,
            rule=verdict.rules[0],
            reason=engine.mask(verdict.reason),
            safer=verdict.safer,
            command=engine.mask(op.command),
            paths=list(op.paths or op.revealed),
            unconfined=unconfined,
            turn=self._recorder.turn,
        )
        request.operations, request.rules = operations, verdict.rules
        request.proposal = self._propose(op.command, self._suggestion_rules) if op.command and not unconfined else ""
        report(f"waiting for approval to {request.description[:100]}")
        with self._deadline.paused():
            try:
                subject = (*verdict.rules, *op.revealed)  # a remembered answer shows no other file
                answer = self._approver.answer(request, subject, pending, lambda: self._deadline.is_over)
            except Exception as error:
                log.exception("asking for approval failed")
                self._refuse("gate.denied", op, replace(verdict, safer=f"Asking for approval failed: {error!r}"))
        if answer != "nobody":
            self.has_answers = True
        if answer != "yes":  # a client with nobody at it may decline by itself, so a no gets a permit's id too
            section = "gate.declined" if answer == "no" else "gate.unanswered"
            with self._deadline.paused():
                details = pending.details([verdict], unconfined=unconfined)
            permit = pending.offer_permit(details, self._recorder.turn, unconfined=unconfined)
            self._refuse(section, op, verdict, id=permit, retry=self._retry_advice(op, pending.approved_in))
        if op.kind == "search":
            self.approved_searches.append((op.paths[0], set(verdict.rules)))
        self._done_with_approval[messages.brief(op, PASS, engine.zones)] = None
        return unconfined

    def relay(self, request: Request) -> bool:
        """See `Approver.relay`."""
        return self._approver.relay(request, lambda: self._deadline.is_over)

    def deny(self, op: Operation, verdict: Verdict) -> NoReturn:
        """Raises Denied, for a `deny` verdict."""
        self._refuse("gate.denied", op, self._with_setting(op, verdict))

    def is_part_of_search(self, op: Operation, verdict: Verdict) -> bool:
        """A harness's rule that has asked about a search does not ask again for each file that the search reads."""
        if not (op.kind == "read" and verdict.action == "ask" and verdict.rules[0] == HARNESS_RULE):
            return False
        covering = (directory for directory, rules in self.approved_searches if rules.issuperset(verdict.rules))
        return any(all(inside(path, directory) for path in op.paths) for directory in covering)

    def _with_setting(self, op: Operation, verdict: Verdict) -> Verdict:
        """If a write is refused only for where it goes, add the line of settings that would allow it."""
        zones = self._engine.zones
        is_out_of_bounds = verdict.rules == (BOUNDARY_RULE,) and zones.of(verdict.matched) == "outside"
        if not (is_out_of_bounds or verdict.rules == (WRITE_OUTSIDE.reflex, WRITE_OUTSIDE.id)):
            return verdict
        paths = dict(islice(self._engine.builtin_rules.written_outside(op).items(), _MAX_ADVISED))
        return replace(verdict, safer=f"{verdict.safer} {writable_advice_for(paths, zones)}")

    def _retry_advice(self, op: Operation, approved_in: int | None) -> str:
        """What to send once the permit is granted. The whole program would repeat what it has done with approval."""
        if op.detail == TEMPORARY:
            return render("gate.retry_temporary")
        if done := list(self._done_with_approval):
            return render("gate.retry_rest", done=abbreviate_list(done, 5))
        return render("gate.retry_repeat", turn=approved_in) if approved_in else render("gate.retry")

    def _refuse(self, section: str, op: Operation, verdict: Verdict, **more: str) -> NoReturn:
        message = self._engine.mask(messages.refusal(section, op, verdict, self._engine.zones, **more))
        self.refusals[message] = None
        raise Denied(message, verdict.rules[0], verdict.reason)


def summary(decisions: Sequence[Decision]) -> tuple[Operation, Verdict]:
    """An operation with all their paths, and a verdict with all their rules. A deletion among them sets the kind."""
    first = min(decisions, key=lambda decision: decision.operation.kind != "delete")
    if len(decisions) == 1:
        return first.operation, first.enforced
    paths = dict.fromkeys(path for decision in decisions for path in decision.operation.paths)
    verdicts = [first.enforced, *(decision.enforced for decision in decisions)]
    rules = dict.fromkeys(rule for verdict in verdicts for rule in verdict.rules)
    reasons = dict.fromkeys(verdict.reason for verdict in verdicts)
    verdict = Verdict("ask", tuple(rules), " ".join(reasons), first.enforced.safer)
    return Operation(first.operation.kind, tuple(paths)), verdict
