"""A `program` step. Values reach it as `inputs`, never as code."""

from cortex.agents.schema import Agent, ProgramStep, Variables
from cortex.agents.steps.context import Context, StepResult
from cortex.agents.steps.session_pool import borrowed
from cortex.agents.templates import as_text, render_text
from cortex.result import Result
from cortex.session.turn import TurnRequest

_GRACE = 5  # seconds by which the step's own deadline comes first


def perform(agent: Agent, step: ProgramStep, variables: Variables, context: Context) -> StepResult:
    inputs = {name: render_text(template, variables) for name, template in step.inputs.items()}
    code = step.code or f"programs.run({step.program!r}, **inputs)"
    with borrowed(agent, context) as session:
        result = session.program(
            TurnRequest(code, max(context.seconds_left, 0) + _GRACE, False, inputs), None, context.is_over
        )
        refusals = session.refusals
    context.emit({"type": "program", "turn": result.turn, "status": result.status, "text": result.text})
    value = {
        "status": result.status,
        "value": result.value,
        "output": result.output,
        "error": result.error or "",
        "changed": result.changed,
        "ok": result.ok,
    }
    return StepResult(value, result.ok, result.error or "", output_of(result), refusals=refusals)


def output_of(result: Result) -> str:
    return result.output if result.value is None else as_text(result.value)
