"""One verdict from the built-in reflexes and the project's.

The strictest wins. Every form that a modified operation takes is judged, and every objection to any of them stands,
so no change can talk a verdict down. A reflex gets one change, which bounds the rounds.
"""

from collections.abc import Callable

from msgspec.structs import replace

from cortex.types import PASS, STRICTNESS, Operation, Verdict
from cortex_prompts import render

_REASONS_SHOWN = 3


def merge_verdicts(
    op: Operation, built_in: Callable[[Operation], Verdict], own: Callable[[Operation], list[Verdict]]
) -> Verdict:
    objections: list[Verdict] = []
    changes: list[Verdict] = []
    while True:
        found = [built_in(op)]
        if found[0].action != "deny":
            found += own(op)
        objections += [verdict for verdict in found if verdict.action in ("ask", "deny")]
        if any(verdict.action == "deny" for verdict in found):
            return _strictest(objections)
        authors = [change.rules[0] for change in changes]
        # The last author may want to change its own work again, as one that appends a flag does.
        wanted = [verdict for verdict in found if verdict.operation and verdict.rules[0] not in authors[-1:]]
        change = next((verdict for verdict in wanted if verdict.rules[0] not in authors), None)
        if change is None or change.operation is None:
            break
        changes.append(change)
        op = change.operation
    if wanted:
        objections.append(Verdict("ask", tuple(authors), render("project.unsettled", names=", ".join(authors))))
    if not objections and not changes:
        return PASS
    return replace(_strictest(objections + changes), operation=op if changes else None)


def _strictest(verdicts: list[Verdict]) -> Verdict:
    first = max(verdicts, key=lambda verdict: STRICTNESS[verdict.action])
    equals = [verdict for verdict in verdicts if verdict.action == first.action]
    rules = tuple(dict.fromkeys(rule for verdict in equals for rule in verdict.rules))
    # Whoever approves must hear each reflex's reason; for a refusal, one is enough.
    reasons = {verdict.rules[0]: verdict.reason for verdict in reversed(equals)}
    told = [reasons[rule] for rule in rules if rule in reasons][: 1 if first.action == "deny" else _REASONS_SHOWN]
    return replace(first, rules=rules, reason=" ".join(told))
