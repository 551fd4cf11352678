"""Type M: remember the user's answers to questions about commands, and propose an end to one that always gets a yes.

The features are {"approved": command}, and the response is an entry for `reflexes.allow`. A yes is a hit and a no is a
miss. The proposal is text for the user alone: no code applies it, and programs can neither read nor add one.
"""

import json
from collections.abc import Sequence

from cortex.fabric.strength import PRUNED, Reflex
from cortex.feedback import failures
from cortex.feedback.details import APPROVAL_FEATURE
from cortex.feedback.knowledge import Knowledge, Outcome, mark_of, times
from cortex.store.database import Database
from cortex_prompts import render

_LEAST_APPROVALS = 3
_DECLINED = "was refused by the user"  # the journal has one outcome for a no and for no answer, but the result differs
# A hook learns of a no only when the agent goes on without a result, which makes the call `lost`.
_ANSWERS = """
    SELECT operations.id, operations.at, target, outcome = 'approved', operations.output
    FROM operations JOIN turns ON turns.id = operations.turn LEFT JOIN calls ON calls.turn = operations.turn
    WHERE operations.turn BETWEEN ? AND ? AND kind = 'shell' AND action = 'ask' AND (
        outcome IN ('approved', 'failed') OR (outcome = 'asked' AND stage = 'lost')
        OR (outcome = 'refused' AND instr(text, ?))
    ) ORDER BY operations.id
"""


def learn(knowledge: Knowledge, database: Database, turns: Sequence[int] | None = None) -> None:
    """Count the answers that the journal has for these turns, or for all."""
    first, last = (min(turns), max(turns)) if turns else (0, 1 << 62)
    for number, at, command, is_approved, output in database.execute(_ANSWERS, (first, last, _DECLINED)):
        was_refused = failures.is_refusal(output)
        if (is_approved or was_refused or not output) and (found := knowledge.rules.allow_pattern(command)):
            _count(knowledge, mark_of("M", number, at), *found, is_approved and not was_refused, at)


def _count(knowledge: Knowledge, mark: bytes, command: str, pattern: str, is_yes: bool, at: float) -> None:
    """A no makes no entry, only a mark. If a yes follows, the entry starts with that miss."""
    features, declined = {APPROVAL_FEATURE: command}, mark_of("declined", command)
    answer = Outcome("M", features, pattern, is_yes)
    if knowledge.fabric.reflexes("M", features):
        knowledge.count(mark, [answer], at)
    elif is_yes:
        earlier = [answer._replace(worked=False)] if knowledge.table.is_counted(declined) else []
        knowledge.count(mark, [*earlier, answer], at)
    elif knowledge.table.mark_counted(mark):
        knowledge.table.mark_counted(declined)


def proposals(knowledge: Knowledge) -> list[str]:
    """A line for each command that the user always approves, and that the rules still ask about."""
    return [
        _proposal(knowledge, known)
        for known in knowledge.fabric.reflexes("M")
        if _is_always_approved(known)
        and isinstance(command := known.features.get(APPROVAL_FEATURE), str)
        and knowledge.rules.allow_pattern(command) == (command, known.response)
    ]


def proposal(knowledge: Knowledge, command: str, learned_before: float) -> str:
    """The line for a question about this command, or an empty string."""
    if not (knowledge.exists() and (found := knowledge.rules.allow_pattern(command))):
        return ""
    for known in knowledge.fabric.reflexes("M", {APPROVAL_FEATURE: found[0]}):
        if known.response == found[1] and _is_always_approved(known) and known.created_at < learned_before:
            return _proposal(knowledge, known)
    return ""


def _is_always_approved(known: Reflex) -> bool:
    return known.hits >= _LEAST_APPROVALS and not known.misses and known.strength >= PRUNED


def _proposal(knowledge: Knowledge, known: Reflex) -> str:
    command, entry = known.features[APPROVAL_FEATURE], json.dumps(known.response, ensure_ascii=False)
    return knowledge.shown(render("fabric.proposal", command=command, times=times(known.hits), entry=entry))
