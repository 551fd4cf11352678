"""Perform one `shell`, `program`, `decide` or `llm` step. The engine handles `call` and `end` itself.

    basic               `Context` and `StepResult`, and the `shell` and `program` steps
    decide              the `decide` step
    decision_backends   the services that answer its questions
    llm                 the `llm` step, and the replay of programs that worked before
    model_errors        which of a model's errors may pass
    models              from a model's name to a client
    openai_models       the choice between OpenAI's two APIs
    prompt_cache        each provider's settings for prompt caching
    retries             waiting out a rate limit or an overload
    session_pool        the sessions that run commands and programs, and the masking of secrets
    stream_masking      the masking of output that comes in pieces

Nothing here knows about DBOS, so a step can be tested without the engine.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cortex.agents.event_types import StepEvent
from cortex.agents.schema import Agent, Variables, WorkStep
from cortex.agents.steps import basic, decide, llm
from cortex.agents.steps.basic import TIMED_OUT_RETRYING, Context, Delay, StepResult
from cortex.agents.steps.session_pool import close, mask_for, masked_stream, overrides_of, workspace
from cortex.types import CortexError
from cortex.util.masking import map_strings

__all__ = [
    "TIMED_OUT_RETRYING",
    "Context",
    "StepResult",
    "close",
    "mask_for",
    "masked_stream",
    "overrides_of",
    "perform",
    "workspace",
]

_PERFORMERS: dict[str, Callable[[Agent, Any, Variables, Context], StepResult]] = {
    "shell": basic.perform_shell,
    "program": basic.perform_program,
    "decide": decide.perform,
    "llm": llm.perform,
}
# The value of a step that could not start.
_EMPTY_VALUES: dict[str, dict[str, Any]] = {
    "shell": {"stdout": "", "stderr": "", "exitCode": None, "ok": False},
    "program": {"status": "error", "value": None, "output": "", "error": "", "changed": [], "ok": False},
    "llm": {"status": "failed", "output": "", "toolCalls": 0, "reflexBlocks": 0, "replayed": False, "ok": False},
    "decide": {},
}


def perform(agent: Agent, step: WorkStep, variables: Variables, context: Context) -> StepResult:
    """Run a step within its timeout, and mask secrets in what it reports.

    A step that fails gives a result whose `ok` is false. An exception means a bug in Cortex.
    """
    mask, deadline = mask_for(agent), context.deadline
    if step.timeout_minutes:
        deadline = min(deadline, time.time() + step.timeout_minutes * 60)

    def emit(event: StepEvent) -> None:
        context.emit(map_strings(event, mask) | {"step": step.id})

    step_context = replace(context, deadline=deadline, emit=emit, delay=Delay())
    result = StepResult(dict(_EMPTY_VALUES[step.type]), ok=False)
    if not step_context.is_over():
        try:
            result = _PERFORMERS[step.type](agent, step, variables, step_context)
        except (CortexError, OSError) as error:
            result.error = str(error)
    if not result.ok:
        result.error = step_context.why_over() or result.error
    for refusal in result.refusals:
        step_context.emit({"type": "refusal", "text": refusal})
    value = map_strings(result.value, overrides_of(agent).hide) if agent.secrets else result.value
    return replace(result, value=value, error=mask(result.error), output=mask(result.output))
