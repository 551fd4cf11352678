"""Perform one step."""

import time
from dataclasses import replace
from typing import Any

from cortex.agents.schema import Agent, Variables, WorkStep
from cortex.agents.steps import decide, llm, program, shell
from cortex.agents.steps.context import Context, StepResult
from cortex.agents.steps.session_pool import mask_for, masked, terms_of
from cortex.types import CortexError

_KINDS = {"shell": shell, "program": program, "decide": decide, "llm": llm}
# The value of a step that could not start.
_NOTHING: dict[str, dict[str, Any]] = {
    "shell": {"stdout": "", "stderr": "", "exitCode": None, "ok": False},
    "program": {"status": "error", "value": None, "output": "", "error": "", "changed": [], "ok": False},
    "llm": {"status": "failed", "output": "", "toolCalls": 0, "reflexBlocks": 0, "replayed": False, "ok": False},
    "decide": {},
}


def perform(agent: Agent, step: WorkStep, variables: Variables, context: Context) -> StepResult:
    """A failure is a result, not an exception."""
    mask, deadline = mask_for(agent), context.deadline
    if step.timeout_minutes:
        deadline = min(deadline, time.time() + step.timeout_minutes * 60)
    own = replace(context, deadline=deadline, emit=lambda event: context.emit({**masked(event, mask), "step": step.id}))
    result = StepResult(dict(_NOTHING[step.type]), ok=False)
    if not own.is_over():
        try:
            result = _KINDS[step.type].perform(agent, step, variables, own)
        except (CortexError, OSError) as error:
            result.error = str(error)
    if not result.ok:
        result.error = own.why_over() or result.error
    for refusal in result.refusals:
        own.emit({"type": "refusal", "text": refusal})
    value = masked(result.value, terms_of(agent).hide) if agent.secrets else result.value
    return replace(result, value=value, error=mask(result.error), output=mask(result.output))
